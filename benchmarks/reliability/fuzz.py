"""Runs one parser under atheris: `python -m benchmarks.reliability.fuzz NAME FOLDER SECONDS`."""

import sys
from pathlib import Path

import atheris

from benchmarks.reliability.parsers import PARSERS

name, folder, seconds = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
corpus = folder / "corpus"
corpus.mkdir(parents=True, exist_ok=True)
with atheris.instrument_imports(include=["koopline_edge", "koopline_trainer"]):
    parse, examples = PARSERS[name](folder)
for number, example in enumerate(examples):
    (corpus / str(number)).write_bytes(example)
options = [
    f"-max_total_time={seconds}",
    "-timeout=20",
    "-seed=1",
    "-rss_limit_mb=4000",
    f"-artifact_prefix={folder}/",
]
atheris.Setup([sys.argv[0], str(corpus), *options], parse)
atheris.Fuzz()
