"""`koopline-edge browse`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from koopline_edge.commands.certificate import identity_paths
from koopline_edge.errors import UserError

if TYPE_CHECKING:
    from koopline_edge.config.line import Line

PASSWORD_VARIABLE = "KOOPLINE_PASSWORD"
_VALUE_WIDTH = 40


def browse(
    address: Annotated[
        str,
        typer.Argument(help="opc.tcp://host:4840, mqtt://host, mqtts://host, or a site file for its broker."),
    ],
    line: Annotated[
        Path | None, typer.Option(help="A line file or a model: draft `sources:` for its tags.")
    ] = None,
    under: Annotated[
        str | None, typer.Option(help="Only below this path, or within this topic filter.")
    ] = None,
    seconds: Annotated[float, typer.Option(min=0.1, max=86400, help="How long to listen to a broker.")] = 5.0,
    limit: Annotated[int, typer.Option(min=1, help="The most nodes or values to look at.")] = 20_000,
    certificates: Annotated[
        Path | None, typer.Option(help="The folder that `koopline-edge certificate` filled, for OPC UA.")
    ] = None,
    username: Annotated[
        str | None, typer.Option(help=f"The password is read from ${PASSWORD_VARIABLE}.")
    ] = None,
    insecure: Annotated[
        bool, typer.Option("--insecure", help="Allow no encryption to another machine.")
    ] = False,
) -> None:
    """List a server's nodes or a broker's live topics, or draft `sources:` from them."""
    import asyncio
    import os

    from koopline_edge.config.addresses import broker_at, server_at
    from koopline_edge.discovery.drafting import draft_sources, quoted

    wanted = _read_line(line) if line else None
    settings: dict[str, object] = {"insecure": insecure}
    if username:
        if PASSWORD_VARIABLE not in os.environ:
            raise UserError(
                f"--username needs a password. Put it in the environment variable {PASSWORD_VARIABLE}."
            )
        settings |= {"username": username, "password": {"env": PASSWORD_VARIABLE}}
    if address.startswith("opc.tcp:"):
        from koopline_edge.discovery.nodes import list_nodes

        if certificates:
            settings |= identity_paths(certificates.resolve())
        path = under and "/" + under.strip("/")
        offers, cut_short = asyncio.run(list_nodes(server_at(address, settings), path, limit))
    else:
        from koopline_edge.discovery.topics import list_topics

        offers, cut_short = asyncio.run(list_topics(broker_at(address, settings), under, seconds, limit))
    if not offers:
        raise UserError(f"No values were found at {address}. Check --under, or give a broker more --seconds.")
    if wanted:
        print(draft_sources(wanted, offers))
    else:
        for offer in offers:
            node = [quoted(offer.tag)] if "opcua" in offer.source else []
            print(quoted(offer.name)[1:-1], quoted(offer.value)[:_VALUE_WIDTH], *node, sep="\t")
    if cut_short:
        typer.echo(f"Stopped after {limit:,}. Narrow the search with --under, or raise --limit.", err=True)


def _read_line(path: Path) -> "Line":
    from koopline_edge.config.line import Line
    from koopline_edge.config.loading import load
    from koopline_edge.estimation.bundle import read_bundle

    return read_bundle(path).line if path.suffix == ".koop" else load(path, Line)
