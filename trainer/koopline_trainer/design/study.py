"""The loop of "Observational Data-Driven Modeling and Optimization of Manufacturing Processes": screen the
candidates, search subsets, fit the dual surfaces, optimise, and stop by threshold, generations or no progress.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from koopline_edge.advice.objectives import Aim
from koopline_edge.arrays import Bools
from koopline_edge.errors import UserError
from koopline_trainer.design.aims import aims_for, meets_threshold, settle_target
from koopline_trainer.design.dual import DualSurfaces, fit_dual
from koopline_trainer.design.experiment import Experiment, prepare
from koopline_trainer.design.factors import Subset, Term
from koopline_trainer.design.genetic import evolve
from koopline_trainer.design.optimiser import Optimiser, Optimum
from koopline_trainer.design.region import covered_region
from koopline_trainer.design.request import Request
from koopline_trainer.design.runs import Runs, group_runs
from koopline_trainer.design.scoring import Scorer
from koopline_trainer.design.screening import MOST_TERMS, screen


@dataclass(frozen=True)
class Search:
    screened: list[str]
    subsets: int
    generations: int
    stopped_by: str


@dataclass(frozen=True)
class Study:
    """`runs`, `aims` and the optimiser's surfaces have an entry for each of the request's responses."""

    request: Request
    experiment: Experiment
    runs: list[Runs]
    aims: list[Aim]
    optimiser: Optimiser
    optimum: Optimum
    search: Search
    notes: list[str]

    @property
    def selected(self) -> Subset:
        return _names(self.optimiser.surfaces)


def run_study(table: pl.DataFrame, request: Request) -> Study:
    """A gap in a column that turns out not to matter costs no row. So the search first takes gaps as the
    column's mean, then runs again without the rows that lack something that it selected."""
    experiment = prepare(table, request)
    usable = np.ones(len(experiment.factors), dtype=bool)
    while True:
        study = _search(experiment, usable, request)
        needed = [column.name in study.selected for column in experiment.factors.columns]
        incomplete = usable & experiment.gaps[:, needed].any(axis=1)
        if not incomplete.any():
            break
        usable &= ~incomplete
    notes = [*experiment.notes, *study.notes]
    if not usable.all():
        notes.append(f"{np.sum(~usable):,} rows lack a selected control or noise and were left out.")
    aims, optimum, remarks = settle_target(request, study.aims, study.optimiser, study.optimum)
    return replace(study, aims=aims, optimum=optimum, notes=[*notes, *remarks])


def _search(experiment: Experiment, usable: Bools, request: Request) -> Study:
    rng = np.random.default_rng(request.seed)
    rows = np.flatnonzero(usable)
    if any(np.isfinite(readings[rows]).sum() < 6 for readings in experiment.readings):
        raise UserError("Too few rows have a reading and every control and noise that matters. Add rows.")
    runs = [group_runs(experiment.factors.rows(rows), readings[rows]) for readings in experiment.readings]
    screened = [screen(*each.for_fitting()) for each in runs]
    scorers = [scorer for scorer, _ in screened]
    searches = [evolve(scorer, seed, rng) for scorer, seed in screened]

    best: list[Subset] = []
    generations, stalled, stopped_by = 0, 0, ""
    while not stopped_by:
        generations += 1
        champions = [next(search).subset for search in searches]
        stalled = stalled + 1 if champions == best else 0
        if not stalled:
            best = champions
            terms = [
                scorer.terms_for_prediction(subset) for scorer, subset in zip(scorers, best, strict=True)
            ]
            surfaces = [fit_dual(*fit, rng) for fit in zip(runs, terms, strict=True)]
            optimiser = Optimiser(surfaces, covered_region(experiment, _names(surfaces), request.limits), rng)
            aims = aims_for(request, runs, optimiser)
            optimum = optimiser.solve(aims)
        if meets_threshold(request, aims[0], optimum):
            stopped_by = "threshold"
        elif stalled >= request.patience:
            stopped_by = "no progress"
        elif generations >= request.generations:
            stopped_by = "generations"

    pool = [name for name in experiment.factors.names if any(name in scorer.pool for scorer in scorers)]
    search = Search(pool, sum(scorer.evaluations for scorer in scorers), generations, stopped_by)
    notes = [note for fit in zip(scorers, terms, strict=True) for note in _doubts(*fit)]
    return Study(request, experiment, runs, aims, optimiser, optimum, search, notes)


def _names(surfaces: Sequence[DualSurfaces]) -> Subset:
    return frozenset().union(*(each.names for each in surfaces))


def _doubts(scorer: Scorer, terms: tuple[Term, ...]) -> Iterator[str]:
    factors = scorer.factors
    for fitted, alias in scorer.aliases(terms):
        yield (
            f"These runs cannot tell {factors.label(fitted)} from {factors.label(alias)}. "
            "The first was fitted, so confirm the settings with a trial."
        )
    if len(factors.terms(factors.names_in(terms))) > 0.9 * MOST_TERMS:
        yield f"The surface is at its limit of {MOST_TERMS:,} terms, so weaker controls and noises may be missing."
    possible = 1 + sum(
        left != right and not factors.columns[max(left, right)].optional
        for left, right in factors.terms(factors.names_in(terms))
    )
    if len(factors) <= possible:
        yield f"Too few rows ({len(factors)}) for all {possible} terms: only the strongest effects were found."
