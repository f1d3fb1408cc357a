"""`koopline-edge explain`."""

from pathlib import Path
from typing import Annotated

import typer

from koopline_edge.commands.options import AsJson
from koopline_edge.errors import UserError


def explain(
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="[SITE.YAML] PART", help="The site file, unless it is ./site.yaml, and a part's id."
        ),
    ],
    index: Annotated[str | None, typer.Option(help="Only this quality index.")] = None,
    as_json: AsJson = False,
) -> None:
    """Trace a part's quality back to the stages and signals that moved it from the usual."""
    import msgspec

    from koopline_edge.backtrace.stored import describe, trace_stored
    from koopline_edge.config.site import read_site
    from koopline_edge.control import NotRunning, ask
    from koopline_edge.estimation.model import Model
    from koopline_edge.store.models import ModelShelf
    from koopline_edge.store.records import find_part

    if len(words) > 2:
        raise UserError("Give a site file and one part. Put an id with spaces in quotes.")
    site_file, part = Path(words[0] if len(words) == 2 else "site.yaml"), words[-1]
    site = read_site(site_file)
    story = find_part(site.state, part)
    if not story["exits"] or story["exits"][0]["stage"]:
        raise UserError(f"The signals of part {part!r} are not on record, so there is nothing to trace.")
    model = Model(ModelShelf(site).read(story["exits"][-1]["model"]), "cpu")
    if index is not None and index not in model.line.quality:
        raise UserError(f"--index {index}: the line's quality indices are {', '.join(model.line.quality)}.")
    try:
        new_normal = ask(site_file, "status")["alarms"]["proven_normal"]
    except NotRunning:
        new_normal = {}
    traces = [trace for trace in trace_stored(model, story, new_normal) if index in (None, trace.index)]
    if as_json:
        print(msgspec.json.encode({"part": part, "traces": traces}).decode())
    else:
        print("\n\n".join(describe(model.line, trace) for trace in traces))
