import subprocess
import sys

import pytest

from koopline_edge.config.site import read_site
from koopline_edge.errors import UserError
from tests.sources.servers import LINE

SITE = "model: model.koop\nstate: state\nmqtt: {}\nsources:\n"


def site_with(tmp_path, sources):
    (tmp_path / "site.yaml").write_text(SITE + sources)
    return read_site(tmp_path / "site.yaml")


@pytest.mark.parametrize(
    ("source", "remedy"),
    [
        ("{opcua: 'opc.tcp://plc1:4840', tags: {Force: i=1}}", "insecure: true"),
        ("{opcua: 'plc1:4840', tags: {Force: i=1}}", "opc.tcp://host:4840"),
        ("{opcua: 'opc.tcp://me:swordfish@localhost', tags: {Force: i=1}}", "keep the login out"),
        (
            "{opcua: 'opc.tcp://localhost', username: me, password: swordfish, tags: {Force: i=1}}",
            "env: NAME",
        ),
        ("{opcua: 'opc.tcp://plc1', certificate: a, key: b, tags: {Force: i=1}}", "Add `trust:`"),
        ("{opcua: 'opc.tcp://localhost', tags: {Force: DB10.Force}}", "nsu=<namespace URI>"),
        ("{opcua: 'opc.tcp://localhost', tags: {Force: {node: i=1, scale: 0}}}", "scale of 0"),
        ("{mqtt: 'plant/#/oven', tags: {Force: {}}}", "# comes alone"),
        ("{mqtt: 'plant/+', tags: {Force: office/force}}", "within plant/+"),
        ("{mqtt: plant, each: values, tags: {Force: {}}}", "`key:`"),
        ("{mqtt: plant, tags: {Force: {pth: a}}}", "Did you mean path?"),
        ("{modbus: plc1}", "a source starts with"),
    ],
)
def test_a_wrong_source_is_refused_with_its_line_and_remedy_and_no_secret(tmp_path, source, remedy):
    with pytest.raises(UserError) as refusal:
        site_with(tmp_path, f"  - {source}\n")
    assert "line 5" in str(refusal.value) and remedy in str(refusal.value)
    assert "swordfish" not in str(refusal.value)


@pytest.mark.parametrize(
    ("sources", "problem"),
    [
        ("  - {mqtt: a, tags: {Force: {}}}\n  - {mqtt: b, tags: {Force: {}}}\n", "source 1 has this tag too"),
        ("  - {mqtt: a, tags: {Supplier: {scale: 2}}}\n", "an id or a category"),
        ("  - {mqtt: a, tags: {Forse: {}}}\n", "Did you mean Force"),
    ],
)
def test_sources_must_agree_with_the_line(tmp_path, sources, problem):
    with pytest.raises(UserError, match=problem):
        site_with(tmp_path, sources).fit(LINE)


def test_the_standard_port_is_filled_in_and_an_unsecured_connection_can_be_allowed(tmp_path):
    site = site_with(tmp_path, "  - {opcua: 'opc.tcp://plc1/UA', insecure: true, tags: {Force: i=1}}\n")
    assert site.sources[0].opcua == "opc.tcp://plc1:4840/UA"


def test_a_site_without_opc_ua_does_not_load_asyncua():
    modules = "config.site", "connectors.mqtt_tags", "discovery.probe", "commands.browse"
    code = "".join(f"import koopline_edge.{name}; " for name in modules) + "import sys; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "koopline_edge.discovery.probe" in loaded and "asyncua" not in loaded
