"""`koopline-edge page`."""

from koopline_edge.commands.options import SiteFile
from koopline_edge.errors import UserError


def page(site_file: SiteFile) -> None:
    """Print a link to the page that is logged in to act. Keep it as you would a password."""
    from koopline_edge.config.site import read_site
    from koopline_edge.control import ask
    from koopline_edge.web.access import read_token

    web = ask(site_file, "status")["services"].get("web")
    if web is None:
        raise UserError(
            f"The daemon serves no page. Add `web: {{port: 8080}}` to {site_file} and restart it."
        )
    print(f"{web['url']}#token={read_token(read_site(site_file).state)}")
