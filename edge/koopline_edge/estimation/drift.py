"""Kalman filters that follow what the network misses at one stage.

For each quality index, reading = expected + product offset + fast drift + middle drift + level + noise.
The two drifts fade with the parts that pass. The level is a random walk that also takes up `gain` times every move
of the network's output, so 1 + gain, which is a state too, is how far the network is trusted against the gauge.

How fast a line drifts changes from week to week. Several filters therefore run side by side, each assuming another
pace, and are weighed by their recent errors.
"""

import numpy as np
from msgspec import Struct

from koopline_edge.arrays import Floats, Ints
from koopline_edge.estimation.surprises import SURPRISE, Streak, discount, extend_streak

LEVEL, GAIN = 2, 3
_DRIFTS = slice(0, GAIN)
_DIAGONAL = np.arange(GAIN)
# A row for each filter: its drift variance as a multiple of the history's, the standard deviation of its gain, and
# the loss by which it must lead to count as much as the others.
_FILTERS = np.array(
    [[0.01, 0.02, 0], [0.1, 0.05, 0], [0.1, 0.5, 1.5], [1, 0.2, 0], [5, 0.3, 0.4], [25, 0.3, 0.8]]
)
_PACES, _GAIN_SDS, _HANDICAPS = _FILTERS.T[:, :, None]
# By drift and filter. A reading that seemed to reveal a large fast drift would make the next intervals too narrow.
_DRIFT_PACES = np.minimum(_PACES, np.array([2, 5, 25])[:, None, None])
_GAIN_RENEWAL = 0.003
_OFFSET_RENEWAL = 0.1

# The most that a step leaves in doubt, as a multiple of the usual variance.
_STEP_VARIANCE = 100.0

_LOSS_RATE = 0.6
_LOSS_MEMORY = 0.985
# No filter falls further behind the best than this, so each can take over within a few readings.
_MAX_LOSS = 5.0
_SPREAD_RATE = 0.07
_SPREAD_RANGE = (1e-3, 1e8)


class Dynamics(Struct, frozen=True):
    """How the network's errors behaved on held-out parts. The last axis of every array is the quality index."""

    noise: Floats
    # For the fast drift, the middle drift and the level: the variance, and the parts over which it builds up.
    variances: Floats
    spans: Floats
    offset_variance: Floats
    # The mean square error with no readings at all.
    unaided: Floats
    gain: Floats
    # The share of the filters' variance of the gain that the errors leave room for.
    gain_doubt: Floats


class Belief(Struct, frozen=True):
    """What the filters know. Arrays end with the axes [filter, quality index], or with the index alone."""

    mean: Floats
    covariance: Floats
    loss: Floats
    # The variance of recent errors, as a multiple of what the filters expected.
    spread: Floats
    # The newest part read, and the network's swing for the latest one.
    serial: Floats
    swing: Floats
    # 1 once the line has sent a reading, else 0.
    live: Floats
    # The product of the latest reading.
    product: Floats


class Observation(Struct, frozen=True):
    """A pool of readings, usually of one part. Arrays are [reading, quality index]."""

    serials: Floats
    product: float
    # The reading less the expected value; NaN where not read.
    errors: Floats
    expected: Floats
    # The variance that missing inputs added to the expected value.
    doubts: Floats


def first_belief(dynamics: Dynamics) -> Belief:
    zeros = np.zeros_like(dynamics.noise)
    mean = np.zeros((GAIN + 1, len(_PACES), len(zeros)))
    mean[GAIN] = dynamics.gain
    variances = dynamics.variances.copy()
    variances[LEVEL] = np.maximum(
        variances[LEVEL], dynamics.unaided - dynamics.noise - dynamics.offset_variance
    )
    covariance = np.zeros((GAIN + 1, *mean.shape))
    covariance[_DIAGONAL, _DIAGONAL] = variances[:, None] * np.minimum(_PACES, 1)
    covariance[GAIN, GAIN] = _GAIN_SDS**2 * dynamics.gain_doubt
    return Belief(mean, covariance, zeros * _PACES, zeros + 1, *[zeros] * 4)


