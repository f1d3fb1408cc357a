import pytest

from tests.support.page import CHROMIUM, chromium
from tests.web.rig import PANEL, run_into_trouble, serving


@pytest.fixture(scope="package")
def site(tmp_path_factory, seals_model):
    """Shared, so tests leave its parts and alarms as they are."""
    with serving(
        tmp_path_factory.mktemp("page"), seals_model, web={"panel": PANEL}, advice={"expires": "1h"}
    ) as site:
        yield run_into_trouble(site)


@pytest.fixture
def web(site):
    return site.web


@pytest.fixture(scope="module")
def browser():
    """For one module at a time, since its driver keeps an event loop running on this thread."""
    if not CHROMIUM:
        pytest.skip("Install Chromium, as with `apt install chromium`.")
    with chromium() as browser:
        yield browser
