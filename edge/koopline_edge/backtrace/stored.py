"""Traces a part from its stored record, and writes a trace out for a person."""

import numpy as np

from koopline_edge.arrays import Plain
from koopline_edge.backtrace.quality import Trace, Tracer
from koopline_edge.config.line import Line
from koopline_edge.estimation.model import Model

_SIGNALS_SHOWN = 5
_LEAST_SHARE = 0.01


def trace_stored(model: Model, story: Plain, new_normal: dict[str, float]) -> list[Trace]:
    """One for each quality index: of its reading, else of its estimate, else of its latest forecast."""
    line, tracer = model.line, Tracer(model)
    estimates, readings = np.full((2, len(line.quality)), np.nan)
    for row in story["exits"]:
        estimates[line.quality_columns[row["stage"]].start :] = row["value"]
    for row in story["readings"]:
        own = line.quality_columns[row["stage"]]
        readings[own] = np.where(np.isnan(row["values"]), readings[own], row["values"])
    shift = np.array([new_normal.get(name, 0.0) for name in line.signals])
    walk = tracer.walk([row["features"] for row in story["exits"]], shift)
    return [
        tracer.trace(walk, index, estimate, None if np.isnan(reading) else reading)
        for index, (estimate, reading) in enumerate(zip(estimates.tolist(), readings.tolist(), strict=True))
    ]


def describe(line: Line, trace: Trace) -> str:
    unit = f" {line.quality[trace.index].unit or ''}".rstrip()
    rows = []
    for stage in line.stages:
        rows.append((stage.name, trace.stages[stage.name]))
        largest = sorted(stage.signals, key=lambda name: -abs(trace.signals[name].began))[:_SIGNALS_SHOWN]
        rows += [(f"  {name}", trace.signals[name]) for name in largest]
        if trace.index in stage.quality:
            break
    rests = {"gauge correction": trace.correction, "reading less estimate": trace.unexplained}
    width = max(len(name) for name in (*dict(rows), *rests))
    suspects = [
        f"{' or '.join([suspect.signal, *suspect.group])} at {suspect.stage} ({suspect.share:.0%})"
        for suspect in trace.finding.suspects
        if suspect.share >= _LEAST_SHARE
    ]
    return "\n".join(
        [
            f"{trace.index} is {trace.usual + trace.deviation:.5g}{unit}, {trace.deviation:+.3g} from a usual part.",
            f"Suspects: {', '.join(suspects)}." if suspects else "No signal explains it.",
            f"  {'':{width}} {'began':>10} {'acts':>10}",
            *(f"  {name:{width}} {part.began:+10.3g} {part.acts:+10.3g}" for name, part in rows),
            *(f"  {name:{width}} {rest:+10.3g} {rest:+10.3g}" for name, rest in rests.items()),
        ]
    )
