"""Discards readings that are the gauge's fault, and says which."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy.ndimage import median_filter

from koopline_edge.arrays import Bools, Floats, Ints
from koopline_edge.config.line import Quality
from koopline_trainer.parts import Parts
from koopline_trainer.ranges import trusted_range

Rule = Literal["faults", "paper", "none"]

_FEWEST_READINGS = 20
# A shift that lasts for more than half of this many readings is a level, not a spike.
_NEIGHBOURS = 7
# In robust standard deviations: how far out a spike lies, and how far out whatever corroborates it.
_SPIKE = 8
_CORROBORATION = 4
# As a multiple of the size of the index's larger readings.
_IMPOSSIBLE = 1e6
_FEWEST_ALIKE = 3
_FEWEST_HELD = 10
_SENTINELS = (0, -1, 999, -999, 9999, -9999, 99999, -99999, 32767, -32768, 65535)


@dataclass(frozen=True)
class Cleaned:
    parts: Parts
    # For the user: what was discarded, and which targets the history never reached.
    notes: list[str]


def clean(parts: Parts, rule: Rule = "faults") -> Cleaned:
    readings = np.where(np.isfinite(parts.readings), parts.readings, np.nan)
    checks = {
        "faults": {
            "dropouts": _dropouts,
            "impossible values": _impossible,
            "repeats of a stuck gauge": _stuck,
        },
        "paper": {"zeros": lambda values: values == 0, "beyond 3.5 standard deviations": _paper_outliers},
        "none": {},
    }[rule]
    discarded: list[dict[str, int]] = [{} for _ in parts.line.quality]
    for series, counts in zip(readings.T, discarded, strict=True):
        for reason, check in checks.items():
            rows = np.flatnonzero(~np.isnan(series))
            if len(rows) >= _FEWEST_READINGS:
                faulty = rows[check(series[rows])]
                series[faulty], counts[reason] = np.nan, len(faulty)
    if rule == "faults":
        spikes = _lone_spikes(parts, readings)
        readings[spikes] = np.nan
        for counts, count in zip(discarded, spikes.sum(axis=0).tolist(), strict=True):
            counts["lone spikes"] = count
    notes = []
    for (name, index), series, counts in zip(parts.line.quality.items(), readings.T, discarded, strict=True):
        if reasons := ", ".join(f"{reason}: {count:,}" for reason, count in counts.items() if count):
            total = sum(counts.values())
            notes.append(
                f"{name}: discarded {total:,} of {total + np.isfinite(series).sum():,} readings ({reasons})."
            )
        notes += _unreached_targets(parts, name, index, series)
    return Cleaned(replace(parts, readings=readings), notes)


def _paper_outliers(values: Floats) -> Bools:
    """Section 6.1 of the stochastic deep Koopman paper. It deletes real defects too."""
    outliers: Bools = np.abs(values - np.median(values)) > 3.5 * values.std()
    return outliers


def _spread(values: Floats) -> float:
    """A standard deviation that the outer fifth of the values cannot inflate."""
    low, high = np.quantile(values, [0.1, 0.9])
    return float(high - low) / 2.56


def _dropouts(values: Floats) -> Bools:
    """Codes such as 0 or -9999, or an end of the scale that recurs exactly, where real readings do not come near.

    A count's honest zeros have ones nearby.
    """
    ends = [end for end in (values.min(), values.max()) if np.count_nonzero(values == end) >= _FEWEST_ALIKE]
    codes = [*_SENTINELS, *ends]
    faulty = np.zeros(len(values), bool)
    others = values[~np.isin(values, codes)]
    if len(others) < _FEWEST_READINGS // 2 or not (spread := _spread(others)):
        return faulty
    for code in codes:
        # An end of the scale is less suspect than a well-known code, since real defects lie there too.
        gap = _CORROBORATION if code in _SENTINELS else 2 * _SPIKE
        if (hits := values == code).any():
            faulty |= hits & (np.quantile(np.abs(others - code), 0.02) > gap * spread)
    return faulty


def _impossible(values: Floats) -> Bools:
    """Values of another order of magnitude than the rest."""
    size = np.quantile(np.abs(values), 0.9)
    impossible: Bools = np.abs(values) > _IMPOSSIBLE * max(size, size == 0)
    return impossible


def _stuck(values: Floats) -> Bools:
    """All but the first of a run of equal readings that is far longer than this gauge's resolution explains."""
    starts: Ints = np.flatnonzero(np.append(True, np.diff(values) != 0))
    lengths = np.diff(starts, append=len(values))
    # A floor or ceiling, such as a detection limit, repeats honestly.
    inside = (values[starts] > values.min()) & (values[starts] < values.max())
    held = inside & (lengths >= _FEWEST_HELD) & (np.mean(lengths > 1) < 0.2)
    faulty: Bools = np.repeat(held, lengths)
    faulty[starts] = False
    return faulty


