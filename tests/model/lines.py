"""Small lines whose truth the test itself decides."""

import numpy as np

from koopline_edge.config.line import Line
from koopline_edge.estimation.model import Model
from koopline_edge.events import label_code
from koopline_edge.times import SECOND
from koopline_trainer.parts import Parts
from koopline_trainer.sdk.part_features import part_features
from koopline_trainer.training import Options, fit


def make_parts(*stages, settings=None, **line_keys):
    """Parts a second apart, from a pair of dicts for each stage: its signals and its readings, by name."""
    settings, labels, signals, readings, described = settings or {}, {}, [], [], []
    for number, (own_signals, own_readings) in enumerate(stages):
        stage = {"name": f"stage{number}", "signals": {}, "quality": {}}
        for name, values in own_signals.items():
            is_text = np.asarray(values).dtype.kind == "U"
            stage["signals"][name] = {"categorical": is_text, **settings.get(name, {})}
            if is_text:
                labels |= {label_code(text): text for text in map(str, values)}
                values = [label_code(text) for text in values]
            signals.append(values)
        stage["quality"] = {name: settings.get(name, {}) for name in own_readings}
        readings += own_readings.values()
        described.append(stage)
    count = len((signals or readings)[0])
    line = Line.model_validate({"name": "test", "time": "time", "stages": described, **line_keys})
    time = np.repeat(np.arange(count)[:, None] * SECOND, len(stages), axis=1)
    tables = (np.array(columns, float).reshape(-1, count).T.copy() for columns in (signals, readings))
    return Parts(line, list(map(str, range(count))), np.ones(time.shape, bool), time, *tables, labels)


def fit_model(parts, rows=None, effort=0.1, **options):
    return Model(fit(parts.take(slice(rows)), Options(effort=effort, **options)).bundle)


def estimate(model, parts):
    return model.network.run_line(part_features(model, parts))


def rms(values):
    return float(np.sqrt(np.nanmean(np.square(values))))


def sparse(values, every):
    return np.where(np.arange(len(values)) % every, np.nan, values)
