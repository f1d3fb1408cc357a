"""The HTML report: the settings, the surfaces around them, and the trade-off between mean and spread."""

import math
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from koopline_edge.arrays import Floats
from koopline_trainer.design import wording
from koopline_trainer.design.aims import least_spread_at
from koopline_trainer.design.findings import Findings, ResponseFinding
from koopline_trainer.design.study import Study
from koopline_trainer.design.surface import interval
from koopline_trainer.reporting import (
    ACCENT,
    CONTRAST,
    MUTED,
    chart_style,
    inline_image,
    new_figure,
    write_page,
)

_MOST_PROFILES = 8
_PROFILES_IN_A_ROW = 4
_TRADE_OFF_POINTS = 17


def write_report(path: Path, source: str, study: Study, findings: Findings) -> None:
    with chart_style():
        charts = [
            _Charts(study, index, response).draw() if findings.selected else {}
            for index, response in enumerate(findings.responses)
        ]
    sections = zip(findings.responses, charts, strict=True)
    template = Path(__file__).with_name("report.html")
    write_page(path, template, source=source, findings=findings, sections=sections, wording=wording)


class _Charts:
    """One response's charts. A control's `place` is its position among the region's free controls."""

    def __init__(self, study: Study, index: int, finding: ResponseFinding) -> None:
        self._study, self._index, self._finding = study, index, finding
        self._surfaces = study.optimiser.surfaces[index]
        self._region = study.optimiser.region
        self._advised = study.optimum.point
        self._columns = [self._surfaces.factors.columns[column] for column in self._region.free]
        self._target = None if isinstance(finding.wanted, str) else finding.wanted

    def draw(self) -> dict[str, str]:
        places = sorted(range(len(self._columns)), key=self._influence, reverse=True)
        figures = {"profiles": self._profiles(places[:_MOST_PROFILES])}
        if self._finding.weight:
            figures["trade_off"] = self._trade_off()
        if len(places) > 1:
            figures["surfaces"] = self._contours(*places[:2])
        return {name: inline_image(figure) for name, figure in figures.items()}

    def _grid(self, *places: int) -> Floats:
        """Points over the ranges of some controls, with the others at their advised settings."""
        ranges = [self._region.rows[:, place] for place in places]
        axes = np.meshgrid(*(np.linspace(values.min(), values.max(), 81) for values in ranges))
        points: Floats = np.tile(self._advised, (*axes[0].shape, 1))
        points[..., list(places)] = np.stack(axes, axis=-1)
        return points

    def _mean_and_sd(self, points: Floats, bootstrap: bool = False) -> tuple[Floats, Floats]:
        mean, variance = self._surfaces.moments(self._region.settings(points), bootstrap)
        return mean, np.sqrt(variance)

    def _along(self, place: int, points: Floats) -> Floats:
        values: Floats = self._columns[place].centre + self._columns[place].scale * points[..., place]
        return values

    def _influence(self, place: int) -> float:
        mean, sd = self._mean_and_sd(self._grid(place))
        return float(np.ptp(mean) + 2 * np.ptp(sd))

    def _contours(self, across: int, up: int) -> Figure:
        figure = new_figure(height=3.6)
        points = self._grid(across, up)
        grid = self._along(across, points), self._along(up, points)
        mean, sd = self._mean_and_sd(points)
        covered = self._region.margins(points).min(axis=-1)
        panels = zip(figure.subplots(1, 2), (mean, sd), ("Mean", "Standard deviation"), strict=True)
        for (axes, heights, title), colours in zip(panels, ("Blues", "Oranges"), strict=True):
            flat = np.ptp(heights) <= 1e-6 * np.abs(heights).max()
            axes.set_title(f"{title}: {heights.mean():.4g} throughout" if flat else title)
            if not flat:
                figure.colorbar(axes.contourf(*grid, heights, levels=10, cmap=colours, alpha=0.8))
            if covered.min() < -1e-3:
                axes.contourf(*grid, covered, levels=[covered.min() - 1, 0], colors="white", alpha=0.75)
            if self._target is not None and mean.min() < self._target < mean.max():
                axes.contour(
                    *grid, mean, levels=[self._target], colors="black", linewidths=1, linestyles="--"
                )
            advised = self._along(across, self._advised), self._along(up, self._advised)
            axes.plot(
                *advised, "o", color="black", markeredgecolor="white", markersize=9, clip_on=False, zorder=5
            )
            axes.set(xlabel=self._columns[across].name, ylabel=self._columns[up].name)
            axes.set(xlim=grid[0][0, [0, -1]], ylim=grid[1][[0, -1], 0])
        return figure

    def _profiles(self, places: list[int]) -> Figure:
        bands = math.ceil(len(places) / _PROFILES_IN_A_ROW)
        across = math.ceil(len(places) / bands)
        figure = new_figure(height=3.4 * bands)
        grid = figure.subplots(2 * bands, across, sharey="row", squeeze=False)
        pairs = [grid[2 * band : 2 * band + 2, column] for band in range(bands) for column in range(across)]
        for place, pair in zip(places, pairs, strict=False):
            self._profile(place, *pair)
        for axes in np.ravel(pairs[len(places) :]):
            axes.remove()
        for rows, label in ((grid[::2, 0], "Mean"), (grid[1::2, 0], "Standard deviation")):
            limits = [end for axes in rows for end in axes.get_ylim()]
            for axes in rows:
                axes.set(ylabel=label, ylim=(min(limits), max(limits)))
        return figure

    def _profile(self, place: int, above: Axes, below: Axes) -> None:
        points = self._grid(place)
        values = self._along(place, points)
        curves = zip(self._mean_and_sd(points), self._mean_and_sd(points, bootstrap=True), strict=True)
        for axes, colour, (curve, replicas) in zip((above, below), (ACCENT, CONTRAST), curves, strict=True):
            axes.fill_between(values, *interval(replicas), color=colour, alpha=0.15, linewidth=0)
            axes.plot(values, curve, color=colour)
            axes.axvline(float(self._along(place, self._advised)), color=MUTED, linewidth=1)
            axes.locator_params(nbins=4)
        if self._target is not None and self._finding.nearest_reachable is None:
            above.axhline(self._target, color="black", linewidth=0.8, linestyle="--")
        above.tick_params(labelbottom=False)
        below.set_xlabel(self._columns[place].name)

    def _trade_off(self) -> Figure:
        study, index, finding = self._study, self._index, self._finding
        reachable = study.optimiser.sampled_means[:, index]
        levels = np.linspace(reachable.min(), reachable.max(), _TRADE_OFF_POINTS)
        levels = np.unique([*levels, finding.before.mean, finding.after.mean])
        points = np.array(
            [least_spread_at(study.aims, index, level, study.optimiser).point for level in levels]
        )
        means, spreads = self._mean_and_sd(points)

        figure = new_figure()
        axes = figure.subplots()
        band = interval(self._mean_and_sd(points, bootstrap=True)[1])
        axes.fill_between(means, *band, color=ACCENT, alpha=0.15, linewidth=0)
        axes.plot(means, spreads, color=ACCENT, label="least spread at each mean")
        axes.plot(finding.before.mean, finding.before.sd, "s", color=MUTED, label="usual settings")
        axes.plot(finding.after.mean, finding.after.sd, "o", color=CONTRAST, label="advised settings")
        if self._target is not None:
            axes.axvline(self._target, color="black", linewidth=0.8, linestyle="--", label="target")
        axes.set(xlabel=f"Mean of {finding.name}", ylabel="Standard deviation", ylim=(0, None))
        figure.legend(loc="outside upper center", ncols=4)
        return figure
