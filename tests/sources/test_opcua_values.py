import asyncio
from datetime import timedelta

import numpy as np
import pytest
from asyncua import ua

from koopline_edge.config.sources import OpcUaSource
from koopline_edge.connectors.opcua.values import Changes, watches_of
from koopline_edge.events import BAD
from tests.sources.servers import LINE, START, START_MICROS, Watched, until, wide_line

BOTH_WAYS = pytest.mark.parametrize("way", [{}, {"poll": 0.02}], ids=["subscribed", "polled"])


@BOTH_WAYS
async def test_the_first_value_is_initial_and_keeps_its_old_source_time(plc, press, way):
    async with Watched(plc.url, {"Force": press.address("Force")}, **way) as watched:
        await watched.sees("Force", 1.0)
        await press.write("Force", 5.0, 7)
        await watched.sees("Force", 5.0)
    first, second = watched.samples
    assert (first.initial, first.time.tolist()) == (True, [START_MICROS])
    assert (second.initial, second.time.tolist()) == (False, [START_MICROS + 7_000_000])
    assert watched.events[0].up and watched.events[0].tags == [LINE.tags["Force"]]


async def test_a_tag_that_never_changes_does_not_make_its_source_look_dead(plc, press):
    async with Watched(plc.url, {"Force": press.address("Force")}, timeout=2) as watched:
        await watched.sees("Force", 1.0)
        await asyncio.sleep(3.5)
    assert [state.up for state in watched.states()] == [True]
    assert watched.values("Force") == [1.0]


async def test_thousands_of_changes_between_two_publishes_all_come_as_one_event_in_time_order(plc):
    line = wide_line(20)
    machine = await plc.machine("burst", **dict.fromkeys(line.tags, 0.0))
    async with Watched(plc.url, {name: machine.address(name) for name in line.tags}, line) as watched:
        await watched.sees("T19", 0.0)
        for second in range(1, 301):
            for name in line.tags:
                await machine.write(name, float(second), second)
        await watched.sees("T19", 300.0)
    (burst,) = [samples for samples in watched.samples if not samples.initial]
    assert burst.value.tolist() == np.repeat(np.arange(1.0, 301), 20).tolist()
    assert (np.diff(burst.time) >= 0).all()


@BOTH_WAYS
@pytest.mark.parametrize("status", ["BadSensorFailure", "UncertainLastUsableValue"])
async def test_a_value_is_bad_for_as_long_as_its_status_is_not_good(plc, press, way, status):
    async with Watched(plc.url, {"Force": press.address("Force")}, **way) as watched:
        await watched.sees("Force", 1.0)
        await press.write("Force", 1.0, 1, getattr(ua.StatusCodes, status))
        await watched.sees("Force", BAD)
        assert status in watched.problem("Force")
        await press.write("Force", 1.0, 2)
        await watched.sees("Force", 1.0)
        assert not watched.problem("Force")


@BOTH_WAYS
async def test_an_array_element_is_sent_only_when_it_changes_itself(plc, press, way):
    await press.add("Zones", [1.0, 2.0, 3.0])
    node = press.address("Zones")
    tags = {
        "Force": {"node": node, "index": 0},
        "Width": {"node": node, "index": 2, "scale": 10, "offset": 1},
    }
    async with Watched(plc.url, tags, **way) as watched:
        await watched.sees("Width", 31.0)
        await press.write("Zones", [9.0, 2.0, 3.0], 1)
        await watched.sees("Force", 9.0)
        assert watched.values("Width") == [31.0]
        await press.write("Zones", [9.0], 2)
        await watched.sees("Width", BAD)
        assert "no element 2" in watched.problem("Width")


@pytest.mark.parametrize(
    ("tag", "given", "expected"),
    [
        ("Force", True, 1.0),
        ("Force", ua.Variant(-7, ua.VariantType.Int16), -7.0),
        ("Force", ua.Variant(-999.9, ua.VariantType.Float), -999.9),
        ("Force", "12.5", 12.5),
        ("Force", "off line", BAD),
        ("Force", float("nan"), BAD),
        ("Force", [1.0, 2.0], BAD),
        ("Supplier", " Acme ", "Acme"),
        ("Supplier", 25.0, "25"),
        ("Supplier", ua.Variant(2**60 + 1, ua.VariantType.Int64), str(2**60 + 1)),
        ("Supplier", ua.LocalizedText("Grün"), "Grün"),
    ],
)
async def test_each_type_becomes_the_right_amount_or_label(plc, press, tag, given, expected):
    await press.add("Typed", given)
    async with Watched(plc.url, {tag: press.address("Typed")}) as watched:
        await until(lambda: watched.samples)
    assert watched.values(tag) == [expected]


@pytest.mark.parametrize(("repeats", "widths"), [(False, [13.0, 14.0]), (True, [13.0, 13.0, 14.0])])
async def test_a_restamped_reading_counts_again_only_where_the_site_says_so(plc, press, repeats, widths):
    tags = {name: press.address(name) for name in ("Force", "Width")}
    async with Watched(plc.url, tags, repeats=repeats) as watched:
        await watched.sees("Width", 13.0)
        await press.write("Force", 1.0, 1)
        await press.write("Width", 13.0, 1)
        await press.write("Width", 14.0, 2)
        await watched.sees("Width", 14.0)
    assert (watched.values("Width"), watched.values("Force")) == (widths, [1.0])


async def test_a_node_is_found_by_its_browse_path(plc, press):
    await press.add("Flow l/min & more", 4.0)
    tags = {"Force": f"/Objects/{press.name}/Force", "Speed": f"/{press.name}/Flow l&/min && more"}
    async with Watched(plc.url, tags) as watched:
        await watched.sees("Force", 1.0)
        await watched.sees("Speed", 4.0)


async def test_a_path_that_fits_two_nodes_is_reported_and_not_guessed(plc, press):
    await press.folder.add_variable(ua.NodeId("Twin", 1), ua.QualifiedName("Force", 1), 99.0)
    async with Watched(plc.url, {"Force": f"/{press.name}/Force"}) as watched:
        await until(lambda: "2 nodes are called Force" in watched.problem("Force"))
    assert not watched.samples


def test_a_bad_status_that_carries_the_last_good_value_and_its_time_is_bad_from_the_servers_time():
    (watch,) = watches_of(OpcUaSource(opcua="opc.tcp://127.0.0.1", tags={"Force": "i=1"}), LINE)
    changes, failed = Changes(LINE), ua.StatusCode(ua.StatusCodes.BadNoCommunication)
    changes.take(watch, ua.DataValue(ua.Variant(4.0), SourceTimestamp=START))
    changes.take(watch, ua.DataValue(ua.Variant(4.0), failed, START, START + timedelta(seconds=9)))
    _, later = changes.drain()
    assert (later.value.tolist(), later.time.tolist()) == ([BAD], [START_MICROS + 9_000_000])
