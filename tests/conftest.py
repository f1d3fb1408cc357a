import os
from pathlib import Path

import pytest

import koopline_edge  # noqa: F401  (turns onnxruntime's telemetry off before any test loads it)
from tests.support.broker import Mosquitto


@pytest.fixture
def mosquitto(tmp_path):
    with Mosquitto(tmp_path) as broker:
        yield broker


@pytest.fixture(scope="session")
def seals_model(tmp_path_factory):
    """A quickly trained model of the demo line, as a file."""
    if ready := os.environ.get("KOOPLINE_TEST_MODEL"):
        return Path(ready)
    from tests.support.seals import train_model

    return train_model(tmp_path_factory.mktemp("seals") / "seals.koop")


def pytest_collection_modifyitems(items):
    """The slowest files go first, so that no process is left working alone at the end."""
    items.sort(key=lambda item: item.path.parent.name not in ("end_to_end", "daemon"))
