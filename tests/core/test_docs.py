import re

import pytest

from scripts.reference import DOCS, pages
from tests.support.data import ROOT


def test_the_configuration_reference_is_current():
    page = DOCS / "configuration.md"
    assert page.read_text() == pages()[page], "Run: python scripts/reference.py"


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))], ids=lambda page: page.name
)
def test_every_link_leads_to_a_file(page):
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []
