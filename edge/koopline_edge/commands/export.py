"""`koopline-edge export`."""

import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from koopline_edge.commands.options import SiteFile


def export(
    site_file: SiteFile,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The CSV file to write, instead of printing.")
    ] = None,
) -> None:
    """Write a row for each stored part, as history for `koopline train`. The daemon may be running."""
    from koopline_edge.commands.destination import check_destination
    from koopline_edge.config.site import read_site
    from koopline_edge.files import replacing
    from koopline_edge.store.export import write_export
    from koopline_edge.store.models import ModelShelf

    site = read_site(site_file)
    line = ModelShelf(site).current().line
    if output is None:
        write_export(site.state, line, sys.stdout)
        return
    check_destination(output, "-o", [site_file, site.model])
    with replacing(output) as file, io.TextIOWrapper(file, "utf-8-sig", newline="") as text:
        count = write_export(site.state, line, text)
    print(f"Wrote {count:,} parts to {output}.")
