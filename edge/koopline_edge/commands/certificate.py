"""`koopline-edge certificate`."""

from pathlib import Path
from typing import Annotated

import typer

from koopline_edge.errors import UserError


def identity_paths(folder: Path) -> dict[str, Path]:
    """The files in a folder that this command filled, under the site file's keys for them."""
    return {
        "certificate": folder / "koopline.der",
        "key": folder / "koopline.key",
        "trust": folder / "trusted",
    }


def certificate(
    folder: Annotated[Path, typer.Argument(help="Where to put the files.")] = Path("opcua"),
    host: Annotated[str | None, typer.Option(help="The box's name. By default this machine's.")] = None,
    years: Annotated[int, typer.Option(min=1, max=50, help="How long the certificate is valid.")] = 10,
) -> None:
    """Make a client certificate, its key and an empty trust list for OPC UA."""
    import re
    import socket

    import yaml

    from koopline_edge.connectors.opcua.certificates import thumbprint, write_identity

    host = socket.gethostname() if host is None else host
    if not re.fullmatch(r"[\w:-]{1,63}(\.[\w-]{1,63}){0,8}", host, re.ASCII):
        raise UserError(f"{host!r} is not a host name or an address. Give the box's with --host.")
    paths = identity_paths(folder)
    try:
        for path in (paths["certificate"], paths["key"]):
            if path.exists():
                raise UserError(
                    f"{path} exists, and servers may trust it. Move it away, or name another folder."
                )
        paths["trust"].mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UserError(f"{folder}: {error.strerror}. Name a folder that you can write to.") from None
    made = write_identity(paths["certificate"], paths["key"], host, 365 * years)
    print(f"# Thumbprint {thumbprint(made)}, valid until {made.not_valid_after_utc:%Y-%m-%d}.")
    print(
        f"# Add {paths['certificate'].name} to the server's trusted clients, and these keys to the site file's source:"
    )
    print(yaml.safe_dump({key: str(path.resolve()) for key, path in paths.items()}, sort_keys=False), end="")
