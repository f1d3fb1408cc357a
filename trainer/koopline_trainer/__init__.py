"""The part of Koopline that runs on a workstation: history, training, evaluation, design and simulation."""

import koopline_edge  # noqa: F401  (turns onnxruntime's telemetry off before anything can load it)
