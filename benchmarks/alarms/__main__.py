"""python -m benchmarks.alarms [--only tep|causes|mcmp|cost] [--models FOLDER]"""

import argparse
from pathlib import Path

from threadpoolctl import threadpool_limits

from benchmarks.alarms import causes, cost, real_line, tennessee
from tests.support.data import DATA


def main() -> None:
    parser = argparse.ArgumentParser(description="Measure alarms beside their peers.")
    parser.add_argument("--only", choices=["tep", "causes", "mcmp", "cost"])
    parser.add_argument("--models", type=Path, help="keep the trained models here, and use them again")
    parser.add_argument("--seed", type=int, default=100, help="the first random line")
    parser.add_argument("--lines", type=int, default=14)
    options = parser.parse_args()
    reports = {
        "tep": lambda: tennessee.report(DATA, options.models),
        "causes": lambda: causes.report(options.models, options.seed, options.lines),
        "mcmp": lambda: real_line.report(DATA, options.models),
        "cost": lambda: cost.report(DATA, options.models),
    }
    with threadpool_limits(1):
        for name, report in reports.items():
            if options.only in (None, name):
                report()


if __name__ == "__main__":
    main()
