import pytest

from tests.sparkplug.peers import Peer, Tahu


@pytest.fixture(scope="session")
def tahu():
    codec = Tahu()
    with codec.process:
        yield codec


@pytest.fixture
def peer(mosquitto, tahu):
    with Peer(mosquitto.port, tahu) as client:
        yield client
