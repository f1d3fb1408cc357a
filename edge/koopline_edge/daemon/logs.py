"""The daemon's log: a line for each entry, at a bounded rate, whatever text the plant sends."""

import logging
import sys
import time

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
                record.msg = f"{record.msg} ({count - _BURST} more like this were not logged)"
            since, count = moment, 0
        self._places[place] = since, count + 1
        return count < _BURST


class OneLine(logging.Formatter):
    """Escapes control characters, so that a part id or a topic cannot forge an entry or drive a terminal."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return escape(super().formatMessage(record))


def escape(text: str) -> str:
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def start_logging() -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.addFilter(BoundedRate())
    handler.setFormatter(OneLine("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.ERROR, handlers=[handler], force=True)
    logging.getLogger("koopline_edge").setLevel(logging.INFO)
