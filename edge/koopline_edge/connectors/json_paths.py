"""Paths into JSON, such as data.zones[2].temp. A key may itself hold dots, as many tag names do."""

import re
from functools import cache
from typing import Any

ABSENT: Any = object()

_BOUNDARY = re.compile(r"\.|(?=\[\d+\])")
_ELEMENT = re.compile(r"\[(\d+)\]\.?(.*)", re.DOTALL)


class JsonPath:
    """Use `json_path`, which shares the tails that paths have in common."""

    def __init__(self, text: str) -> None:
        self._text = text
        self._is_here = text in ("", ".")
        element = _ELEMENT.fullmatch(text)
        self._element = (int(element[1]), json_path(element[2])) if element else None
        cuts = [cut for cut in _BOUNDARY.finditer(text) if cut.start()]
        self._splits = [(text[: cut.start()], json_path(text[cut.end() :])) for cut in reversed(cuts)]

    @property
    def starts_in_a_list(self) -> bool:
        return self._element is not None

    def find(self, node: Any) -> Any:
        """What stands at the path, or ABSENT."""
        if self._is_here:
            return node
        if isinstance(node, dict):
            if self._text in node:
                return node[self._text]
            for key, rest in self._splits:
                if key in node and (found := rest.find(node[key])) is not ABSENT:
                    return found
        elif isinstance(node, list) and self._element and self._element[0] < len(node):
            return self._element[1].find(node[self._element[0]])
        return ABSENT


@cache
def json_path(text: str) -> JsonPath:
    return JsonPath(text)
