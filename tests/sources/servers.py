"""OPC UA servers on loopback, a relay that can delay or cut their connections, and a reader to watch."""

import asyncio
import json
import shutil
from contextlib import asynccontextmanager, suppress
from datetime import datetime, timedelta, timezone
from pathlib import Path

import pytest
from asyncua import Server, ua

from koopline_edge.config.line import Line
from koopline_edge.config.sources import OpcUaSource
from koopline_edge.connectors.opcua import OpcUaReader
from koopline_edge.events import Samples, SourceState
from tests.support.waiting import free_port

NODE_FOLDER = Path(__file__).parent / "node"
START = datetime(2026, 3, 1, tzinfo=timezone.utc)
START_MICROS = int(START.timestamp()) * 1_000_000

LINE = Line.model_validate(
    {
        "name": "press",
        "stages": [
            {
                "name": "press",
                "signals": {"Force": {}, "Speed": {}, "Supplier": {"categorical": True}},
                "quality": {"Width": {}},
            }
        ],
    }
)


def wide_line(count):
    return Line.model_validate(
        {"name": "wide", "stages": [{"name": "only", "signals": {f"T{n}": {} for n in range(count)}}]}
    )


async def until(condition, seconds=60):
    deadline = asyncio.get_running_loop().time() + seconds
    while not condition():
        assert asyncio.get_running_loop().time() < deadline, "what was waited for never happened"
        await asyncio.sleep(0.01)


class Plc:
    """asyncua's server. Each machine is a namespace and a folder, and its variables have string ids."""

    def __init__(self, port=None, **options):
        self.port = port or free_port()
        self.url = f"opc.tcp://127.0.0.1:{self.port}"
        self.server = Server(**options)

    async def prepare(self):
        await self.server.init()
        self.server.set_endpoint(self.url)
        self.server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
        return self

    async def machine(self, name, **values):
        machine = Machine(self.server, name, await self.server.register_namespace(f"urn:plant:{name}"))
        machine.folder = await self.server.nodes.objects.add_object(machine.namespace, name)
        for variable, value in values.items():
            await machine.add(variable, value)
        return machine


class Machine:
    def __init__(self, server, name, namespace):
        self.server, self.name, self.namespace = server, name, namespace

    def address(self, variable):
        return f"nsu=urn:plant:{self.name};s={variable}"

    def node(self, variable):
        return self.server.get_node(ua.NodeId(variable, self.namespace))

    async def add(self, variable, value):
        name = ua.QualifiedName(variable, self.namespace)
        await self.folder.add_variable(self.node(variable).nodeid, name, value)
        await self.write(variable, value, 0)

    async def write(self, variable, value, second, status=ua.StatusCodes.Good):
        moment = START + timedelta(seconds=second)
        variant = value if isinstance(value, ua.Variant) else ua.Variant(value)
        data = ua.DataValue(variant, ua.StatusCode(status), SourceTimestamp=moment, ServerTimestamp=moment)
        await self.server.write_attribute_value(self.node(variable).nodeid, data)


class NodeServer:
    """npm's node-opcua, in a process of its own."""

    def __init__(self, folder):
        if not (shutil.which("node") and (NODE_FOLDER / "node_modules").is_dir()):
            pytest.skip(f"needs Node.js, and `npm install` in {NODE_FOLDER}")
        self.folder, self.port = folder, free_port()
        self.url = f"opc.tcp://127.0.0.1:{self.port}"

    @asynccontextmanager
    async def running(self, namespaces, **settings):
        settings |= {"port": self.port, "folder": str(self.folder), "namespaces": namespaces}
        pipe = asyncio.subprocess.PIPE
        self._process = await asyncio.create_subprocess_exec(
            "node", NODE_FOLDER / "server.js", json.dumps(settings), stdin=pipe, stdout=pipe
        )
        try:
            while (line := await self._process.stdout.readline()) != b"ready\n":
                assert line, "node-opcua did not start"
            yield self
        finally:
            with suppress(ProcessLookupError):
                self._process.kill()
            await self._process.communicate()

    def write(self, changes):
        rows = [(name, value, START_MICROS // 1000 + 1000 * second) for name, value, second in changes]
        self._process.stdin.write(json.dumps(rows).encode() + b"\n")


class Relay:
    """Stands between the client and a server. It keeps what the client sent, and can hold up the answers."""

    def __init__(self, port):
        self._target = port
        self._writers = []
        self.sent = bytearray()
        self.flowing = asyncio.Event()
        self.flowing.set()

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"opc.tcp://127.0.0.1:{self._listener.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._listener.close()
        self.flowing.set()
        self.cut()

    def cut(self):
        for writer in self._writers:
            writer.close()

    async def _serve(self, from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", self._target)
        self._writers += [to_client, to_server]
        await asyncio.gather(
            self._copy(from_client, to_server, True), self._copy(from_server, to_client, False)
        )

    async def _copy(self, reader, writer, is_request):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                if is_request:
                    self.sent += data
                else:
                    await self.flowing.wait()
                writer.write(data)
        writer.close()


class Watched:
    """A running reader and all that it has emitted."""

    def __init__(self, url, tags, line=LINE, **settings):
        self.line, self.events = line, []
        self.source = OpcUaSource.model_validate({"opcua": url, "tags": tags, "interval": 0.02, **settings})
        self.reader = OpcUaReader(self.source, line, self.events.append)

    async def __aenter__(self):
        self._task = asyncio.create_task(self.reader.run())
        return self

    async def __aexit__(self, *_):
        self._task.cancel()
        with suppress(asyncio.CancelledError):
            await self._task

    @property
    def samples(self):
        return [event for event in self.events if isinstance(event, Samples)]

    def states(self, source=None):
        name = source or self.source.name
        return [event for event in self.events if isinstance(event, SourceState) and event.source == name]

    def values(self, name):
        tag = self.line.tags[name]
        return [
            samples.labels.get(value, value)
            for samples in self.samples
            for value in samples.value[samples.tag == tag].tolist()
        ]

    def problem(self, name=None):
        status = self.reader.status()
        return (status["tag_problems"].get(name) if name else status["problem"]) or ""

    async def sees(self, name, value):
        await until(lambda: self.values(name)[-1:] == [value])
