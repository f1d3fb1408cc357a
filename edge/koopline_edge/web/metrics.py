"""The daemon's status for monitoring: Prometheus's text format, and the reasons for not being ready."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import get_args

from koopline_edge.alarms.conditions import Kind
from koopline_edge.arrays import Plain

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n"})

# A name, what it means, the names of its labels, and its value under one level of mapping for each label.
_Family = tuple[str, str, tuple[str, ...], object]


def problems(status: Plain) -> list[str]:
    """They name no address, since anyone may ask."""
    down = sum(not source["up"] for source in status["sources"].values())
    found = {
        "The broker is not connected.": not status["broker"]["connected"],
        f"{down} of {len(status['sources'])} sources {'is' if down == 1 else 'are'} down.": down,
        "The state folder cannot be written.": status["store"]["failure"],
    }
    return [text for text, holds in found.items() if holds]


def exposition(status: Plain, ages: Mapping[str, float | None]) -> bytes:
    """`ages` are the seconds since a part last left each stage."""
    lines = []
    for name, meaning, labels, values in _families(status, ages):
        kind = "counter" if name.endswith("_total") else "gauge"
        lines += [f"# HELP koopline_{name} {meaning}", f"# TYPE koopline_{name} {kind}"]
        for keys, value in _flattened(values):
            pairs = zip(("line", *labels), (status["line"], *keys), strict=True)
            written = ",".join(f'{label}="{text.translate(_ESCAPES)}"' for label, text in pairs)
            lines.append(f"koopline_{name}{{{written}}} {value!r}")
    return "\n".join([*lines, ""]).encode()


def _flattened(values: object) -> Iterator[tuple[tuple[str, ...], float]]:
    if isinstance(values, Mapping):
        for key, inner in values.items():
            yield from (((key, *keys), value) for keys, value in _flattened(inner))
    elif isinstance(values, int | float):
        yield (), float(values)


def _families(status: Plain, ages: Mapping[str, float | None]) -> list[_Family]:
    inputs, store, tracking, alarms = status["inputs"], status["store"], status["tracking"], status["alarms"]
    scores, sources = status["estimates"]["quality"], status["sources"]
    active = Counter(alarm["kind"] for alarm in alarms["active"])
    unseen = sum(not (alarm["acknowledged"] or alarm["shelved"]) for alarm in alarms["active"])
    advice = status["advice"]["counts"]
    sent, followed = (
        {scope: advice.get(f"{scope}_{what}", 0) for scope in ("line", "part")}
        for what in ("sent", "followed")
    )

    def each(groups: Plain, key: str) -> Plain:
        return {name: group[key] for name, group in groups.items()}

    return [
        ("info", "The running model.", ("model", "provider"), {status["model"]: {status["provider"]: 1}}),
        ("ready", "Whether /readyz succeeds.", (), not problems(status)),
        ("broker_connected", "Whether the broker is connected.", (), status["broker"]["connected"]),
        ("source_up", "Whether an OPC UA or Sparkplug source is up.", ("source",), each(sources, "up")),
        ("source_gaps_total", "Gaps in a source's values.", ("source",), each(sources, "gaps")),
        ("input_messages_total", "MQTT messages received.", (), inputs["messages"]),
        ("input_malformed_total", "Messages that could not be used in full.", (), inputs["malformed"]),
        ("input_shed_total", "Messages shed above the greatest rate.", (), inputs["over_rate"]),
        ("failed_batches_total", "Batches that the engine failed on.", (), status["failed_batches"]),
        ("jobs_total", "Traces and advice jobs.", ("outcome",), status["jobs"]),
        ("store_failing", "Whether the state folder cannot be written.", (), bool(store["failure"])),
        ("spooled_bytes", "Inputs that wait for the engine.", (), store["spooled_bytes"]),
        ("unsent_bytes", "Results that wait for the broker.", (), store["unsent_bytes"]),
        ("inputs_lost_total", "Inputs dropped from a full spool.", (), store["inputs_lost"]),
        ("messages_lost_total", "Results dropped from a full queue.", (), store["messages_lost"]),
        ("line_running", "Whether the line runs.", (), tracking["running"]),
        ("parts_total", "Parts that have entered the line.", (), tracking["parts"]),
        ("parts_waiting", "Parts that will leave a stage next.", ("stage",), tracking["waiting"]),
        ("parts_given_up_total", "Parts that were given up.", ("reason",), tracking["given_up"]),
        ("last_part_age_seconds", "The time since a part last left a stage.", ("stage",), ages),
        ("estimates_total", "Estimates by this model.", ("stage", "status"), status["estimates"]["stages"]),
        ("readings_total", "Readings compared with an estimate.", ("index",), each(scores, "readings")),
        ("estimate_error", "The RMS error of recent estimates.", ("index",), each(scores, "error")),
        ("gauge_only_error", "The same for the gauge alone.", ("index",), each(scores, "gauge_only_error")),
        (
            "interval_coverage_ratio",
            "Recent readings inside their interval.",
            ("index",),
            each(scores, "coverage"),
        ),
        ("alarms_active", "Active alarms.", ("kind",), {kind: active[kind] for kind in get_args(Kind)}),
        ("alarms_unacknowledged", "Active alarms that ask for attention.", (), unseen),
        ("suggestions_total", "Suggestions sent.", ("scope",), sent),
        ("suggestions_followed_total", "Suggestions that were followed.", ("scope",), followed),
    ]
