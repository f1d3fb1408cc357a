"""Tells novelty that matters to quality from novelty that does not, and lets readings make it familiar.

The network takes no signal beyond the history's range at its word. What it thereby ignores is the distance beyond
the range times the signal's effect on quality. A part is unfamiliar when that is large beside the usual error.
"""

import numpy as np

from koopline_edge.arrays import Bools, Floats, Ints, Plain
from koopline_edge.batches import Readings
from koopline_edge.estimation.gauge import Published
from koopline_edge.estimation.model import Model
from koopline_edge.estimation.passage import Passage
from koopline_edge.estimation.timeline import Timeline
from koopline_edge.events import label_code
from koopline_edge.window import PartWindow

# In deviations of the error without readings: the ignored effect that matters, and the most that intervals allow for.
MATTERS = 2.0
_MAX_EFFECT = 20.0
CONFIRMATIONS = 3
_CONFIRMING_DEVIATIONS = 2.0
# A confirmed value vouches for this many of the signal's deviations further out.
_MARGIN = 1.0
_MAX_LEARNT_LABELS = 1000


class Familiarity:
    def __init__(self, model: Model, effects: Floats, unaided: Floats, readable: int) -> None:
        """`effects` is [signal, index]: the effect of one unit beyond the range, or of an unseen category."""
        line, usual = model.line, model.usual
        self._quality = line.quality_columns
        self._square_effects = effects**2
        self._unaided_sd = np.sqrt(unaided)
        self._margin = _MARGIN * usual.scale
        self._readable = readable
        self._ranges = Timeline(np.where(usual.categorical, [[-np.inf], [np.inf]], [usual.low, usual.high]))
        self._trained = {
            column: {label_code(text) for text in model.categories[name]}
            for column, name in enumerate(line.signals)
            if name in model.categories
        }
        # For each categorical signal: the order from which each further label is familiar.
        self._learnt: dict[int, dict[float, int]] = {column: {} for column in self._trained}
        self._streaks = [0] * len(line.stages)
        # By stage, the signals of unfamiliar parts that may yet be read.
        self._parts = [PartWindow((own.stop + 1,), np.float64) for own in line.signal_columns]
        self._newest = [-1] * len(line.stages)

    def process(self, passages: list[Passage], read: list[tuple[Readings, Published]]) -> list[Floats | None]:
        """For each passage, the square of the ignored effect on each index, or None if every part is familiar."""
        squares = [self._judge(passage) for passage in passages]
        for passage, square in zip(passages, squares, strict=True):
            if square is not None:
                self._keep(passage, square.max(axis=1) > 0)
        if self._confirm(read):
            squares = [self._judge(passage) for passage in passages]
            self._ranges.settle()
        return squares

    def snapshot(self) -> Plain:
        return {
            "ranges": self._ranges.latest,
            "learnt": self._learnt,
            "streaks": self._streaks,
            "parts": [window.snapshot() for window in self._parts],
            "newest": self._newest,
        }

    def restore(self, state: Plain) -> None:
        self._ranges = Timeline(state["ranges"])
        self._learnt, self._streaks, self._newest = state["learnt"], state["streaks"], state["newest"]
        for window, saved in zip(self._parts, state["parts"], strict=True):
            window.restore(saved)

    def _excess(self, raw: Floats, orders: Ints) -> Floats:
        """How far each signal is beyond the familiar. A missing one is not."""
        low, high = self._ranges.at(orders)[:, :, : raw.shape[1]].swapaxes(0, 1)
        excess: Floats = np.fmax(np.maximum(low - raw, raw - high), 0)
        for column, trained in self._trained.items():
            if column < raw.shape[1]:
                codes = raw[:, column]
                for code in set(codes[~np.isnan(codes)].tolist()) - trained:
                    excess[(codes == code) & (orders < self._learnt[column].get(code, np.inf)), column] = 1
        return excess

    def _judge(self, passage: Passage) -> Floats | None:
        excess = self._excess(passage.raw, passage.exits.order)
        square = (
            excess**2 @ self._square_effects[: excess.shape[1], self._quality[passage.exits.stage].start :]
        )
        if square.max(initial=0) <= MATTERS**2:
            return None
        unfamiliar = (square > MATTERS**2).any(axis=1, keepdims=True)
        capped: Floats = np.minimum(square, _MAX_EFFECT**2) * unfamiliar
        return capped

    def _keep(self, passage: Passage, unfamiliar: Bools) -> None:
        stage, serials = passage.exits.stage, passage.exits.serial[unfamiliar]
        if self._quality[stage].stop > self._quality[stage].start:
            self._parts[stage].forget_before(int(min(self._newest[stage], serials.min())) - self._readable)
            self._parts[stage].put(serials, np.column_stack([passage.raw[unfamiliar], serials]))
            self._newest[stage] = max(self._newest[stage], int(serials.max()))

    def _confirm(self, read: list[tuple[Readings, Published]]) -> bool:
        """Goes through the readings of unfamiliar parts in order. Says whether anything became familiar."""
        trials = []
        for readings, published in read:
            if readings.serial.min() > self._newest[readings.stage]:
                continue
            kept = self._parts[readings.stage].get(readings.serial)
            errors = np.where(np.isnan(readings.replaces), readings.values - published.value, np.nan)
            # An interval that has grown to cover bad errors confirms nothing.
            usual_sd = self._unaided_sd[self._quality[readings.stage]]
            deviations = np.abs(errors) / np.minimum(published.sd, _CONFIRMING_DEVIATIONS * usual_sd)
            rows = np.flatnonzero(~np.isnan(kept[:, -1]) & (published.age < self._readable))
            trials += [
                (int(readings.order[row]), readings.stage, kept[row, :-1], deviations[row]) for row in rows
            ]
        return any([self._try(*trial) for trial in sorted(trials, key=lambda trial: trial[0])])  # noqa: C419

    def _try(self, order: int, stage: int, raw: Floats, deviations: Floats) -> bool:
        excess = self._excess(raw[None], np.array([order]))[0]
        shares = excess[:, None] ** 2 * self._square_effects[: len(raw), self._quality[stage]]
        tested = (shares.sum(axis=0) > MATTERS**2) & ~np.isnan(deviations)
        if not tested.any():
            return False
        # With many indices, one of them is often outside by chance.
        if np.mean(deviations[tested] > _CONFIRMING_DEVIATIONS) >= 0.2:
            # All stages share what is familiar, and a later one may agree only because this reading was handed on.
            self._streaks = [0] * len(self._streaks)
            return False
        self._streaks[stage] += 1
        if self._streaks[stage] < CONFIRMATIONS:
            return False
        self._streaks[stage] = 0
        ranges = self._ranges.latest.copy()
        for column in np.flatnonzero(shares[:, tested].max(axis=1) > 0.01 * MATTERS**2).tolist():
            if column not in self._trained:
                ranges[0, column] = min(ranges[0, column], raw[column] - self._margin[column])
                ranges[1, column] = max(ranges[1, column], raw[column] + self._margin[column])
            elif len(self._learnt[column]) < _MAX_LEARNT_LABELS:
                self._learnt[column][float(raw[column])] = order
        self._ranges.change(order, ranges)
        return True
