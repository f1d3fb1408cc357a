"""Each tag's latest value, for messages that name their part and so are scored without waiting for tags."""

import numpy as np

from koopline_edge.arrays import Floats, Ints, Plain
from koopline_edge.config.line import Line
from koopline_edge.events import BAD


def context_tags(line: Line, stage: int) -> list[int]:
    """The tags of a stage's setpoints and of the line's enable. A number past the last tag stands for none."""
    names = [*(signal.setpoint for signal in line.stages[stage].signals.values()), line.enable]
    return [line.tags[name] if name else len(line.tags) for name in names]


def to_context(line: Line, values: Floats) -> Floats:
    """The values of context tags as an exit carries them. An enable tag that is unknown allows no advice."""
    context = np.where(np.isfinite(values), values, np.nan)
    if line.enable:
        context[..., -1] = np.nan_to_num(context[..., -1])
    return context


class Latest:
    def __init__(self, line: Line) -> None:
        self._line = line
        self._context_tags = [np.array(context_tags(line, stage)) for stage in range(len(line.stages))]
        self.values = np.full(len(line.tags) + 1, np.nan)
        self._down = np.zeros(len(self.values), bool)
        # The tags whose source says how they stand on connecting.
        self._announced = np.zeros(len(self.values), bool)
        self.in_use = False

    def update(self, tags: Ints, values: Floats, initial: bool) -> None:
        self.values[tags] = values
        self._down[tags] = False
        if initial:
            self._announced[tags] = True
        self.in_use |= bool(len(tags))

    def go_down(self, tags: Ints) -> None:
        self._down[tags] = True
        self.in_use |= bool(len(tags))

    def come_up(self, tags: Ints) -> Ints:
        """The tags that go back to their last values, since their source will not repeat them."""
        resumed: Ints = tags[self._down[tags] & ~self._announced[tags]]
        self._down[resumed] = False
        return resumed

    def signals(self, stage: int) -> Floats:
        """NaN for a signal that has no tag."""
        return self._known(self._line.signal_columns[stage])

    def context(self, stage: int) -> Floats:
        return to_context(self._line, self._known(self._context_tags[stage]))

    def snapshot(self) -> Plain:
        return {
            "values": self.values,
            "down": self._down,
            "announced": self._announced,
            "in_use": self.in_use,
        }

    def restore(self, state: Plain) -> None:
        self.values, self._down = state["values"], state["down"]
        self._announced, self.in_use = state["announced"], state["in_use"]

    def _known(self, tags: Ints | slice) -> Floats:
        return np.where(self._down[tags], BAD, self.values[tags])
