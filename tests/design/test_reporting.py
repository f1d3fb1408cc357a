import base64
from xml.etree import ElementTree

import pytest

from koopline_edge.errors import UserError
from koopline_trainer.reporting import chart_style, inline_image, new_figure, write_page

NAME = r"<script>$\cost$ 温度 & co"


@pytest.fixture
def template(tmp_path):
    path = tmp_path / "page.html"
    path.write_text(
        '{% extends "base.html" %}{% block title %}{{ name }}{% endblock %}'
        "{% block content %}{{ 123456.7 | number }} {{ 0.123456 | number }}{% endblock %}"
    )
    return path


def test_a_page_escapes_names_and_rounds_numbers(tmp_path, template):
    write_page(tmp_path / "out.html", template, name=NAME)
    page = (tmp_path / "out.html").read_text(encoding="utf-8")
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert "123,457 0.1235" in page


def test_a_page_that_cannot_be_written_names_its_path(tmp_path, template):
    with pytest.raises(UserError, match=r"out\.html: cannot write"):
        write_page(tmp_path / "absent" / "out.html", template, name=NAME)


@pytest.mark.filterwarnings("error")
def test_a_name_in_a_chart_stays_text():
    with chart_style():
        figure = new_figure()
        figure.subplots().set_xlabel(NAME)
        address = inline_image(figure)
    drawing = ElementTree.fromstring(base64.b64decode(address.partition(",")[2]))
    assert NAME in drawing.itertext()
