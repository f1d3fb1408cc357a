"""Kalman filters that follow what the network misses at one stage.

For each quality index, reading = expected + product offset + fast drift + middle drift + level + noise.
The two drifts fade with the parts that pass. The level is a random walk that also takes up `gain` times every move
of the network's output, so 1 + gain, which is a state too, is how far the network is trusted against the gauge.

How fast a line drifts changes from week to week. Several filters therefore run side by side, each assuming another
pace, and are weighed by their recent errors.
"""

import numpy as np
from msgspec import Struct

from koopline_edge.arrays import Floats

LEVEL, GAIN = 2, 3
_DRIFTS = slice(0, GAIN)
_DIAGONAL = np.arange(GAIN)
# What each filter assumes: the drift variance as a multiple of the history's, and the variance of the gain.
PACES = np.array([0.01, 0.1, 0.1, 1.0, 5.0, 25.0])[:, None]
_GAIN_VARIANCES = np.array([0.02, 0.05, 0.5, 0.2, 0.3, 0.3])[:, None] ** 2
_GAIN_RENEWAL = 0.003

# A reading further off than this many deviations counts for less, until enough in a row agree that it is a step.
_SURPRISE = 2.5
_READINGS_FOR_STEP = 3
_STEP_MARGIN = 1.5
_WILD = 2.0
_AGAIN=0.5
_UN=0
_SMIN=0
_JUMP=1

_LOSS_RATE = 0.3
_LOSS_MEMORY = 0.97
# No filter falls further behind the best than this, so each can take over within a few readings.
_MAX_LOSS = 5.0
_SPREAD_RATE = 0.05
_SPREAD_RANGE = (1e-3, 1e8)
_MAX_SQUARE = 9.0
_OFFSET_RENEWAL = 0.01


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
    # How many surprises in a row lay on one side, and the last of them.
    streak: Floats
    surprise: Floats


class Observation(Struct, frozen=True):
    """A pool of readings, usually of one part. Arrays are [reading, quality index]."""

    serials: Floats
    product: float
    # The reading less the expected value; NaN where not read.
    errors: Floats
    # How far the network's output lay from its usual for the product.
    swings: Floats
    # The variance that missing inputs added to the expected value.
    doubts: Floats


def first_belief(dynamics: Dynamics) -> Belief:
    zeros = np.zeros_like(dynamics.noise)
    mean = np.zeros((GAIN + 1, len(PACES), len(zeros)))
    mean[GAIN] = dynamics.gain
    variances = dynamics.variances.copy()
    variances[LEVEL] = np.maximum(variances[LEVEL], dynamics.unaided - dynamics.noise)
    covariance = np.zeros((GAIN + 1, *mean.shape))
    covariance[_DIAGONAL, _DIAGONAL] = variances[:, None]
    covariance[GAIN, GAIN] = _GAIN_VARIANCES
    return Belief(mean, covariance, 0.1 * np.log(PACES) ** 2 + zeros, zeros + 1, *[zeros] * 5)


def first_offset(dynamics: Dynamics) -> Floats:
    """The mean and variance of the offset of a product that has not been read."""
    return np.array([np.zeros_like(dynamics.noise), dynamics.offset_variance])


