"""Wall time and peak memory of `koopline train` on MCMP, and on ten copies of it end to end."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import polars as pl

from benchmarks.accuracy.datasets import MCMP
from benchmarks.accuracy.figures import print_target


def measure(history: Path, folder: Path) -> tuple[float, float, float]:
    """Wall seconds, CPU seconds and gigabytes."""
    command = [
        sys.executable,
        "-m",
        "koopline_trainer",
        "train",
        MCMP.line_file,
        history,
        "-o",
        folder / "model.koop",
    ]
    start = time.perf_counter()
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Training failed: {' '.join(map(str, command))}")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


def run() -> None:
    (history,) = MCMP.paths
    table = pl.read_csv(history, try_parse_dates=True, infer_schema_length=None)
    stamp = pl.col("time_stamp")
    length = stamp.max() - stamp.min() + pl.duration(seconds=1)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pl.concat(table.with_columns(stamp + copy * length) for copy in range(10)).write_csv(
            folder / "long.csv"
        )
        once, tenfold = measure(history, folder), measure(folder / "long.csv", folder)
    print("\nTraining on MCMP, from the command's start to its end")
    for rows, (wall, cpu, memory) in ((len(table), once), (10 * len(table), tenfold)):
        print(f"{rows:9,} rows: {wall:5.1f} s ({cpu:.1f} s of CPU), {memory:.2f} GB")
    print_target("seconds", once[0], must=60, aim=30)
    print_target("time for ten times the rows / time", tenfold[0] / once[0], must=10)
    print_target("gigabytes for ten times the rows", tenfold[2], must=2)