def first_offset(dynamics: Dynamics) -> Floats:
    """What is known of a product that has not been read, as [field, quality index].

    The fields are its offset's mean and variance; its origin, which will be the output for its first reading and
    from which its swing is counted, since a change of product is no test of trust in the network; and its streak.
    """
    zeros = np.zeros_like(dynamics.noise)
    return np.array([zeros, dynamics.offset_variance, zeros * np.nan, *Streak(zeros, zeros, zeros)])


def update(dynamics: Dynamics, belief: Belief, offset: Floats, seen: Observation) -> tuple[Belief, Floats]:
    """The belief and what is known of the product, after an observation."""
    count, error, expected, doubt, scatter = _pool(seen, dynamics.noise * belief.spread)
    read = count > 0
    serial = seen.serials.sum() / len(seen.serials)
    gap = (serial - belief.serial) * read * belief.live
    offset_mean, offset_variance, origin = offset[:3]
    origin = np.where(np.isnan(origin) & read, expected, origin)
    swing = np.where(read, expected - origin, belief.swing)
    mean, covariance = _advance(dynamics, belief, np.maximum(gap, 0), (swing - belief.swing) * belief.live)

    pooled_noise = dynamics.noise / np.maximum(count, 1)
    noise = pooled_noise + doubt + offset_variance
    if gap.min() < 0:
        # A reading older than the newest says less about the present.
        reach, unknown = fading(dynamics, np.maximum(-gap, 0))
        noise = noise + (unknown[:, None] * _DRIFT_PACES).sum(axis=0)
    else:
        reach = np.ones_like(dynamics.spans)
    cross = np.einsum("ikfq,kq->ifq", covariance[:, _DRIFTS], reach)
    variance = np.einsum("kfq,kq->fq", cross[_DRIFTS], reach) + noise
    misses = (error - offset_mean - np.einsum("kfq,kq->fq", mean[_DRIFTS], reach)) * read

    weights = _weights(belief)
    miss, usual = (weights * misses).sum(axis=0), (weights * variance).sum(axis=0)
    typical = usual * belief.spread
    losses = _LOSS_RATE * misses * misses / typical
    changeover = (belief.product != seen.product) * belief.live
    streak, step = extend_streak(Streak(*offset[3:]), miss, typical, count, changeover)
    if step is not None:
        # The mean is moved outright: a variance as large as a great step's square would drown the others.
        offset_mean = offset_mean + step * streak.at_changeover
        mean[LEVEL] += step * (1 - streak.at_changeover)
        miss, misses = miss - step, misses - step
        doubted = np.minimum(step * step, _STEP_VARIANCE * typical)
        offset_variance = offset_variance + doubted * streak.at_changeover
        covariance[LEVEL, LEVEL] += doubted * (1 - streak.at_changeover)
        cross[LEVEL] += doubted * (1 - streak.at_changeover)
        weakening = discount(miss, typical + doubted, dynamics.unaided)
        variance, losses = (variance + doubted) * weakening, losses * (step == 0) / weakening
    loss = belief.loss * _LOSS_MEMORY**read + losses
    square = (miss * miss + scatter) / (usual + dynamics.noise - pooled_noise)
    spread = belief.spread + _SPREAD_RATE * read * (
        np.minimum(square, SURPRISE**2 * belief.spread) - belief.spread
    )

    precision = read / variance
    kalman_gain = cross * precision
    updated = Belief(
        mean=mean + kalman_gain * misses,
        covariance=covariance - kalman_gain[:, None] * cross,
        loss=np.minimum(loss - loss.min(axis=0), _MAX_LOSS),
        spread=np.minimum(np.maximum(spread, _SPREAD_RANGE[0]), _SPREAD_RANGE[1]),
        serial=np.maximum(belief.serial, serial * read),
        swing=swing,
        live=np.maximum(belief.live, read),
        product=np.where(read, seen.product, belief.product),
    )
    shares = weights * precision * offset_variance
    renewal = _OFFSET_RENEWAL * read * np.maximum(dynamics.offset_variance - offset_variance, 0)
    offset_mean = offset_mean + (shares * misses).sum(axis=0)
    return updated, np.array(
        [offset_mean, offset_variance * (1 - shares.sum(axis=0)) + renewal, origin, *streak]
    )


