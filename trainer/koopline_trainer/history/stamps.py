"""Reads time stamps, however they are spelt, as microseconds on the clock that wrote them."""

import re
from collections.abc import Callable, Iterator

import polars as pl

from koopline_edge.config.history import DateOrder, HistorySettings, TimeUnit
from koopline_edge.errors import UserError
from koopline_edge.times import SECOND

DAY = 86_400 * SECOND

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CLOCK = r"(?P<hour>\d\d?):\d\d(?P<second>:\d\d(?:[.,:]\d+)?)?(?P<half> ?[ap]m)?"
_STAMP = re.compile(
    rf"(?P<weekday>(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    rf"(?P<first>\d{{4}}|\d\d?|{_MONTH})(?P<gap1>[-/.] ?| )(?P<middle>\d\d?|{_MONTH})(?P<gap2>[-/.,] ?| )"
    rf"(?P<last>\d{{4}}|\d\d?)(?:(?P<gap3>[T_:]|,? +){_CLOCK}(?P<zone> ?(?:Z|UTC|GMT|[-+]\d\d(?::?\d\d)?))?)?",
    re.I,
)
_COMPACT = re.compile(
    r"(?:19|20)\d\d[01]\d[0-3]\d(?:(?P<gap>[T _-]?)\d\d(?P<colon>:?)\d\d:?\d\d(?P<zone>Z)?)?"
)
# Rarer spellings, each rewritten as a common one: a PLC's, C's, Go's, East Asian, Nordic and German.
_RESPELLINGS = [
    (r"^(?:L?DT|DTL|DATE_AND_TIME)#([\d-]{10})-", r"\1 "),
    (r"^[A-Za-z]{3} ([A-Za-z]{3}) +(\d\d?) ([\d:]{8}) (\d{4})$", r"\2 \1 \4 \3"),
    (r"( [-+]\d{4}) [A-Z]{3,5}$", r"\1"),
    (r"^(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]", r"\1-\2-\3"),
    (r"^([\d./-]{8,10}[ _T]\d\d?)[.-](\d\d)[.-](\d\d)", r"\1:\2:\3"),
    (r"^([\d./-]{8,10} \d\d?)\.(\d\d)$", r"\1:\2"),
    *(
        (rf"\b{german}\b", english)
        for german, english in (("M(?:är|rz)", "Mar"), ("Mai", "May"), ("Okt", "Oct"), ("Dez", "Dec"))
    ),
]
_RARE = re.compile("|".join(pattern for pattern, _ in _RESPELLINGS))
_ORDERS: dict[DateOrder, str] = {"day-first": "dmy", "month-first": "mdy", "year-first": "ymd"}
_MICROS: dict[TimeUnit, float] = {
    "ns": 0.001,
    "us": 1,
    "ms": 1000,
    "s": SECOND,
    "min": 60 * SECOND,
    "h": 3600 * SECOND,
    "d": DAY,
    "excel": DAY,
}
_EXCEL_DAYS_TO_1970 = 25_569
# Wider than any history, and narrow enough to catch a two-digit year that was read as the year 24.
_EARLIEST, _LATEST = -26_000 * DAY, 2_900_000 * DAY
_MAX_SPELLINGS = 20


def is_date(cell: str) -> bool:
    if _RARE.search(cell):
        for pattern, common in _RESPELLINGS:
            cell = re.sub(pattern, common, cell)
    match = _STAMP.fullmatch(cell)
    if not match:
        return bool(_COMPACT.fullmatch(cell)) and not cell.isdigit()
    # Without a clock or a full year, 1.2.3 and 1 2 3 are something else.
    return bool(match["hour"]) or len(cell) >= 8 or match["gap1"] == "/"


def is_clock(cell: str) -> bool:
    return bool(re.fullmatch(_CLOCK, cell, re.I))


