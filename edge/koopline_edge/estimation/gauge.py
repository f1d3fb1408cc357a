"""One stage's gauge feedback: corrects the network's output, and matches each reading to its own part."""

import numpy as np
from msgspec import Struct
from msgspec.structs import asdict, replace

from koopline_edge.arrays import Floats, Ints, Plain
from koopline_edge.batches import Readings
from koopline_edge.estimation import drift
from koopline_edge.estimation.drift import Dynamics, Observation
from koopline_edge.estimation.echo import Echo
from koopline_edge.estimation.intervals import HALF_WIDTH, Stretch
from koopline_edge.estimation.learning import NO_PRODUCT, Learner, Pool
from koopline_edge.window import PartWindow

FIELDS_PER_PART = 4
# In deviations: the most that one reading echoes.
_MAX_ECHO = 3.0


class Calibration(Struct, frozen=True):
    """What training learnt about one stage's quality indices."""

    dynamics: Dynamics
    # The variance that gives a 90% interval before any reading, and the first factor on it afterwards.
    unaided_width: Floats
    stretch: Floats
    # The span and strength of the echo, or None where readings are not to be pooled.
    echo: Floats | None
    # The filters' weights and spread as the latest held-out parts left them.
    loss: Floats
    spread: Floats

    def to_plain(self) -> Plain:
        return asdict(self) | {"dynamics": asdict(self.dynamics)}

    @classmethod
    def from_plain(cls, saved: Plain) -> "Calibration":
        return replace(cls(**saved), dynamics=Dynamics(**saved["dynamics"]))


class Rows(Struct, frozen=True):
    """Parts to be estimated. Columns are the stage's quality indices."""

    order: Ints
    serial: Ints
    product: Floats
    expected: Floats
    # The variance added by inputs that are missing or yet to come.
    doubt: Floats


class Prediction(Struct, frozen=True):
    correction: Floats
    variance: Floats
    live: Floats


class Published(Struct, frozen=True):
    """What the parts of a group of readings were given. NaN for a part that is no longer held."""

    value: Floats
    sd: Floats
    product: Floats
    # How many parts had left the stage since, when each reading came.
    age: Ints