def fading(dynamics: Dynamics, gap: Floats) -> tuple[Floats, Floats]:
    """The share of each drift that is left after `gap` parts, and the variance that is new by then."""
    left = np.exp(-gap / dynamics.spans)
    new = dynamics.variances * (1 - left * left)
    left[LEVEL] = 1
    return left, new


def outlook(belief: Belief) -> Floats:
    """The filters merged into the one array [field, quality index] that `predict` needs."""
    weights = _weights(belief)
    mean = (belief.mean * weights).sum(axis=1)
    mean[GAIN] *= belief.live
    drifts = np.einsum("ikfq,fq->iq", belief.covariance[_DRIFTS, _DRIFTS], weights)
    gain_variance = (belief.covariance[GAIN, GAIN] * weights).sum(axis=0)
    paces = _DRIFT_PACES[:, :, 0] @ weights
    return np.concatenate(
        [mean, drifts, paces, [gain_variance, belief.spread, belief.serial, belief.swing, belief.live]]
    )


def predict(
    dynamics: Dynamics, view: Floats, offset: Floats, serials: Ints, expected: Floats
) -> tuple[Floats, Floats, Floats]:
    """For parts by quality indices: the correction, the variance of a reading about it, and `live`.

    The outlook `view`, `offset` and the arrays of `dynamics` have a middle axis, for the parts or for all alike.
    """
    drifts, gain, variances, paces = view[:3], view[3], view[4:7], view[7:10]
    gain_variance, spread, newest, swing, live = view[10:]
    left, new = fading(dynamics, np.abs(serials[:, None] - newest) * live)
    moved = np.where(np.isnan(offset[2]), 0, expected - offset[2]) - swing
    correction = offset[0] + (left * drifts).sum(axis=0) + gain * moved
    known = (left * left * variances).sum(axis=0)
    # A calm spell says little about a time long after the last reading.
    stale = (new[LEVEL] / dynamics.variances[LEVEL]) ** 2
    recent = spread * (dynamics.noise + np.maximum(known, 0) + (paces * new).sum(axis=0))
    recent = recent + gain_variance * moved * moved + offset[1]
    return correction, recent + stale * np.maximum(dynamics.unaided - recent, 0), live


def _weights(belief: Belief) -> Floats:
    weights = np.exp(-belief.loss - _HANDICAPS)
    shares: Floats = weights / weights.sum(axis=0)
    return shares


def _advance(dynamics: Dynamics, belief: Belief, gap: Floats, moved: Floats) -> tuple[Floats, Floats]:
    left, new = fading(dynamics, gap)
    transition = np.ones((GAIN + 1, 1, len(gap)))
    transition[_DRIFTS, 0] = left
    mean = belief.mean * transition
    covariance = belief.covariance * (transition[:, None] * transition)
    mean[LEVEL] += moved * mean[GAIN]
    covariance[LEVEL] += moved * covariance[GAIN]
    covariance[:, LEVEL] += moved * covariance[:, GAIN]
    covariance[_DIAGONAL, _DIAGONAL] += new[:, None] * _DRIFT_PACES
    covariance[GAIN, GAIN] += (
        _GAIN_RENEWAL * (gap > 0) * (_GAIN_SDS**2 * dynamics.gain_doubt - covariance[GAIN, GAIN])
    )
    return mean, covariance


def _pool(seen: Observation, noise: Floats) -> tuple[Floats, Floats, Floats, Floats, Floats | float]:
    """For each index: the count of readings, their mean error, expected value and doubt, and the errors' scatter."""
    read = ~np.isnan(seen.errors)
    if len(read) == 1:
        return read[0] * 1.0, np.where(read, seen.errors, 0)[0], seen.expected[0], seen.doubts[0], 0.0
    count = read.sum(axis=0)
    median = np.sort(seen.errors, axis=0)[count // 2, np.arange(len(count))]
    bound = SURPRISE * np.sqrt(noise)
    errors = np.where(read, np.minimum(np.maximum(seen.errors, median - bound), median + bound), 0)
    shares = read / np.maximum(count, 1)
    error, square, expected, doubt = (np.array([errors, errors**2, seen.expected, seen.doubts]) * shares).sum(
        axis=1
    )
    return count * 1.0, error, expected, doubt, np.maximum(square - error**2, 0)
