"""`koopline sign`."""

from pathlib import Path
from typing import Annotated

import typer


def sign(
    model: Annotated[Path, typer.Argument(metavar="MODEL.KOOP", help="The model, which is signed in place.")],
    key: Annotated[Path, typer.Option(help="An Ed25519 private key in PEM form.")],
) -> None:
    """Sign a model for sites that name a key under `signed_by`."""
    from dataclasses import replace

    from koopline_edge.estimation import signing
    from koopline_edge.estimation.bundle import read_bundle, write_bundle

    bundle = read_bundle(model)
    write_bundle(replace(bundle, signature=signing.sign(bundle.manifest, key)), model)
    print(f"Signed model {bundle.id}.")
