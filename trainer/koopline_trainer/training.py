"""From a history's parts to a bundle: clean, fit, validate, export, calibrate."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import count

import numpy as np

from koopline_edge.arrays import Floats, Ints, Plain
from koopline_edge.errors import UserError
from koopline_edge.estimation.bundle import Bundle
from koopline_edge.estimation.features import SignalModel
from koopline_trainer.advice_evidence import fit_advice
from koopline_trainer.alarm_limits import fit_alarms
from koopline_trainer.calibration import fit_feedback
from koopline_trainer.cleaning import Rule, clean
from koopline_trainer.parts import Parts
from koopline_trainer.sdk.candidates import Candidates, Examples
from koopline_trainer.sdk.elbow import SIZES, elbow, errors_by_size
from koopline_trainer.sdk.export import check_parity, eigenvalues, export_graphs, make_test_vectors
from koopline_trainer.sdk.memory import fit_memory
from koopline_trainer.sdk.part_features import feature_chunks, part_features
from koopline_trainer.sdk.settings import Design, Validation, Variant, design_of
from koopline_trainer.sdk.usual_fit import fit_usual
from koopline_trainer.sdk.validation import Trial, fit_and_validate, split_examples

FEWEST_PARTS_READ = 20
MAX_SIGNALS = 4000
MAX_QUALITY_INDICES = 200
# Bounds on the parts fitted to, and on their signal values. They hold time and memory for any length of history.
_MOST_EXAMPLES = 40_000
_MOST_VALUES = 4_000_000

# Told the share of the work that is done.
Progress = Callable[[float], None]


@dataclass(frozen=True)
class Options:
    seed: int = 0
    validation: Validation = "forward"
    variant: Variant = "default"
    cleaning: Rule = "faults"
    # Scales the number of training steps. Below 0.5 there are also fewer validation folds.
    effort: float = 1.0
    # The latent size of each member; None for the variant's own.
    latent: int | None = None
    # Whether to choose the latent size by the elbow rule instead.
    elbow: bool = False


@dataclass(frozen=True)
class Trained:
    bundle: Bundle
    # The history with its readings cleaned.
    parts: Parts
    # Parts by quality indices: estimates by models that had not seen those parts, and NaN elsewhere.
    held_out: Floats
    notes: list[str]


def train(
    parts: Parts,
    *,
    seed: int = 0,
    validation: Validation = "forward",
    effort: float = 1.0,
    progress: Progress | None = None,
) -> Bundle:
    """The default model, ready to run."""
    return calibrate(fit(parts, Options(seed, validation, effort=effort), progress)).bundle


def calibrate(trained: Trained) -> Trained:
    """Adds what gauge feedback, alarms and advice learn from the held-out estimates."""
    bundle = trained.bundle
    bundle = bundle.with_section("feedback", fit_feedback(bundle, trained.parts, trained.held_out))
    bundle = bundle.with_section("alarms", fit_alarms(bundle, trained.parts, trained.held_out))
    bundle = bundle.with_section("advice", fit_advice(bundle, trained.parts, trained.held_out))
    return replace(trained, bundle=bundle)


def fit(parts: Parts, options: Options, progress: Progress | None = None) -> Trained:
    """The network and the model of the usual, not yet calibrated."""
    _check_history(parts)
    cleaned = clean(parts, options.cleaning)
    parts, notes, line = cleaned.parts, cleaned.notes, parts.line
    forward, seed = options.validation == "forward", options.seed
    rows = _example_rows(parts, seed)
    design = _sized_design(options, len(rows))

    sections: dict[str, Plain] = {"usual": fit_usual(parts)}
    sections["features"] = fit_memory(parts, sections["usual"], search_delays=design.blended)
    model = SignalModel(line, sections)
    examples = Examples(rows, part_features(model, parts, rows), parts.readings[rows])
    folds = 1 if not design.blended else 4 if options.effort >= 0.5 else 2
    splits = split_examples(len(rows), options.validation, folds, seed)

    steps, total = count(1), design.steps * (len(splits) + forward + options.elbow * len(SIZES))

    def advance() -> None:
        if progress:
            progress(min(next(steps) / total, 1.0))

    fitter = partial(Candidates, model, drifting=forward, seed=seed, advance=advance)
    if options.elbow:
        errors = errors_by_size(fitter, design, examples, splits[-1])
        design = replace(design, latent=elbow(errors))
        curve = ", ".join(f"{size}: {error:.3g}" for size, error in errors.items())
        notes.append(f"The elbow rule chose latent size {design.latent}. Validation error by size: {curve}.")
    blend, trials = fit_and_validate(fitter, design, examples, splits, forward=forward)

    usual_features = [model.steady(model.usual.mean[None, own]) for own in line.signal_columns]
    sections["network"] = {
        "variant": options.variant,
        "validation": options.validation,
        "seed": seed,
        "latent": design.latent,
        "shares": blend.shares,
        "eigenvalues": eigenvalues(blend, usual_features),
    }

    def test_vectors(count: int) -> Plain:
        return make_test_vectors(blend, examples.take(slice(None, None, len(rows) // count + 1)).features)

    # Every provider must reproduce the few that the bundle carries. The export is checked on many more.
    bundle = Bundle(line, export_graphs(blend), {**sections, "test_vectors": test_vectors(16)})
    check_parity(bundle, test_vectors(1000))
    return Trained(bundle, parts, _estimate_held_out(model, parts, trials), notes)


def _sized_design(options: Options, examples: int) -> Design:
    design = design_of(options.variant, options.validation)
    # More examples repay longer training, up to twice as long.
    length = options.effort * min(max(examples / 15_000, 1), 2)
    return replace(
        design, latent=options.latent or design.latent, steps=max(20, round(design.steps * length))
    )


def _check_history(parts: Parts) -> None:
    if not parts.line.quality:
        raise UserError(
            "The line has no quality index, so there is nothing to learn. Add one under `quality:`."
        )
    for what, number, limit in (
        ("signals", len(parts.line.signals), MAX_SIGNALS),
        ("quality indices", len(parts.line.quality), MAX_QUALITY_INDICES),
    ):
        if number > limit:
            raise UserError(f"The line has {number:,} {what} and the limit is {limit:,}. Leave some out.")
    is_read = np.isfinite(parts.readings)
    if (read := int(is_read.any(axis=1).sum())) < FEWEST_PARTS_READ:
        raise UserError(
            f"Only {read} parts in the history have a reading, and training needs {FEWEST_PARTS_READ}. "
            "Give a longer history."
        )
    for name, column in zip(parts.line.quality, is_read.T, strict=True):
        if not column.any():
            raise UserError(
                f"The history has no reading of {name}. Give one that has, or take {name} out of the line file."
            )


def _example_rows(parts: Parts, seed: int) -> Ints:
    """The parts to fit to. If there are too many, the indices that are read most often give up readings first.

    Indices draw from one shared lottery, so those that are read together keep the same parts.
    """
    most = min(_MOST_EXAMPLES, _MOST_VALUES // max(len(parts.line.signals), 1))
    lots = np.random.default_rng(seed).permutation(len(parts))
    drawn = [lots[~np.isnan(series[lots])][:most].copy() for series in parts.readings.T]
    each = most
    while len(rows := np.unique(np.concatenate([own[:each] for own in drawn]))) > most:
        each = each * 9 // 10
    return rows


def _estimate_held_out(model: SignalModel, parts: Parts, trials: list[Trial]) -> Floats:
    held_out = np.full(parts.readings.shape, np.nan)
    for span, features in feature_chunks(model, parts):
        for trial in trials:
            rows = trial.rows[(trial.rows >= span.start) & (trial.rows < span.stop)]
            if len(rows):
                estimates = trial.blend.predict([own[rows - span.start] for own in features])
                held_out[rows] = np.where(trial.blend.candidates.is_read, estimates, np.nan)
    return held_out
