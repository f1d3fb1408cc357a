"""The report's charts, each as an address for `<img src>`."""

from itertools import pairwise
from math import ceil

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from koopline_edge.arrays import Floats
from koopline_edge.estimation.model import Model
from koopline_trainer.evaluation.assessment import Assessment
from koopline_trainer.evaluation.baselines import exit_times
from koopline_trainer.reporting import ACCENT, CONTRAST, MUTED, inline_image, new_figure

MOST_INDICES = 24
MOST_SIGNALS = 40
_POINTS = 600
_REGIONS = 8
_LABEL_LENGTH = 44


def over_time(assessment: Assessment) -> str:
    parts, played = assessment.parts, assessment.played
    names = list(parts.line.quality)[:MOST_INDICES]
    figure, panels = _panels(names, columns=1 if len(names) <= 6 else 2, height=1.7)
    times = exit_times(parts).astype("M8[us]")
    for column, axes in enumerate(panels):
        estimated = np.flatnonzero(~np.isnan(played.value[:, column]))
        read = estimated[~np.isnan(parts.readings[estimated, column])]
        # The line goes through the same parts as the dots, so that each dot can be held against it.
        rows = (
            read
            if len(read) >= _POINTS // 6
            else np.union1d(read, estimated[:: len(estimated) // _POINTS + 1])
        )
        rows = rows[:: len(rows) // _POINTS + 1] if len(read) > _POINTS else rows
        when = times[rows, column] if parts.line.time else rows + 1
        reading, low, high = parts.readings[rows, column], played.low[rows, column], played.high[rows, column]
        limits = played.lower[rows, column], played.upper[rows, column]
        outside = (reading < low) | (reading > high)
        axes.fill_between(when, low, high, color=ACCENT, alpha=0.18, linewidth=0)
        axes.plot(when[~outside], reading[~outside], ".", color=MUTED, markersize=2.5)
        axes.plot(when[outside], reading[outside], ".", color=CONTRAST, markersize=2.5)
        axes.plot(when, played.value[rows, column], color=ACCENT, linewidth=0.7)
        if len(rows) >= _POINTS // 6:
            bottom, top = np.nanquantile([reading, low, high, *limits], [0.002, 0.998])
            axes.set_ylim(bottom - (top - bottom) / 10, top + (top - bottom) / 10)
        for limit in limits:
            axes.plot(when, limit, "--", color="black", linewidth=0.7, drawstyle="steps-mid")
        if parts.line.time:
            locator = AutoDateLocator(minticks=3, maxticks=6)  # type: ignore[no-untyped-call]
            axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    return inline_image(figure)


def by_region(assessment: Assessment) -> str:
    """Fig. 6 of the paper, for each index."""
    parts, played = assessment.parts, assessment.played
    names = list(parts.line.quality)[:MOST_INDICES]
    figure, panels = _panels(names, columns=min(len(names), 3) if len(names) != 4 else 2, height=1.7)
    for column, axes in enumerate(panels):
        reading = parts.readings[:, column]
        rows = np.flatnonzero(~np.isnan(reading + played.value[:, column]))
        regions = [own for own in np.array_split(rows[np.argsort(reading[rows])], _REGIONS) if len(own)]
        centres = [np.median(reading[own]) for own in regions]
        for estimate, colour in ((played.unaided, MUTED), (played.value, ACCENT)):
            errors = [np.abs(reading[own] - estimate[own, column]) for own in regions]
            bars = [own.std() / np.sqrt(len(own)) for own in errors]
            axes.errorbar(centres, [own.mean() for own in errors], bars, fmt=".-", color=colour, linewidth=1)
        axes.set_ylim(bottom=0)
        axes.xaxis.set_major_locator(MaxNLocator(4))
    return inline_image(figure)


def eigenvalues(model: Model) -> str | None:
    """Fig. 8 of the paper. None for a line of one stage, which has no transition."""
    stages = [stage.name for stage in model.line.stages]
    links = [f"{before} → {after}" for before, after in pairwise(stages)][:MOST_INDICES]
    if not links:
        return None
    figure, panels = _panels(links, columns=min(len(links), 2), height=1.9)
    for axes, values in zip(panels, model.network.eigenvalues, strict=False):
        sizes = np.sort(np.abs(values).ravel())[::-1]
        axes.stairs(sizes, np.arange(len(sizes) + 1), fill=True, color=ACCENT)
        axes.set_xlabel("latent direction, by size")
    return inline_image(figure)


def sensitivity(model: Model) -> str | None:
    """Fig. 9 of the paper: the most telling signals, in line order. None for a line without signals."""
    section = model.bundle.sections["feedback"]
    effects: Floats = (section["sensitivity"] / section["sd"])[:, :MOST_INDICES]
    if not effects.size:
        return None
    shown = np.sort(np.argsort(-effects.max(axis=1))[:MOST_SIGNALS])
    signals, indices = list(model.line.signals), list(model.line.quality)[:MOST_INDICES]
    upright = len(indices) > 4
    figure = new_figure(
        height=0.6 + 0.19 * len(shown) + upright * 0.06 * max(len(_label(n)) for n in indices)
    )
    axes = figure.subplots()
    mesh = axes.pcolormesh(effects[shown], cmap="Blues", vmin=0, vmax=max(float(effects.max()), 0.25))
    axes.set_yticks(np.arange(len(shown)) + 0.5, [_label(signals[row]) for row in shown], fontsize=8)
    axes.set_xticks(np.arange(len(indices)) + 0.5, map(_label, indices), fontsize=8, rotation=90 * upright)
    axes.invert_yaxis()
    figure.colorbar(mesh, aspect=35)
    return inline_image(figure)


def _panels(titles: list[str], columns: int, height: float) -> tuple[Figure, list[Axes]]:
    rows = ceil(len(titles) / columns)
    figure = new_figure(height=height * rows)
    # Fixed margins: fitting them to the labels of dozens of panels takes seconds.
    figure.set_layout_engine("none")
    top, bottom = 0.3 / (height * rows), 0.45 / (height * rows)
    grid = figure.add_gridspec(
        rows, columns, left=0.07, right=0.98, top=1 - top, bottom=bottom, hspace=0.75, wspace=0.25
    )
    panels = [figure.add_subplot(grid[divmod(place, columns)]) for place in range(len(titles))]
    for axes, title in zip(panels, titles, strict=True):
        axes.set_title(_label(title), fontsize=10 if columns < 3 else 8, y=1)
        axes.yaxis.set_major_locator(MaxNLocator(3))
    return figure, panels


def _label(name: str) -> str:
    half = _LABEL_LENGTH // 2
    return name if len(name) <= _LABEL_LENGTH else f"{name[: half - 1]}…{name[-half:]}"
