from contextlib import closing

import pytest

from tests.scada.node_client import NodeClient


@pytest.fixture(scope="session")
def node(tmp_path_factory):
    with closing(NodeClient(tmp_path_factory.mktemp("node-opcua"))) as client:
        yield client
