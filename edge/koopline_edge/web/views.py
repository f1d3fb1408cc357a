"""What the page shows of the running daemon. Each view is worked out when asked for, and shared by all who ask."""

import time
from collections.abc import Callable
from typing import TYPE_CHECKING

import msgspec

from koopline_edge.advice.evidence import stage_numbers
from koopline_edge.arrays import Plain
from koopline_edge.engine import Output
from koopline_edge.errors import UserError
from koopline_edge.web import metrics
from koopline_edge.web.commissioning import TagBoard, waiting_parts
from koopline_edge.web.recent import Recent
from koopline_edge.web.what_if import WhatIf

if TYPE_CHECKING:
    from koopline_edge.daemon.service import Daemon

MAX_SERIES = 12
_FRESH_SECONDS = 0.5


class Views:
    def __init__(self, daemon: "Daemon") -> None:
        self._daemon = daemon
        self.recent, self._tags = Recent(daemon.line), TagBoard(daemon.line, daemon.site.sources)
        self.recent.recall(daemon.site.state, daemon.line, daemon.pipeline.engine.model.bundle.id)
        daemon.observers.append(self._observe)
        daemon.listeners.append(self._tags.listen)
        self.what_if = WhatIf(daemon.pipeline.engine.model, since=0)
        self._shared: dict[tuple[str, ...], bytes] = {}
        self._shared_since = 0.0

    def refresh(self) -> None:
        """Whoever has changed something sees it at once."""
        self._shared.clear()

    def line(self) -> bytes:
        return self._share(self._line, "line")

    def live(self) -> bytes:
        return self._share(self._live, "live")

    def tags(self) -> bytes:
        return self._share(self._commissioning, "tags")

    def series(self, names: list[str]) -> bytes:
        line = self._daemon.line
        if not 0 < len(names) <= MAX_SERIES:
            raise UserError(f"Name 1 to {MAX_SERIES} quality indices, each as index=NAME.")
        if unknown := [name for name in names if name not in line.quality]:
            raise UserError(f"The line has no quality index {unknown[0]!r}.")
        return msgspec.json.encode({name: msgspec.Raw(self._one_series(name)) for name in names})

    def metrics(self) -> bytes:
        ages = {name: stage["age"] if stage else None for name, stage in self._last_exits().items()}
        return metrics.exposition(self._daemon.status(), ages)

    def _observe(self, output: Output) -> None:
        if self.what_if.model is not (model := self._daemon.pipeline.engine.model):
            self.what_if = WhatIf(model, since=self._daemon.intake.clock.read())
            self.refresh()
        self.recent.observe(output)

    def _share(self, build: Callable[[], Plain], *key: str) -> bytes:
        if (moment := time.monotonic()) - self._shared_since > _FRESH_SECONDS:
            self._shared, self._shared_since = {}, moment
        if key not in self._shared:
            self._shared[key] = msgspec.json.encode(build())
        return self._shared[key]

    def _one_series(self, name: str) -> bytes:
        line = self._daemon.line
        number = list(line.quality).index(name)
        stage = int(stage_numbers(line.quality_columns)[number])
        column = number - line.quality_columns[stage].start
        return self._share(lambda: self.recent.series(stage, column), "series", name)

    def _line(self) -> Plain:
        daemon = self._daemon
        line, model = daemon.line, daemon.pipeline.engine.model
        usual = dict(zip(line.signals, model.usual.mean.tolist(), strict=True))
        spreads = dict(
            zip(line.quality, model.bundle.sections["advice"]["quality_scale"].tolist(), strict=True)
        )
        shown = {"role", "unit", "categorical", "min", "max", "resolution", "locked"}
        return {
            "name": line.name,
            "model": model.bundle.id,
            "stages": [
                {"name": stage.name, "signals": list(stage.signals), "quality": list(stage.quality)}
                for stage in line.stages
            ],
            "signals": {
                name: signal.model_dump(include=shown)
                | {"usual": None if signal.categorical else usual[name]}
                for name, signal in line.signals.items()
            },
            "quality": {
                name: index.model_dump(include={"unit", "target", "lower", "upper", "goal"})
                | {"spread": spreads[name]}
                for name, index in line.quality.items()
            },
            "what_if": self.what_if.ranges(),
            "longest_shelve": daemon.site.alarms.longest_shelve,
        }

    def _live(self) -> Plain:
        status = self._daemon.status()
        current = [each for each in self.recent.suggestions() if each["expires"] > status["time"]]
        return {
            "status": status,
            "problems": metrics.problems(status),
            "stages": self._last_exits(),
            "alarms": self._daemon.pipeline.engine.alarms.listing(),
            "alarm_changes": self.recent.alarm_changes(),
            "part_suggestions": [each for each in current if each["part"] is not None],
        }

    def _last_exits(self) -> dict[str, Plain | None]:
        clock = self._daemon.intake.clock.read()
        stages = enumerate(self._daemon.line.stages)
        return {stage.name: self.recent.last_exit(number, clock) for number, stage in stages}

    def _commissioning(self) -> Plain:
        daemon, clock = self._daemon, self._daemon.intake.clock.read()
        return {
            "tags": self._tags.rows(clock, has_broker=daemon.broker.problem is None),
            "waiting": waiting_parts(daemon.line, daemon.pipeline.engine.tracker.ledger, clock),
        }
