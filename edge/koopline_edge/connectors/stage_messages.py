"""Reads Koopline's own input topics: `in/<stage>` and `reply`."""

from typing import Any

from koopline_edge.config.line import Line
from koopline_edge.connectors.collector import Collector, Malformed, parse_json, to_label, to_time
from koopline_edge.events import MAX_LABEL_LENGTH, Command

MAX_OBJECTS = 10_000


class StageDecoder:
    def __init__(self, line: Line, root: str) -> None:
        self.topics = [f"{root}in/#", f"{root}reply"]
        self._inputs = f"{root}in/"
        self._stages = {self._inputs + stage.name: number for number, stage in enumerate(line.stages)}
        self._names = [{*stage.signals, *stage.quality} for stage in line.stages]
        self._tags = line.tags
        # Setpoints, counters and the like belong to no stage, so any stage's message may carry them.
        self._line_tags = set(line.tags).difference(line.signals, line.quality)

    def reads(self, topic: str) -> bool:
        return topic.startswith(self._inputs) or topic == self.topics[1]

    def add(self, topic: str, payload: bytes, retained: bool, collector: Collector) -> None:
        """Takes all that is usable, then raises `Malformed` if anything was not."""
        stage = self._stages.get(topic)
        if stage is None and topic != self.topics[1]:
            raise Malformed("the line has no such stage")
        content = parse_json(payload)
        objects = content if isinstance(content, list) else [content]
        if len(objects) > MAX_OBJECTS:
            raise Malformed(f"it lists more than {MAX_OBJECTS:,} objects")
        fault = None
        for fields in objects:
            try:
                if not isinstance(fields, dict):
                    raise Malformed("it is not a JSON object or a list of them")
                if stage is not None:
                    self._add_values(stage, fields, retained, collector)
                elif not retained:
                    collector.add(_reply(fields))
            except Malformed as error:
                fault = error
        if fault:
            raise fault

    def _add_values(self, stage: int, fields: dict[str, Any], retained: bool, collector: Collector) -> None:
        values, raw_part, raw_time = fields.get("values"), fields.get("part"), fields.get("time")
        if not isinstance(values, dict):
            raise Malformed("it has no `values` object")
        time = collector.receipt_time() if raw_time is None else to_time(raw_time, collector.zone)
        if raw_part is None:
            loose = [name for name in values if name in self._tags]
            unknown = len(loose) < len(values)
        else:
            part = to_label(raw_part)
            if part is None:
                raise Malformed(f"its part is not text or a number of 1 to {MAX_LABEL_LENGTH} characters")
            if retained:
                raise Malformed("it is retained, so it is about an old part")
            others = values.keys() - self._names[stage]
            loose = sorted(others & self._line_tags) if others else []
            unknown = len(loose) < len(others)
        for name in loose:
            collector.sample(self._tags[name], time, values[name], initial=retained)
        if raw_part is not None and part is not None:
            collector.part_values(stage, part, time, values)
        if unknown:
            raise Malformed("it has names that the stage does not; its other values were used")


def _reply(fields: dict[str, Any]) -> Command:
    suggestion, applied = to_label(fields.get("id")), fields.get("applied")
    if suggestion is None or not isinstance(applied, bool):
        raise Malformed('it is not like {"id": "…", "applied": true}')
    return Command(0, "reply", {"id": suggestion, "applied": applied}, "controller")
