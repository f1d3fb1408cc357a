import json
import socket
import threading
import time

import paho.mqtt.client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from tests.support.waiting import wait_until


class Client:
    """Stands for the plant: it sends to a line's topics, and keeps all that comes back on them."""

    def __init__(self, port, line, *, topics=None, session=None, prepare=None):
        """`session` is a client id under which the broker keeps messages. `prepare` can add TLS or a login."""
        self.root = f"koopline/{line}/"
        # (topic, payload, when it came)
        self.received = []
        self.paho = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, session or "", protocol=mqtt.MQTTv5)
        self.paho.max_inflight_messages = 20
        self.paho.reconnect_delay_set(1, 1)
        if topics is None:
            topics = ["estimate/#", "setpoint/#", "alarm", "alarms", "status"]
        filters = [(self.root + topic, 1) for topic in topics] or [("nothing", 0)]
        subscribed = threading.Event()
        self.paho.on_socket_open = lambda client, data, sock: sock.setsockopt(
            socket.IPPROTO_TCP, socket.TCP_NODELAY, 1
        )
        self.paho.on_connect = lambda client, *_: client.subscribe(filters)
        self.paho.on_subscribe = lambda *_: subscribed.set()
        self.paho.on_message = lambda client, data, message: self.received.append(
            (message.topic.removeprefix(self.root), message.payload, time.time())
        )
        if prepare:
            prepare(self.paho)
        properties = Properties(PacketTypes.CONNECT)
        properties.ReceiveMaximum = 65535
        properties.SessionExpiryInterval = 3600 if session else 0
        self.paho.connect("127.0.0.1", port, clean_start=not session, properties=properties)
        self.paho.loop_start()
        assert subscribed.wait(15), "The broker did not answer"

    def send(self, topic, payload, retain=False):
        """Sends bytes as they are and anything else as JSON, to a topic below the line's."""
        data = payload if isinstance(payload, bytes) else json.dumps(payload)
        return self.paho.publish(self.root + topic, data, 1, retain)

    def payloads(self, prefix):
        return [json.loads(payload) for topic, payload, _ in list(self.received) if topic.startswith(prefix)]

    def count(self, prefix):
        return sum(topic.startswith(prefix) for topic, _, _ in list(self.received))

    def wait_for(self, prefix, count=1, seconds=60):
        wait_until(
            lambda: self.count(prefix) >= count,
            seconds,
            lambda: f"{count} on {prefix}: got {self.count(prefix)}",
        )
        return self.payloads(prefix)

    def close(self):
        self.paho.disconnect()
        self.paho.loop_stop()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()
