import math

import polars as pl
import pytest

from benchmarks.design.textbook import FILTRATION, INK

pytestmark = pytest.mark.skipif(
    not (INK.exists() and FILTRATION.exists()),
    reason=f"needs {INK.parent}; docs/results/design.md names the sources, and KOOPLINE_DATA the folder",
)

INK_OPTIONS = "--response yi1,yi2,yi3 --controls x1,x2,x3"
FILTRATION_OPTIONS = (
    "--response filtration_rate --controls B_pressure,C_concentration,D_stirring --noise A_temperature"
)


@pytest.mark.parametrize("repeats_as_rows", [False, True])
def test_printing_ink_held_on_target_has_the_classical_answer(designed, repeats_as_rows):
    if repeats_as_rows:
        rows = pl.read_csv(INK).unpivot(["yi1", "yi2", "yi3"], index=["x1", "x2", "x3"])
        found = designed(rows.to_dict(), "--response value --controls x1,x2,x3 --target 500")
    else:
        found = designed(INK, f"{INK_OPTIONS} --target 500")
    assert found["settings"] == pytest.approx({"x1": 1, "x2": 0.116, "x3": -0.258}, abs=1e-3)
    assert (found["mean"], found["variance"]) == pytest.approx((500, 2034.8), abs=0.05)


def test_printing_ink_has_the_classical_least_squared_error(designed):
    found = designed(INK, f"{INK_OPTIONS} --target 500 --objective weighted")
    assert found["settings"] == pytest.approx({"x1": 1, "x2": 0.072, "x3": -0.250}, abs=1e-3)
    assert found["variance"] + (found["mean"] - 500) ** 2 == pytest.approx(2005.9, abs=0.05)


@pytest.mark.parametrize(
    "aim", ["--target 65", "--target 70", "--target 77", "--target 80", "--goal max", ""]
)
def test_filtration_has_the_classical_surfaces(designed, aim):
    found = designed(FILTRATION, f"{FILTRATION_OPTIONS} {aim}")
    assert found["selected"] == ["C_concentration", "D_stirring"]
    concentration, stirring = found["settings"].values()
    assert found["mean"] == pytest.approx(70.06 + 4.94 * concentration + 7.31 * stirring, abs=0.01)
    slope = 10.81 - 9.06 * concentration + 8.31 * stirring
    assert found["variance"] == pytest.approx(slope**2 + 19.51, rel=2e-3)
    assert math.exp(found["responses"][0]["rest_terms"]["constant"]) == pytest.approx(19.51, abs=0.01)
    if "target" in aim:
        assert found["mean"] == pytest.approx(float(aim.split()[1]))
