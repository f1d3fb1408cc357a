import asyncio
import logging
from importlib.metadata import version

import pytest
from asyncua import ua

from koopline_edge.events import SourceState
from tests.sources.servers import LINE, Plc, Relay, Watched, until, wide_line


def subscriptions(plc):
    return plc.server.iserver.subscription_service.subscriptions


def ups(watched):
    return [state.up for state in watched.states()]


async def test_a_late_server_that_restarts_with_its_namespaces_reordered_gives_each_tag_its_own_value(caplog):
    before = await Plc().prepare()
    await before.machine("press", Value=1.0, Speed=2.0)
    await before.machine("oven", Value=500.0, Speed=600.0)
    after = await Plc(before.port).prepare()
    await after.machine("oven", Value=501.0, Speed=601.0)
    press = await after.machine("press", Value=1.5)
    tags = {"Force": "nsu=urn:plant:press;s=Value", "Width": "/press/Value", "Speed": "ns=2;s=Speed"}
    async with Watched(before.url, tags) as watched:
        await until(lambda: "Cannot reach" in watched.problem())
        await asyncio.sleep(0.8)
        assert len([record for record in caplog.records if record.levelno >= logging.WARNING]) == 1
        async with before.server:
            await watched.sees("Speed", 2.0)
        async with after.server:
            await watched.sees("Force", 1.5)
            await until(lambda: "BadNodeIdUnknown" in watched.problem("Speed"))
            await press.add("Speed", 2.5)
            await watched.sees("Speed", 2.5)
            assert ups(watched)[:4] == [False, True, False, True]
    assert watched.values("Force") == watched.values("Width") == [1.0, 1.5]
    assert watched.values("Speed") == [2.0, 2.5]


@pytest.mark.parametrize("way", [{}, {"poll": 0.02}], ids=["subscribed", "polled"])
async def test_a_node_that_goes_missing_is_reported_and_retried_while_the_rest_flow(plc, press, way):
    if not way and version("asyncua").startswith("2.1."):
        pytest.skip("asyncua 2.1's server does not tell subscribers of a deleted node")
    tags = {name: press.address(name) for name in ("Force", "Speed")}
    async with Watched(plc.url, tags, **way) as watched:
        nodes = f"a node on {plc.url}"
        await watched.sees("Speed", 2.0)
        await plc.server.delete_nodes([press.node("Speed")])
        await until(lambda: [state.tags for state in watched.states(nodes) if not state.up])
        assert watched.states(nodes)[-1].tags == [LINE.tags["Speed"]]
        await press.write("Force", 3.0, 1)
        await watched.sees("Force", 3.0)
        await press.add("Speed", 4.0)
        await watched.sees("Speed", 4.0)
        await until(lambda: watched.states(nodes)[-1].up)
        assert watched.reader.status()["unusable_tags"] == 0
    assert all(ups(watched))


async def test_a_namespace_that_appears_later_is_picked_up(plc):
    async with Watched(plc.url, {"Force": "nsu=urn:plant:latecomer;s=Force"}) as watched:
        await until(lambda: "no namespace urn:plant:latecomer" in watched.problem("Force"))
        await plc.machine("latecomer", Force=8.0)
        await watched.sees("Force", 8.0)


async def test_a_cut_connection_is_a_gap_and_the_value_after_it_is_initial(plc, press):
    async with Relay(plc.port) as relay, Watched(relay.url, {"Force": press.address("Force")}) as watched:
        await watched.sees("Force", 1.0)
        relay.cut()
        await press.write("Force", 2.0, 1)
        await watched.sees("Force", 2.0)
        assert watched.reader.status()["gaps"] == 1
    assert ups(watched) == [True, False, True]
    assert [samples.initial for samples in watched.samples] == [True, True]


async def test_a_server_that_takes_over_a_second_is_not_dead(plc, press):
    async with Relay(plc.port) as relay, Watched(relay.url, {"Force": press.address("Force")}) as watched:
        await watched.sees("Force", 1.0)
        relay.flowing.clear()
        await press.write("Force", 2.0, 1)
        await asyncio.sleep(2.5)
        relay.flowing.set()
        await watched.sees("Force", 2.0)
    assert ups(watched) == [True]


async def test_a_dead_subscription_on_a_live_server_is_noticed_and_replaced(plc, press):
    earlier = set(subscriptions(plc))
    async with Watched(plc.url, {"Force": press.address("Force")}, timeout=1) as watched:
        await watched.sees("Force", 1.0)
        await subscriptions(plc)[max(set(subscriptions(plc)) - earlier)].stop()
        await press.write("Force", 2.0, 1)
        await until(lambda: "silent" in watched.problem())
        await watched.sees("Force", 2.0)


async def test_a_publish_that_never_arrived_is_a_gap(plc, press):
    async with Watched(plc.url, {"Force": press.address("Force")}) as watched:
        await watched.sees("Force", 1.0)
        subscriptions(plc)[max(subscriptions(plc))]._notification_seq += 1
        await press.write("Force", 2.0, 1)
        await watched.sees("Force", 2.0)
    assert ups(watched) == [True, False, True]


async def test_stopping_does_not_wait_for_a_server_that_hangs(plc, press):
    async with Relay(plc.port) as relay:
        watched = await Watched(relay.url, {"Force": press.address("Force")}, timeout=1000).__aenter__()
        await watched.sees("Force", 1.0)
        relay.flowing.clear()
        stopped, _ = await asyncio.wait([asyncio.create_task(watched.__aexit__())], timeout=30)
    assert stopped
    assert isinstance(watched.events[0], SourceState)


@pytest.mark.parametrize(("stated", "largest"), [(0, 100), (5000, 100), (30, 30)])
async def test_requests_stay_small_and_within_the_stated_limit(plc, monkeypatch, stated, largest):
    line = wide_line(130)
    machine = await plc.machine(f"limit{stated}", **dict.fromkeys(line.tags, 1.0))
    limit = plc.server.get_node(
        ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxMonitoredItemsPerCall
    )
    service, sizes = plc.server.iserver.subscription_service, []
    create = service.create_monitored_items

    def counting(request, *rest, **more):
        sizes.append(len(request.ItemsToCreate))
        return create(request, *rest, **more)

    monkeypatch.setattr(service, "create_monitored_items", counting)
    await limit.write_value(stated, ua.VariantType.UInt32)
    async with Watched(plc.url, {name: machine.address(name) for name in line.tags}, line) as watched:
        await watched.sees("T129", 1.0)
    await limit.write_value(0, ua.VariantType.UInt32)
    assert (max(sizes), sum(sizes)) == (largest, 130)


async def test_a_node_that_is_still_missing_after_a_reconnection_is_not_announced_as_up(plc, press):
    tags = {"Force": press.address("Force"), "Speed": press.address("Absent")}
    async with Relay(plc.port) as relay, Watched(relay.url, tags) as watched:
        await until(lambda: watched.states(f"a node on {relay.url}"))
        relay.cut()
        await until(lambda: len(watched.states(f"a node on {relay.url}")) == 2)
    assert [state.tags for state in watched.states() if state.up] == [[LINE.tags["Force"]]] * 2