def update(dynamics: Dynamics, belief: Belief, offset: Floats, seen: Observation) -> tuple[Belief, Floats]:
    """The belief and the product's offset after an observation."""
    count, error, swing, doubt, scatter = _pool(seen, dynamics.noise * belief.spread)
    read = count > 0
    gap = (seen.serials.sum() / len(seen.serials) - belief.serial) * read
    swing = np.where(read, swing, belief.swing)
    mean, covariance = _advance(dynamics, belief, np.maximum(gap, 0), (swing - belief.swing) * belief.live)

    noise = dynamics.noise / np.maximum(count, 1) + doubt + offset[1]
    if gap.min() < 0:
        # A reading older than the newest says less about the present.
        reach, unknown = fading(dynamics, np.maximum(-gap, 0))
        noise = noise + unknown.sum(axis=0) * PACES
    else:
        reach = np.ones_like(dynamics.spans)
    cross = np.einsum("ikfq,kq->ifq", covariance[:, _DRIFTS], reach)
    variance = np.einsum("kfq,kq->fq", cross[_DRIFTS], reach) + noise
    misses = (error - offset[0] - np.einsum("kfq,kq->fq", mean[_DRIFTS], reach)) * read

    weights = _weights(belief)
    miss, usual = (weights * misses).sum(axis=0), (weights * variance).sum(axis=0)
    bound = _SURPRISE * np.sqrt(usual * np.maximum(belief.spread, _SMIN))
    size = np.abs(miss)
    # The estimate gives way a little to each surprise, so the next ones of a step are smaller.
    again = (belief.streak > 0) & (miss * belief.surprise > 0) & (size > _AGAIN * bound)
    streak = np.where(read, np.where(again, belief.streak + 1, size > bound), belief.streak)
    single = usual + dynamics.noise * (1 - 1 / np.maximum(count, 1))
    square = np.minimum((miss * miss + scatter) / single, _MAX_SQUARE * belief.spread)
    spread = belief.spread + _SPREAD_RATE * read * (square - belief.spread)
    losses = (_LOSS_RATE * _SURPRISE**2) * (misses / bound) ** 2

    if streak.any():
        stepped = read & (streak >= _READINGS_FOR_STEP)
        step = _JUMP*stepped * np.minimum(size, _STEP_MARGIN * np.abs(belief.surprise))
        covariance[LEVEL, LEVEL] += step**2
        cross[LEVEL] += step**2
        excess = np.maximum(size / np.maximum(np.sqrt(bound**2+_UN*dynamics.unaided), step), 1)
        # The further off a lone reading is, the less it moves the estimate.
        discount = excess * np.maximum(excess / _WILD, 1)
        variance, losses = (variance + step**2) * discount, losses / discount
        streak = streak * ~stepped
    loss = belief.loss * _LOSS_MEMORY**read + (losses - losses.min(axis=0))

    precision = read / variance
    kalman_gain = cross * precision
    shares = weights * precision * offset[1]
    renewal = _OFFSET_RENEWAL * read * (dynamics.offset_variance - offset[1])
    updated = Belief(
        mean + kalman_gain * misses,
        covariance - kalman_gain[:, None] * cross,
        np.minimum(loss - loss.min(axis=0), _MAX_LOSS),
        np.minimum(np.maximum(spread, _SPREAD_RANGE[0]), _SPREAD_RANGE[1]),
        belief.serial + np.maximum(gap, 0),
        swing,
        np.maximum(belief.live, read),
        streak,
        np.where(read, miss, belief.surprise),
    )
    return updated, offset + np.array(
        [(shares * misses).sum(axis=0), renewal - offset[1] * shares.sum(axis=0)]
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
    pace = PACES[:, 0] @ weights
    return np.concatenate(
        [mean, drifts, [gain_variance, pace, belief.spread, belief.serial, belief.swing, belief.live]]
    )


def predict(
    dynamics: Dynamics, view: Floats, serials: Floats, swings: Floats
) -> tuple[Floats, Floats, Floats]:
    """For parts by quality indices: the correction, the variance of a reading about it, and `live`.

    `view` is an outlook and `dynamics` has arrays with a middle axis, both for the parts or for all alike.
    """
    gain_variance, pace, spread, newest, swing, live = view[2 * GAIN + 1 :]
    left, new = fading(dynamics, np.abs(serials[:, None] - newest))
    moved = swings - swing
    correction = (left * view[_DRIFTS]).sum(axis=0) + view[GAIN] * moved
    known = (left * left * view[GAIN + 1 : 2 * GAIN + 1]).sum(axis=0)
    # A calm spell says little about a time long after the last reading.
    stale = new[LEVEL] / dynamics.variances[LEVEL]
    recent = spread * (dynamics.noise + np.maximum(known, 0) + pace * new.sum(axis=0))
    recent += gain_variance * moved * moved
    return correction, recent + stale * np.maximum(dynamics.unaided - recent, 0), live


def _weights(belief: Belief) -> Floats:
    weights = np.exp(-belief.loss)
    return np.divide(weights, weights.sum(axis=0), out=weights)


def _advance(dynamics: Dynamics, belief: Belief, gap: Floats, moved: Floats) -> tuple[Floats, Floats]:
    left, new = fading(dynamics, gap)
    transition = np.ones((GAIN + 1, 1, len(gap)))
    transition[_DRIFTS, 0] = left
    mean = belief.mean * transition
    covariance = belief.covariance * (transition[:, None] * transition)
    mean[LEVEL] += moved * mean[GAIN]
    covariance[LEVEL] += moved * covariance[GAIN]
    covariance[:, LEVEL] += moved * covariance[:, GAIN]
    covariance[_DIAGONAL, _DIAGONAL] += new[:, None] * PACES
    covariance[GAIN, GAIN] += _GAIN_RENEWAL * (gap > 0) * (_GAIN_VARIANCES - covariance[GAIN, GAIN])
    return mean, covariance


def _pool(seen: Observation, noise: Floats) -> tuple[Floats, Floats, Floats, Floats, Floats | float]:
    """For each index: the count of readings, their mean error, swing and doubt, and the errors' scatter."""
    read = ~np.isnan(seen.errors)
    if len(read) == 1:
        return read[0] * 1.0, np.where(read, seen.errors, 0)[0], seen.swings[0], seen.doubts[0], 0.0
    count = read.sum(axis=0)
    median = np.sort(seen.errors, axis=0)[count // 2, np.arange(len(count))]
    bound = _SURPRISE * np.sqrt(noise)
    errors = np.where(read, np.minimum(np.maximum(seen.errors, median - bound), median + bound), 0)
    shares = read / np.maximum(count, 1)
    error, square, swing, doubt = (np.array([errors, errors**2, seen.swings, seen.doubts]) * shares).sum(
        axis=1
    )
    return count * 1.0, error, swing, doubt, np.maximum(square - error**2, 0)
