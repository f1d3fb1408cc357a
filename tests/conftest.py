import pytest

import koopline_edge  # noqa: F401  (turns onnxruntime's telemetry off before any test loads it)
from tests.support.broker import Mosquitto


@pytest.fixture
def mosquitto(tmp_path):
    with Mosquitto(tmp_path) as broker:
        yield broker