class StampReader:
    """Reads one column. `survey` gives all its cells again, for when the first do not settle the spelling."""

    def __init__(
        self,
        place: str,
        settings: HistorySettings,
        survey: Callable[[], Iterator[pl.Series]],
        notes: list[str],
        named_as_date: bool,
    ) -> None:
        self._named_as_date = named_as_date
        self._place = place
        self._settings = settings
        self._survey = survey
        self._notes = notes
        self._order: DateOrder | None = None
        self._unit = settings.time_unit

    def read(self, cells: pl.Series) -> pl.DataFrame:
        """`time`, null where a cell is no time, and whether it is `local` and so needs a time zone."""
        if isinstance(cells.dtype, pl.Datetime | pl.Date):
            zoned = isinstance(cells.dtype, pl.Datetime) and cells.dtype.time_zone
            return pl.DataFrame({"time": cells.dt.epoch("us")}).with_columns(local=not zoned)
        text = cells.cast(pl.String).str.strip_chars(' \t\xa0"')
        filled = text.filter(text != "")
        if filled.head(20).str.contains(r"^-?\d+([.,]\d+)?([eE]\+?\d+)?$").any() and not (
            self._unit is None and _COMPACT.fullmatch(filled[0]) and len(filled[0]) in (8, 14)
        ):
            return self._counted(text)
        times = _parse(text, self._order_for)
        if times["time"].null_count() > len(text) - len(filled) and text.str.contains(_RARE.pattern).any():
            for pattern, common in _RESPELLINGS:
                text = text.str.replace(pattern, re.sub(r"\\(\d)", r"${\1}", common))
            times = _parse(text, self._order_for)
        return times

    def _counted(self, text: pl.Series) -> pl.DataFrame:
        amounts = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        if self._unit is None:
            self._unit = _unit_of(amounts, self._named_as_date)
            self._notes.append(
                f"{self._place}: times are plain numbers, read with `history: {{time_unit: {self._unit}}}`."
            )
        if self._unit == "excel":
            # A spreadsheet's days are good to about a millisecond.
            time = ((amounts - _EXCEL_DAYS_TO_1970) * (DAY / 1000)).round() * 1000
        else:
            time = (amounts * _MICROS[self._unit]).round()
        frame = pl.DataFrame({"time": time.cast(pl.Int64, strict=False)})
        return frame.select(_if_plausible(pl.col("time")), local=self._unit == "excel")

    def _order_for(self, cell: str) -> DateOrder:
        self._order = self._order or self._find_order(cell)
        return self._order

    def _find_order(self, example: str) -> DateOrder:
        setting = self._settings.dates
        orders: list[DateOrder] = ["day-first", "month-first"]
        if re.match(r"\d\d-\d\d-\d\d\b", example) or setting == "year-first":
            orders.append("year-first")
        differ = False
        for cells in self._survey():
            dates = cells.cast(pl.String).str.extract(r"(?:^|\s)(\d\d?[-/. ]+\d\d?[-/. ]+\d{2,4})").unique()
            readings = {order: _parse(dates.drop_nulls(), lambda _: order)["time"] for order in orders}  # noqa: B023
            fewest = min(times.null_count() for times in readings.values())
            orders = [order for order in orders if readings[order].null_count() == fewest]
            differ |= any(not readings[order].equals(readings[orders[0]]) for order in orders)
            if len(orders) == 1:
                break
        if len(orders) == 1 or not differ:
            return orders[0]
        if setting in orders:
            return setting
        if re.match(r"\d\d?\.", example):
            self._notes.append(f"{self._place}: dates with dots, such as {example}, are read day first.")
            return "day-first"
        raise UserError(
            f"{self._place}: dates such as {example} could be {' or '.join(orders)}, and none in the file "
            f"settles it. Say which in the line file, as in `history: {{dates: {orders[0]}}}` (for init, "
            f"--dates {orders[0]}), or save dates as 2024-02-01."
        )


def _unit_of(amounts: pl.Series, named_as_date: bool) -> TimeUnit:
    typical = float(amounts.to_frame().median().item() or 0)
    since_1970: dict[TimeUnit, float] = {"ns": 1e17, "us": 1e14, "ms": 1e11}
    # A spreadsheet's days are as large as seconds since midnight. Tiny steps or the column's name tell them apart.
    step = amounts.diff().abs().to_frame().median().item() or 0
    if 30_000 < typical < 60_000 and (named_as_date or step < 0.09):
        return "excel"
    return next((unit for unit, least in since_1970.items() if typical >= least), "s")


