"""Building an OPC UA server's address space is slow, so the tests share one, and the event loop it lives on."""

import asyncio
import inspect
from itertools import count

import pytest

from tests.sources.servers import Plc

_machines = count()


@pytest.fixture(scope="package")
def loop():
    loop = asyncio.new_event_loop()
    yield loop
    for task in asyncio.all_tasks(loop):
        task.cancel()
    loop.run_until_complete(asyncio.sleep(0))
    loop.close()


@pytest.fixture(scope="package")
def plc(loop):
    plc = loop.run_until_complete(Plc().prepare())
    loop.run_until_complete(plc.server.start())
    yield plc
    loop.run_until_complete(plc.server.stop())


@pytest.fixture
def press(loop, plc):
    values = {"Force": 1.0, "Speed": 2.0, "Supplier": "Acme", "Width": 13.0}
    return loop.run_until_complete(plc.machine(f"press{next(_machines)}", **values))


@pytest.fixture(autouse=True)
def _always_a_loop(loop):
    """Puts the loop among every test's fixtures, where the hook below finds it."""


def pytest_pyfunc_call(pyfuncitem):
    test, fixtures = pyfuncitem.obj, pyfuncitem.funcargs
    if not inspect.iscoroutinefunction(test):
        return None
    arguments = {name: fixtures[name] for name in inspect.signature(test).parameters}
    fixtures["loop"].run_until_complete(test(**arguments))
    return True
