"""A trained model, the messages to play to it, and the estimates that should come back."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from koopline_edge.config.line import Line
from koopline_edge.config.loading import load
from koopline_edge.connectors.collector import Collector
from koopline_edge.connectors.stage_messages import StageDecoder
from koopline_edge.engine import Engine
from koopline_edge.estimation.bundle import read_bundle, write_bundle
from koopline_edge.estimation.model import Model
from koopline_edge.times import format_times
from koopline_trainer.history import read_history
from koopline_trainer.parts import Parts, collect_parts
from koopline_trainer.simulator import Fault, Simulation, demo_line, history
from tests.support.data import MCMP, ROOT

# A reading a minute on MCMP, so that gauge feedback is at work.
READ_EVERY = 60


@dataclass(frozen=True)
class Workload:
    name: str
    file: Path
    model: Model
    parts: Parts

    @property
    def root(self) -> str:
        return f"koopline/{self.model.line.name}/"

    def messages(self, count: int) -> list[tuple[str, str, bytes]]:
        """(part, stage, payload) for the first parts, each through all its stages in turn."""
        parts, line = self.parts, self.model.line
        times = format_times(parts.time[:count, 0])
        messages = []
        for row, part in enumerate(parts.ids[:count]):
            for number, stage in enumerate(line.stages):
                values = dict(
                    zip(stage.signals, parts.signals[row, line.signal_columns[number]], strict=True)
                )
                if row % READ_EVERY == 0:
                    read = zip(stage.quality, parts.readings[row, line.quality_columns[number]], strict=True)
                    values |= {name: value for name, value in read if np.isfinite(value)}
                payload = {"part": part, "time": times[row], "values": values}
                messages.append((part, stage.name, json.dumps(payload).encode()))
        return messages

    def network_estimates(self, count: int) -> np.ndarray:
        """What the peers should publish: the graphs' output for each part's own signals."""
        signals = self.parts.signals[:count]
        return self.model.network.run_line(
            [self.model.steady(signals[:, own]) for own in self.model.line.signal_columns]
        )

    def engine_estimates(self, count: int) -> np.ndarray:
        """What Koopline should publish: its engine's output for the same messages, with no I/O between."""
        line = self.model.line
        collector, decoder = Collector(line), StageDecoder(line, "")
        for _, stage, payload in self.messages(count):
            decoder.add(f"in/{stage}", payload, False, collector)
        (estimated,) = Engine(self.model, inline_jobs=False).process(collector.take()).estimated
        own = [len(stage.quality) for stage in line.stages]
        return np.hstack([scored.value[:, : own[scored.exits.stage]] for scored in estimated.scored])


def workload(name: str, folder: Path, count: int) -> Workload:
    """`mcmp` is trained on the first 70% and plays the rest over and over. `seals` is the demo line with faults."""
    if name == "mcmp":
        line = load(ROOT / "examples" / "mcmp" / "line.yaml", Line)
        whole = collect_parts(line, read_history(line, [MCMP], need_quality=True).events())
        cut = int(0.7 * len(whole))
        past, played = whole.take(slice(cut)), whole.take(cut + np.arange(count) % (len(whole) - cut))
        played.ids[:] = [f"M{row}" for row in range(count)]
        played.time[:] = whole.time[cut] + 1_000_000 * np.arange(count)[:, None]
    else:
        faults = [
            Fault("PolymerViscosity", "step", first, 7, end=first + 150) for first in range(300, count, 600)
        ]
        past, played = (
            history(demo_line(), 5000).parts,
            Simulation(demo_line(), 1, faults=faults).run(count).parts,
        )
    file = folder / f"{name}.koop"
    if not file.exists():
        from koopline_trainer.training import train

        write_bundle(train(past), file)
    return Workload(name, file, Model(read_bundle(file), "cpu"), played)
