"""The sentence that an operator reads."""

from math import floor, log10

from koopline_edge.alarms.conditions import Crossing
from koopline_edge.backtrace.findings import Finding, Suspect
from koopline_edge.config.line import Line

_MAX_NAMES = 3


def quality_text(line: Line, crossing: Crossing, finding: Finding) -> str:
    what, stage, column = crossing.condition
    name, index = list(line.quality.items())[column]
    verb, end = ("rising", "upper") if crossing.side > 0 else ("falling", "lower")
    is_forecast = column >= line.quality_columns[stage].stop
    is_reading = what.startswith("reading")
    if crossing.limit is None:
        value, usual = _pair(crossing.value, crossing.usual, index.unit)
        shift = f"{'is forecast to shift' if is_forecast else 'has shifted'} {'up' if crossing.side > 0 else 'down'}"
        symptom = f"{name} {shift}, to {value} from a usual {usual}."
    elif what.endswith("limit") and crossing.side * (crossing.value - crossing.limit) > 0:
        value, limit = _pair(crossing.value, crossing.limit, index.unit)
        state = "reads" if is_reading else "is forecast at" if is_forecast else "is estimated at"
        symptom = f"{name} {state} {value}, beyond its {end} limit of {limit}."
    else:
        course = "forecast to come near" if is_forecast else f"{verb} towards"
        symptom = f"{name} is {course} its {end} limit."
    if finding.origin is None:
        return f"{symptom} It could not be traced."
    if not finding.suspects:
        advice = f"check the gauge, and what is not measured at {finding.origin} or before"
        return f"{symptom} No signal explains it: {advice}."
    return f"{symptom} Most likely cause: {cause_text(line, finding.suspects[0])}."


def process_text(line: Line, crossing: Crossing, finding: Finding, planned: list[str]) -> str:
    where = finding.origin or line.stages[crossing.condition.stage].name
    text = f"The signals at {where} have left their usual pattern."
    if finding.suspects:
        lead = finding.suspects[0]
        if lead.shape == "stuck":
            value, _ = _pair(lead.value, None, line.signals[lead.signal].unit)
            return f"{lead.signal} at {lead.stage} is stuck at {value}. Check its sensor."
        what, _, column = crossing.condition
        if what == "step" and list(line.signals)[column] == lead.signal and isinstance(lead.value, float):
            value, before = _pair(lead.value, lead.value - crossing.value, line.signals[lead.signal].unit)
            text = f"{lead.signal} at {lead.stage} has stepped from {before} to {value}."
        else:
            text += f" Most likely cause: {cause_text(line, lead)}."
        if lead.sensor:
            text += " What usually follows it has not, so check its sensor."
    if planned:
        text += f" This follows a change in {_names(planned)}, and will become the new normal if quality stays good."
    return text


def system_text(line: Line, crossing: Crossing, source: str) -> str:
    what, stage, column = crossing.condition
    where = line.stages[stage].name
    if what == "source":
        return f"The source {source} is down, so its tags are unknown."
    if what == "silence":
        doubt = (
            "though it is said to be running" if line.running else "so it has stopped or its source is dead"
        )
        return f"Nothing is arriving from the line, {doubt}."
    if what == "overdue":
        return f"Readings at {where} are overdue, so its estimates go uncorrected. Check the gauge."
    if what == "tracking":
        return "Many parts are being lost between stages. Check the part ids, counters and delays."
    if what == "missing":
        return f"No values are arriving for {list(line.signals)[column]} at {where}, so estimates there are degraded."
    return f"Estimates of {list(line.quality)[column]} no longer match its readings. Check the gauge, then retrain."


def cause_text(line: Line, suspect: Suspect) -> str:
    value, usual = _pair(suspect.value, suspect.usual, line.signals[suspect.signal].unit)
    if suspect.shape == "swinging":
        state = f"swinging about its usual {usual}"
    elif suspect.shape == "stuck":
        state = f"stuck at {value}"
    else:
        state = f"{value} against a usual {usual}"
    alike = f" (or {_names(suspect.group, 'or')}, which cannot be told from it)" if suspect.group else ""
    return f"{suspect.signal} at {suspect.stage}, {state}{alike}"


def _names(names: list[str], word: str = "and") -> str:
    if len(names) > _MAX_NAMES:
        names = [*names[: _MAX_NAMES - 1], f"{len(names) - _MAX_NAMES + 1} others"]
    return f"{', '.join(names[:-1])} {word} {names[-1]}" if len(names) > 1 else names[0]


def _pair(value: float | str | None, other: float | str | None, unit: str | None) -> tuple[str, str]:
    """Both, with enough decimals to show two figures of their difference."""
    decimals = None
    if isinstance(value, float) and isinstance(other, float) and value != other:
        decimals = min(max(1 - floor(log10(abs(value - other))), 0), 9)

    def written(number: float | str | None) -> str:
        if not isinstance(number, float):
            return number or "unknown"
        return (f"{number:g}" if decimals is None else f"{number:.{decimals}f}") + (
            f" {unit}" if unit else ""
        )

    return written(value), written(other)
