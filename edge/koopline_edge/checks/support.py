"""An archive to send to whoever helps. It holds no file that the settings name, and so no secret."""

import json
import platform
import zipfile
from collections.abc import Callable
from pathlib import Path

from koopline_edge.checks.box import installed_packages
from koopline_edge.config.site import read_site
from koopline_edge.control import ask
from koopline_edge.errors import UserError
from koopline_edge.files import replacing
from koopline_edge.store.models import ModelShelf


def write_support_archive(path: Path, site_file: Path, report: str) -> None:
    contents: dict[str, Callable[[], str]] = {
        "check.txt": lambda: report,
        "box.json": lambda: json.dumps(
            {"system": platform.platform(), "packages": installed_packages()}, indent=1
        ),
        # As understood, not as written: a comment or a refused key in the file might hold a password.
        "site.json": lambda: read_site(site_file).model_dump_json(indent=1, exclude_defaults=True),
        "model.json": lambda: ModelShelf(read_site(site_file)).current().manifest.decode(),
        "status.json": lambda: json.dumps(ask(site_file, "status", seconds=5), indent=1),
    }
    with replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in contents.items():
            try:
                archive.writestr(name, content())
            except UserError as error:
                archive.writestr(f"{name}.missing", str(error))
