"""The two assessments: of a model on a history, and of a new model on the parts that training held out."""

from dataclasses import dataclass

import numpy as np

from koopline_edge.arrays import Floats
from koopline_edge.estimation.bundle import Bundle
from koopline_edge.estimation.model import Model
from koopline_trainer.cleaning import clean
from koopline_trainer.evaluation.playing import Played, play, rehearse, thinned
from koopline_trainer.evaluation.scores import Scores, score
from koopline_trainer.parts import Parts

# Readings are fed back one by one, so a long history is judged by its latest ones.
_MOST_HELD_OUT_READINGS = 4000


@dataclass(frozen=True)
class Assessment:
    model: Model
    # With the readings that were scored.
    parts: Parts
    played: Played
    scores: Scores
    # How the estimates were got, and anything else that a reader should know.
    method: str
    notes: list[str]


def assess(model: Model, parts: Parts, *, gauge_delay: float = 0.0, read_every: int = 1) -> Assessment:
    """One read part in `read_every` is fed back, or none if that is 0. Every reading is scored."""
    cleaned = clean(parts)
    # The engine meets the gauge's faults, as it would on the line. The baselines and the scores are spared them.
    fed = thinned(parts.readings, read_every) if read_every else None
    played = play(model, parts, fed, gauge_delay)
    sound = None if fed is None else np.where(np.isnan(cleaned.parts.readings), np.nan, fed)
    section = model.bundle.sections["feedback"]
    scores = score(model.bundle.id, cleaned.parts, played, section["mean"], sound, gauge_delay)
    which = "Every reading was" if read_every == 1 else f"One reading in {read_every} was"
    feedback = (
        f"{which} fed back {gauge_delay:g} s after its part." if read_every else "No reading was fed back."
    )
    notes = cleaned.notes
    first, last = section["times"]
    times = parts.time[:, 0]
    if parts.line.time and (seen := int(((first <= times) & (times <= last)).sum())):
        notes = [
            f"{seen:,} of these parts fall within the training history, so the figures flatter the model.",
            *notes,
        ]
    return Assessment(
        model,
        cleaned.parts,
        played,
        scores,
        f"{len(parts):,} parts were played through the engine. {feedback}",
        notes,
    )


def assess_training(bundle: Bundle, parts: Parts, held_out: Floats, notes: list[str]) -> Assessment:
    model = Model(bundle, "cpu")
    scorable = ~np.isnan(held_out + parts.readings)
    start = min(
        (int(np.flatnonzero(own)[-_MOST_HELD_OUT_READINGS:][0]) for own in scorable.T if own.any()), default=0
    )
    held_out = np.where(np.arange(len(parts))[:, None] < start, np.nan, held_out)
    others = np.ma.masked_invalid(np.where(np.isnan(held_out), parts.readings, np.nan)).mean(axis=0)
    mean = np.where(np.ma.getmaskarray(others), bundle.sections["feedback"]["mean"], others.data)
    parts, held_out = parts.take(slice(start, None)), held_out[start:]
    played = rehearse(model, parts, held_out)
    scores = score(bundle.id, parts, played, mean, np.where(np.isnan(held_out), np.nan, parts.readings), 0.0)
    if bundle.sections["network"]["validation"] == "forward":
        which = "The latest parts were estimated by models fitted only to earlier ones."
    else:
        which = "Parts drawn at random were estimated by a model fitted to the rest, which says little about tomorrow."
    method = (
        f"{which} Each reading was fed back before the next part. The model's blend and intervals were tuned on "
        "the same parts, so run koopline evaluate on later history for an independent check."
    )
    return Assessment(model, parts, played, scores, method, notes)
