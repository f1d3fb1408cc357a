"""Small lines and history files for tests."""

from pathlib import Path

import numpy as np

from koopline_edge.config.line import Line
from koopline_trainer.history import read_history
from koopline_trainer.parts import Parts, collect_parts


def small_line(*, signals=("Speed", "Temp"), quality=("Width",), track=None, **keys) -> Line:
    stage = {"name": "press", "signals": _entries(signals), "quality": _entries(quality), "track": track}
    return Line.model_validate({"name": "test", "time": "time", "stages": [stage], **keys})


def _entries(names):
    return names if isinstance(names, dict) else dict.fromkeys(names)


def written(folder: Path, *contents: str | bytes) -> list[Path]:
    paths = [folder / f"export{number}.csv" for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return paths


def parts_of(line: Line, paths: list[Path]) -> Parts:
    return collect_parts(line, read_history(line, paths, need_quality=False).events())


def samples_of(line: Line, paths: list[Path], tag: str) -> list[tuple[str, float]]:
    """A tracked line's samples of one tag, each with its time in UTC."""
    found = []
    for event in read_history(line, paths, need_quality=False).events():
        rows = event.tag == line.tags[tag]
        found += zip(stamps(event.time[rows]), event.value[rows].tolist(), strict=True)
    return found


def stamps(times, unit="s") -> list[str]:
    return np.datetime_as_string(times.astype("M8[us]"), unit=unit).tolist()


def assert_same_parts(found: Parts, expected: Parts) -> None:
    assert found.ids == expected.ids
    for field in ("time", "signals", "readings"):
        np.testing.assert_array_equal(getattr(found, field), getattr(expected, field))
