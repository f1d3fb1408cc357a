from pathlib import Path

import pytest

from koopline_edge.config.line import Line
from koopline_edge.config.loading import load
from koopline_edge.config.secrets import Secret
from koopline_edge.config.site import read_site
from koopline_edge.errors import UserError

LINE = """\
name: extruder
product: Recipe
stages:
  - name: extrusion
    signals:
      ScrewSpeed: {role: control, min: 10, max: 13, settle: 2min}
      NO:
      0103: {}
    quality:
      Width: {target: 13.0, lower: 12.8, upper: 13.2}
  - name: curing
"""
SITE = "model: model.koop\nstate: state/\nmqtt: {host: 127.0.0.1, port: 1883}\n"


def saved(folder, text, name="line.yaml", encoding="utf-8"):
    path = folder / name
    path.write_bytes(text.encode(encoding))
    return path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_line_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    line = load(saved(tmp_path, LINE.replace("\n", "\r\n"), encoding=encoding), Line)
    assert list(line.signals) == ["ScrewSpeed", "NO", "0103", "Recipe"]
    assert line.signals["ScrewSpeed"].settle == 120
    assert line.signals["Recipe"].categorical
    assert line.quality_columns == [slice(0, 1), slice(1, 1)]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        (
            "role: control",
            "rol: control",
            "line 6: stages.1.signals.ScrewSpeed.rol: unknown key. Did you mean role?",
        ),
        ("max: 13", "max: 9", "line 6: stages.1.signals.ScrewSpeed: min must be below max"),
        ("13.0", "13,0", "line 10: .*a comma has cut a number"),
        ("13.0", "13 mm", "line 10: .*without a unit"),
        ("role: control", "role:control", "line 6: .*a space after the colon"),
        ("role: control", "target: 3", "line 6: .*belongs elsewhere"),
        ("role: control", "unit: %", "line 6: '%' cannot begin .*Put quotes"),
        ("role: control", "missing: 0", "line 6: .*square brackets"),
        ("name: extruder", "name:", "line 1: name: this has no value"),
        ("product: Recipe", "time: Width", "Width is both the `time` column and"),
        ("2min", "soon", "line 6: .*a number and a unit"),
        ("upper: 13.2", "upper: 12", "line 10: .*must rise"),
        ("upper: 13.2", "upper: .nan", "line 10: .*finite"),
        ("0103", "NO", "line 8: NO is given twice"),
        ("Width", "NO", "NO is used twice"),
        ("name: curing", "name: a/b", "line 11: stages.2.name: .*MQTT topic"),
        ("name: extruder\n", "", "the key name is missing"),
        ("  - name: curing", "\t- name: curing", "line 11: .*Indent with spaces"),
        ("product: Recipe", "timezone: Berlin", "line 2: timezone: Berlin is not a time zone"),
    ],
)
def test_a_wrong_line_file_names_the_place_and_the_remedy(tmp_path, old, new, expected):
    with pytest.raises(UserError, match=r"line\.yaml.*" + expected):
        load(saved(tmp_path, LINE.replace(old, new)), Line)


@pytest.mark.parametrize(
    "text",
    [
        "a: " + "[" * 5000,
        "a: &a [*a]",
        "k0: &k0 [x, x]\n" + "".join(f"k{n}: &k{n} [{f'*k{n - 1}, ' * 9}]\n" for n in range(1, 12)),
        "# " + "x" * 5_000_000,
        "",
    ],
    ids=["deep", "circular", "exploding", "long", "empty"],
)
def test_a_file_past_the_limits_is_refused(tmp_path, text):
    with pytest.raises(UserError, match=r"line\.yaml"):
        load(saved(tmp_path, text), Line)


def test_a_site_files_paths_are_beside_it(tmp_path):
    site = read_site(saved(tmp_path, SITE, "site.yaml"))
    assert (site.model, site.state) == (tmp_path / "model.koop", tmp_path / "state")


def test_overrides_change_limits_and_locks_and_nothing_else(tmp_path):
    line = load(saved(tmp_path, LINE), Line)
    text = SITE + "overrides: {Width: {upper: 13.1, lower: null}, ScrewSpeed: {locked: true}}"
    fitted = read_site(saved(tmp_path, text, "site.yaml")).fit(line)
    width = fitted.quality["Width"]
    assert (width.lower, width.target, width.upper) == (None, 13.0, 13.1)
    assert fitted.signals["ScrewSpeed"].locked
    assert fitted.tags == line.tags


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("Widht: {upper: 1}", "no Widht. Did you mean Width?"),
        ("Width: {upper: 1}", "overrides.Width: lower, target and upper must rise"),
        ("Width: {locked: true}", "overrides.Width.locked: this key does not apply"),
    ],
)
def test_a_wrong_override_is_named(tmp_path, override, expected):
    line = load(saved(tmp_path, LINE), Line)
    with pytest.raises(UserError, match=expected):
        read_site(saved(tmp_path, SITE + f"overrides: {{{override}}}", "site.yaml")).fit(line)


def test_an_unencrypted_broker_on_another_machine_needs_an_explicit_line(tmp_path):
    remote = SITE.replace("127.0.0.1", "broker.example")
    with pytest.raises(UserError, match="insecure: true"):
        read_site(saved(tmp_path, remote, "site.yaml"))
    assert read_site(saved(tmp_path, remote.replace("port: 1883", "insecure: true"))).mqtt.address[1] == 1883
    assert read_site(saved(tmp_path, remote.replace("port: 1883", "tls: true"))).mqtt.address[1] == 8883


@pytest.mark.parametrize("password", ["hunter2", "{hunter2: 1, b: 2}", "[hunter2", "*hunter2", "!hunter2"])
def test_a_password_written_in_the_site_file_is_refused_without_being_repeated(tmp_path, password):
    text = f"model: m\nstate: s\nmqtt:\n  username: u\n  password: {password}\n"
    with pytest.raises(UserError, match="line") as refusal:
        read_site(saved(tmp_path, text, "site.yaml"))
    assert "hunter2" not in str(refusal.value).replace(str(tmp_path), "")


def test_every_example_line_file_loads():
    files = list((Path(__file__).parents[2] / "examples").glob("*/line*.yaml"))
    assert files
    assert all(load(path, Line).stages for path in files)


def test_pasted_spaces_and_leading_zeros_mean_what_they_look_like(tmp_path):
    line = load(
        saved(tmp_path, LINE.replace("min: 10", "min: 010, setpoint: 0107").replace(" ", "\xa0")), Line
    )
    assert (line.signals["ScrewSpeed"].min, line.signals["ScrewSpeed"].setpoint) == (10, "0107")


def test_a_line_file_in_place_of_a_site_file_is_named_as_such(tmp_path):
    with pytest.raises(UserError, match="is not a site file, which has model, state, mqtt"):
        read_site(saved(tmp_path, LINE))


def test_a_secret_ends_before_the_blanks_that_editors_add_and_is_not_empty(tmp_path):
    assert Secret.model_validate({"file": saved(tmp_path, "a b \r\n\r\n", "secret")}).reveal() == "a b"
    with pytest.raises(UserError, match="is empty"):
        Secret.model_validate({"file": saved(tmp_path, "\n", "secret")}).reveal()
