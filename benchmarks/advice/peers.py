"""What advice is measured against. Both peers are told things that only the simulator knows."""

import numpy as np
from scipy.optimize import minimize

from koopline_trainer.simulator import Simulation

SMOOTHINGS = (0.03, 0.1, 0.25, 0.5)
# Keeps the run-to-run controller from lunging at an index that its controls hardly reach.
DAMPING = 0.02


def hold(trial, setpoints=None):
    simulation = Simulation(trial.plant, trial.seed)
    simulation.set(setpoints or {})
    return simulation.run(trial.parts).truth


def best_fixed(trial):
    """The best setting within the line file's limits, found in hindsight on the very parts that are scored."""
    names, low, high, _ = _controls(trial.plant)

    def truth(shares):
        return hold(trial, dict(zip(names, low + shares * (high - low), strict=True)))

    starts = [np.full(len(names), 0.5), *np.random.default_rng(0).random((2, len(names)))]
    bounds = [(0, 1)] * len(names)
    found = [
        minimize(lambda shares: trial.error(truth(shares)), start, bounds=bounds, tol=1e-5)
        for start in starts
    ]
    return truth(min(found, key=lambda result: result.fun).x)


def best_run_to_run(trial):
    """The EWMA controller with whichever smoothing turns out best on this very run."""
    gains = _true_gains(trial)
    return min((_run_to_run(trial, gains, smoothing) for smoothing in SMOOTHINGS), key=trial.error)


def _run_to_run(trial, gains, smoothing):
    """Each stage smooths the miss that its own controls do not explain, and inverts its gains to cancel it."""
    plant, line = trial.plant, trial.plant.line
    names, low, high, step = _controls(plant)
    usual = np.array(list(plant.usual_setpoints.values()))
    stages = np.array([plant.stage_of(name) for name in names])
    blocks = []
    for stage, columns in enumerate(line.quality_columns):
        own = np.flatnonzero(stages == stage)
        reach = (high - low)[own] / 4
        gain = gains[own, columns].T / trial.scales[columns, None]
        scaled = gain * reach
        inverse = reach[:, None] * np.linalg.solve(scaled.T @ scaled + DAMPING * np.eye(len(own)), scaled.T)
        blocks.append((own, gain, inverse))
    setpoints, offsets = usual.copy(), np.zeros(len(line.quality))

    def control(simulation, passed):
        for left in passed:
            if np.isnan(left.readings).any():
                continue
            columns, (own, gain, inverse) = line.quality_columns[left.stage], blocks[left.stage]
            miss = (left.readings[0] - trial.targets[columns]) / trial.scales[columns]
            offsets[columns] += smoothing * (miss - gain @ (setpoints - usual)[own] - offsets[columns])
            wanted = np.clip(usual[own] - inverse @ offsets[columns], low[own], high[own])
            setpoints[own] += np.clip(wanted - setpoints[own], -step[own], step[own])
        simulation.set(dict(zip(names, setpoints, strict=True)))

    return trial.run(control).truth


def _true_gains(trial):
    names, _, _, steps = _controls(trial.plant)
    usual, gains = trial.plant.usual_setpoints, []
    for name, step in zip(names, steps, strict=True):
        below, above = (hold(trial, {name: usual[name] + side * step / 2}).mean(axis=0) for side in (-1, 1))
        gains.append((above - below) / step)
    return np.array(gains)


def _controls(plant):
    names = list(plant.usual_setpoints)
    signals = [plant.line.signals[name] for name in names]
    return names, *np.array([(signal.min, signal.max, signal.max_step) for signal in signals]).T