def _if_plausible(time: pl.Expr) -> pl.Expr:
    return pl.when(time.is_between(_EARLIEST, _LATEST)).then(time)


def _parse(text: pl.Series, order_for: Callable[[str], DateOrder]) -> pl.DataFrame:
    """Takes the spelling from the first cell not yet read, applies it to all such cells, and repeats."""
    frame = pl.DataFrame({"text": text}).with_columns(time=pl.lit(None, pl.Int64), local=True)
    waiting = text
    for _ in range(_MAX_SPELLINGS):
        example = next((cell for cell in waiting.head(5) if cell and _looks_like_time(cell)), None)
        if example is None:
            waiting = waiting.filter(waiting.str.contains(r"\d[-/.: ]\w+[-/.:, ]|\d:\d|\d{8}"))
            example = next((cell for cell in waiting.head(1000) if _looks_like_time(cell)), None)
        if example is None:
            break
        time, local = _reading_like(example, order_for)
        unread = pl.col("time").is_null()
        frame = frame.with_columns(read=time, local=pl.when(unread).then(local).otherwise("local"))
        frame = frame.with_columns(time=pl.coalesce("time", _if_plausible(pl.col("read"))))
        frame = frame.with_columns(text=pl.when(unread & (pl.col("text") != example)).then("text"))
        waiting = frame["text"].drop_nulls()
    return frame.select("time", "local")


def _looks_like_time(cell: str) -> bool:
    return bool(_STAMP.fullmatch(cell) or _COMPACT.fullmatch(cell)) or is_clock(cell)


def _reading_like(example: str, order_for: Callable[[str], DateOrder]) -> tuple[pl.Expr, bool]:
    """An expression that reads the column `text` where it is spelt like the example, and whether it is local."""
    text, zone = pl.col("text"), ""
    if re.search(r":\d\d:\d\d[,:]\d", example):
        text = text.str.replace(r"(:\d\d:\d\d)[,:](\d+)( ?[A-Za-z]*| ?[-+].*)$", "$1.$2$3")
    if match := _STAMP.fullmatch(example):
        zone = match["zone"] or ""
        spelling = _date_spelling(match, order_for)
        if match["hour"]:
            spelling += match["gap3"] + _clock_spelling(match)
    elif match := _COMPACT.fullmatch(example):
        zone = match["zone"] or ""
        spelling = "%Y%m%d" + (match["gap"] + match["colon"].join(["%H", "%M", "%S"]) if example[8:] else "")
    else:
        match = re.fullmatch(_CLOCK, example, re.I)
        assert match
        return text.str.to_time(_clock_spelling(match), strict=False).cast(pl.Int64) // 1000, True
    spelling += re.sub(r"[-+].*", "%#z", zone)
    return text.str.to_datetime(spelling, time_unit="us", strict=False).dt.epoch("us"), not zone


def _date_spelling(match: re.Match[str], order_for: Callable[[str], DateOrder]) -> str:
    first, middle, last = match["first"], match["middle"], match["last"]
    if first.isalpha():
        order = "mdy"
    elif len(first) == 4:
        order = "ymd"
    else:
        order = "dmy" if middle.isalpha() else _ORDERS[order_for(match[0])]
    codes = []
    for field, cell in zip(order, (first, middle, last), strict=True):
        codes.append("%B" if cell.isalpha() else "%Y" if len(cell) == 4 else f"%{field}")
    weekday = re.sub("[A-Za-z]+", "%A", match["weekday"] or "")
    return weekday + codes[0] + match["gap1"] + codes[1] + match["gap2"] + codes[2]


def _clock_spelling(match: re.Match[str]) -> str:
    half = re.sub("[A-Za-z]+", "%p", match["half"] or "")
    return ("%I:%M" if half else "%H:%M") + (":%S%.f" if match["second"] else "") + half
