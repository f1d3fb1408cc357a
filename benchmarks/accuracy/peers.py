"""What a plant might fit instead. Each peer maps a `Problem` to estimates of its test rows.

A peer with settings to choose tries them on the validation rows. Each stage's indices are estimated from the
signals of that stage and the earlier ones.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from lightgbm import LGBMRegressor
from sklearn.base import BaseEstimator, clone
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import ExtraTreesRegressor, RandomForestRegressor
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.neural_network import MLPRegressor
from torch import nn

from koopline_edge.arrays import Floats, Ints
from koopline_trainer.parts import Parts


@dataclass(frozen=True)
class Problem:
    # By stage, standardised on the training rows.
    signals: list[Floats]
    readings: list[Floats]
    train: Ints
    validation: Ints
    test: Ints
    # Whether the chosen settings are then fitted to the validation rows as well.
    refit: bool
    seed: int

    @classmethod
    def of(
        cls, parts: Parts, train: Ints, validation: Ints, test: Ints, *, refit: bool, seed: int
    ) -> "Problem":
        seen = np.union1d(train, validation) if refit else train
        columns = [
            values[:, None] == np.unique(values[seen]) if signal.categorical else _standardise(values, seen)
            for values, signal in zip(parts.signals.T, parts.line.signals.values(), strict=True)
        ]
        signals = [np.column_stack(columns[own]).astype(float) for own in parts.line.signal_columns]
        readings = [parts.readings[:, own] for own in parts.line.quality_columns]
        return cls(signals, readings, train, validation, test, refit, seed)

    @property
    def fitted(self) -> Ints:
        return np.union1d(self.train, self.validation) if self.refit else self.train


def _standardise(values: Floats, rows: Ints) -> Floats:
    spread = np.nanstd(values[rows])
    return np.nan_to_num((values - np.nanmean(values[rows])) / (spread if spread > 1e-9 else np.inf))


def _tuned(problem: Problem, choices: Sequence[BaseEstimator], *, jointly: bool = False) -> Floats:
    """One model for each index, or for each stage's indices `jointly` on the rows where all were read."""
    estimates = []
    for stage, readings in enumerate(problem.readings):
        inputs = np.hstack(problem.signals[: stage + 1])
        groups = [readings] if jointly and readings.shape[1] > 1 else list(readings.T)
        estimates += [_best_of(choices, inputs, targets, problem) for targets in groups]
    return np.column_stack(estimates)


def _best_of(choices: Sequence[BaseEstimator], inputs: Floats, targets: Floats, problem: Problem) -> Floats:
    def estimate(choice: BaseEstimator, fitted: Ints) -> Floats:
        read = fitted[np.isfinite(targets[fitted]).reshape(len(fitted), -1).all(axis=1)]
        centre = targets[read].mean(axis=0)
        return centre + clone(choice).fit(inputs[read], targets[read] - centre).predict(inputs)

    tried = [estimate(choice, problem.train) for choice in choices]
    best = np.argmin([np.nansum((values - targets)[problem.validation] ** 2) for values in tried])
    return (estimate(choices[best], problem.fitted) if problem.refit else tried[best])[problem.test]


def mean(problem: Problem) -> Floats:
    return np.tile(np.nanmean(np.hstack(problem.readings)[problem.fitted], axis=0), (len(problem.test), 1))


def ridge(problem: Problem) -> Floats:
    return _tuned(problem, [Ridge(alpha) for alpha in 10.0 ** np.arange(7)])


def pls(problem: Problem) -> Floats:
    return _tuned(problem, [PLSRegression(components, scale=False) for components in (1, 2, 4, 8)])


def lightgbm(problem: Problem) -> Floats:
    common = {
        "learning_rate": 0.05,
        "colsample_bytree": 0.5,
        "n_jobs": 1,
        "verbose": -1,
        "random_state": problem.seed,
    }
    sizes = ((7, 60), (31, 200))
    return _tuned(
        problem, [LGBMRegressor(num_leaves=leaves, n_estimators=trees, **common) for leaves, trees in sizes]
    )


