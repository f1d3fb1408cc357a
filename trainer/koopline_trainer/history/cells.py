"""Tells what kind of thing a cell of text holds."""

import re
from typing import Literal

import polars as pl

from koopline_trainer.history.stamps import is_clock, is_date

Kind = Literal["blank", "status", "number", "date", "clock", "text"]

# What historians and spreadsheets write in place of a value.
STATUS = (
    r"(?i)^(#.*[!?]|#n/?[av]|#+|-+|[–—?.]|\?+|\*+|[-+]?(nan|inf|infinity)|\\n|nat|n/a|n\.a\.|na|<na>|\(?null\)?|"
    r"missing|invalid|error|err|bad([ _-].*|[a-z]+(error|failure|timeout|connected|service))?|"
    r"(i/o )?timeout|(calc|comm|scan|unit) (fail|failed|off|timeout|down)|no (good )?(data|sample|result|value).*|"
    r"pt created|shutdown|intf shut|not connect|configure|arc off-line|(over|under) range|out of serv.*|"
    r"uncertain|questionable|\[-\d+\].*)$"
)
FLAGS = {
    **dict.fromkeys(["true", "yes", "on", "wahr", "vrai", "verdadero", "vero"], 1.0),
    **dict.fromkeys(["false", "no", "off", "falsch", "faux", "falso"], 0.0),
}
_NUMBER = re.compile(
    r"[-+−(]?[.,]?\d[\d.,'’ \xa0\u202f]*(e[-+]?\d+)?[-)]?( ?[%°]\w?| [^\W\d][\w/²³·]{0,7})?", re.I
)
_KIND_SAMPLE = 40


def stripped(cells: pl.Series) -> pl.Series:
    """Text without the padding round it, and null where nothing is left."""
    text = cells.cast(pl.String).str.strip_chars()
    # Quotes stay on a cell when a space stands before them, and spreadsheets keep leading zeros as ="007".
    if text.str.ends_with('"').any():
        text = text.str.replace(r'^=?"([^"]*)"$', "$1")
    return text.set(text == "", None)


def cell_kind(cell: str | None) -> Kind:
    if not cell:
        return "blank"
    if is_date(cell):
        return "date"
    if is_clock(cell):
        return "clock"
    if _NUMBER.fullmatch(cell) or cell.lower() in FLAGS:
        return "number"
    return "status" if re.match(STATUS, cell) or cell.lower() == "none" else "text"


def column_kind(cells: pl.Series) -> Kind:
    """The kind of most of the cells that say anything."""
    filled = cells.drop_nulls()
    sample = filled.gather_every(len(filled) // _KIND_SAMPLE + 1)
    kinds = [cell_kind(cell) for cell in sample]
    # Beside auto, on and off are names too. One other word may be the column's own heading.
    if kinds.count("text") > 1 and not any(character.isdigit() for cell in sample for character in cell):
        return "text"
    telling: list[Kind] = [kind for kind in kinds if kind not in ("blank", "status")]
    candidates: list[Kind] = ["date", "clock", "number", "text"]
    return max(candidates, key=telling.count) if telling else "blank"
