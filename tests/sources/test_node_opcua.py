"""The reader against a server from another stack, which enforces its limits and checks certificates."""

import shutil

from koopline_edge.commands.certificate import certificate
from tests.sources.servers import LINE, NodeServer, Watched, until, wide_line


async def test_values_survive_a_restart_with_reordered_namespaces_and_an_overflow_is_a_gap(tmp_path):
    server = NodeServer(tmp_path)
    tags = {
        "Force": "nsu=urn:plant:press;s=Value",
        "Speed": "/oven/Value",
        "Width": {"node": "nsu=urn:plant:press;s=Zones", "index": 1},
    }
    async with Watched(server.url, tags, queue=200) as watched:
        async with server.running(
            {"urn:plant:press": {"Value": 0, "Zones": [1, 2]}, "urn:plant:oven": {"Value": 500}}
        ):
            await watched.sees("Force", 0.0)
            await watched.sees("Width", 2.0)
            server.write([("press.Value", second, second) for second in range(1, 151)])
            await watched.sees("Force", 150.0)
            assert watched.values("Force") == list(range(151))
            assert watched.reader.status()["gaps"] == 0

            server.write([("press.Value", second, second) for second in range(151, 501)])
            await watched.sees("Force", 500.0)
            force = [LINE.tags["Force"]]
            assert [(state.up, state.tags) for state in watched.states()[-2:]] == [
                (False, force),
                (True, force),
            ]
        async with server.running({"urn:plant:oven": {"Value": 600}, "urn:plant:press": {"Value": -1}}):
            await watched.sees("Force", -1.0)
            await watched.sees("Speed", 600.0)
            assert "BadNodeIdUnknown" in watched.problem("Width")
    assert watched.values("Speed") == [500.0, 600.0]
    assert 600.0 not in watched.values("Force")


async def test_a_small_servers_limits_are_kept_when_subscribing_and_polling(tmp_path):
    server, line = NodeServer(tmp_path), wide_line(90)
    limits = {"maxNodesPerRead": 7, "maxMonitoredItemsPerCall": 9}
    capabilities = {"operationLimits": limits, "maxMonitoredItemsPerSubscription": 40}
    values = {name: float(number) for name, number in line.tags.items()}
    async with server.running({"urn:plant:press": values}, capabilities=capabilities):
        for way in ({}, {"poll": 0.05}):
            async with Watched(
                server.url, {name: f"/press/{name}" for name in values}, line, **way
            ) as watched:
                await until(lambda: watched.reader.status()["values"] == len(values))
            assert {name: watched.values(name)[0] for name in values} == values


async def test_the_commands_certificate_and_a_password_get_in_once_both_sides_trust(tmp_path, monkeypatch):
    server, own = NodeServer(tmp_path), tmp_path / "koopline"
    certificate(own, "box", 1)
    monkeypatch.setenv("PLC_PASSWORD", "swordfish")
    login = {"username": "koopline", "password": {"env": "PLC_PASSWORD"}}
    security = {"certificate": own / "koopline.der", "key": own / "koopline.key", "trust": own / "trusted"}
    namespaces = {"urn:plant:press": {"Force": 3}}
    async with (
        server.running(namespaces, policy="Basic256Sha256", password="swordfish"),
        Watched(server.url, {"Force": "/press/Force"}, **security, **login) as watched,
    ):
        await until(lambda: "is not trusted" in watched.problem())
        shutil.move(next((own / "trusted/rejected").iterdir()), own / "trusted")
        await until(lambda: "Add Koopline's certificate" in watched.problem())
        shutil.move(next((tmp_path / "server/rejected").iterdir()), tmp_path / "server/trusted/certs")
        await watched.sees("Force", 3.0)
        async with Watched(server.url, {"Force": "/press/Force"}) as plain:
            await until(lambda: "koopline-edge certificate" in plain.problem())