def _jumps(values: Floats) -> Floats:
    """How far each value lies from its neighbours' median, in robust standard deviations of the whole column."""
    jumps = np.zeros(len(values))
    rows = np.flatnonzero(np.isfinite(values))
    if len(rows) >= _FEWEST_READINGS and (spread := _spread(values[rows])):
        jumps[rows] = np.abs(values[rows] - median_filter(values[rows], _NEIGHBOURS, mode="mirror")) / spread
    return jumps


def _lone_spikes(parts: Parts, readings: Floats) -> Bools:
    """Readings far from their neighbours, on parts whose signals and other readings show nothing unusual."""
    jumps = np.column_stack([_jumps(series) for series in readings.T])
    spikes: Bools = jumps > _SPIKE
    if not spikes.any():
        return spikes
    categorical = [signal.categorical for signal in parts.line.signals.values()]
    odd_signals = [
        _odd(series) for series, is_text in zip(parts.signals.T, categorical, strict=True) if not is_text
    ]
    odd_readings = list(jumps.T > _CORROBORATION)
    for index, own in enumerate(spikes.T):
        for codes in parts.signals.T[categorical]:
            own &= ~_usual_for_category(readings[:, index], codes, own)
        rows = np.flatnonzero(own)
        for witness in odd_signals + odd_readings[:index] + odd_readings[index + 1 :]:
            # A witness that is often unusual would corroborate some spikes by chance.
            if len(rows) and witness[rows].mean() > 10 * witness.mean():
                own &= ~witness
    return spikes


def _usual_for_category(values: Floats, codes: Floats, suspects: Bools) -> Bools:
    """Suspects that agree with the other readings of their product, supplier or the like."""
    usual, read = np.zeros(len(values), bool), ~np.isnan(values)
    for code in np.unique(codes[suspects]):
        alike = read & (codes == code)
        if alike.sum() >= _FEWEST_ALIKE:
            usual |= alike & (np.abs(values - np.median(values[alike])) <= _SPIKE * _spread(values[read]))
    return usual


def _odd(values: Floats) -> Bools:
    """Where a signal is far from its median."""
    known = values[np.isfinite(values)]
    if not len(known):
        return np.zeros(len(values), bool)
    return np.abs(values - np.median(known)) > _CORROBORATION * _spread(known)


def _unreached_targets(parts: Parts, name: str, index: Quality, series: Floats) -> list[str]:
    aims = [("", index.target, series)]
    for product, limits in index.products.items():
        codes = [code for code, text in parts.labels.items() if text == product]
        made = np.isin(parts.signals[:, list(parts.line.signals).index(str(parts.line.product))], codes)
        aims.append((f" for product {product}", limits.target, series[made]))
    notes = []
    for which, target, values in aims:
        (low,), (high,) = trusted_range(values[:, None])
        if target is not None and np.isfinite(values).any() and not low <= target <= high:
            notes.append(
                f"{name}: the history never reached the target of {target:g}{which}; readings run from {low:g} to "
                f"{high:g}. Check the target, since the model cannot know how to get there."
            )
    return notes
