import pytest

from koopline_edge.estimation.bundle import read_bundle
from koopline_edge.estimation.model import Model
from tests.alarms.bench import Bench


@pytest.fixture(scope="session")
def model(seals_model):
    return Model(read_bundle(seals_model))


@pytest.fixture
def bench(model):
    return Bench(model)
