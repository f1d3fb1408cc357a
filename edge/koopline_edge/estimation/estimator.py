"""Turns tracked parts into estimates: the network's output, corrected by readings, with an interval and a status."""

import numpy as np

from koopline_edge.arrays import Floats, Ints, Plain
from koopline_edge.batches import Compared, Estimated, Scored, Status, Tracked
from koopline_edge.config.line import Line
from koopline_edge.estimation.familiarity import Familiarity
from koopline_edge.estimation.feedback import Corrected, Feedback, Outputs
from koopline_edge.estimation.forecast import Forecaster
from koopline_edge.estimation.intervals import HALF_WIDTH, chance_out
from koopline_edge.estimation.learning import NO_PRODUCT
from koopline_edge.estimation.limits import LimitTable
from koopline_edge.estimation.model import Model
from koopline_edge.estimation.passage import Passage, Passages
from koopline_edge.estimation.scorecard import Scorecard

# An unfamiliar part is cleared only by a reading that comes within this many parts.
_CONFIRMABLE_PARTS = 10_000


class Estimator:
    def __init__(self, model: Model, line: Line) -> None:
        """`line` is the model's line with a site's overrides."""
        section = model.bundle.sections["feedback"]
        self._line = line
        self._product = list(line.signals).index(line.product) if line.product else len(line.signals)
        # Variances that quality indices gain: by stage for forecasts, and by signal when it is the only one
        # missing or one of several.
        self._forecast_doubt: Floats = section["forecast_doubt"]
        self._alone_doubt: Floats = section["alone_doubt"]
        self._joint_doubt: Floats = section["joint_doubt"]
        self._unaided: Floats = section["unaided"]
        self._seen = model.usual.seen
        self._passages = Passages(model)
        self._forecaster = Forecaster(model, section["persistence"])
        self._feedback = Feedback(line, section)
        self._familiarity = Familiarity(model, section["novelty_effects"], self._unaided, _CONFIRMABLE_PARTS)
        self._limits = LimitTable(line)
        self._scorecards = [Scorecard(list(stage.quality)) for stage in line.stages]
        self._counts = np.zeros((len(line.stages), len(Status)), int)
        self._oldest_in_flight = 0

    def process(self, tracked: Tracked) -> Estimated:
        for lost in tracked.given_up:
            self._counts[lost.stage, Status.NONE] += 1
        if not tracked.exits and not tracked.readings:
            return Estimated(tracked, [], [])
        # By the batch before, so that this one's features can still be asked for.
        self._passages.forget_before(self._oldest_in_flight)
        self._oldest_in_flight = tracked.oldest_in_flight

        passages = [self._passages.run(exits) for exits in tracked.exits]
        outputs = list(map(self._outputs, passages, self._forecaster.outputs(passages)))
        corrected, published = self._feedback.process(outputs, tracked.readings)
        self._feedback.settle(tracked.oldest_in_flight, tracked.oldest_remembered)
        read = list(zip(tracked.readings, published, strict=True))
        novelty = self._familiarity.process(passages, read)

        compared = []
        for readings, told in read:
            self._scorecards[readings.stage].add(readings, told)
            limits = self._limits.of(told.product, self._line.quality_columns[readings.stage])
            compared.append(Compared(readings, told.value, told.sd, *limits))
        return Estimated(tracked, list(map(self._score, passages, outputs, corrected, novelty)), compared)

    def features_of(self, stage: int, serials: Ints) -> Floats:
        """The filled features of parts in flight and of the last thousand; NaN for others."""
        return self._passages.features_of(stage, serials)

    def latest(self, stage: int) -> Floats:
        """The features of the latest part to leave the stage, or the usual ones until a part has."""
        features: Floats = self._forecaster.features[stage][0]
        return features

    def status(self) -> Plain:
        scores = {name: score for card in self._scorecards for name, score in card.status().items()}
        return {
            "stages": {
                stage.name: {status.name.lower(): counts[status] for status in Status}
                for stage, counts in zip(self._line.stages, self._counts.tolist(), strict=True)
            },
            "quality": {
                name: score | {"trust": trust}
                for (name, score), trust in zip(scores.items(), self._feedback.trust(), strict=True)
            },
        }

    def snapshot(self) -> Plain:
        return {
            "passages": self._passages.snapshot(),
            "forecaster": self._forecaster.snapshot(),
            "feedback": self._feedback.snapshot(),
            "familiarity": self._familiarity.snapshot(),
            "scorecards": [card.snapshot() for card in self._scorecards],
            "counts": self._counts,
        }

    def restore(self, state: Plain) -> None:
        self._passages.restore(state["passages"])
        self._forecaster.restore(state["forecaster"])
        self._feedback.restore(state["feedback"])
        self._familiarity.restore(state["familiarity"])
        for card, saved in zip(self._scorecards, state["scorecards"], strict=True):
            card.restore(saved)
        self._counts = state["counts"]

    def _outputs(self, passage: Passage, value: Floats) -> Outputs:
        exits, (rows, signals) = passage.exits, passage.raw.shape
        first = self._line.quality_columns[exits.stage].start
        doubt = self._forecast_doubt[exits.stage, first:] + np.zeros((rows, 1))
        missing = np.isnan(passage.raw)
        if missing.any():
            several = missing.sum(axis=1, keepdims=True) > 1
            doubt += missing @ self._alone_doubt[:signals, first:]
            doubt += (missing & several) @ self._joint_doubt[:signals, first:]
        if self._product < signals:
            product = np.fmax(passage.raw[:, self._product], NO_PRODUCT)
        else:
            product = np.full(rows, NO_PRODUCT)
        return Outputs(exits.stage, exits.order, exits.serial, product, value, doubt)

    def _score(
        self, passage: Passage, outputs: Outputs, corrected: Corrected, novelty: Floats | None
    ) -> Scored:
        columns = slice(self._line.quality_columns[outputs.stage].start, None)
        value, sd = outputs.value + corrected.correction, corrected.sd
        missing = np.isnan(passage.raw) & self._seen[: passage.raw.shape[1]]
        status = np.where(missing.any(axis=1), int(Status.DEGRADED), int(Status.OK))
        if novelty is not None:
            # The interval then reaches as far as the effect that the network ignored.
            sd = np.sqrt(sd**2 + novelty * self._unaided[columns] / HALF_WIDTH**2)
            status[novelty.any(axis=1) & (status == Status.OK)] = Status.UNFAMILIAR
        self._counts[outputs.stage] += np.bincount(status, minlength=len(Status))
        target, lower, upper = self._limits.of(outputs.product, columns)
        half = HALF_WIDTH * sd
        return Scored(
            exits=passage.exits,
            status=status,
            value=value,
            correction=corrected.correction,
            low=value - half,
            high=value + half,
            sd=sd,
            p_out=chance_out(value, sd, lower, upper),
            target=target,
            lower=lower,
            upper=upper,
        )
