"""The `.koop` model file: a zip of ONNX graphs, plain data sections and a JSON manifest."""

import io
import json
import zipfile
import zlib
from dataclasses import dataclass, field
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import Any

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


@dataclass(frozen=True)
class Bundle:
    line: Line
    graphs: dict[str, bytes]
    # What each part of the engine learnt from the history, under that part's name.
    sections: dict[str, Plain]
    # The manifest as read from a file, and its signature if it had one.
    signed: tuple[bytes, bytes] | None = field(default=None, compare=False)

    def with_section(self, name: str, section: Plain) -> "Bundle":
        return Bundle(self.line, self.graphs, {**self.sections, name: section})

    @cached_property
    def id(self) -> str:
        """A short hash of the content, by which estimates name their model."""
        return sha256(self.manifest()).hexdigest()[:12]

    def entries(self) -> dict[str, bytes]:
        return {
            **{f"graphs/{name}.onnx": graph for name, graph in self.graphs.items()},
            **{f"sections/{name}.msgpack": plain.encode(section) for name, section in self.sections.items()},
        }

    def manifest(self) -> bytes:
        content = {
            "format": FORMAT_VERSION,
            "line": self.line.model_dump(mode="json", exclude_defaults=True),
            "sha256": {name: sha256(entry).hexdigest() for name, entry in self.entries().items()},
        }
        return json.dumps(content, indent=1).encode()


def write_bundle(bundle: Bundle, path: Path) -> None:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, entry in {_MANIFEST: bundle.manifest(), **bundle.entries()}.items():
            # ZipInfo's fixed date makes the same model the same file.
            archive.writestr(zipfile.ZipInfo(name), entry, zipfile.ZIP_DEFLATED)
    write_atomically(path, buffer.getvalue())


def read_bundle(path: Path) -> Bundle:
    try:
        with zipfile.ZipFile(path) as archive:
            return _unpack(archive, path)
    except OSError as error:
        raise UserError(
            f"{path}: {error.strerror}. Give the model file that `koopline train` wrote."
        ) from None
    except (zipfile.BadZipFile, zlib.error, KeyError, ValueError, TypeError) as error:
        raise UserError(f"{path} is damaged or not a model ({error}). Copy or train it again.") from None


def _unpack(archive: zipfile.ZipFile, path: Path) -> Bundle:
    manifest: Any = json.loads(archive.read(_MANIFEST))
    entries = {name: archive.read(name) for name in manifest["sha256"]}
    graphs = {Path(name).stem: entry for name, entry in entries.items() if name.startswith("graphs/")}
    sections = {
        Path(name).stem: plain.decode(e) for name, e in entries.items() if name.startswith("sections/")
    }
    return Bundle(Line.model_validate(manifest["line"]), graphs, sections)
