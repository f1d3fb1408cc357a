"""Runs the ONNX graphs of a bundle, one for each stage.

A stage's graph takes its features and the upstream latent state. It gives the stage's quality estimates and
its own latent state, which is affine in the upstream one (Eq. 10 of the stochastic deep Koopman paper).
"""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import onnxruntime

from koopline_edge.arrays import Floats
from koopline_edge.errors import UserError
from koopline_edge.estimation.bundle import Bundle

Device = Literal["auto", "cpu", "cuda"]

_CPU = "CPUExecutionProvider"
_CUDA = "CUDAExecutionProvider"
_FATAL_ONLY = 4


def graph_name(stage: int) -> str:
    return f"stage{stage}"


class Network:
    def __init__(self, bundle: Bundle, device: Device = "auto") -> None:
        stages = bundle.line.stages
        self._sessions = [_open(bundle.graphs[graph_name(stage)], device) for stage in range(len(stages))]
        self._has_quality = [bool(stage.quality) for stage in stages]
        # The session is asked, since onnxruntime lists CUDA even where it then falls back to the CPU.
        self.provider: str = self._sessions[0].get_providers()[0]
        if device == "cuda" and self.provider != _CUDA:
            raise UserError(
                "The device is set to cuda, but onnxruntime cannot use it. Install koopline[gpu] without "
                "koopline[cpu] and check the driver, or set the device to auto."
            )
        # For each stage after the first: the Koopman eigenvalues of the mean, with every signal at its usual value.
        self.eigenvalues: list[Floats] = bundle.sections["network"]["eigenvalues"]

    def run(self, stage: int, features: Floats, upstream: Floats | None) -> tuple[Floats, Floats]:
        """The stage's quality estimates, in their own units, and its latent state."""
        rows, views, signals = features.shape
        # A graph's input cannot be empty, so a stage without signals is given one column that it ignores.
        flat = features.reshape(rows, views * signals) if signals else np.zeros((rows, 1))
        inputs = {"features": np.ascontiguousarray(flat, np.float32)}
        if stage:
            inputs["upstream"] = np.ascontiguousarray(upstream, np.float32)
        latent, *quality = self._sessions[stage].run(None, inputs)
        return quality[0] if self._has_quality[stage] else np.empty((rows, 0), np.float32), latent

    def run_line(
        self, features: Sequence[Floats], first_stage: int = 0, upstream: Floats | None = None
    ) -> Floats:
        """The estimates of successive stages side by side. `features` begins with those of `first_stage`."""
        estimates = []
        for stage, own in enumerate(features, first_stage):
            quality, upstream = self.run(stage, own, upstream)
            estimates.append(quality)
        return np.concatenate(estimates, axis=1)


def _open(graph: bytes, device: Device) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    # The graphs are too small to gain from threads, and idle ones spin.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = _FATAL_ONLY
    providers: list[str | tuple[str, dict[str, int]]] = [_CPU]
    if device != "cpu" and _CUDA in onnxruntime.get_available_providers():
        # TF32 would round products to three digits, and the GPU's estimates would differ from the CPU's.
        providers.insert(0, (_CUDA, {"use_tf32": 0}))
    try:
        return onnxruntime.InferenceSession(graph, options, providers, enable_fallback=False)
    # onnxruntime's errors share no base class.
    except Exception as error:
        if device == "auto" and len(providers) > 1:
            return _open(graph, "cpu")
        raise UserError(f"onnxruntime cannot load the model ({error}). Copy or train it again.") from None
