"""The controls that advice may move, and how far."""

import numpy as np

from koopline_edge.advice.evidence import Evidence, stage_numbers
from koopline_edge.arrays import Floats
from koopline_edge.config.line import Line

# The largest move, in the history's spreads, of a control that has no `max_step`.
_DEFAULT_STEP = 2.0
# Without a setpoint tag the present setting is read from a sensor, so a move keeps clear of `max_step`.
_UNTAGGED_STEP_SHARE = 0.95
# The least difference between two settings that counts, as a share of the history's spread or of a step.
_FINEST = 0.03
_SLACK = 1e-9


class Controls:
    """Arrays have an entry for each control in the evidence, in its own unit. `line` has the site's overrides."""

    def __init__(self, line: Line, evidence: Evidence) -> None:
        listed = list(line.signals.items())
        self.names = [listed[column][0] for column in evidence.controls]
        signals = [listed[column][1] for column in evidence.controls]
        self.stage = stage_numbers(line.signal_columns)[evidence.controls]
        # For each stage, its controls' numbers and their columns among its signals.
        self.places: list[list[tuple[int, int]]] = [[] for _ in line.stages]
        for number, (stage, column) in enumerate(
            zip(self.stage.tolist(), evidence.controls.tolist(), strict=True)
        ):
            self.places[stage].append((number, column - line.signal_columns[stage].start))
        self.locked = np.array([signal.locked for signal in signals], bool)
        self.settle = np.array([signal.settle for signal in signals])
        # To serve one part alone, a control must get there and back between two parts.
        self.quick = evidence.prompt & (self.settle <= evidence.cycle) & (self.stage > 0) & ~self.locked
        self._lowest = np.array([-np.inf if signal.min is None else signal.min for signal in signals])
        self._highest = np.array([np.inf if signal.max is None else signal.max for signal in signals])
        steps, resolutions = [], []
        for signal, scale in zip(signals, evidence.scale, strict=True):
            step = signal.max_step or max(_DEFAULT_STEP * scale, 1.5 * (signal.resolution or 0))
            steps.append(step if signal.setpoint or signal.resolution else step * _UNTAGGED_STEP_SHARE)
            resolutions.append(signal.resolution or 10 ** np.floor(np.log10(min(scale, step) / 50)))
        self._step, self.resolution = np.array(steps), np.array(resolutions)
        self.finest = _FINEST * np.minimum(evidence.scale, self._step)
        # A control with a short step can win only a little at a time, so less is asked of each of its moves.
        self.toll_share = np.minimum(2 * self._step / evidence.scale, 1)

    def bounds(self, setpoints: Floats) -> tuple[Floats, Floats]:
        """The lowest and highest setpoints that the line file allows next. They cross where there is none."""
        return np.maximum(self._lowest, setpoints - self._step), np.minimum(
            self._highest, setpoints + self._step
        )

    def inwards(self, low: Floats, high: Floats) -> tuple[Floats, Floats]:
        """Bounds that are themselves whole steps of the resolution."""
        grid = self.resolution
        return np.ceil(low / grid - _SLACK) * grid, np.floor(high / grid + _SLACK) * grid

    def rounded(self, setpoints: Floats) -> Floats:
        rounded: Floats = np.round(setpoints / self.resolution) * self.resolution
        return rounded


def tidy(value: float, digits: int = 12) -> float:
    """Without the tail that binary arithmetic leaves on a decimal step."""
    return float(f"{value:.{digits}g}")
