from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest

from koopline_edge.errors import UserError
from koopline_edge.estimation.bundle import read_bundle, write_bundle
from koopline_edge.estimation.model import Model
from koopline_trainer import training
from koopline_trainer.sdk.export import export_graphs
from koopline_trainer.sdk.part_features import part_features
from koopline_trainer.training import Options, fit
from tests.model.lines import estimate, fit_model, make_parts, rms, sparse


@pytest.fixture(scope="module")
def parts():
    """Its first and third stages have no quality index, and its last two no signals."""
    random = np.random.default_rng(0)
    speed, heat, error = random.normal(size=(3, 400))
    return make_parts(
        ({"speed": 1500 + 20 * speed, "grade": np.full(400, 7.0), "dead": np.full(400, np.nan)}, {}),
        ({"heat": 1e-4 * heat}, {"width": 13 + 0.1 * (speed + heat + 0.1 * error), "holes": np.zeros(400)}),
        ({}, {}),
        ({}, {"hardness": sparse(70 + 2 * heat, 2)}),
    )


@pytest.fixture(scope="module")
def model(parts):
    return fit_model(parts, 300)


def test_stages_may_lack_signals_or_quality_indices(model, parts):
    width, holes, hardness = (estimate(model, parts) - parts.readings)[300:].T
    assert rms(width) < 0.02
    assert rms(holes) == 0
    assert rms(hardness) < 0.2


def test_a_line_with_no_signals_at_all_gets_its_mean():
    parts = make_parts(({}, {"width": np.random.default_rng(0).normal(5, 0.1, 100)}))
    assert estimate(fit_model(parts), parts) == pytest.approx(5, abs=0.05)


@pytest.mark.parametrize("wild", [1e9, -1e38, np.inf, -np.inf, np.nan])
def test_no_input_gives_an_absurd_estimate(model, parts, wild):
    features = [np.full_like(own, wild) for own in part_features(model, parts)]
    distance = np.abs(model.network.run_line(features) - np.nanmean(parts.readings, axis=0))
    assert (distance <= 10 * np.nanstd(parts.readings, axis=0)).all()


def test_a_signal_that_never_varied_changes_nothing_when_it_does(model, parts):
    signals = parts.signals.copy()
    signals[200:, 1:3] = 900
    assert np.array_equal(estimate(model, replace(parts, signals=signals)), estimate(model, parts))


def test_the_latent_state_is_linear_and_diagonal_in_the_upstream_one(model, parts):
    first, second, *_ = part_features(model, parts)
    _, upstream = model.network.run(0, first, None)
    own, with_ones, whole = (
        model.network.run(1, second, given)[1] for given in (0 * upstream, 0 * upstream + 1, upstream)
    )
    assert whole == pytest.approx(own + (with_ones - own) * upstream, abs=1e-4)


def test_graphs_use_the_versions_that_every_jetson_loads(model):
    for graph in map(onnx.load_from_string, model.bundle.graphs.values()):
        assert (graph.ir_version, [opset.version for opset in graph.opset_import]) == (8, [17])


def test_a_model_read_from_its_file_gives_the_same_estimates(model, parts, tmp_path):
    write_bundle(model.bundle, tmp_path / "model.koop")
    assert np.array_equal(
        estimate(Model(read_bundle(tmp_path / "model.koop")), parts), estimate(model, parts)
    )


def test_a_seed_repeats_a_run_and_progress_reaches_its_end(parts):
    done = []
    first, again, other = (
        fit(parts, Options(seed, effort=0.02), done.append).bundle.id for seed in (1, 1, 2)
    )
    assert first == again != other
    assert done[0] < 0.1
    assert done[-1] == 1


def test_graphs_that_differ_from_pytorch_are_refused(parts, monkeypatch):
    monkeypatch.setattr(
        training, "export_graphs", lambda blend: export_graphs(replace(blend, weights=0.9 * blend.weights))
    )
    with pytest.raises(UserError, match=r"disagrees with PyTorch .its estimates of width"):
        fit_model(parts, effort=0.02)


@pytest.mark.parametrize("variant", ["sdk", "e-aek", "s-aek"])
def test_the_papers_variants_carry_quality_downstream(parts, variant):
    model = fit_model(parts, variant=variant, validation="shuffled", effort=0.03, latent=12)
    assert rms((estimate(model, parts) - parts.readings)[:, 2]) < 0.3 * np.nanstd(parts.readings[:, 2])
    assert [len(values) for values in model.network.eigenvalues] == [12] * 3


def test_the_elbow_rule_reports_its_choice(parts):
    trained = fit(parts, Options(effort=0.02, elbow=True))
    assert f"chose latent size {trained.bundle.sections['network']['latent']}." in trained.notes[-1]


def test_too_few_readings_are_refused_with_the_remedy(parts):
    with pytest.raises(UserError, match=r"Only 12 parts.*longer history"):
        fit_model(parts, 12)
    with pytest.raises(UserError, match="no reading of holes"):
        fit_model(replace(parts, readings=parts.readings * [1, np.nan, 1]))


def test_a_line_beyond_the_limits_is_refused_before_any_fitting():
    width = {"width": np.arange(300.0)}
    with pytest.raises(UserError, match="4,001 signals and the limit is 4,000"):
        fit_model(make_parts(({f"signal{number}": np.zeros(300) for number in range(4001)}, width)))
    with pytest.raises(UserError, match="lot0 has the most categories"):
        fit_model(make_parts(({f"lot{number}": np.arange(300).astype(str) for number in range(11)}, width)))


def test_sampling_a_long_history_keeps_every_reading_of_a_seldom_read_index(monkeypatch):
    monkeypatch.setattr(training, "_MOST_EXAMPLES", 300)
    speed = np.random.default_rng(0).normal(size=20_000)
    parts = make_parts(({"speed": speed}, {"width": speed, "purity": sparse(3 * speed, 400)}))
    trained = fit(parts, Options(effort=0.02))
    assert estimate(Model(trained.bundle), parts)[:, 1] == pytest.approx(3 * speed, abs=0.1)
    assert np.isfinite(trained.held_out[12_000:19_000]).all()


def test_an_index_first_read_late_in_the_history_is_still_learnt(parts):
    readings = parts.readings.copy()
    readings[:330, 2] = np.nan
    trained = fit(replace(parts, readings=readings), Options(effort=0.1))
    assert np.isnan(trained.held_out[:, 2]).all()
    assert rms((estimate(Model(trained.bundle), parts) - parts.readings)[:, 2]) < 0.5


@pytest.mark.skipif(
    "CUDAExecutionProvider" in onnxruntime.get_available_providers(), reason="CUDA may work here"
)
def test_without_cuda_auto_uses_the_cpu_and_naming_cuda_is_an_error(model):
    assert model.network.provider == "cpu"
    with pytest.raises(UserError, match="Or set `auto`"):
        Model(model.bundle, "cuda")


def test_a_damaged_graph_is_the_users_to_replace(model):
    with pytest.raises(UserError, match="cannot run the model"):
        Model(replace(model.bundle, graphs=dict.fromkeys(model.bundle.graphs, b"not a graph")))
