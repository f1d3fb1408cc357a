"""`koopline-edge status` and `koopline-edge audit`."""

import json

from koopline_edge.commands.options import AsJson, SiteFile

_HEALTH_SECONDS = 5


def status(site_file: SiteFile, as_json: AsJson = False) -> None:
    """Show the running daemon's state. Exits with 1 if it is absent or stalled, so it serves as a health check."""
    import yaml

    from koopline_edge.control import ask

    state = ask(site_file, "status", seconds=_HEALTH_SECONDS)
    print(
        json.dumps(state) if as_json else yaml.safe_dump(state, sort_keys=False, allow_unicode=True).rstrip()
    )


def audit(site_file: SiteFile) -> None:
    """List who changed what, oldest first, as a line of JSON each."""
    import msgspec

    from koopline_edge.config.site import read_site
    from koopline_edge.store.records import read_log

    for _, entry in read_log(read_site(site_file).state, "audit"):
        print(msgspec.json.encode(entry).decode())
