"""Learns from the history what the estimator needs beside the network: the bundle's section "feedback"."""

import numpy as np

from koopline_edge.arrays import Floats, Plain
from koopline_edge.estimation.bundle import Bundle
from koopline_edge.estimation.model import Model
from koopline_trainer.calibration.gauges import fit_gauges, reading_sd
from koopline_trainer.calibration.inputs import fit_forecast, fit_inputs
from koopline_trainer.parts import Parts
from koopline_trainer.sdk.part_features import part_features

_PROBED_PARTS = 200
_FORECAST_PARTS = 3000


def fit_feedback(bundle: Bundle, parts: Parts, held_out: Floats) -> Plain:
    model = Model(bundle, "cpu")
    section = fit_gauges(parts, held_out)
    unaided = np.concatenate([gauge["unaided_width"] for gauge in section["gauges"].values()])
    probed = np.sort(np.random.default_rng(0).permutation(len(parts))[:_PROBED_PARTS])
    sample = part_features(model, parts, probed)
    complete = np.flatnonzero(parts.left.all(axis=1))
    recent = parts.take(complete[-_FORECAST_PARTS:] if len(complete) else slice(-_FORECAST_PARTS, None))
    times = parts.time[:, 0]
    section |= {
        "unaided": unaided,
        "mean": np.nanmean(parts.readings, axis=0),
        "sd": reading_sd(parts.readings),
        "times": [int(times.min()), int(times.max())],
    }
    return section | fit_inputs(model, sample, unaided) | fit_forecast(model, recent)
