"""What a line file says about its history files, for the cases that a file alone leaves open."""

from typing import Literal

from pydantic import field_validator

from koopline_edge.config.fields import Name, Section

DateOrder = Literal["day-first", "month-first", "year-first"]
DecimalMark = Literal["point", "comma"]
TimeUnit = Literal["ns", "us", "ms", "s", "min", "h", "d", "excel"]


class HistorySettings(Section):
    """How to read history files. A setting is needed only when a message asks for it."""

    dates: DateOrder | None = None
    """How to read 01/02/2024 in a file where no other date settles it."""
    decimal: DecimalMark | None = None
    """How to read 1.234 and 1,234 in a column where no other number settles it."""
    time_unit: TimeUnit | None = None
    """The unit of times that are plain numbers, counted from 1970. `excel` is a spreadsheet's days."""
    encoding: Name | None = None
    """The encoding of text files that are not UTF-8, UTF-16 or Western European, such as shift_jis."""
    tag: Name | None = None
    """The column that names the tag, in a file with a row for each value."""
    value: Name | None = None
    """The column that holds the value, in a file with a row for each value."""
    good: tuple[Name, ...] = ()
    """The codes in a quality column that mark a value as good."""
    repeats: Literal["auto", "readings", "held"] = "auto"
    """Whether a reading equal to the one before is a new reading or a held value."""

    @field_validator("encoding")
    @classmethod
    def _encoding_exists(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError(f"{encoding} is not an encoding. Use a name such as cp1251") from None
        return encoding
