"""Values taken in per CPU-second from a Sparkplug node with 5,000 metrics, and the cost of reporting an estimate.

Mosquitto and the node run in other processes, so only the reader's CPU time counts. The peer is paho with protobuf,
and does no more than look up each alias and append its value to a list.
"""

import asyncio
import multiprocessing
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import paho.mqtt.client as paho
import uvloop

from benchmarks.sources import LINE, MQTT_TARGET, TAGS, distinct_values, measure
from koopline_edge.config.mqtt import Mqtt
from koopline_edge.config.sources import SparkplugSource
from koopline_edge.connectors.sparkplug.backlog import Backlog
from koopline_edge.connectors.sparkplug.payloads import Payload
from koopline_edge.connectors.sparkplug.reader import SparkplugReader
from koopline_edge.connectors.sparkplug.reporter import Reporter
from koopline_edge.scada.points import Change, Grade, Update, estimate_points
from koopline_edge.times import now
from koopline_trainer.simulator import demo_line
from tests.support.broker import Mosquitto

# Values in a message, the field that holds them, and rounds through all metrics.
WORKLOADS = ((100, "double_value", 60), (100, "float_value", 60), (1, "double_value", 10))
ESTIMATES = 20_000


def run_node(pipe, port: int, size: int, field: str, rounds: int) -> None:
    client = paho.Client(paho.CallbackAPIVersion.VERSION2)
    client.connect("127.0.0.1", port)
    client.loop_start()
    pipe.recv()
    names = [{"name": name.encode(), "alias": alias, field: 0} for name, alias in LINE.tags.items()]
    client.publish("spBv1.0/g/NBIRTH/n", Payload(seq=0, metrics=names).SerializeToString())
    pipe.recv()
    for seq, first in enumerate(range(0, TAGS * rounds, size), 1):
        stamp, value = now() // 1000, first // TAGS + 1.1
        metrics = [{"alias": (first + at) % TAGS, "timestamp": stamp, field: value} for at in range(size)]
        payload = Payload(seq=seq % 256, timestamp=stamp, metrics=metrics).SerializeToString()
        receipt = client.publish("spBv1.0/g/NDATA/n", payload)
    receipt.wait_for_publish()
    pipe.send("done")


async def koopline(pipe, port: int, expected: int) -> tuple[int, float]:
    events: list[object] = []
    source = SparkplugSource(sparkplug="g/n", tags=dict.fromkeys(LINE.tags))
    reader = SparkplugReader([source], LINE, Mqtt(port=port), events.append)
    task = asyncio.create_task(reader.run())
    while not reader.status()["rebirth_requests"]:
        await asyncio.sleep(0.1)
    pipe.send("birth")
    while not reader.status()["up"]:
        await asyncio.sleep(0.1)
    seconds = await measure(pipe, lambda: reader.status()["values"], expected)
    task.cancel()
    return distinct_values(events), seconds


async def plain_paho(pipe, port: int, expected: int) -> tuple[int, float]:
    names, values = {}, []

    def on_message(client, data, message) -> None:
        metrics = Payload.FromString(message.payload).metrics
        if "NBIRTH" in message.topic:
            names.update((metric.alias, metric.name) for metric in metrics)
        else:
            for metric in metrics:
                values.append((names[metric.alias], getattr(metric, metric.WhichOneof("value"))))

    client = paho.Client(paho.CallbackAPIVersion.VERSION2)
    client.on_message, client.on_subscribe = on_message, lambda *_: pipe.send("birth")
    client.connect("127.0.0.1", port)
    client.subscribe("spBv1.0/g/+/n")
    client.loop_start()
    while not names:
        await asyncio.sleep(0.1)
    seconds = await measure(pipe, lambda: len(values), expected)
    client.disconnect()
    client.loop_stop()
    return len(set(values)), seconds


def microseconds_to_report() -> tuple[int, float]:
    points = [point for point in estimate_points(demo_line().line, 1) if point.type == "float"]
    reporter = Reporter(points, Backlog(0), lambda kind, payload: None)
    first, *updates = [
        Update("estimate/extrusion", [Change(point, float(part), Grade.GOOD, now()) for point in points])
        for part in range(ESTIMATES + 1)
    ]
    reporter.birth(0, [first], now() // 1000)
    started = time.process_time()
    for update in updates:
        reporter.report(update, now() // 1000)
    return len(points), (time.process_time() - started) / ESTIMATES * 1e6


def main() -> None:
    spawn = multiprocessing.get_context("spawn")
    with TemporaryDirectory() as folder, Mosquitto(Path(folder), "max_queued_messages 0") as broker:
        for size, field, rounds in WORKLOADS:
            for reader in (koopline, plain_paho):
                pipe, far_end = spawn.Pipe()
                node = spawn.Process(target=run_node, args=(far_end, broker.port, size, field, rounds))
                node.start()
                count, seconds = uvloop.run(reader(pipe, broker.port, TAGS * rounds))
                node.join()
                print(
                    f"{size:>3} x {field:<12} {reader.__name__:<10} {count / seconds:>9,.0f} values a CPU second "
                    f"(target {MQTT_TARGET:,}), {TAGS * rounds - count} lost"
                )
    print("An estimate with {} figures takes {:.0f} µs to report.".format(*microseconds_to_report()))


if __name__ == "__main__":
    main()