class Gauge:
    def __init__(self, calibration: Calibration, memory: int) -> None:
        """A reading counts if it comes within `memory` parts of its own."""
        self._calibration = calibration
        self._memory = memory
        dynamics = calibration.dynamics
        self._for_rows = replace(
            dynamics, variances=dynamics.variances[:, None], spans=dynamics.spans[:, None]
        )
        self._by_product = bool(dynamics.offset_variance.any())
        belief = replace(drift.first_belief(dynamics), loss=calibration.loss, spread=calibration.spread)
        self.learner = Learner(dynamics, belief, may_pool=calibration.echo is not None)
        self._echo = None if calibration.echo is None else Echo(*calibration.echo)
        self.stretch = Stretch(calibration.stretch)
        # For each part that may yet be read: expected, doubt, correction and variance.
        self._parts = PartWindow((FIELDS_PER_PART, len(dynamics.noise)))
        self._products = PartWindow((), np.float64)
        self._newest = -1

    def process(
        self, exits: Rows | None, readings: Readings | None
    ) -> tuple[Prediction | None, Published | None]:
        """Takes a batch's exits from this stage and readings at it. Each exit sees only the readings before it."""
        if readings:
            # A part may leave and be read within one batch, and its reading must be learnt before later parts leave.
            if exits:
                self._remember(exits, 0.0, 0.0)
            age = self._ages(exits, readings)
            pools = self._learn(readings, age)
        prediction = None
        if exits:
            prediction = self.predict(exits)
            self._remember(exits, prediction.correction, prediction.variance)
            self._newest = max(self._newest, int(exits.serial.max()))
        return prediction, self._compare(readings, age, pools) if readings else None

    def predict(self, rows: Rows) -> Prediction:
        correction, variance, live = self._filtered(rows)
        if self._echo:
            correction = correction + self._echo.at(rows.order, rows.serial)
        return Prediction(correction, variance, live)

    def sd(self, rows: Rows, prediction: Prediction) -> Floats:
        aided = prediction.variance * self.stretch.factor.at(rows.order)
        return np.sqrt(np.where(prediction.live, aided, self._calibration.unaided_width) + rows.doubt)

    def trust(self) -> Floats:
        trust: Floats = 1 + self.learner.outlook.latest[drift.GAIN]
        return trust

    def settle(self, oldest_remembered: int) -> None:
        """Ends the batch."""
        self.learner.settle()
        self.stretch.factor.settle()
        if self._echo:
            self._echo.settle()
        for window in (self._parts, self._products):
            window.forget_before(max(oldest_remembered, self._newest - self._memory))

    def snapshot(self) -> Plain:
        return {
            "learner": self.learner.snapshot(),
            "stretch": self.stretch.snapshot(),
            "echo": self._echo.snapshot() if self._echo else None,
            "parts": self._parts.snapshot(),
            "products": self._products.snapshot(),
            "newest": self._newest,
        }

    def restore(self, state: Plain) -> None:
        self.learner.restore(state["learner"])
        self.stretch.restore(state["stretch"])
        if self._echo:
            self._echo.restore(state["echo"])
        self._parts.restore(state["parts"])
        self._products.restore(state["products"])
        self._newest = state["newest"]

    def _filtered(self, rows: Rows) -> tuple[Floats, Floats, Floats]:
        view = self.learner.outlook.at(rows.order).swapaxes(0, 1)
        offset = self.learner.offsets_at(rows.order, rows.product)
        return drift.predict(self._for_rows, view, offset, rows.serial, rows.expected)

    def _remember(self, rows: Rows, correction: Floats | float, variance: Floats | float) -> None:
        record = np.empty((len(rows.serial), FIELDS_PER_PART, rows.expected.shape[1]), np.float32)
        for field, values in enumerate((rows.expected, rows.doubt, correction, variance)):
            record[:, field] = values
        self._parts.put(rows.serial, record)
        if self._by_product:
            self._products.put(rows.serial, rows.product)

    def _recall(self, serials: Ints, age: Ints) -> tuple[Floats, Floats]:
        """The parts' records, as [field, part, index], and their products."""
        records = self._parts.get(serials).astype(float)
        records[age > self._memory] = np.nan
        if not self._by_product:
            return records.swapaxes(0, 1), np.full(len(serials), NO_PRODUCT)
        products = np.fmax(self._products.get(serials), NO_PRODUCT)
        return records.swapaxes(0, 1), np.where(age > self._memory, NO_PRODUCT, products)

    def _ages(self, exits: Rows | None, readings: Readings) -> Ints:
        if not exits:
            return self._newest - readings.serial
        newest = np.maximum.accumulate(np.append(self._newest, exits.serial))
        ages: Ints = newest[np.searchsorted(exits.order, readings.order)] - readings.serial
        return ages

    def _learn(self, readings: Readings, age: Ints) -> list[Pool]:
        (expected, doubt, _, _), products = self._recall(readings.serial, age)
        errors, corrects = readings.values - expected, ~np.isnan(readings.replaces)
        seen = Observation(readings.serial.astype(float), NO_PRODUCT, errors, expected, doubt)
        pools, pooling = self.learner.learn(readings.order, products, seen, corrects)
        if self._echo and pooling.any():
            rows = Rows(readings.order, readings.serial, products, expected, doubt)
            correction, variance, _ = self._filtered(rows)
            bound = _MAX_ECHO * np.sqrt(variance)
            misses = (
                np.minimum(np.maximum(errors - correction, -bound), bound) * variance / (variance + doubt)
            )
            misses[corrects | np.isnan(misses)] = 0
            self._echo.hear(readings.order[pooling], readings.serial[pooling], misses[pooling])
        return pools

    def _compare(self, readings: Readings, age: Ints, pools: list[Pool]) -> Published:
        (expected, doubt, correction, variance), products = self._recall(readings.serial, age)
        value = expected + correction
        needed = (((readings.values - value) / HALF_WIDTH) ** 2 - doubt) / variance
        # Where missing inputs set the width, the reading says little about the factor.
        needed[~np.isnan(readings.replaces) | (doubt > variance)] = np.nan
        self.stretch.learn(needed, pools, self.learner.waiting)
        sd = np.sqrt(variance * self.stretch.factor.at(readings.order) + doubt)
        return Published(value, sd, products, age)
