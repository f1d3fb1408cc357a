"""Each parser that the project wrote, as a function of bytes that may raise only its own kind of refusal.

An entry returns that function and some sound inputs. It imports late, so that the fuzzer can instrument the code.
"""

import io
import json
import zipfile
from contextlib import suppress
from hashlib import sha256

LINE = b"""name: l
time: time
part: serial
product: Recipe
stages:
  - name: press
    signals: {Force: {role: control, min: 1, max: 9, settle: 2s, setpoint: ForceSP}, Heat: {aggregate: max}}
    quality: {Width: {target: 2, lower: 1, upper: 3, missing: [0]}}
  - name: oven
    signals: {Air: {role: noise}}
"""
TRACKED_LINE = LINE.replace(b"name: press", b"name: press\n    track: {id: Id, done: Count}").replace(
    b"name: oven", b"name: oven\n    track: {after: 45s}"
)
SITE = b"""model: m.koop
state: state
mqtt: {host: 127.0.0.1, port: 1883, username: u, password: {env: P}, tls: {ca: ca.pem}}
storage: {max_size: 5MB, keep: 1d}
overrides: {Width: {upper: 4}}
sources:
  - opcua: opc.tcp://127.0.0.1:4840
    tags: {Air: "nsu=urn:plant;s=DB10.Air"}
  - mqtt: plant/press
    tags: {Force: {path: "data.zones[1].force", scale: 0.1}, Heat: {path: heat}}
"""


def _loaded(folder, name, content):
    from koopline_edge.config.line import Line
    from koopline_edge.config.loading import load
    from koopline_edge.config.site import Site

    (folder / name).write_bytes(content)
    return load(folder / name, Site if name == "site.yaml" else Line)


def _refusing(parse):
    from koopline_edge.errors import UserError

    def parse_or_refuse(data):
        with suppress(UserError):
            parse(data)

    return parse_or_refuse


def line_file(folder):
    return _refusing(lambda data: _loaded(folder, "line.yaml", data).tags), [LINE, TRACKED_LINE]


def site_file(folder):
    line = _loaded(folder, "line.yaml", LINE)
    return _refusing(lambda data: _loaded(folder, "site.yaml", data).fit(line)), [SITE]


def _through_tracking(folder, topic, line_text):
    from koopline_edge.daemon.intake import Intake
    from koopline_edge.store.journal import decode_events, encode_events
    from koopline_edge.tracking import Tracker

    line, site = _loaded(folder, "line.yaml", line_text), _loaded(folder, "site.yaml", SITE)

    def parse(data):
        intake, tracker = Intake(site, line, 0), Tracker(line)
        for payload in data.split(b"\n"):
            intake.message(topic, payload, False)
        for events in intake.take():
            tracker.process(decode_events(encode_events(events)))
        tracker.finish()

    return parse


def stage_messages(folder):
    by_part = (
        b'{"part": "A", "time": "2027-01-02T10:00:00Z", "values": {"Force": 1, "Recipe": "r", "Width": 2}}'
    )
    by_tags = (
        b'[{"time": 1798884000, "values": {"Id": "A", "Count": 1, "Heat": 1}}, {"values": {"Count": 2}}]'
    )
    return _through_tracking(folder, "koopline/l/in/press", TRACKED_LINE), [
        by_part,
        by_tags,
        by_part + b"\n" + by_tags,
    ]


def tag_messages(folder):
    return _through_tracking(folder, "plant/press", LINE), [
        b'{"heat": 3, "data": {"zones": [{}, {"force": "5"}]}}'
    ]


def mqtt_packets(folder):
    from koopline_edge.connectors import mqtt_packets as packets

    def parse(data):
        with suppress(packets.BadPacket):
            for place in packets.split(data)[0]:
                packets.read_publish(data, *place, len(data) % 2 == 0)

    return parse, [packets.publish("a/b", b"{}", 7, retain=True, version_5=True, seconds_left=3)]


def sparkplug_payloads(folder):
    from koopline_edge.config.sources import SparkplugSource
    from koopline_edge.connectors.sparkplug.follower import Follower
    from koopline_edge.connectors.sparkplug.payloads import Payload
    from koopline_edge.tracking import Tracker

    line = _loaded(folder, "line.yaml", LINE)
    source = SparkplugSource(sparkplug="g/n", tags={"Force": "M/F", "Recipe": "R", "Width": "W"})
    motor = {"metrics": [{"name": b"F", "datatype": 2, "int_value": 5}]}
    quality = {"keys": [b"Quality"], "values": [{"int_value": 192}]}
    metrics = [
        {"name": b"M", "alias": 1, "template_value": motor},
        {"name": b"R", "alias": 2, "string_value": b"r", "timestamp": 1798884000000},
        {"name": b"W", "alias": 3, "float_value": 2.5, "properties": quality},
    ]
    birth = Payload(seq=0, metrics=metrics).SerializeToString()

    def parse(data):
        follower, tracker = Follower([source], line), Tracker(line)
        for kind, payload in (("NBIRTH", birth), ("NDATA", data), ("NBIRTH", data), ("NDEATH", data)):
            follower.hear(f"spBv1.0/g/{kind}/n", payload, False, 0)
        tracker.process(follower.take())
        tracker.finish()

    by_alias = [{**metric, "name": None} for metric in metrics]
    return parse, [birth, Payload(seq=1, metrics=by_alias).SerializeToString()]


def bundle(folder):
    from koopline_edge.estimation.bundle import Bundle, read_bundle, write_bundle

    path = folder / "model.koop"
    model = Bundle(_loaded(folder, "line.yaml", LINE), {"stage0": b"graph"}, {"usual": {"mean": [1.0]}})
    write_bundle(model, path)
    examples = [path.read_bytes(), model.manifest, model.entries()["sections/usual.msgpack"]]

    def parse(data):
        # A checksum would stop nearly every change to the zip, so the bytes also stand in for what is inside it.
        manifest = json.loads(model.manifest) | {
            "sha256": {"sections/usual.msgpack": sha256(data).hexdigest()}
        }
        inside = {
            "manifest.json": data if data[:1] == b"{" else json.dumps(manifest),
            "sections/usual.msgpack": data,
        }
        packed = io.BytesIO()
        with zipfile.ZipFile(packed, "w") as archive:
            for name, content in inside.items():
                archive.writestr(name, content)
        path.write_bytes(data if data[:2] == b"PK" else packed.getvalue())
        read_bundle(path)

    return _refusing(parse), examples


def history(folder):
    from koopline_trainer.history import read_history

    line, path = _loaded(folder, "line.yaml", LINE), folder / "history.csv"

    def parse(data):
        path.write_bytes(data)
        list(read_history(line, [path], need_quality=False).events())

    wide = b"time,serial,Recipe,Force,Heat,Air,Width\n"
    wide += b"2027-01-02 10:00:00,A,r,1.5,2,3,2\n2027-01-02 10:00:01,B,r,Bad,2,3,\n"
    long = b"tag;time;value\n" + b"".join(b"%s;13.01.2027 10:00;1,5\n" % tag.encode() for tag in line.tags)
    return _refusing(parse), [wide, long, b"Report\n\n" + wide.replace(b",", b"\t")]


PARSERS = {
    parser.__name__: parser
    for parser in (
        line_file,
        site_file,
        stage_messages,
        tag_messages,
        mqtt_packets,
        sparkplug_payloads,
        bundle,
        history,
    )
}
