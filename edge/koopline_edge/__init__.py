"""The part of Koopline that runs on the box. It never imports torch or the trainer."""

import os

# onnxruntime reads this once, when first imported, and otherwise sends telemetry.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
