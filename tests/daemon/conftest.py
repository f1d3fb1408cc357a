import pytest

from tests.support.client import Client
from tests.support.daemon import DaemonProcess
from tests.support.seals import LINE


@pytest.fixture
def plant(mosquitto):
    with Client(mosquitto.port, LINE) as client:
        yield client


@pytest.fixture
def new_daemon(tmp_path, seals_model):
    """Makes daemons that are not yet started, and kills any that a test leaves running."""
    daemons = []

    def make(port, folder="site", **site):
        daemons.append(DaemonProcess(tmp_path / folder, seals_model, port, **site))
        return daemons[-1]

    yield make
    for daemon in daemons:
        if daemon.process:
            daemon.kill()
