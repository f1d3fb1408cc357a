"""Tells which codes in a historian's quality column mark a value as good."""

import re
from collections.abc import Collection

from koopline_edge.errors import UserError
from koopline_trainer.history.cells import FLAGS, STATUS

_GOOD = re.compile(r"(?i)(good|ok|gut|valid|normal|raw)(?![a-z]*nodata)")
_BAD = re.compile(r"(?i)bad|uncertain|doubtful|suspect|stale|schlecht|n(ot )?ok|fail|invalid")
# A value that the historian worked out serves as a signal, but is no reading.
DERIVED = re.compile(r"(?i)interpolat|held|hold|estimat|substitut")


def good_codes(place: str, column: str, codes: Collection[str], given: Collection[str]) -> set[str]:
    if given:
        return {code for code in codes if code.casefold() in {good.casefold() for good in given}}
    numbers = {code: _number(code) for code in codes}
    words = {code for code, number in numbers.items() if number is None}
    bad_words = {word for word in words if _BAD.match(word) or re.match(STATUS, word)}
    good_words = {word for word in words - bad_words if _GOOD.match(word) or DERIVED.search(word)}
    good_numbers = _good_numbers(
        column.lower(), {number for number in numbers.values() if number is not None}
    )
    if good_numbers is not None and words == good_words | bad_words:
        return good_words | {code for code, number in numbers.items() if number in good_numbers}
    if len(codes) == 1:
        return set(codes)
    raise UserError(
        f"{place} has the quality codes {', '.join(sorted(codes)[:8])}, and historians differ on which are "
        f"good. List the good ones in the line file, as in `history: {{good: [{min(codes)}]}}` (for init, --good)."
    )


def _number(code: str) -> int | None:
    if code.lower() in FLAGS:
        return int(FLAGS[code.lower()])
    if re.fullmatch(r"(?i)0x[0-9a-f]{1,16}", code):
        return int(code, 16)
    return int(code) if re.fullmatch(r"-?\d{1,19}", code) else None


def _good_numbers(column: str, codes: set[int]) -> set[int] | None:
    if codes <= {0, 1} and re.search("good|valid|questionable", column):
        return {0} if "questionable" in column else {1}
    # OPC Classic has good from 192, and WinCC from 128. Zero is bad in both.
    if classic := {code for code in codes if 128 <= code <= 255}:
        return classic
    # OPC UA sets one of the top two bits, and PI a minus sign, on all that is not good.
    if all(code <= 0 or code >= 1 << 16 for code in codes):
        return {code for code in codes if 0 <= code < 1 << 30}
    return None
