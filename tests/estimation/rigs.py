"""Runs gauge feedback on made-up network outputs, and the estimator on small trained lines."""

from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from koopline_edge.batches import Readings
from koopline_edge.estimation.estimator import Estimator
from koopline_edge.estimation.feedback import Feedback, Outputs
from koopline_edge.events import PartValues
from koopline_edge.tracking import Tracker
from koopline_trainer.calibration.gauges import fit_gauges, product_codes

HISTORY = 1200


def wander(random, count, span):
    """A series of unit variance that forgets over `span` parts."""
    keep = np.exp(-1 / span)
    return lfilter([np.sqrt(1 - keep**2)], [1, -keep], random.normal(size=count + 5 * span))[-count:]


@dataclass
class Reading:
    part: int
    values: list[float]
    # The reading arrives just after this part has left the line.
    after: int
    stage: int = 0
    replaces: list[float] | None = None


class FeedbackRig:
    """Feedback calibrated on the first parts, with `outputs` standing in for the network, and run on the rest."""

    def __init__(self, parts, outputs, history=HISTORY):
        outputs = np.reshape(outputs, parts.readings.shape)
        self.section = fit_gauges(parts.take(slice(history)), outputs[:history])
        self.parts, self.outputs = parts.take(slice(history, None)), outputs[history:]
        self.truth = self.parts.readings

    def readings(self, every=1, late=0, values=None, stages=None):
        values, columns = self.truth if values is None else values, self.parts.line.quality_columns
        return [
            Reading(part, values[part, columns[stage]], part + late, stage)
            for stage in stages or range(len(columns))
            for part in range(0, len(values), every)
            if not np.isnan(values[part, columns[stage]]).all()
        ]

    def run(self, readings, transit=0):
        """Each index's estimates and deviations. A part leaves a stage `transit` parts after the one before."""
        line, serials = self.parts.line, np.arange(len(self.parts))
        groups, read = [], []
        for stage, own in enumerate(line.quality_columns):
            order, value = (serials + stage * transit) * 10**6 + stage, self.outputs[:, own.start :]
            product = product_codes(self.parts, stage)
            groups.append(Outputs(stage, order, serials, product, value, np.zeros(value.shape)))
            if here := sorted(
                (each for each in readings if each.stage == stage), key=lambda each: each.after
            ):
                after, serial = np.array([(each.after + stage * transit, each.part) for each in here]).T
                values = np.array([each.values for each in here], float)
                replaces = np.array([each.replaces or [np.nan] * values.shape[1] for each in here])
                order = (
                    after * 10**6 + 1000 * (1 + np.arange(len(here)) - np.searchsorted(after, after)) + stage
                )
                read.append(Readings(stage, order, serial, [], after, after, values, replaces))
        self.feedback = Feedback(line, self.section)
        corrected, _ = self.feedback.process(groups, read)
        widths = [len(stage.quality) for stage in line.stages]
        correction = np.hstack(
            [out.correction[:, :width] for out, width in zip(corrected, widths, strict=True)]
        )
        sd = np.hstack([out.sd[:, :width] for out, width in zip(corrected, widths, strict=True)])
        return self.outputs + correction, sd


def split_event(event, cuts):
    """The event's rows as several events, cut before each of the given rows."""
    pieces = []
    for start, end in zip([0, *cuts], [*cuts, len(event.part)], strict=True):
        stages = event.stage[start:end]
        values = {
            stage: rows[(event.stage[:start] == stage).sum() :][: (stages == stage).sum()]
            for stage, rows in event.values.items()
            if stage in stages
        }
        rows = slice(start, end)
        pieces.append(
            PartValues(event.arrival[rows], event.time[rows], stages, event.part[rows], values, event.labels)
        )
    return pieces


class EstimatorRig:
    FIELDS = ("status", "value", "correction", "low", "high", "sd", "p_out", "target", "lower", "upper")

    def __init__(self, model, line=None):
        self.tracker = Tracker(line or model.line)
        self.estimator = Estimator(model, line or model.line)
        self.batches = []

    def run(self, events):
        self.batches += [self.estimator.process(self.tracker.process([event])) for event in events]
        return self

    def scored(self, field, stage):
        groups = [each for batch in self.batches for each in batch.scored if each.exits.stage == stage]
        return np.concatenate([getattr(each, field) for each in groups])

    def compared(self, field, stage):
        groups = [each for batch in self.batches for each in batch.compared if each.readings.stage == stage]
        return np.concatenate([getattr(each, field) for each in groups])
