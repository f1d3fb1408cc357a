"""`koopline replay`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from koopline_edge.commands.app import collect_garbage_rarely


def replay(
    model: Annotated[Path, typer.Argument(metavar="MODEL.KOOP", help="The trained model.")],
    history: Annotated[list[Path], typer.Argument(metavar="HISTORY...", help="The files to play.")],
    gauge_delay: Annotated[
        float, typer.Option(min=0, max=1e9, metavar="SECONDS", help="How long readings take to arrive.")
    ] = 0.0,
    site: Annotated[
        Path | None, typer.Option(help="A site file whose overrides and alarm and advice settings apply.")
    ] = None,
) -> None:
    """Print what the daemon would publish, one JSON object with a topic and a payload on each line."""
    import msgspec

    from koopline_edge.config.mqtt import Mqtt
    from koopline_edge.config.site import read_site
    from koopline_edge.engine import Engine, Output
    from koopline_edge.estimation.bundle import read_bundle
    from koopline_edge.estimation.model import Model
    from koopline_trainer.history import read_history
    from koopline_trainer.parts import in_batches

    loaded = Model(read_bundle(model), "cpu")
    if site:
        settings = read_site(site)
        engine = Engine(loaded, settings.fit(loaded.line), settings.alarms, settings.advice)
    else:
        engine = Engine(loaded)
    root = (settings.mqtt if site else Mqtt()).topic_root(loaded.line.name)
    played = read_history(loaded.line, history, need_quality=False)
    for note in played.notes:
        print(note, file=sys.stderr)
    encoder = msgspec.json.Encoder()

    def show(output: Output) -> None:
        lines = [
            {"topic": root + each.topic, "payload": msgspec.Raw(each.payload)} for each in output.messages
        ]
        sys.stdout.buffer.write(encoder.encode_lines(lines))

    collect_garbage_rarely()
    for batch in in_batches(played.events(gauge_delay)):
        show(engine.process(batch))
    show(engine.finish())
    sys.stdout.flush()
