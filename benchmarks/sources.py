"""Values taken in per CPU-second with 5,000 tags, from an OPC UA server and from an MQTT topic per tag.

The server, the broker and the publisher run in other processes, so only the reader's CPU time counts. Each
value is the number of its round, which shows any that is lost. The peers are each library used as its own
examples use it, and do no more than append each value to a list.
"""

import argparse
import asyncio
import multiprocessing
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import paho.mqtt.client as paho
import uvloop
from asyncua import Client

from koopline_edge.config.line import Line
from koopline_edge.config.mqtt import Mqtt
from koopline_edge.config.site import Site
from koopline_edge.config.sources import MqttSource, OpcUaSource
from koopline_edge.connectors.collector import Collector
from koopline_edge.connectors.mqtt import Connection
from koopline_edge.connectors.mqtt_tags import TagDecoder
from koopline_edge.connectors.mqtt_visit import visit
from koopline_edge.connectors.opcua import OpcUaReader
from koopline_edge.daemon.intake import Intake
from koopline_edge.events import BAD, Samples
from koopline_edge.times import SECOND, now
from koopline_trainer.simulator.players.moments import Moment
from koopline_trainer.simulator.players.opcua import serve, site_source
from tests.support.broker import Mosquitto

TAGS = 5000
LINE = Line.model_validate(
    {"name": "wide", "stages": [{"name": "only", "signals": {f"T{number}": {} for number in range(TAGS)}}]}
)
OPC_UA_TARGET, MQTT_TARGET = 40_000, 30_000
QUIET_SECONDS = 5.0


def run_server(pipe, rounds: int) -> None:
    async def main() -> None:
        async with serve(LINE, 0, now()) as player:
            pipe.send(player.url)
            while await asyncio.to_thread(pipe.recv):
                start = now()
                for number in range(1, rounds + 1):
                    moment = start + number * SECOND // 1000
                    await player.send(Moment(moment, moment, dict.fromkeys(LINE.tags, float(number))))
                    # Two rounds between publishes, as happens whenever a tag is faster than the interval.
                    if number % 2 == 0:
                        await asyncio.sleep(0.11)
                pipe.send("done")

    asyncio.run(main())


async def measure(pipe, received: Callable[[], int], expected: int) -> float:
    """The CPU seconds from the first change until all have come, or no more do."""
    await asyncio.sleep(1)
    started, before = time.process_time(), received()
    pipe.send(True)
    await asyncio.to_thread(pipe.recv)
    heard, count = time.monotonic(), before
    while count - before < expected and time.monotonic() - heard < QUIET_SECONDS:
        await asyncio.sleep(0.1)
        heard, count = (time.monotonic(), received()) if received() != count else (heard, count)
    return time.process_time() - started


def distinct_values(events: list) -> int:
    changes = [event for event in events if isinstance(event, Samples) and not event.initial]
    pairs = np.concatenate([np.column_stack([event.tag, event.value]) for event in changes])
    return len(np.unique(pairs[pairs[:, 1] != BAD], axis=0))


async def koopline_opc_ua(pipe, url: str, rounds: int) -> tuple[int, float]:
    events: list[object] = []
    reader = OpcUaReader(OpcUaSource.model_validate(site_source(LINE, url)), LINE, events.append)
    task = asyncio.create_task(reader.run())
    while reader.status()["values"] < TAGS:
        await asyncio.sleep(0.1)
    seconds = await measure(pipe, lambda: reader.status()["values"], TAGS * rounds)
    task.cancel()
    await asyncio.wait([task])
    return distinct_values(events), seconds


async def asyncua_subscription(pipe, url: str, rounds: int) -> tuple[int, float]:
    values = []

    class Handler:
        def datachange_notification(self, node, value, data) -> None:
            values.append((node, value))

    async with Client(url, timeout=60, watchdog_intervall=60) as client:
        nodes = [client.get_node(f"ns=2;s={name}") for name in LINE.tags]
        subscription = await client.create_subscription(100, Handler())
        await subscription.subscribe_data_change(nodes, queuesize=1000, sampling_interval=0)
        while len(values) < TAGS:
            await asyncio.sleep(0.1)
        values.clear()
        seconds = await measure(pipe, lambda: len(values), TAGS * rounds)
    return len(set(values)), seconds


def report(name: str, sent: int, received: int, seconds: float, target: int | None = None) -> None:
    goal = f"   target {target:,}, none lost" if target else ""
    print(f"{name:<46}{received / seconds:>9,.0f} values per CPU-second, {sent - received:,} lost{goal}")


