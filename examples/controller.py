"""A line controller that follows Koopline's setpoints safely. It prints where yours would write to the machine.

It serves the demo line's curing stage, on a broker on this machine: python examples/controller.py PORT
"""

import json
import sys
import time
from datetime import datetime

import paho.mqtt.client as mqtt

ROOT = "koopline/seals/"
STAGE = "curing"
# The controller's own limits, whatever Koopline's files say: the lowest, the highest, and the largest step.
LIMITS = {"OvenTemperature": (205.0, 235.0, 4.0), "MicrowavePower": (4.0, 8.0, 1.0)}
# Koopline's status comes every 2 s.
HEARTBEAT_SECONDS = 6


class Controller:
    def __init__(self, setpoints):
        self.setpoints = setpoints
        self._heard_at = None
        self._last_time = 0.0
        self.followed = None

    def hear_status(self, status, retained, now):
        # The broker repeats a retained status however old it is.
        self._heard_at = now if status["state"] == "online" and not retained else None

    def consider(self, suggestion, now):
        """Follows all of a suggestion, or none of it and returns the reason."""
        if self._heard_at is None or now - self._heard_at > HEARTBEAT_SECONDS:
            return "there is no heartbeat"
        if now >= seconds(suggestion["expires"]):
            return "it has expired"
        if suggestion["part"] is not None:
            return "this controller does not adjust for single parts"
        if seconds(suggestion["time"]) <= self._last_time:
            return "it is no newer than the last one followed"
        moves = {name: move["to"] for name, move in suggestion["setpoints"].items()}
        for name, to in moves.items():
            if name not in LIMITS:
                return f"{name} is not this controller's to move"
            lowest, highest, step = LIMITS[name]
            if not (lowest <= to <= highest and round(abs(to - self.setpoints[name]), 9) <= step):
                return f"{name} at {to} is outside the limits, or too large a step"
        self._last_time, self.followed = seconds(suggestion["time"]), suggestion["id"]
        self.setpoints.update(moves)
        return None


def seconds(text):
    return datetime.fromisoformat(text.replace("Z", "+00:00")).timestamp()


def main(port):
    controller = Controller({"OvenTemperature": 220.0, "MicrowavePower": 6.0})

    def on_message(client, _, message):
        payload = json.loads(message.payload)
        if message.topic == ROOT + "status":
            controller.hear_status(payload, message.retain, time.time())
            return
        refusal = controller.consider(payload, time.time())
        print(f"Declined: {refusal}." if refusal else f"Set {controller.setpoints}.", flush=True)
        # A suggestion that comes twice is followed once, and both replies say that it was.
        reply = {"id": payload["id"], "applied": payload["id"] == controller.followed}
        client.publish(ROOT + "reply", json.dumps(reply), qos=1)

    # A clean session, so that the broker keeps no suggestions while the controller is away.
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, clean_session=True)
    client.on_connect = lambda *_: client.subscribe([(ROOT + "status", 1), (f"{ROOT}setpoint/{STAGE}", 1)])
    client.on_message = on_message
    client.connect("127.0.0.1", port)
    client.loop_forever()


if __name__ == "__main__":
    main(int(sys.argv[1]) if len(sys.argv) > 1 else 1883)