def extra_trees(problem: Problem) -> Floats:
    """With many indices, one forest for each stage costs far less than one for each, and pools their evidence."""
    choices = [ExtraTreesRegressor(min_samples_leaf=leaf, random_state=problem.seed) for leaf in (1, 5)]
    return _tuned(problem, choices, jointly=np.hstack(problem.readings).shape[1] > 10)


def forest(problem: Problem) -> Floats:
    """The paper's settings."""
    settings = RandomForestRegressor(100, max_depth=30, min_samples_leaf=0.01, random_state=problem.seed)
    return _tuned(problem, [settings], jointly=True)


def ann(problem: Problem) -> Floats:
    """The paper's two layers with 256 hidden units."""
    return _tuned(
        problem,
        [
            MLPRegressor(
                hidden_layer_sizes=[256],
                batch_size=64,
                tol=1e-5,
                early_stopping=True,
                random_state=problem.seed,
            )
        ],
        jointly=True,
    )


def stream_of_variation(problem: Problem) -> Floats:
    """Eq. 2 of the paper: each stage is linear in its own signals and the estimates of the stage before."""
    rows, estimates = problem.train, []
    for signals, readings in zip(problem.signals, problem.readings, strict=True):
        inputs = np.hstack([signals, *estimates[-1:]])
        estimates.append(RidgeCV(10.0 ** np.arange(-2, 4)).fit(inputs[rows], readings[rows]).predict(inputs))
    return np.hstack(estimates)[problem.test]


def dmmtl(problem: Problem, state: int = 60, epochs: int = 90) -> Floats:
    """Deep multistage multi-task learning as the paper describes it: two-layer transitions and emissions."""
    torch.manual_seed(problem.seed)

    def two_layers(inputs: int, outputs: int) -> nn.Module:
        return nn.Sequential(nn.Linear(inputs, state), nn.ReLU(), nn.Linear(state, outputs))

    transitions = nn.ModuleList(two_layers(state + own.shape[1], state) for own in problem.signals)
    emissions = nn.ModuleList(two_layers(state, own.shape[1]) for own in problem.readings)
    signals = [torch.tensor(own).float() for own in problem.signals]
    centre = np.hstack(problem.readings)[problem.train].mean(axis=0)
    targets = torch.tensor(np.hstack(problem.readings) - centre).float()

    def estimate(rows: Ints) -> torch.Tensor:
        hidden, outputs = torch.zeros(len(rows), state), []
        for own, transition, emission in zip(signals, transitions, emissions, strict=True):
            hidden = transition(torch.cat([hidden, own[rows]], dim=1))
            outputs.append(emission(hidden))
        return torch.cat(outputs, dim=1)

    def loss(rows: Ints) -> torch.Tensor:
        return nn.functional.mse_loss(estimate(rows), targets[rows])

    optimiser = torch.optim.Adam([*transitions.parameters(), *emissions.parameters()], 1e-3, fused=True)
    random, best = np.random.default_rng(problem.seed), (np.inf, None)
    for _ in range(epochs):
        for batch in np.array_split(random.permutation(problem.train), len(problem.train) // 64):
            optimiser.zero_grad()
            loss(batch).backward()
            optimiser.step()
        with torch.no_grad():
            if (error := loss(problem.validation).item()) < best[0]:
                best = (error, estimate(problem.test).numpy())
    return best[1] + centre


Peer = Callable[[Problem], Floats]

FORWARD: dict[str, Peer] = {
    "mean": mean,
    "PLS": pls,
    "ridge": ridge,
    "LightGBM": lightgbm,
    "ExtraTrees": extra_trees,
}
SHUFFLED: dict[str, Peer] = {
    "linear SoV": stream_of_variation,
    "ANN": ann,
    "forest": forest,
    "DMMTL": dmmtl,
    "LightGBM": lightgbm,
    "ExtraTrees": extra_trees,
}
