"""Tells on the terminal what the daemon publishes, beside what the simulator knows to be true."""

import numpy as np
from rich.console import Console
from rich.text import Text

from koopline_edge.advice.messages import Suggestion
from koopline_edge.arrays import Floats, Plain
from koopline_edge.config.line import Line

_COLUMN = 24
_PART_COLUMN = 9


class Narrator:
    def __init__(self, line: Line, console: Console) -> None:
        self._line, self._console = line, console
        self._aimed = [name for name, index in line.quality.items() if index.target is not None]

    def chapter(self, title: str) -> None:
        self._console.print()
        self._console.print(Text(title, "bold"))

    def note(self, text: str) -> None:
        self._console.print(Text(text, "dim"), soft_wrap=True)

    def link(self, label: str, url: str) -> None:
        self._console.print(Text.assemble(f"{label}: ", (url, "bold underline")), soft_wrap=True)

    def heading(self) -> None:
        self.note(f"{'':{_PART_COLUMN}}" + "".join(f"{name:{_COLUMN}}" for name in self._aimed).rstrip())
        targets = [f"target {self._line.quality[name].target:g}" for name in self._aimed]
        self.note(f"{'part':{_PART_COLUMN}}" + "".join(f"{text:{_COLUMN}}" for text in targets).rstrip())

    def estimate(self, part: str, estimates: Plain, truth: list[float]) -> None:
        row = Text(f"{part:{_PART_COLUMN}}")
        for name, true in zip(self._line.quality, truth, strict=True):
            if name in self._aimed and (estimate := estimates.get(name)):
                cell = Text(f"{estimate['value']:5.2f} ±{(estimate['high'] - estimate['low']) / 2:.2f}")
                cell.stylize("red" if (estimate["p_out"] or 0) > 0.1 else "green")
                cell.append(f" ({true:5.2f})", "dim")
                row += cell + " " * (_COLUMN - len(cell))
        row.rstrip()
        self._console.print(row, soft_wrap=True)

    def alarm(self, alarm: Plain) -> None:
        if alarm["state"] == "cleared":
            self._console.print(Text(f"CLEARED  {alarm['kind']} alarm {alarm['alarm']}", "bold green"))
            return
        self._console.print(Text.assemble(("ALARM    ", "bold red"), alarm["text"]))
        if shares := alarm.get("stages"):
            self.note(
                "         by stage: " + ", ".join(f"{name} {share:.0%}" for name, share in shares.items())
            )

    def suggestion(self, suggestion: Suggestion) -> None:
        moves = ", ".join(
            f"{name} {move.start:g} → {move.to:g}" for name, move in suggestion.setpoints.items()
        )
        self._console.print(Text.assemble(("ADVICE   ", "bold yellow"), f"{suggestion.stage}: {moves}"))

    def summary(self, periods: dict[str, Floats]) -> None:
        """Each period is the true quality of some parts."""
        self.note(f"{'':20}" + "".join(f"{name:>19}" for name in self._aimed))
        columns = [list(self._line.quality).index(name) for name in self._aimed]
        targets = np.array([self._line.quality[name].target for name in self._aimed])
        rows = {"target": targets} | {name: truth[:, columns].mean(axis=0) for name, truth in periods.items()}
        for name, means in rows.items():
            self._console.print(
                Text(f"{name:20}" + "".join(f"{mean:19.2f}" for mean in means)), soft_wrap=True
            )
