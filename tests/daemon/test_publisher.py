import asyncio
import time
from collections import Counter

from koopline_edge.config.mqtt import Mqtt
from koopline_edge.config.site import Storage
from koopline_edge.connectors.mqtt_visit import visit
from koopline_edge.daemon.publisher import Publisher
from koopline_edge.outlet import Message
from koopline_edge.store.journal import encode_messages
from koopline_edge.store.store import Store
from koopline_edge.times import SECOND, now
from tests.support.client import Client


def test_an_expired_setpoint_is_dropped_by_the_daemon_and_by_a_broker_that_holds_it(tmp_path, mosquitto):
    Client(mosquitto.port, "l", session="controller").close()
    store, counts, start = Store(tmp_path, Storage()), Counter(), now()
    store.open()
    lives = {b'"expired"': -1, b'"expires in the queue"': 2 * SECOND, b'"valid"': 600 * SECOND}
    messages = [Message(0, "setpoint/oven", payload, expires=start + life) for payload, life in lives.items()]
    store.outbox.append(encode_messages(messages), start, len(messages))

    async def publish():
        async with visit(Mqtt(port=mosquitto.port)) as broker:
            Publisher(store, broker.connection, "koopline/l/", counts).send(now())
            broker.connection.flush()

    asyncio.run(publish())
    time.sleep(2.2)
    with Client(mosquitto.port, "l", session="controller") as controller:
        assert controller.wait_for("setpoint/") == ["valid"]
    assert counts == {"expired": 1, "sent": 2}
