"""A bundle's graphs, opened on one of onnxruntime's providers."""

import threading
from pathlib import Path
from typing import Any, Literal, Protocol

import numpy as np
import onnxruntime

from koopline_edge.arrays import Floats

Provider = Literal["cpu", "cuda", "tensorrt"]
PROVIDERS: dict[Provider, str] = {
    "cpu": "CPUExecutionProvider",
    "cuda": "CUDAExecutionProvider",
    "tensorrt": "TensorrtExecutionProvider",
}
# A GPU runs batches padded to one of these sizes, so that its buffers and its TensorRT engine have fixed bounds.
BATCH_SIZES = (1, 32, 256, 2048)
_FATAL_ONLY = 4
# More rows than this no longer fit a core's cache, and each then costs more.
_CPU_ROWS = 256


class Unusable(Exception):
    """The provider cannot run this model on this box. The text says why."""


class Runner(Protocol):
    name: Provider

    def run(self, stage: int, inputs: dict[str, Floats]) -> list[Floats]:
        """The outputs of a stage's graph: its latent state, then its quality estimates if it has any."""


class CpuRunner:
    name: Provider = "cpu"

    def __init__(self, graphs: list[bytes]) -> None:
        self.sessions = [open_session(graph, [(PROVIDERS["cpu"], {})]) for graph in graphs]
        self._outputs = [[output.name for output in session.get_outputs()] for session in self.sessions]

    def run(self, stage: int, inputs: dict[str, Floats]) -> list[Floats]:
        if len(inputs["features"]) > _CPU_ROWS:
            return _in_pieces(self, stage, inputs, _CPU_ROWS)
        outputs: list[Floats] = self.sessions[stage].run(self._outputs[stage], inputs)
        return outputs


class BoundRunner:
    """Binds inputs and outputs to buffers on the device, which every later batch of that size uses again."""

    def __init__(self, name: Provider, sessions: list[onnxruntime.InferenceSession], memory: str) -> None:
        self.name = name
        self._bindings = [
            {size: _Binding(session, size, memory) for size in BATCH_SIZES} for session in sessions
        ]

    def run(self, stage: int, inputs: dict[str, Floats]) -> list[Floats]:
        rows, most = len(inputs["features"]), BATCH_SIZES[-1]
        if rows <= most:
            return self._bindings[stage][next(size for size in BATCH_SIZES if size >= rows)].run(inputs, rows)
        return _in_pieces(self, stage, inputs, most)


def _in_pieces(runner: Runner, stage: int, inputs: dict[str, Floats], rows: int) -> list[Floats]:
    pieces = [
        runner.run(stage, {name: values[first : first + rows] for name, values in inputs.items()})
        for first in range(0, len(inputs["features"]), rows)
    ]
    return [np.concatenate(output) for output in zip(*pieces, strict=True)]


class _Binding:
    def __init__(self, session: onnxruntime.InferenceSession, size: int, memory: str) -> None:
        def buffer(table: Any) -> onnxruntime.OrtValue:
            return onnxruntime.OrtValue.ortvalue_from_shape_and_type(
                [size, table.shape[1]], np.float32, memory, 0
            )

        self._session, self._binding = session, session.io_binding()
        # The engine and the job thread share the buffers.
        self._lock = threading.Lock()
        self._inputs = {table.name: buffer(table) for table in session.get_inputs()}
        self._padded = {name: np.zeros(value.shape(), np.float32) for name, value in self._inputs.items()}
        self._outputs = {table.name: buffer(table) for table in session.get_outputs()}
        for name, value in self._inputs.items():
            self._binding.bind_ortvalue_input(name, value)
        for name, value in self._outputs.items():
            self._binding.bind_ortvalue_output(name, value)

    def run(self, inputs: dict[str, Floats], rows: int) -> list[Floats]:
        with self._lock:
            for name, values in inputs.items():
                self._padded[name][:rows] = values
                self._inputs[name].update_inplace(self._padded[name])
            self._binding.synchronize_inputs()
            self._session.run_with_iobinding(self._binding)
            self._binding.synchronize_outputs()
            return [output[:rows].copy() for output in self._binding.copy_outputs_to_cpu()]


def is_installed(provider: Provider) -> bool:
    """Whether this build of onnxruntime has the provider. It may still be unusable."""
    return PROVIDERS[provider] in onnxruntime.get_available_providers()


def open_on_gpu(provider: Provider, graphs: list[bytes], cache: Path | None) -> BoundRunner:
    """For TensorRT this builds the engines, which takes minutes, unless `cache` already has them."""
    if not is_installed(provider):
        raise Unusable("this onnxruntime was built without it. Install koopline[gpu], and not koopline[cpu]")
    # TF32 would round products to three digits, and the GPU's estimates would differ from the CPU's.
    cuda: tuple[str, dict[str, Any]] = PROVIDERS["cuda"], {"use_tf32": 0}
    sessions = []
    for stage, graph in enumerate(graphs):
        first = (
            [(PROVIDERS[provider], _engine_options(graph, stage, cache))] if provider == "tensorrt" else []
        )
        sessions.append(open_session(graph, [*first, cuda]))
    try:
        return BoundRunner(provider, sessions, "cuda")
    except Exception as error:
        raise Unusable(first_line(error)) from None


def open_session(graph: bytes, providers: list[tuple[str, dict[str, Any]]]) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # The graphs are too small to gain from threads, and idle ones spin.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    # The arena would hold on to the memory of the largest batch there ever was.
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.log_severity_level = _FATAL_ONLY
    try:
        session = onnxruntime.InferenceSession(graph, options, providers, enable_fallback=False)
    # onnxruntime's errors share no base class.
    except Exception as error:
        raise Unusable(first_line(error)) from None
    # onnxruntime lists a provider even where it then quietly takes the next, so the session is asked.
    if session.get_providers()[0] != providers[0][0]:
        raise Unusable("onnxruntime could not start it. Check the driver and the CUDA libraries")
    return session


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0].rstrip(".")


def _engine_options(graph: bytes, stage: int, cache: Path | None) -> dict[str, Any]:
    tables = CpuRunner([graph]).sessions[0].get_inputs()

    def shapes(rows: int) -> str:
        return ",".join(f"{table.name}:{rows}x{table.shape[1]}" for table in tables)

    # With all three shapes given, the engine is built when the session opens, and never again during a run.
    profile = {"min": BATCH_SIZES[0], "opt": BATCH_SIZES[-2], "max": BATCH_SIZES[-1]}
    options: dict[str, Any] = {f"trt_profile_{kind}_shapes": shapes(rows) for kind, rows in profile.items()}
    if cache:
        options |= {"trt_engine_cache_enable": True, "trt_engine_cache_path": str(cache / str(stage))}
    return options
