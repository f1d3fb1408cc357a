"""`koopline-edge install`, `promote` and `rollback`."""

from pathlib import Path
from typing import Annotated

import typer

from koopline_edge.commands.options import SiteFile
from koopline_edge.errors import UserError


def install(
    site_file: SiteFile,
    model: Annotated[Path, typer.Argument(metavar="MODEL.KOOP", help="The new model.", show_default=False)],
    shadow: Annotated[
        bool, typer.Option("--shadow", help="Score it on the line's readings, and publish nothing from it.")
    ] = False,
) -> None:
    """Change to another model, with no gap if the daemon is running."""
    from koopline_edge.config.site import read_site
    from koopline_edge.estimation.bundle import read_bundle
    from koopline_edge.estimation.model import Model
    from koopline_edge.store.database import lock_folder
    from koopline_edge.store.models import Installed, ModelShelf, require_same_tracking
    from koopline_edge.vetting import vetted_line

    site = read_site(site_file)
    shelf = ModelShelf(site)
    bundle = read_bundle(model, site.signed_by)
    vetted_line(Model(bundle, "cpu"), site)
    if installed := shelf.installed():
        require_same_tracking(shelf.read(installed.current, to_serve=False).line, bundle.line)
        shelf.add(bundle)
    elif shadow:
        raise UserError("No model is in use yet, so there is none to shadow. Run the daemon first.")
    else:
        with lock_folder(site.state):
            shelf.add(bundle)
            shelf.record(Installed(bundle.id))
    _change(site_file, "shadow" if shadow else "install", bundle.id)


def promote(
    site_file: SiteFile,
    discard: Annotated[bool, typer.Option("--discard", help="End its trial instead.")] = False,
) -> None:
    """Put the model that runs in shadow to use."""
    _change(site_file, "shadow" if discard else "promote")


def rollback(site_file: SiteFile) -> None:
    """Go back to the model that was in use before the last change."""
    _change(site_file, "rollback")


def _change(site_file: Path, action: str, model: str | None = None) -> None:
    import getpass

    from koopline_edge.config.site import read_site
    from koopline_edge.control import WARM_UP_SECONDS, NotRunning, ask
    from koopline_edge.store.database import lock_folder
    from koopline_edge.store.models import ModelShelf

    try:
        answer = ask(site_file, action, {"model": model}, WARM_UP_SECONDS)
        current, shadow, when = answer["model"], answer["shadow"], "is in use"
    except NotRunning:
        site = read_site(site_file)
        with lock_folder(site.state):
            shelf = ModelShelf(site)
            installed = shelf.seed().after(action, model, getpass.getuser())
            site.fit(shelf.read(installed.current).line)
            shelf.record(installed)
        current, shadow, when = installed.current, installed.shadow, "will be in use when the daemon starts"
    print(f"Model {current} {when}" + (f", with {shadow} in shadow." if shadow else "."))
