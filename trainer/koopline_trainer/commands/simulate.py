"""`koopline simulate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from koopline_edge.errors import UserError

if TYPE_CHECKING:
    from collections.abc import Iterator

    from koopline_edge.config.line import Line
    from koopline_trainer.simulator import Fault, Plant
    from koopline_trainer.simulator.players.moments import Moment

_FAULT_FORM = "NAME:step:SIZE@PART, NAME:ramp:SIZE@PART or NAME:stuck@PART"


def simulate(
    line: Annotated[Path | None, typer.Argument(help="The line file of a history to play.")] = None,
    history: Annotated[list[Path] | None, typer.Argument(help="History files.")] = None,
    mqtt: Annotated[
        str, typer.Option(help="The broker's address, or a site file.")
    ] = "mqtt://127.0.0.1:1883",
    opcua: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="Serve the values on this OPC UA port on loopback instead."),
    ] = None,
    speed: Annotated[float, typer.Option(help="How many times faster than life; inf for no pauses.")] = 1.0,
    wait: Annotated[
        bool | None, typer.Option(help="Whether OPC UA waits for a subscriber. By default, for a history.")
    ] = None,
    gauge_delay: Annotated[
        float, typer.Option(min=0, max=1e7, help="Seconds until a history's readings.")
    ] = 0.0,
    parts: Annotated[int, typer.Option(min=1, max=1_000_000, help="How many parts to simulate.")] = 5000,
    seed: Annotated[int, typer.Option(min=0, help="Repeats a simulated run.")] = 0,
    fault: Annotated[list[str] | None, typer.Option(help=f"{_FAULT_FORM}. May be repeated.")] = None,
    follow: Annotated[
        bool, typer.Option("--follow", help="Apply the daemon's suggestions, and reply.")
    ] = False,
    export: Annotated[
        Path | None, typer.Option(help="Play nothing: write a line file, a history and a site file here.")
    ] = None,
) -> None:
    """Play a simulated line, or a line's history, over MQTT or OPC UA."""
    from koopline_edge.config.addresses import broker_at
    from koopline_edge.times import micros, now
    from koopline_trainer.simulator import Simulation, demo_line
    from koopline_trainer.simulator.players import exports
    from koopline_trainer.simulator.players.cycles import simulated_moments, with_tags
    from koopline_trainer.simulator.players.opcua import site_source
    from koopline_trainer.simulator.players.running import play_line, run_until_interrupted

    if not speed > 0:
        raise UserError("--speed must be above 0. For no pauses at all, give inf.")
    broker = broker_at(mqtt, {})
    if line:
        if fault or follow or export:
            raise UserError(
                "--fault, --follow and --export are for the simulated line. A history cannot change."
            )
        recorded, moments = _recorded(line, history or [], gauge_delay)
        run_until_interrupted(play_line(recorded, moments, speed, broker, port=opcua, wait=wait is not False))
        return
    plant = with_tags(demo_line()) if opcua else demo_line()
    faults = [_fault(text, plant) for text in fault or []]
    if export:
        sources = {"sources": [site_source(plant.line, f"opc.tcp://127.0.0.1:{opcua}")]} if opcua else {}
        place = broker.model_dump(mode="json", exclude_defaults=True, exclude={"version"})
        written = exports.export(plant, export, parts, seed, faults, {"mqtt": place, **sources})
        print("Wrote", ", ".join(map(str, written)))
        return
    # A run that is faster than life starts in the past, so that no value is stamped with a time to come.
    start = now() - micros(parts * plant.cycle * max(0.0, 1 - 1 / speed))
    simulation = Simulation(plant, seed, faults=faults, start=start)
    moments, following = simulated_moments(simulation, parts), simulation if follow else None
    run_until_interrupted(
        play_line(plant.line, moments, speed, broker, port=opcua, wait=bool(wait), following=following)
    )


def _recorded(line_path: Path, paths: list[Path], gauge_delay: float) -> tuple["Line", "Iterator[Moment]"]:
    from koopline_edge.config.line import Line
    from koopline_edge.config.loading import load
    from koopline_trainer.history import read_history
    from koopline_trainer.simulator.players.moments import moments_of

    if not paths:
        raise UserError("Name the history after its line file: koopline simulate line.yaml history.csv")
    line = load(line_path, Line)
    history = read_history(line, paths, need_quality=False)
    for note in history.notes:
        typer.echo(note, err=True)
    return line, moments_of(line, history.events(gauge_delay))


def _fault(text: str, plant: "Plant") -> "Fault":
    import re

    from koopline_trainer.simulator import Fault

    found = re.fullmatch(r"(\w+):(?:stuck|(step|ramp):([-+]?\d{1,6}(?:\.\d+)?))@(\d{1,9})", text)
    if not found:
        raise UserError(f"Write --fault as {_FAULT_FORM}, such as Humidity:step:15@200.")
    name, kind, size, start = found.groups()
    if name not in plant.variables:
        raise UserError(f"The simulated line has no {name}. Choose from {', '.join(plant.variables)}.")
    return Fault(name, kind or "stuck", int(start), float(size or 0))  # type: ignore[arg-type]
