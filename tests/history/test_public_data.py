"""Real exports, as they were saved."""

import numpy as np
import polars as pl
import pytest

from koopline_edge.config.line import Line
from koopline_edge.config.loading import load
from koopline_trainer.history import read_history
from koopline_trainer.history.drafting.draft import Known, draft_line
from tests.support.data import DATA, MCMP, ROOT
from tests.support.history import parts_of, samples_of, small_line

PHARMA = [DATA / "pharma" / "Process.csv", DATA / "pharma" / "Laboratory.csv"]
FLOTATION = DATA / "flotation" / "flotation_hourly.csv"


def present(*paths):
    for path in paths:
        if not path.exists():
            pytest.skip(
                f"needs {path}; docs/results/history.md names the sources, and KOOPLINE_DATA the folder"
            )
    return list(paths)


def example(name):
    return load(ROOT / "examples" / name / "line.yaml", Line)


def test_every_row_and_reading_of_mcmp_is_read_exactly():
    line = example("mcmp")
    parts = parts_of(line, present(MCMP))
    table = pl.read_csv(MCMP, infer_schema_length=None)
    readings = table.select(*line.quality).to_numpy()
    np.testing.assert_array_equal(parts.signals, table.select(*line.signals).to_numpy())
    np.testing.assert_array_equal(parts.readings, np.where(readings == 0, np.nan, readings))


def test_the_pharma_files_join_on_the_batch():
    line = example("pharma")
    parts = parts_of(line, present(*PHARMA))
    first = dict(zip([*line.signals, *line.quality], [*parts.signals[0], *parts.readings[0]], strict=True))
    assert sorted(parts.ids, key=int) == [str(batch) for batch in range(1, 1006)]
    assert (first["api_water"], first["startup_waste"], first["dissolution_av"]) == (1.53, 5085, 93.83)
    assert np.isfinite(parts.readings).all()


def test_a_draft_for_pharma_keeps_the_repeated_lab_results_out():
    draft = draft_line(present(*PHARMA), Known())
    assert (draft.line.part, draft.line.product) == ("batch", "code")
    assert draft.text.count("repeats the quality index") == 6
    assert not [name for name in draft.line.signals if name.endswith("_batch")]


def test_flotations_held_and_interpolated_lab_values_are_not_readings():
    readings = parts_of(example("flotation"), present(FLOTATION)).readings[:, 1]
    logged = pl.read_csv(FLOTATION)["% Silica Concentrate"]
    in_long_hold = logged.to_frame("value").select(pl.len().over(pl.col("value").rle_id()) > 8).to_series()
    repeats = (in_long_hold & (logged.diff() == 0)).fill_null(False).to_numpy()
    # The lab gives two decimals, so more are the historian's.
    interpolated = (logged != logged.round(2)).to_numpy()
    assert np.isnan(readings[repeats]).all()
    assert np.isnan(readings[interpolated]).mean() > 0.85
    assert np.isfinite(readings[~repeats & ~interpolated]).mean() > 0.98


@pytest.mark.parametrize(
    ("file", "tag", "count", "first"),
    [
        ("archive_long_quality.csv", "103", 239, ("2017-10-25T22:42:39", 7.6922951266169548e-3)),
        (
            "pi_datalink_uiowa_solar.csv",
            "EL_Solar_BusBarn_KWH_Dtot",
            4513,
            ("2011-05-14T00:00:00", 13.18321732),
        ),
        ("trend_utf16_time_per_tag.csv", "CV3", 6, ("2017-10-25T07:20:52", 64)),
    ],
)
def test_a_historians_export_loads_with_and_without_a_line_file(file, tag, count, first):
    paths = present(DATA / "historian" / file)
    samples = samples_of(small_line(signals=[tag], track={"every": "1s"}), paths, tag)
    assert (len(samples), samples[0]) == (count, first)
    assert next(read_history(draft_line(paths, Known()).line, paths, need_quality=True).events())
