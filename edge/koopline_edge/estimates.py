"""The messages on `estimate/<stage>`."""

from typing import Literal

import numpy as np
from msgspec import Struct, json

from koopline_edge.arrays import Bools
from koopline_edge.batches import GivenUp, Scored, Status
from koopline_edge.config.line import Line
from koopline_edge.outlet import Message
from koopline_edge.times import format_time, format_times

StatusName = Literal["ok", "degraded", "unfamiliar", "none"]
_STATUS_NAMES: dict[int, StatusName] = {
    Status.OK: "ok",
    Status.DEGRADED: "degraded",
    Status.UNFAMILIAR: "unfamiliar",
}
# Digits below a 100,000th of an estimate's own deviation would only make messages longer.
_DIGITS_BELOW_SD = 5
_encode = json.Encoder().encode


class Forecast(Struct, gc=False):
    value: float
    low: float
    high: float


class QualityEstimate(Forecast, gc=False):
    p_out: float | None


class Estimate(Struct, omit_defaults=True, gc=False):
    id: str
    part: str
    time: str
    stage: str
    model: str
    status: StatusName
    late: bool
    quality: dict[str, QualityEstimate]
    forecast: dict[str, Forecast]
    alarms: list[str]
    reason: str | None = None


class EstimateWriter:
    def __init__(self, line: Line, model: str) -> None:
        self._model = model
        self._stages = [stage.name for stage in line.stages]
        names = list(line.quality)
        self._own = [names[columns] for columns in line.quality_columns]
        self._later = [names[columns.stop :] for columns in line.quality_columns]

    def scored(self, run: str, scored: Scored, late: Bools, alarms: list[list[str]]) -> list[Message]:
        exits = scored.exits
        stage, own, later = self._stages[exits.stage], self._own[exits.stage], self._later[exits.stage]
        count, topic = len(own), f"estimate/{stage}"
        scale = 10.0 ** (_DIGITS_BELOW_SD - np.floor(np.log10(scored.sd.astype(float).clip(1e-12, 1e5))))
        figures = np.rint(np.array([scored.value, scored.low, scored.high]) * scale) / scale
        # JSON has no NaN, so the chance for an index without limits is written as null.
        chances = np.rint(scored.p_out[:, :count].astype(float) * 1e6) / 1e6
        # Each part takes its own from these in turn.
        qualities = map(
            QualityEstimate, *(each.ravel().tolist() for each in (*figures[:, :, :count], chances))
        )
        forecasts = map(Forecast, *(each.ravel().tolist() for each in figures[:, :, count:]))
        columns = (
            exits.order.tolist(),
            exits.part,
            format_times(exits.time),
            scored.status.tolist(),
            late.tolist(),
        )
        messages = []
        for order, part, time, status, is_late, active in zip(*columns, alarms, strict=True):
            estimate = Estimate(
                f"{run}-{order}",
                part,
                time,
                stage,
                self._model,
                _STATUS_NAMES[status],
                is_late,
                dict(zip(own, qualities, strict=False)),
                dict(zip(later, forecasts, strict=False)),
                active,
            )
            messages.append(Message(order, topic, _encode(estimate)))
        return messages

    def given_up(self, run: str, lost: GivenUp, late: bool) -> Message:
        stage, time = self._stages[lost.stage], format_time(lost.time)
        estimate = Estimate(
            f"{run}-{lost.order}", lost.part, time, stage, self._model, "none", late, {}, {}, [], lost.reason
        )
        return Message(lost.order, f"estimate/{stage}", _encode(estimate))
