"""Writes docs/configuration.md and the JSON Schemas of the line and site files from their pydantic models."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from koopline_edge.config.line import Line
from koopline_edge.config.site import Site

DOCS = Path(__file__).parents[1] / "docs"
INTRODUCTION = """# Configuration

<!-- Written by scripts/reference.py from the models in edge/koopline_edge/config. -->

The **line file** says what the line is, and is frozen in the model. The **site file** says where it runs, and can
change without retraining. Unknown keys are refused. Paths are relative to the file. A duration is seconds, or text
such as `500ms`, `45s`, `10min`, `2h` or `7d`. Editors can check both files against [line.json](schemas/line.json)
and [site.json](schemas/site.json).
"""


def pages() -> dict[Path, str]:
    text, files = INTRODUCTION, {}
    for name, model in (("line", Line), ("site", Site)):
        files[DOCS / "schemas" / f"{name}.json"] = json.dumps(model.model_json_schema(), indent=1) + "\n"
        text += f"\n## The {name} file\n" + _tables(model, "", {})
    return {DOCS / "configuration.md": text, **files}


def _tables(model: type[BaseModel], path: str, shown: dict[type, str]) -> str:
    shown[model] = path
    rows, below = [], ""
    for key, field in model.model_fields.items():
        meaning = " ".join((field.description or "").split()).replace("|", "\\|")
        for inner, steps in _sections(field.annotation, f"{path}.{key}".lstrip(".")):
            if inner in shown:
                meaning += f" As `{shown[inner]}`."
            else:
                below += _tables(inner, steps, shown)
        default = (
            "required" if field.is_required() else _default(field.get_default(call_default_factory=True))
        )
        rows.append(f"| `{key}` | {default} | {meaning}{_choices(field.annotation)} |\n")
    kind = f" with `{next(iter(model.model_fields))}`" if path.endswith("sources[]") else ""
    heading = f"\n### `{path}`{kind}\n" if path else ""
    return f"{heading}\n| Key | Default | Meaning |\n|---|---|---|\n{''.join(rows)}{below}"


def _sections(annotation: Any, path: str) -> list[tuple[type[BaseModel], str]]:
    origin = getattr(annotation, "__origin__", None)
    if origin is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        return [(annotation, path)]
    step = "[]" if origin is list else ".<name>" if origin is dict else ""
    return [found for inner in getattr(annotation, "__args__", ()) for found in _sections(inner, path + step)]


def _choices(annotation: Any) -> str:
    values = [value for value in getattr(annotation, "__args__", ()) if isinstance(value, str)]
    return f" One of {', '.join(f'`{value}`' for value in values)}." if values else ""


def _default(value: Any) -> str:
    if value is None or isinstance(value, BaseModel) or value in ([], {}):
        return ""
    return f"`{value:g}`" if isinstance(value, float) else f"`{json.dumps(value).strip(chr(34))}`"


if __name__ == "__main__":
    for file, content in pages().items():
        file.parent.mkdir(exist_ok=True)
        file.write_text(content)
