"""One part's whole story, from its stored records. It reads the disk and runs the network, so it is for a thread."""

import numpy as np

from koopline_edge.arrays import Floats, Plain
from koopline_edge.backtrace.stored import trace_stored
from koopline_edge.batches import Status
from koopline_edge.config.line import Line
from koopline_edge.config.site import Site
from koopline_edge.errors import UserError
from koopline_edge.estimation.limits import LimitTable
from koopline_edge.estimation.model import Model
from koopline_edge.store.models import ModelShelf
from koopline_edge.store.records import find_part
from koopline_edge.times import format_time


def tell(part: str, site: Site, model: Model, new_normal: dict[str, float]) -> Plain:
    story, line = find_part(site.state, part), site.fit(model.line)
    limits = LimitTable(line).of(_product(story, line), slice(None))[:, 0].T.tolist()
    return {
        "part": part,
        "limits": {
            name: dict(zip(("target", "lower", "upper"), own, strict=True))
            for name, own in zip(line.quality, limits, strict=True)
        },
        "stages": [_stage(story, line, number) for number in range(len(line.stages))],
        "messages": story["messages"],
        **_traces(story, site, model, new_normal),
    }


def _product(story: Plain, line: Line) -> Floats:
    """Its label's code, or NaN where it is not known."""
    for row in story["exits"]:
        if line.product in (names := list(line.stages[row["stage"]].signals)):
            return np.array([row["signals"][names.index(line.product)]])
    return np.array([np.nan])


def _stage(story: Plain, line: Line, number: int) -> Plain:
    stage = line.stages[number]
    exits, readings, lost = (
        [row for row in story[kind] if row["stage"] == number] for kind in ("exits", "readings", "given_up")
    )
    if lost:
        time, reason = format_time(int(lost[-1]["time"])), lost[-1]["reason"]
        return {"stage": stage.name, "status": "none", "time": time, "reason": reason}
    if not exits:
        return {"stage": stage.name, "status": None}
    row, read = exits[-1], np.full(len(stage.quality), np.nan)
    for reading in readings:
        read = np.where(np.isnan(reading["values"]), read, reading["values"])
    names = list(line.quality)[line.quality_columns[number].start :]
    figures = {
        name: {key: float(row[key][column]) for key in ("value", "low", "high")}
        for column, name in enumerate(names)
    }
    signals = {
        name: story["labels"].get(value) if signal.categorical else value
        for (name, signal), value in zip(stage.signals.items(), row["signals"].tolist(), strict=True)
    }
    return {
        "stage": stage.name,
        "status": Status(int(row["status"])).name.lower(),
        "time": format_time(int(row["time"])),
        "model": row["model"],
        "signals": signals,
        "quality": {
            name: figures[name] | {"reading": value}
            for name, value in zip(stage.quality, read.tolist(), strict=True)
        },
        "forecast": {name: figures[name] for name in names[len(stage.quality) :]},
    }


def _traces(story: Plain, site: Site, model: Model, new_normal: dict[str, float]) -> Plain:
    exits = story["exits"]
    if not exits or exits[0]["stage"]:
        return {"traces": [], "untraced": "Its signals are not on record."}
    if len({row["model"] for row in exits}) > 1:
        return {"traces": [], "untraced": "The model was changed while it was on the line."}
    if exits[0]["model"] != model.bundle.id:
        try:
            model = Model(ModelShelf(site).read(exits[0]["model"]), "cpu")
        except UserError:
            return {"traces": [], "untraced": "The model that scored it is no longer kept."}
    return {"traces": trace_stored(model, story, new_normal), "untraced": None}
