"""Arguments that several commands take."""

from pathlib import Path
from typing import Annotated

import typer

SiteFile = Annotated[Path, typer.Argument(metavar="SITE.YAML", help="The site file.", show_default=False)]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
