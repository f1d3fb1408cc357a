"""Turns each stage's signals into the network's features, which remember earlier parts.

Features are `[rows, views, signals]`, every view in the signal's own unit. View 0 is the part's own value. Then
come exponential averages over the parts so far, one for each span. On a line with dead time the last view is one
of the others as it stood some parts ago. A categorical signal has its own value in every view.
"""

import numpy as np

from koopline_edge.arrays import Floats, Ints, Plain, Times
from koopline_edge.config.line import Line
from koopline_edge.estimation.usual import Usual
from koopline_edge.events import label_code

UNSEEN = -1.0
# Beyond this a value would not survive as a 32-bit float.
_LARGEST = 1e30
# Rows averaged in one array operation. The shortest span's decay, to this power, must fit in 64 bits.
_BLOCK = 256


class SignalModel:
    """The part of a model that describes its signals, which training needs before there is a network."""

    def __init__(self, line: Line, sections: dict[str, Plain]) -> None:
        self.line = line
        self.usual = Usual(line, sections["usual"])
        self.categories = self.usual.categories
        section = sections["features"]
        self.spans: list[int] = section["spans"]
        # By signal: the view that the last view repeats, and how many parts later.
        self.delayed_view: Ints = section["delayed_view"]
        self.delay: Ints = section["delay"]
        # A longer pause between parts, in microseconds, is a break that no average or delay crosses.
        self.longest_pause: int = section["longest_pause"]
        self.views = 1 + len(self.spans) + bool(self.delay.any())

    def steady(self, signals: Floats) -> Floats:
        """The features of parts whose signals have long had these values."""
        bounded = np.clip(signals, -_LARGEST, _LARGEST).astype(np.float32)
        return np.repeat(bounded[:, None, :], self.views, axis=1)


class Features:
    def __init__(self, model: SignalModel) -> None:
        self._memories = [_Memory(model, columns) for columns in model.line.signal_columns]
        self._vocabularies = [
            {
                column: {label_code(text): index for index, text in enumerate(model.categories[name])}
                for column, name in enumerate(stage.signals)
                if name in model.categories
            }
            for stage in model.line.stages
        ]

    def encode(self, stage: int, signals: Floats) -> Floats:
        """Replaces label codes by their index in the training vocabulary. NaN stays NaN."""
        if not self._vocabularies[stage]:
            return signals
        encoded = signals.copy()
        for column, vocabulary in self._vocabularies[stage].items():
            encoded[:, column] = [vocabulary.get(code, UNSEEN) for code in signals[:, column].tolist()]
        return np.where(np.isnan(signals), np.nan, encoded)

    def extend(self, stage: int, signals: Floats, time: Times) -> Floats:
        """The features of the next parts to leave a stage, from their encoded and filled signals."""
        return self._memories[stage].extend(signals, time)

    def snapshot(self) -> Plain:
        return {"stages": [{"time": m.time, "averages": m.averages, "past": m.past} for m in self._memories]}

    def restore(self, state: Plain) -> None:
        for memory, saved in zip(self._memories, state["stages"], strict=True):
            memory.time, memory.averages, memory.past = saved["time"], saved["averages"], saved["past"]


class _Memory:
    """What one stage remembers of the parts since the last break."""

    def __init__(self, model: SignalModel, columns: slice) -> None:
        self._views = model.views
        self._averaged = slice(1, 1 + len(model.spans))
        self._longest_pause = model.longest_pause
        self._low, self._high = model.usual.low[columns], model.usual.high[columns]
        self._categorical = np.flatnonzero(model.usual.categorical[columns])
        self._delay, self._delayed_view = model.delay[columns], model.delayed_view[columns]
        self._signals = np.arange(len(self._delay))
        rates = 1 / np.array(model.spans, float)[:, None]
        self._decay = (1 - rates) ** np.arange(1, _BLOCK + 1)[:, None, None]
        self._gain = rates / self._decay
        self.time: int | None = None
        self.averages: Floats = np.zeros((len(rates), len(self._delay)))
        self.past: Floats = np.zeros((self._delay.max(initial=0), len(self._delay)), np.float32)

    def extend(self, signals: Floats, time: Times) -> Floats:
        features = np.empty((len(signals), self._views, signals.shape[1]), np.float32)
        features[:, 0] = np.minimum(np.maximum(signals, -_LARGEST), _LARGEST)
        # Clamped first, so that one wild value does not linger in the averages.
        clamped = np.minimum(np.maximum(signals, self._low), self._high)
        start = 0
        for row, moment in enumerate(time.tolist()):
            is_break = self.time is None or moment - self.time > self._longest_pause
            if is_break or row - start == _BLOCK:
                self._remember(clamped[start:row], features[start:row])
                start = row
            if is_break:
                self.averages = np.tile(clamped[row], (len(self.averages), 1))
                self.past = np.tile(clamped[row].astype(np.float32), (len(self.past), 1))
            self.time = moment
        self._remember(clamped[start:], features[start:])
        if len(self._categorical):
            features[:, 1:, self._categorical] = features[:, :1, self._categorical]
        return features

    def _remember(self, clamped: Floats, features: Floats) -> None:
        count = len(clamped)
        if not count:
            return
        # average[t] = decay * average[t - 1] + rate * value[t], unrolled into one cumulative sum.
        averages = self._decay[:count] * (
            self.averages + (self._gain[:count] * clamped[:, None]).cumsum(axis=0)
        )
        features[:, self._averaged] = averages
        self.averages = averages[-1]
        if self._views > self._averaged.stop:
            features[:, -1] = clamped
            source = np.where(self._delayed_view == 0, -1, self._delayed_view)
            series = np.concatenate([self.past, features[:, source, self._signals]])
            rows = np.arange(len(self.past), len(series))[:, None] - self._delay
            features[:, -1] = series[rows, self._signals]
            self.past = series[count:]
