"""The paper's baselines: rank the controls first, then fit and optimise. Each is told how many controls are
true and which noises are, and shares the product's least squares and optimiser."""

import numpy as np
from sklearn.ensemble import RandomForestRegressor
from sklearn.feature_selection import mutual_info_regression

from benchmarks.design.instances import Process
from koopline_edge.advice.objectives import Aim
from koopline_edge.arrays import Floats
from koopline_trainer.design.aims import settle_target
from koopline_trainer.design.dual import fit_dual
from koopline_trainer.design.experiment import prepare
from koopline_trainer.design.optimiser import Optimiser
from koopline_trainer.design.region import covered_region
from koopline_trainer.design.request import Request, Response
from koopline_trainer.design.runs import group_runs


def by_mutual_information(process: Process) -> list[str]:
    controls = process.table[process.candidates].to_numpy()
    return _top(process, mutual_info_regression(controls, process.table["y"].to_numpy(), random_state=0))


def by_forest(process: Process) -> list[str]:
    """The forest sees the noises too, so it can find a control that acts through them."""
    inputs = process.table[[*process.candidates, *process.noises]].to_numpy()
    forest = RandomForestRegressor(max_features=1 / 3, min_samples_leaf=5, random_state=0)
    importances = forest.fit(inputs, process.table["y"].to_numpy()).feature_importances_
    return _top(process, importances[: len(process.candidates)])


def settings_for(process: Process, controls: list[str]) -> dict[str, float]:
    """Formulation 1 on the full surface over these controls."""
    rng = np.random.default_rng(0)
    request = Request((Response(("y",), process.target),), tuple(controls), tuple(process.noises))
    experiment = prepare(process.table, request)
    factors, readings = experiment.factors, experiment.readings[0]
    surfaces = fit_dual(group_runs(factors, readings), tuple(factors.terms(factors.names)), rng)
    optimiser = Optimiser([surfaces], covered_region(experiment, frozenset(controls), {}), rng)
    aims = [Aim("on-target", process.target, scale=float(readings.std()))]
    point = settle_target(request, aims, optimiser, optimiser.solve(aims))[1].point
    return {
        column.name: column.in_plant_units(value)
        for column, value in zip(factors.columns, point, strict=False)
    }


def _top(process: Process, importances: Floats) -> list[str]:
    return [process.candidates[index] for index in np.argsort(-importances)[: len(process.controls)]]
