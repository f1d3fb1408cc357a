"""Fills a report's template and writes the page."""

import math
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from koopline_edge.errors import UserError


def write_page(path: Path, template: Path, **values: object) -> None:
    """Render `template`, which extends "base.html" and fills its blocks `title` and `content`.

    Every value is escaped. The filter `number` rounds for reading.
    """
    environment = Environment(
        loader=FileSystemLoader([template.parent, Path(__file__).parent / "templates"]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = _number
    page = environment.get_template(template.name).render(values)
    try:
        path.write_text(page, encoding="utf-8")
    except OSError as error:
        raise UserError(f"{path}: cannot write the report ({error.strerror}). Name another place.") from error


def _number(value: float | None, digits: int = 4) -> str:
    if value is None or not math.isfinite(value):
        return "–"
    if 10**digits <= abs(value) < 1e12:
        return f"{value:,.0f}"
    return f"{value:.{digits}g}"
