"""Times history files to stage vectors, beside polars merely parsing the same file.

Run as `python -m benchmarks.history`. The full long export takes 2.5 GB in the temporary folder.
"""

import argparse
import resource
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import polars as pl

from koopline_edge.config.line import Line
from koopline_edge.config.loading import load
from koopline_trainer.history import read_history
from koopline_trainer.parts import collect_parts
from tests.support.data import MCMP, ROOT

TARGET_VALUES_PER_SECOND = 1_000_000
TAGS = 50
SECONDS_PER_FILE_CHUNK = 20_000
SECONDS_PER_READING = 60


def write_mcmp(path: Path, copies: int) -> tuple[Line, int]:
    """MCMP end to end. Only the values that the line uses are counted, though all columns must be parsed."""
    line = load(ROOT / "examples" / "mcmp" / "line.yaml", Line)
    rows = pl.read_csv(MCMP, infer_schema=False).with_columns(pl.col("time_stamp").str.to_datetime())
    shifted = (
        rows.with_columns(pl.col("time_stamp") + pl.duration(hours=4 * copy)) for copy in range(copies)
    )
    pl.concat(shifted).write_csv(path, datetime_format="%Y-%m-%d %H:%M:%S")
    return line, copies * len(rows) * (len(line.signals) + len(line.quality))


def write_long(path: Path, values: int) -> tuple[Line, int]:
    """Tags logged about once a second at times of their own, and a reading a minute, in local time."""
    random = np.random.default_rng(0)
    names = pl.Series([f"Line1.Tag{number:02}" for number in range(TAGS)] + ["Width"])
    start = np.datetime64("2024-06-01T00:00:00.000")
    written = 0
    with path.open("wb") as file:
        for first in range(0, values // TAGS, SECONDS_PER_FILE_CHUNK):
            seconds = np.arange(first, min(first + SECONDS_PER_FILE_CHUNK, values // TAGS))
            sampled = seconds[seconds % SECONDS_PER_READING == 0]
            tag = np.append(np.tile(np.arange(TAGS), len(seconds)), np.full(len(sampled), TAGS))
            millis = 1000 * np.append(seconds.repeat(TAGS), sampled) + random.integers(0, 1000, len(tag))
            columns = {
                "tag": names.gather(tag),
                "time": start + millis,
                "value": random.normal(100, 5, len(tag)),
            }
            rows = pl.DataFrame(columns).sort("time").with_columns(quality=pl.lit("Good"))
            rows.write_csv(
                file, include_header=not first, datetime_format="%Y-%m-%d %H:%M:%S%.3f", float_precision=3
            )
            written += len(rows)
    averaged = {name: {"aggregate": "mean"} for name in names[: TAGS // 2]}
    latched = dict.fromkeys(names[TAGS // 2 : TAGS])
    stages = [
        {"name": "mixer", "track": {"every": "10s"}, "signals": averaged},
        {"name": "oven", "track": {"after": "45s"}, "signals": latched, "quality": {"Width": {}}},
    ]
    return Line.model_validate(
        {"name": "long", "time": "time", "timezone": "Europe/Berlin", "stages": stages}
    ), written


def to_stage_vectors(line: Line, path: Path) -> str:
    started = time.perf_counter()
    history = read_history(line, [path], need_quality=True)
    reading_took = time.perf_counter() - started
    return f"{len(collect_parts(line, history.events())):,} parts, reading {reading_took:.1f} s"


def parse_only(line: Line, path: Path) -> str:
    return f"{len(pl.read_csv(path, infer_schema_length=20_000, try_parse_dates=True)):,} rows"


def measured(job: Callable[[Line, Path], str], line: Line, path: Path) -> tuple[float, float, float, str]:
    """Seconds on the clock, CPU seconds, the process's peak megabytes, and what the job made."""
    started, cpu_started = time.perf_counter(), time.process_time()
    made = job(line, path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return time.perf_counter() - started, time.process_time() - cpu_started, peak, made


def in_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="2 million values in the long export, not 50")
    long_values = 2_000_000 if parser.parse_args().quick else 50_000_000
    cases = {"long export": (write_long, long_values)}
    if MCMP.exists():
        cases = {"ten times MCMP": (write_mcmp, 10), **cases}
    else:
        print(f"Skipping MCMP: {MCMP} is missing. docs/results/history.md says where to get it.")
    print(f"Target: {TARGET_VALUES_PER_SECOND:,} values a second")
    for title, (write, size) in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder) / "history.csv"
            line, values = in_fresh_process(write, path, size)
            print(f"{title}: {values:,} values in {path.stat().st_size / 1e6:,.0f} MB")
            for name, job in (("koopline", to_stage_vectors), ("polars, parsing only", parse_only)):
                seconds, cpu, peak, made = in_fresh_process(measured, job, line, path)
                print(
                    f"  {name:21}{seconds:6.1f} s {cpu:6.1f} CPU s {values / seconds:11,.0f} a second "
                    f"{values / cpu:11,.0f} a CPU second {peak:6,.0f} MB  {made}"
                )


if __name__ == "__main__":
    main()
