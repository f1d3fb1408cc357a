"""Reads cells as amounts or as labels."""

from collections import Counter

import numpy as np
import polars as pl

from koopline_edge.arrays import Floats
from koopline_edge.config.history import DecimalMark
from koopline_edge.errors import UserError
from koopline_edge.events import BAD, MAX_AMOUNT, MAX_LABEL_LENGTH, Labels, label_code
from koopline_trainer.history.cells import FLAGS, STATUS, stripped

# Numbers that make sense with one decimal mark (D) only. G is the other, which may group thousands.
_TELLING = r"^[-+]?(\d*D(\d\d?|\d{4,})|(0\d*|\d{4,})?D\d+|\d+D\d*[eE].*|\d+(G\d{2,3})*G\d{3}D\d+|\d{1,3}(G\d{3}){2,})$"
_WITH_POINT = _TELLING.replace("D", r"\.").replace("G", ",")
_WITH_COMMA = _TELLING.replace("D", ",").replace("G", r"\.")
_EITHER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"
_WITH_UNIT = r"^(.*\d)( ?[%°]\w?| [^\W\d][\w/²³·]{0,7})$"
_EVIDENCE_CELLS = 2000


def decimal_mark(cells: pl.Series) -> DecimalMark | None:
    """The mark that nearly all telling numbers among the cells have."""
    text = _tidy(cells.drop_nulls().head(_EVIDENCE_CELLS * 10))
    points, commas = text.str.contains(_WITH_POINT).sum(), text.str.contains(_WITH_COMMA).sum()
    return "point" if points > 10 * commas else "comma" if commas > 10 * points else None


class AmountReader:
    """Reads one column. `mark` is the decimal mark to assume while the column's own numbers do not tell."""

    def __init__(self, place: str, mark: DecimalMark | None) -> None:
        self._place = place
        self._assumed = mark
        self._seen: DecimalMark | None = None
        # The commonest texts that were neither blank nor numbers.
        self.unread: Counter[str] = Counter()

    def read(self, cells: pl.Series) -> Floats:
        """NaN for a blank cell, and BAD for one that holds anything but a usable number."""
        if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
            amounts = cells.cast(pl.Float64)
        else:
            amounts = self._from_text(cells.cast(pl.String))
        values = amounts.to_numpy()
        return np.where(np.abs(values) > MAX_AMOUNT, BAD, values)

    def _from_text(self, text: pl.Series) -> pl.Series:
        amounts = text.cast(pl.Float64, strict=False)
        if self._assumed == "point" and self._seen != "comma" and amounts.null_count() == text.null_count():
            return amounts
        self._seen = self._seen or decimal_mark(text.drop_nulls().head(_EVIDENCE_CELLS))
        mark = self._seen or self._assumed
        if mark != "point":
            plain = text.str.replace(",", ".", literal=True) if mark else text
            amounts = plain.cast(pl.Float64, strict=False).set(text.str.contains(".", literal=True), None)
        awkward = (amounts.is_null() & text.is_not_null()).arg_true()
        if awkward.is_empty():
            return amounts
        return amounts.scatter(awkward, self._from_awkward(text[awkward], len(text) - text.null_count()))

    def _from_awkward(self, cells: pl.Series, filled: int) -> pl.Series:
        original = stripped(cells)
        text = _tidy(original, with_unit=_share_one_unit(original, filled))
        self._seen = self._seen or decimal_mark(text)
        mark = self._seen or self._assumed
        either = text.str.contains(_EITHER)
        if mark is None and either.any():
            raise UserError(
                f"{self._place}: in {text.filter(either)[0]} the mark could be a decimal mark or part the "
                "thousands, and no other number settles it. Say which mark is the decimal one in the line file: "
                "`history: {decimal: point}` or `comma` (for init and design, --decimal)."
            )
        cell = pl.col("text")
        with_point = cell.str.contains(_WITH_POINT) | (either & (mark == "point"))
        with_comma = cell.str.contains(_WITH_COMMA) | (either & (mark == "comma"))
        amount = (
            pl.when(with_point)
            .then(cell.str.replace_all(",", "", literal=True))
            .when(with_comma)
            .then(cell.str.replace_many([".", ","], ["", "."]))
            .otherwise(cell)
            .cast(pl.Float64, strict=False)
            .fill_null(cell.str.to_lowercase().replace_strict(FLAGS, default=None))
        )
        amounts = text.to_frame("text").select(amount).to_series()
        failed = amounts.is_null() & original.is_not_null()
        self.unread.update(
            dict(original.filter(failed).alias("text").value_counts(sort=True).head(50).rows())
        )
        return amounts.set(failed, BAD)


def _share_one_unit(text: pl.Series, filled: int) -> bool:
    """Whether the column is written like `12.5 mm`. Mixed units, or a word after a few numbers, are not."""
    units = text.str.extract(_WITH_UNIT, 2).drop_nulls().str.strip_chars()
    return 2 * len(units) > filled and units.n_unique() == 1


def _tidy(text: pl.Series, with_unit: bool = True) -> pl.Series:
    """Numbers without their unit and the spaces between thousands, and with a plain minus in front."""
    text = text.str.strip_chars()
    if with_unit:
        text = text.str.replace(_WITH_UNIT, "$1")
    return (
        text.str.normalize("NFKC")
        .str.replace_all(r"\b[ '’](\d{3})", "$1")
        .str.replace(r"^[−–](.+)$|^\((.+)\)$|^(.+)-$", "-$1$2$3")
        .str.replace(r"^'", "")
    )


def label_texts(cells: pl.Series) -> pl.Series:
    """Ids or categories, spelt as the daemon spells them whether they come as 25, 25.0 or true."""
    text = stripped(cells).str.replace(r"^(-?\d+)[.,]0{1,2}$", "$1").str.slice(0, MAX_LABEL_LENGTH)
    return text.str.replace("^(true|True|TRUE)$", "1").str.replace("^(false|False|FALSE)$", "0")


def read_labels(cells: pl.Series, labels: Labels) -> Floats:
    """Each cell's code, with its text added to `labels`. NaN for a blank cell and BAD for a status."""
    distinct = cells.drop_nulls().unique()
    texts = label_texts(distinct)
    codes = []
    for text, is_status in zip(texts, texts.str.contains(STATUS), strict=True):
        codes.append(np.nan if text is None else BAD if is_status else label_code(text))
        if text is not None and not is_status:
            labels[codes[-1]] = text
    if not codes:
        return np.full(len(cells), np.nan)
    return cells.replace_strict(distinct, codes, default=None, return_dtype=pl.Float64).to_numpy()