def opc_ua(rounds: int) -> None:
    ours, theirs = multiprocessing.Pipe()
    server = multiprocessing.Process(target=run_server, args=(theirs, rounds), daemon=True)
    server.start()
    url, sent = ours.recv(), TAGS * rounds
    report("OPC UA, Koopline's reader", sent, *asyncio.run(koopline_opc_ua(ours, url, rounds)), OPC_UA_TARGET)
    report(
        "OPC UA, asyncua's subscription, queues of 1,000",
        sent,
        *asyncio.run(asyncua_subscription(ours, url, rounds)),
    )
    ours.send(False)
    server.join()


def run_publisher(pipe, port: int, rounds: int) -> None:
    async def main() -> None:
        async with visit(Mqtt(port=port, version="3.1.1")) as broker:
            while await asyncio.to_thread(pipe.recv):
                for number in range(1, rounds + 1):
                    for name in LINE.tags:
                        await broker.publish(f"plant/{name}", b"%d.5" % number)
                await broker.all_confirmed()
                pipe.send("done")

    asyncio.run(main())


async def koopline_mqtt(pipe, port: int, version: str, rounds: int) -> tuple[int, float]:
    """The daemon's own path from the socket to events, acknowledgements included."""
    source = {"mqtt": "plant/#", "tags": {name: f"plant/{name}" for name in LINE.tags}}
    settings = {"port": port, "version": version, "max_rate": 10**6}
    site = Site.model_validate({"model": "unused", "state": "unused", "mqtt": settings, "sources": [source]})
    intake, events = Intake(site, LINE, 0), []

    def attend() -> None:
        events.extend(event for batch in intake.take() for event in batch)
        connection.acknowledge()
        connection.flush()

    connection = Connection(site.mqtt, "reader", intake.message, attend)
    await connection.open(persistent=False)
    await connection.subscribe(intake.topics)
    pings = asyncio.create_task(connection.keep_alive())
    seconds = await measure(pipe, lambda: intake.counts["messages"], TAGS * rounds)
    connection.close()
    await pings
    return distinct_values(events), seconds


async def plain_paho(pipe, port: int, version: str, rounds: int) -> tuple[int, float]:
    values = []
    client = paho.Client(
        paho.CallbackAPIVersion.VERSION2, protocol=paho.MQTTv5 if version == "5" else paho.MQTTv311
    )
    client.on_message = lambda _, __, message: values.append((message.topic, float(message.payload)))
    client.connect("127.0.0.1", port)
    client.subscribe("plant/#", 1)
    client.loop_start()
    seconds = await measure(pipe, lambda: len(values), TAGS * rounds)
    client.disconnect()
    client.loop_stop()
    return len(set(values)), seconds


def decoder_alone(rounds: int) -> tuple[int, float]:
    source = MqttSource(mqtt="plant/#", tags={name: f"plant/{name}" for name in LINE.tags})
    decoder, collector = TagDecoder([source], LINE), Collector(LINE)
    messages = [(f"plant/{name}", b"%d.5" % number) for number in range(rounds) for name in LINE.tags]
    started = time.process_time()
    for topic, payload in messages:
        decoder.add(topic, payload, False, collector)
    events = collector.take()
    seconds = time.process_time() - started
    return distinct_values(events), seconds


def mqtt(rounds: int) -> None:
    sent = TAGS * rounds
    report("MQTT, Koopline's decoder alone", sent, *decoder_alone(rounds))
    # The publisher is not paced, so the broker must not drop what a slower reader has yet to take.
    with TemporaryDirectory() as folder, Mosquitto(Path(folder), "max_queued_messages 0") as broker:
        ours, theirs = multiprocessing.Pipe()
        publisher = multiprocessing.Process(
            target=run_publisher, args=(theirs, broker.port, rounds), daemon=True
        )
        publisher.start()
        for version in ("5", "3.1.1"):
            measured = uvloop.run(koopline_mqtt(ours, broker.port, version, rounds))
            report(f"MQTT {version}, Koopline from the socket", sent, *measured, MQTT_TARGET)
            report(
                f"MQTT {version}, plain paho",
                sent,
                *asyncio.run(plain_paho(ours, broker.port, version, rounds)),
            )
        ours.send(False)
        publisher.join()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="fewer rounds")
    rounds = 12 if parser.parse_args().quick else 60
    opc_ua(rounds)
    mqtt(rounds // 3)


if __name__ == "__main__":
    main()
