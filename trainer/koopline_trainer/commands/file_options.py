"""Options that settle how a file is read, for the commands that have no line file to say it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Option

from koopline_edge.errors import UserError

if TYPE_CHECKING:
    from koopline_edge.config.history import HistorySettings

Dates = Annotated[
    Literal["day-first", "month-first", "year-first"] | None, Option(help="How to read 01/02/2024.")
]
Decimal = Annotated[
    Literal["point", "comma"] | None, Option(help="The decimal mark, if 1,234 leaves it open.")
]
Encoding = Annotated[str | None, Option(help="An unusual text encoding, such as shift_jis.")]
Good = Annotated[list[str] | None, Option(help="A quality code that means good. Repeat the option for each.")]


def history_settings(**options: object) -> "HistorySettings":
    from koopline_edge.config.history import HistorySettings

    with blamed_on_options():
        return HistorySettings.model_validate({name: value for name, value in options.items() if value})


@contextmanager
def blamed_on_options() -> Iterator[None]:
    """For validating keys that came from options of the same names."""
    from pydantic import ValidationError

    try:
        yield
    except ValidationError as invalid:
        error = invalid.errors()[0]
        raise UserError(f"--{error['loc'][0]}: {error['msg'].removeprefix('Value error, ')}.") from None
