"""What advice aims for, from each quality index's target, limits and goal."""

from math import isnan

import numpy as np

from koopline_edge.advice.evidence import Evidence
from koopline_edge.advice.objectives import Aim, Form, total_loss
from koopline_edge.arrays import Floats
from koopline_edge.config.line import Line, Quality

# An index with nothing to aim for is kept near its usual value, but yields to those that have.
_BYSTANDER_WEIGHT = 0.1


def has_aim(index: Quality) -> bool:
    limits = [index, *index.products.values()]
    centred = any(each.target is not None or None not in (each.lower, each.upper) for each in limits)
    return index.weight > 0 and (centred or index.goal is not None)


def aims_for(line: Line, evidence: Evidence, limits: Floats, alpha: float) -> list[Aim]:
    """`limits` has rows for the present product's targets, lower limits and upper limits, NaN where none."""
    aims = []
    columns = (limits.T.tolist(), evidence.quality_mean.tolist(), evidence.quality_scale.tolist())
    for index, (target, lower, upper), usual, scale in zip(line.quality.values(), *columns, strict=True):
        form: Form = "weighted"
        weight = index.weight
        if isnan(target) and index.goal:
            form, target = ("low" if index.goal == "min" else "high"), usual
        elif isnan(target) and not isnan(lower + upper):
            target = (lower + upper) / 2
        elif isnan(target):
            target, weight = float(np.fmin(np.fmax(usual, lower), upper)), weight * _BYSTANDER_WEIGHT
        bounds = (None if isnan(limit) else limit for limit in (lower, upper))
        aims.append(Aim(form, target, alpha, weight, scale, *bounds))
    return aims


def stake(aims: list[Aim], mean: Floats, variance: Floats) -> float:
    """The loss that there is to win, against which a gain is large or small. A goal counts by its spread."""
    has_target = np.array([aim.form == "weighted" for aim in aims])
    return float(total_loss(aims, np.where(has_target, mean, 0.0), variance))
