"""Where the public data sets are. None of them is part of the project."""

import os
from pathlib import Path

ROOT = Path(__file__).parents[2]
DATA = Path(os.environ.get("KOOPLINE_DATA", ROOT.parent / "shared" / "data"))
MCMP = DATA / "mcmp" / "continuous_factory_process.csv"
