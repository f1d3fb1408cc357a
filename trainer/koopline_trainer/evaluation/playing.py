"""Gets a history's estimates as the line would have published them."""

from dataclasses import dataclass, replace

import numpy as np

from koopline_edge.arrays import Floats, Ints
from koopline_edge.batches import Readings, Status
from koopline_edge.engine import Engine, Output
from koopline_edge.estimation.feedback import Feedback, Outputs
from koopline_edge.estimation.intervals import HALF_WIDTH
from koopline_edge.estimation.limits import LimitTable
from koopline_edge.estimation.model import Model
from koopline_trainer.calibration.gauges import product_codes
from koopline_trainer.history.rows import part_events
from koopline_trainer.parts import Parts


@dataclass(frozen=True)
class Played:
    """Arrays are parts by quality indices, NaN where there was no estimate or no limit."""

    value: Floats
    # The network's output, before gauge feedback.
    unaided: Floats
    low: Floats
    high: Floats
    lower: Floats
    upper: Floats
    # Parts by stages; None where the engine did not run.
    status: Ints | None


def play(model: Model, parts: Parts, readings: Floats | None, gauge_delay: float) -> Played:
    """Through the daemon's own engine, with `readings` fed back after the delay. Traces and advice are skipped."""
    line = model.line
    arrays = np.full((6, *parts.readings.shape), np.nan)
    status = np.full(parts.left.shape, int(Status.NONE))

    def collect(output: Output) -> None:
        for scored in (scored for estimated in output.estimated for scored in estimated.scored):
            rows, own = np.array(scored.exits.part, int), line.quality_columns[scored.exits.stage]
            unaided = scored.value - scored.correction
            fields = (scored.value, unaided, scored.low, scored.high, scored.lower, scored.upper)
            arrays[:, rows, own] = [field[:, : own.stop - own.start] for field in fields]
            status[rows, scored.exits.stage] = scored.status

    engine = Engine(model, inline_jobs=False)
    numbered = replace(parts, ids=list(map(str, range(len(parts)))))
    for event in part_events(numbered, readings, gauge_delay):
        collect(engine.process([event]))
    collect(engine.finish())
    return Played(arrays[0], arrays[1], arrays[2], arrays[3], arrays[4], arrays[5], status)


def rehearse(model: Model, parts: Parts, held_out: Floats) -> Played:
    """Gauge feedback on estimates that were made out of sample, with each reading in before the next part.

    The finished model has seen these parts, so the engine's own estimates of them would flatter it.
    """
    line, stages = model.line, len(model.line.stages)
    rows = np.flatnonzero(~np.isnan(held_out).all(axis=1))
    filled = np.where(np.isnan(held_out), model.bundle.sections["feedback"]["mean"], held_out)
    groups, readings = [], []
    for stage, own in enumerate(line.quality_columns):
        order, outputs, never = 2 * stages * rows + stage, filled[rows, own.start :], np.zeros_like(rows)
        groups.append(Outputs(stage, order, rows, product_codes(parts, stage)[rows], outputs, 0 * outputs))
        values = parts.readings[rows, own]
        read = ~np.isnan(values).all(axis=1)
        if read.any():
            when, values = never[read], values[read]
            readings.append(
                Readings(stage, order[read] + stages, rows[read], [], when, when, values, values * np.nan)
            )
    corrected, _ = Feedback(line, model.bundle.sections["feedback"]).process(groups, readings)
    correction, sd, lower, upper = np.full((4, *held_out.shape), np.nan)
    limits = LimitTable(line)
    for own, group, result in zip(line.quality_columns, groups, corrected, strict=True):
        width = own.stop - own.start
        correction[rows, own], sd[rows, own] = result.correction[:, :width], result.sd[:, :width]
        _, lower[rows, own], upper[rows, own] = limits.of(group.product, own)
    value = held_out + correction
    return Played(value, held_out, value - HALF_WIDTH * sd, value + HALF_WIDTH * sd, lower, upper, None)


def thinned(readings: Floats, every: int) -> Floats:
    """Only the readings of one part in `every`, of those that were read."""
    kept = np.full(readings.shape, np.nan)
    rows = np.flatnonzero(~np.isnan(readings).all(axis=1))[::every]
    kept[rows] = readings[rows]
    return kept
