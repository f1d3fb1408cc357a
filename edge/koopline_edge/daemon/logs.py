"""The daemon's log: a line for each entry, at a bounded rate, whatever text the plant sends."""

import json
import logging
import sys
import time
from typing import Literal

from koopline_edge.times import format_time, micros

_BURST = 5
_PERIOD_SECONDS = 60


class BoundedRate(logging.Filter):
    """Lets a few entries a minute through from each place in the code, and says how many it held back."""

    def __init__(self) -> None:
        super().__init__()
        self._places: dict[tuple[str, int], tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        place, moment = (record.pathname, record.lineno), time.monotonic()
        since, count = self._places.get(place, (moment, 0))
        if moment - since >= _PERIOD_SECONDS:
            if count > _BURST:
                record.event = str(record.msg)
                record.msg = f"{record.msg} ({count - _BURST} more like this were not logged)"
            since, count = moment, 0
        self._places[place] = since, count + 1
        return count < _BURST


class OneLine(logging.Formatter):
    """Escapes control characters, so that a part id or a topic cannot forge an entry or drive a terminal."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return escape(super().formatMessage(record))


class JsonLine(logging.Formatter):
    """`event` is the text before its values are put in, so entries of one kind can be found and counted."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {
            "time": format_time(micros(record.created)),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            "event": getattr(record, "event", str(record.msg)),
        }
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


def escape(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def start_logging(form: Literal["text", "json"] = "text") -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.addFilter(BoundedRate())
    handler.setFormatter(JsonLine() if form == "json" else OneLine("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    logging.captureWarnings(form == "json")
    logging.getLogger("py.warnings").setLevel(logging.WARNING)
    logging.getLogger("koopline_edge").setLevel(logging.INFO)
