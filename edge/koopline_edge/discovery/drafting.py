"""Drafts `sources:` by matching the line's tag names to what a server or a broker offers."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from koopline_edge.arrays import Plain
from koopline_edge.config.line import Line

_STEP = re.compile(r"[/.]")
_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*|\d+")
_PLAIN_KEY = re.compile(r"\w[\w.]*", re.ASCII)
# Plants shorten words from the end: Temp, Press, Visc.
_STEM_LETTERS = 4
_GUESSES_SHOWN = 3


@dataclass(frozen=True, eq=False)
class Offer:
    """One value that the plant has, with the site file's words for reaching it."""

    name: str
    value: object
    source: Plain
    tag: str | Plain


def quoted(value: object) -> str:
    """One line of YAML that is also safe on a terminal, whatever a server calls things."""
    if isinstance(value, float):
        # Scaling leaves noise in the last digits, as in 200.60000000000002.
        value = float(f"{value:.15g}")
    text = json.dumps(value, ensure_ascii=False, default=str)
    return text if text.isprintable() else json.dumps(value, default=str)


def draft_sources(line: Line, offers: Sequence[Offer]) -> str:
    """Only a name that fits one offer exactly is filled in. Anything less is a comment for a person to settle."""
    index = _Index(offers)
    stage_of = {name: stage.name for stage in line.stages for name in (*stage.signals, *stage.quality)}
    exact = {name: index.ending_in(name, stage_of.get(name, "")) for name in line.tags}
    claims = Counter(found[0] for found in exact.values() if len(found) == 1)
    matched: dict[str, list[tuple[str, Offer]]] = defaultdict(list)
    doubts = []
    for name, found in exact.items():
        if len(found) == 1 and claims[found[0]] == 1:
            matched[quoted(found[0].source)].append((name, found[0]))
            continue
        guesses = found or [offer for offer in index.resembling(name) if offer not in claims]
        doubts.append(f"# {_key(name)}: " + ("perhaps" if guesses else "nothing has a name like it."))
        doubts += [f"#     {_hint(offer)}" for offer in guesses[:_GUESSES_SHOWN]]
    lines = [
        f"# {sum(map(len, matched.values()))} of {len(exact)} tags matched by name. Check units and scales."
    ]
    lines.append("sources:" if matched else "sources: []")
    for tags in matched.values():
        settings = [f"{key}: {quoted(value)}" for key, value in tags[0][1].source.items()]
        lines += [f"  - {settings[0]}", *(f"    {setting}" for setting in settings[1:]), "    tags:"]
        lines += [f"      {_key(name)}: {quoted(offer.tag)}" for name, offer in tags]
    return "\n".join(lines + doubts)


class _Index:
    def __init__(self, offers: Sequence[Offer]) -> None:
        self._by_ending: dict[str, list[Offer]] = defaultdict(list)
        self._by_stem: dict[str, set[Offer]] = defaultdict(set)
        for offer in offers:
            ending = ""
            for step in reversed(_STEP.split(offer.name)):
                if letters := _letters(step):
                    ending = letters + ending
                    self._by_ending[ending].append(offer)
            for stem in _stems(offer.name):
                self._by_stem[stem].add(offer)

    def ending_in(self, name: str, stage: str) -> list[Offer]:
        """Several machines may each have a Temperature, and the stage's name then tells which."""
        found = self._by_ending.get(_letters(name), [])
        at_stage = [offer for offer in found if _letters(stage) in map(_letters, _STEP.split(offer.name))]
        return at_stage if stage and at_stage else found

    def resembling(self, name: str) -> list[Offer]:
        having = sorted((self._by_stem.get(stem, set()) for stem in _stems(name)), key=len)
        found = set.intersection(*having) if having else set()
        return sorted(found, key=lambda offer: (len(offer.name), offer.name))


def _letters(name: str) -> str:
    # Numbers keep their bounds, so that Zone1.2 is not Zone12.
    return "".join(
        f"<{word.lstrip('0')}>" if word.isdecimal() else word.casefold() for word in _WORD.findall(name)
    )


def _stems(name: str) -> set[str]:
    return {word.casefold()[:_STEM_LETTERS] for word in _WORD.findall(name)}


def _key(name: str) -> str:
    return name if _PLAIN_KEY.fullmatch(name) else quoted(name)


def _hint(offer: Offer) -> str:
    return (
        f"{quoted(offer.tag)} on {quoted(offer.source['mqtt'])}"
        if "mqtt" in offer.source
        else quoted(offer.tag)
    )
