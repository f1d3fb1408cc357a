"""Ed25519 signatures on a bundle's manifest."""

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_private_key, load_pem_public_key

from koopline_edge.errors import UserError

Key = TypeVar("Key")


def sign(manifest: bytes, private_key: Path) -> bytes:
    key = _read_key(private_key, lambda pem: load_pem_private_key(pem, password=None))
    if not isinstance(key, Ed25519PrivateKey):
        raise UserError(f"{private_key} is not an Ed25519 key. Make one: openssl genpkey -algorithm ed25519")
    return key.sign(manifest)


def verify(model: Path, manifest: bytes, signature: bytes | None, public_key: Path) -> None:
    key = _read_key(public_key, load_pem_public_key)
    if not isinstance(key, Ed25519PublicKey):
        raise UserError(f"{public_key} is not an Ed25519 key. Give the public half of the signing key.")
    try:
        key.verify(signature or b"", manifest)
    except InvalidSignature:
        raise UserError(f"{model} is not signed by {public_key}. Sign it with `koopline sign`.") from None


def _read_key(path: Path, load: Callable[[bytes], Key]) -> Key:
    try:
        return load(path.read_bytes())
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}. Check the key's path.") from None
    except (ValueError, TypeError, UnsupportedAlgorithm):
        raise UserError(
            f"{path} is not the key expected. Sign with an unencrypted private key in PEM form, "
            "and give the site its public half."
        ) from None
