"""The routing and binding code runs on the CPU under a GPU's name. Only the last test needs a real GPU."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from koopline_edge.errors import UserError
from koopline_edge.estimation import engine_cache
from koopline_edge.estimation.bundle import read_bundle
from koopline_edge.estimation.network import Network, graph_name
from koopline_edge.estimation.runners import BoundRunner, CpuRunner, Unusable, is_installed
from tests.support.daemon import DaemonProcess, command


@pytest.fixture(scope="module")
def bundle(seals_model):
    return read_bundle(seals_model)


def graphs(bundle):
    return [bundle.graphs[graph_name(stage)] for stage in range(3)]


def parts(bundle, rows, first=0):
    return [own[(first + np.arange(rows)) % 13] for own in bundle.sections["test_vectors"]["features"]]


class Pretend(BoundRunner):
    def __init__(self, bundle):
        super().__init__("cuda", CpuRunner(graphs(bundle)).sessions, "cpu")
        self.trouble = None

    def run(self, stage, inputs):
        outputs = super().run(stage, inputs)
        return self.trouble(outputs) if self.trouble else outputs


def network_on(bundle, runner):
    network = Network(bundle, "cpu")
    network.admit(runner)
    assert network.provider == "cuda"
    return network


def test_reused_buffers_give_the_cpus_estimates_at_any_size_and_from_two_threads(bundle):
    network, reference = network_on(bundle, Pretend(bundle)), Network(bundle, "cpu")
    batches = [parts(bundle, rows, first) for first, rows in enumerate([1, 1, 2, 20, 32, 33, 300, 5000] * 3)]
    with ThreadPoolExecutor(2) as threads:
        results = list(threads.map(network.run_line, batches))
    for batch, result in zip(batches, results, strict=True):
        np.testing.assert_allclose(result, reference.run_line(batch), rtol=1e-5)
    assert network.problems == {}


def test_a_provider_that_gets_the_test_vectors_wrong_never_serves(bundle):
    network, runner = Network(bundle, "cpu"), Pretend(bundle)
    runner.trouble = lambda outputs: [output * 1.001 for output in outputs]
    with pytest.raises(Unusable, match="test vectors"):
        network.admit(runner)
    assert network.provider == "cpu"


def test_a_failure_while_serving_falls_back_with_the_same_batch_and_shows_in_the_status(bundle):
    def lose_the_device(outputs):
        raise RuntimeError("CUDA failure 719")

    runner = Pretend(bundle)
    network = network_on(bundle, runner)
    expected = network.run_line(parts(bundle, 5))
    runner.trouble = lose_the_device
    np.testing.assert_allclose(network.run_line(parts(bundle, 5)), expected, rtol=1e-5)
    assert (network.provider, "CUDA failure 719" in network.status()["problems"]["cuda"]) == ("cpu", True)


def test_auto_routes_each_batch_size_to_the_quickest(bundle, monkeypatch):
    monkeypatch.setattr(
        Network, "time", lambda _, runner, rows: rows if runner.name == "cpu" else 100 + rows / 10
    )
    network = Network(bundle, "auto")
    network.admit(Pretend(bundle))
    assert list(network.status()["routes"].values()) == ["cpu", "cpu", "cuda", "cuda"]


@pytest.mark.skipif(is_installed("cuda"), reason="needs an onnxruntime without CUDA")
@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
def test_a_named_device_that_is_unusable_is_an_error(bundle, device):
    with pytest.raises(UserError, match=rf"`device: {device}` cannot be used.*koopline\[gpu\]"):
        Network(bundle, device)


@pytest.mark.skipif(is_installed("tensorrt"), reason="needs an onnxruntime without TensorRT")
def test_a_failed_engine_build_reports_its_reason_and_counts_as_unbuilt(bundle, tmp_path):
    with pytest.raises(Unusable, match="built without it"):
        engine_cache.build(graphs(bundle), tmp_path / "cache")
    assert not engine_cache.is_built(tmp_path / "cache")


def test_bench_prints_a_row_for_each_batch_size(tmp_path, seals_model):
    printed = command("koopline-edge", "bench", DaemonProcess(tmp_path, seals_model, 1883).site_file).stdout
    assert [int(row.split()[1]) for row in printed.splitlines() if row.startswith("cpu")] == [
        1,
        32,
        256,
        2048,
    ]


@pytest.mark.timeout(1800)
@pytest.mark.parametrize("device", ["cuda", "tensorrt"])
def test_a_real_gpu_gives_the_cpus_estimates(bundle, tmp_path, device):
    try:
        network = Network(bundle, device, tmp_path)
    except UserError as reason:
        pytest.skip(f"no usable GPU: {reason}")
    if network.building:
        network.building.join()
    assert network.provider == device, network.problems
    batch = parts(bundle, 3000)
    np.testing.assert_allclose(network.run_line(batch), Network(bundle, "cpu").run_line(batch), rtol=1e-4)
