"""`koopline-edge check`."""

from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from koopline_edge.commands.options import SiteFile
from koopline_edge.errors import UserError

if TYPE_CHECKING:
    from koopline_edge.discovery.probe import Finding

_VERDICTS = {True: "ok", None: "LOOK", False: "FAIL"}


def check(
    site_file: SiteFile,
    seconds: Annotated[float, typer.Option(min=0, max=3600, help="How long to listen for values.")] = 5.0,
    support: Annotated[
        Path | None, typer.Option(metavar="FILE.ZIP", help="Also write a support archive, without secrets.")
    ] = None,
) -> None:
    """Test the box, the site file, the model, the connections and every tag. The daemon may be running."""
    from koopline_edge.checks.support import write_support_archive
    from koopline_edge.commands.destination import check_destination
    from koopline_edge.daemon.logs import escape

    if support:
        check_destination(support, "--support", [site_file])
    verdicts, lines = [], []
    for finding in _findings(site_file, seconds):
        verdicts.append(finding.ok)
        lines.append(escape(f"{_VERDICTS[finding.ok]:<5} {finding.tag}: {finding.text}"))
        print(lines[-1], flush=True)
    print(
        f"\n{verdicts.count(True)} in order, {verdicts.count(None)} to look at, {verdicts.count(False)} failed."
    )
    if support:
        write_support_archive(support, site_file, "\n".join(lines))
        print(f"Wrote {support}.")
    raise typer.Exit(False in verdicts)


def _findings(site_file: Path, seconds: float) -> Iterator["Finding"]:
    import asyncio

    from koopline_edge.checks import box
    from koopline_edge.checks.plant import check_plant
    from koopline_edge.config.site import read_site
    from koopline_edge.discovery.probe import Finding
    from koopline_edge.estimation.model import Model
    from koopline_edge.store.models import ModelShelf
    from koopline_edge.vetting import vetted_line

    yield from box.check_software(box.installed_packages())
    subject = "site file"
    try:
        site = read_site(site_file)
        yield Finding(subject, True, str(site_file))
        yield box.check_disk(site)
        yield from box.check_certificates(site)
        subject = "model"
        # Building TensorRT's engines is left to the daemon, so this tries CUDA, which they rest on.
        model = Model(ModelShelf(site).current(), "cuda" if site.device == "tensorrt" else site.device)
        line = vetted_line(model, site)
    except UserError as error:
        yield from (Finding(subject, False, text) for text in str(error).splitlines())
        return
    yield Finding(subject, True, f"{model.bundle.id}, for the line {line.name}")
    yield from box.check_providers(model.network)
    yield from asyncio.run(check_plant(site, model, line, seconds))
