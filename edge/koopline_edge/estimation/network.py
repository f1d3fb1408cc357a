"""Runs the ONNX graphs of a bundle, one for each stage, on whichever provider is quickest for the batch.

A stage's graph takes its features and the upstream latent state. It gives the stage's quality estimates and
its own latent state, which is affine in the upstream one (Eq. 10 of the stochastic deep Koopman paper).
"""

import logging
import os
import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from statistics import median
from typing import Literal

import numpy as np

from koopline_edge.arrays import Floats, Plain
from koopline_edge.errors import UserError
from koopline_edge.estimation import engine_cache
from koopline_edge.estimation.bundle import Bundle
from koopline_edge.estimation.runners import (
    BATCH_SIZES,
    CpuRunner,
    Provider,
    Runner,
    Unusable,
    first_line,
    is_installed,
    open_on_gpu,
)

Device = Literal["auto", "cpu", "cuda", "tensorrt"]

_TIMED_RUNS = 7

logger = logging.getLogger(__name__)


def graph_name(stage: int) -> str:
    return f"stage{stage}"


class Network:
    def __init__(self, bundle: Bundle, device: Device = "auto", engines: Path | None = None) -> None:
        """`engines` is the folder that keeps TensorRT's engines. Without one, `auto` leaves TensorRT out."""
        self._graphs = [bundle.graphs[graph_name(stage)] for stage in range(len(bundle.line.stages))]
        self._vectors = bundle.sections["test_vectors"]
        self._quality = list(bundle.line.quality)
        self._device = device
        # For each stage after the first: the Koopman eigenvalues of the mean, with every signal at its usual value.
        self.eigenvalues: list[Floats] = bundle.sections["network"]["eigenvalues"]
        # The providers that may serve, and why any other does not.
        self.runners: dict[Provider, Runner] = {}
        self.problems: dict[Provider, str] = {}
        self.building: threading.Thread | None = None
        self._seconds: dict[Provider, list[float]] = {}
        self._routes: list[Runner] = []
        self._changing = threading.Lock()
        try:
            self.admit(CpuRunner(self._graphs))
        except Unusable as reason:
            raise UserError(
                f"onnxruntime cannot run the model: {reason}. Copy or train it again."
            ) from reason
        if device in ("cuda", "tensorrt") or (device == "auto" and is_installed("cuda")):
            self._start_gpu(engines and engine_cache.cache_for(engines, bundle.id))

    @property
    def provider(self) -> str:
        """Those in use, from the smallest batches to the largest."""
        return ", ".join(dict.fromkeys(runner.name for runner in self._routes))

    def status(self) -> Plain:
        routes = {
            f"up to {size} rows": runner.name for size, runner in zip(BATCH_SIZES, self._routes, strict=True)
        }
        return {"routes": routes, "problems": dict(self.problems)}

    def run(self, stage: int, features: Floats, upstream: Floats | None) -> tuple[Floats, Floats]:
        """The stage's quality estimates, in their own units, and its latent state."""
        runner = self._routes[bisect_left(BATCH_SIZES, len(features), hi=len(BATCH_SIZES) - 1)]
        try:
            return _run_stage(runner, stage, features, upstream)
        except Exception as error:
            if isinstance(runner, CpuRunner):
                raise
            self._withdraw(runner.name, f"it failed while serving: {first_line(error)}")
            return self.run(stage, features, upstream)

    def run_line(
        self, features: Sequence[Floats], first_stage: int = 0, upstream: Floats | None = None
    ) -> Floats:
        """The estimates of successive stages side by side. `features` begins with those of `first_stage`."""
        return _run_line(self.run, features, first_stage, upstream)

    def admit(self, runner: Runner) -> None:
        """Lets a provider serve once it has reproduced the bundle's test vectors, which also warms it up."""
        expected, allowed = self._vectors["estimates"], self._vectors["allowed"]
        for rows in [len(expected)] if isinstance(runner, CpuRunner) else BATCH_SIZES:
            picked = np.arange(rows) % len(expected)
            try:
                estimates = _run_line(
                    partial(_run_stage, runner), [own[picked] for own in self._vectors["features"]]
                )
            except Exception as error:
                raise Unusable(first_line(error)) from None
            agrees = (np.abs(estimates - expected[picked]) <= allowed[picked]).all(axis=0)
            if not agrees.all():
                raise Unusable(
                    f"its estimates of {self._quality[agrees.argmin()]} differ from the model's test vectors"
                )
        with self._changing:
            self.runners[runner.name] = runner
            self.problems.pop(runner.name, None)
            rivals = list(self.runners.values()) if self._device == "auto" and len(self.runners) > 1 else []
        timings = {rival.name: [self.time(rival, rows) for rows in BATCH_SIZES] for rival in rivals}
        with self._changing:
            self._seconds |= timings
            self._route()

    def time(self, runner: Runner, rows: int, runs: int = _TIMED_RUNS) -> float:
        """The median seconds that a batch takes through every stage."""
        features = [own[np.arange(rows) % len(own)] for own in self._vectors["features"]]
        durations = []
        for _ in range(runs):
            started = time.perf_counter()
            _run_line(partial(_run_stage, runner), features)
            durations.append(time.perf_counter() - started)
        return median(durations)

    def _route(self) -> None:
        if timed := [runner for runner in self.runners.values() if runner.name in self._seconds]:
            sizes = range(len(BATCH_SIZES))
            self._routes = [min(timed, key=lambda runner: self._seconds[runner.name][size]) for size in sizes]
        else:
            # Providers are admitted from the plainest to the one that was named.
            self._routes = [[*self.runners.values()][-1]] * len(BATCH_SIZES)

    def _withdraw(self, provider: Provider, reason: str) -> None:
        logger.error("The %s provider is not used, because %s.", provider, reason)
        with self._changing:
            self.runners.pop(provider, None)
            self.problems[provider] = reason
            self._route()

    def _start_gpu(self, cache: Path | None) -> None:
        # TensorRT has no option for this. See `open_on_gpu` for why TF32 is off.
        os.environ["NVIDIA_TF32_OVERRIDE"] = "0"
        wants_engines = self._device == "tensorrt" or (
            self._device == "auto" and cache and is_installed("tensorrt")
        )
        for provider in ("cuda", "tensorrt") if wants_engines else ("cuda",):
            try:
                self._open(provider, cache)
            except Unusable as reason:
                if self._device != "auto":
                    raise UserError(
                        f"`device: {self._device}` cannot be used: {reason}. Or set `auto`."
                    ) from None
                self._withdraw(provider, str(reason))
                return

    def _open(self, provider: Provider, cache: Path | None) -> None:
        if provider == "cuda" or cache is None or not is_installed(provider):
            self.admit(open_on_gpu(provider, self._graphs, None))
            return
        self.problems[provider] = "its engines are being prepared"
        self.building = threading.Thread(target=self._open_engines, args=(cache,), daemon=True)
        self.building.start()

    def _open_engines(self, cache: Path) -> None:
        try:
            if not engine_cache.is_built(cache):
                engine_cache.build(self._graphs, cache)
            self.admit(open_on_gpu("tensorrt", self._graphs, cache))
        except Unusable as reason:
            # Engines from another TensorRT do not load, and the next start should build new ones.
            engine_cache.discard(cache)
            self._withdraw("tensorrt", str(reason))


def _run_stage(
    runner: Runner, stage: int, features: Floats, upstream: Floats | None
) -> tuple[Floats, Floats]:
    rows, views, signals = features.shape
    # A graph's input cannot be empty, so a stage without signals is given one column that it ignores.
    flat = features.reshape(rows, views * signals) if signals else np.zeros((rows, 1))
    inputs: dict[str, Floats] = {"features": np.ascontiguousarray(flat, np.float32)}
    if stage:
        inputs["upstream"] = np.ascontiguousarray(upstream, np.float32)
    latent, *quality = runner.run(stage, inputs)
    return quality[0] if quality else np.empty((rows, 0), np.float32), latent


def _run_line(
    run: Callable[[int, Floats, Floats | None], tuple[Floats, Floats]],
    features: Sequence[Floats],
    first_stage: int = 0,
    upstream: Floats | None = None,
) -> Floats:
    estimates = []
    for stage, own in enumerate(features, first_stage):
        quality, upstream = run(stage, own, upstream)
        estimates.append(quality)
    return np.concatenate(estimates, axis=1)
