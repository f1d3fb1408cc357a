"""Builds TensorRT engines in another process, so that neither the minutes it takes nor a crash touch the line."""

import multiprocessing
import os
import shutil
from pathlib import Path

import onnxruntime

from koopline_edge.estimation.runners import Unusable, open_on_gpu

_BUILT = "built"
_FAILURE = "failure"


def cache_for(folder: Path, model: str) -> Path:
    """An engine suits one model and one onnxruntime. TensorRT itself tells GPUs apart."""
    return folder / f"{model}-{onnxruntime.__version__}"


def is_built(cache: Path) -> bool:
    return (cache / _BUILT).exists()


def discard(cache: Path) -> None:
    shutil.rmtree(cache, ignore_errors=True)


def build(graphs: list[bytes], cache: Path) -> None:
    """Waits for the build, so call it on a thread of its own."""
    discard(cache)
    try:
        cache.mkdir(parents=True)
    except OSError as error:
        raise Unusable(f"its engines cannot be kept in {cache}: {error.strerror}") from None
    builder = multiprocessing.get_context("spawn").Process(
        target=_build_here, args=(graphs, cache), daemon=True
    )
    builder.start()
    builder.join()
    if not is_built(cache):
        failure = cache / _FAILURE
        raise Unusable(
            failure.read_text() if failure.exists() else f"its build ended with code {builder.exitcode}"
        )


def _build_here(graphs: list[bytes], cache: Path) -> None:
    os.nice(10)
    try:
        open_on_gpu("tensorrt", graphs, cache)
    except Unusable as reason:
        (cache / _FAILURE).write_text(str(reason))
    else:
        (cache / _BUILT).touch()
