"""Two textbook experiments, beside the answers of the classical analyses."""

from koopline_trainer.design.findings import Findings, summarise
from koopline_trainer.design.request import Objective, Request, Response
from koopline_trainer.design.study import run_study
from koopline_trainer.history.tables import read_table
from tests.support.data import DATA

INK = DATA / "robust_design" / "printing_ink.csv"
FILTRATION = DATA / "robust_design" / "filtration.csv"


def printing_ink(objective: Objective | None) -> Findings:
    request = Request((Response(("yi1", "yi2", "yi3"), 500.0),), ("x1", "x2", "x3"), objective=objective)
    return summarise(run_study(read_table(INK), request))


def filtration() -> Findings:
    controls = ("B_pressure", "C_concentration", "D_stirring")
    request = Request((Response(("filtration_rate",), 75.0),), controls, ("A_temperature",))
    return summarise(run_study(read_table(FILTRATION), request))
