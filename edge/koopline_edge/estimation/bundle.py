"""The `.koop` model file: a zip of ONNX graphs, plain data sections and a JSON manifest.

The manifest holds the format version, the line and a hash of every other entry, so signing it signs the whole.
Entries are read into memory and never unpacked to disk.
"""

import io
import json
import re
import zipfile
import zlib
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from pathlib import Path

import msgspec

from koopline_edge import plain
from koopline_edge.arrays import Plain
from koopline_edge.config.line import Line
from koopline_edge.errors import UserError
from koopline_edge.files import write_atomically

FORMAT_VERSION = 1
MAX_BYTES = 500_000_000
MAX_ENTRIES = 1000
_MANIFEST = "manifest.json"
_SIGNATURE = "manifest.sig"
_ENTRY = re.compile(r"graphs/(?P<graph>[\w-]+)\.onnx|sections/(?P<section>[\w-]+)\.msgpack")
# ONNX names a file of external weights under this key, and onnxruntime would open it.
_EXTERNAL_DATA = b"location"
_DAMAGE = (
    zipfile.BadZipFile,
    zlib.error,
    msgspec.MsgspecError,
    EOFError,
    KeyError,
    RuntimeError,
    TypeError,
    ValueError,
)


@dataclass(frozen=True)
class Bundle:
    line: Line
    graphs: dict[str, bytes]
    # What each part of the engine learnt from the history, under that part's name.
    sections: dict[str, Plain]
    # For a bundle from a file: its manifest as written, which a later release might spell differently.
    stored_manifest: bytes | None = None
    signature: bytes | None = None

    def with_section(self, name: str, section: Plain) -> "Bundle":
        return Bundle(self.line, self.graphs, {**self.sections, name: section})

    @cached_property
    def id(self) -> str:
        """A short hash of the content, by which estimates name their model."""
        return sha256(self.manifest).hexdigest()[:12]

    @cached_property
    def manifest(self) -> bytes:
        if self.stored_manifest:
            return self.stored_manifest
        hashes = {name: sha256(entry).hexdigest() for name, entry in self.entries().items()}
        # Defaults are written out too, so that a release that changes one leaves this model as it was.
        content = {"format": FORMAT_VERSION, "line": self.line.model_dump(mode="json"), "sha256": hashes}
        return json.dumps(content, indent=1).encode()

    def entries(self) -> dict[str, bytes]:
        return {
            **{f"graphs/{name}.onnx": graph for name, graph in self.graphs.items()},
            **{f"sections/{name}.msgpack": plain.encode(section) for name, section in self.sections.items()},
        }


class _Version(msgspec.Struct):
    format: int


class _Manifest(_Version):
    line: Plain
    sha256: dict[str, str]


def write_bundle(bundle: Bundle, path: Path) -> None:
    entries = {_MANIFEST: bundle.manifest, **bundle.entries()}
    if bundle.signature:
        entries[_SIGNATURE] = bundle.signature
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, entry in entries.items():
            # ZipInfo's fixed date makes the same model the same file.
            archive.writestr(zipfile.ZipInfo(name), entry, zipfile.ZIP_DEFLATED)
    write_atomically(path, buffer.getvalue())


def read_bundle(path: Path, signed_by: Path | None = None) -> Bundle:
    """Checks all of a model file. `signed_by` is the public key that must have signed it."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(f"it is over {MAX_BYTES:,} bytes")
        with zipfile.ZipFile(path) as archive:
            return _unpack(archive, path, signed_by)
    except OSError as error:
        raise UserError(
            f"{path}: {error.strerror}. Give the model file that `koopline train` wrote."
        ) from None
    except _DAMAGE as error:
        reason = str(error).partition("\n")[0]
        raise UserError(f"{path} is damaged or not a model ({reason}). Copy or train it again.") from None


def _unpack(archive: zipfile.ZipFile, path: Path, signed_by: Path | None) -> Bundle:
    listing = archive.infolist()
    if len(listing) > MAX_ENTRIES or sum(info.file_size for info in listing) > MAX_BYTES:
        raise ValueError(f"it holds over {MAX_ENTRIES} entries or {MAX_BYTES:,} bytes")
    if any(info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for info in listing):
        raise ValueError("it uses an unknown compression")
    # Asking for the stated size keeps an entry that understates it from unpacking any further.
    entries = {info.filename: archive.open(info).read(info.file_size) for info in listing}
    if _MANIFEST not in entries:
        raise ValueError("it has no manifest")
    stored, signature = entries.pop(_MANIFEST), entries.pop(_SIGNATURE, None)
    if signed_by:
        from koopline_edge.estimation.signing import verify

        verify(path, stored, signature, signed_by)
    if (version := msgspec.json.decode(stored, type=_Version).format) != FORMAT_VERSION:
        raise UserError(
            f"{path} has format {version}, and this release reads {FORMAT_VERSION}. Upgrade Koopline."
        )
    manifest = msgspec.json.decode(stored, type=_Manifest)
    if {name: sha256(entry).hexdigest() for name, entry in entries.items()} != manifest.sha256:
        raise ValueError("its content does not match its hashes")
    graphs, sections = {}, {}
    for name, entry in entries.items():
        if not (match := _ENTRY.fullmatch(name)):
            raise ValueError(f"{name!r} does not belong in it")
        if match["section"]:
            sections[match["section"]] = plain.decode(entry)
        elif _EXTERNAL_DATA in entry:
            raise ValueError(f"{name} refers to data outside it")
        else:
            graphs[match["graph"]] = entry
    return Bundle(Line.model_validate(manifest.line), graphs, sections, stored, signature)
