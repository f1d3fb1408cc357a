"""The peer that an engineer would write in an afternoon: paho and onnxruntime, one message at a time.

It runs the same graphs and publishes their output. It has no storage, averages, feedback, intervals or alarms.
"""

import json
import socket
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import paho.mqtt.client as mqtt

folder, port = Path(sys.argv[1]), int(sys.argv[2])
line = json.loads((folder / "line.json").read_text())
options = onnxruntime.SessionOptions()
options.intra_op_num_threads = options.inter_op_num_threads = 1
stages = {
    f"{line['root']}in/{stage['name']}": (
        stage,
        onnxruntime.InferenceSession(folder / stage["graph"], options),
    )
    for stage in line["stages"]
}
upstream = {}


def score(client, data, message):
    stage, session = stages[message.topic]
    fields = json.loads(message.payload)
    part, values = fields["part"], fields["values"]
    inputs = {"features": np.array([[values[name] for name in stage["signals"]] * line["views"]], np.float32)}
    if part in upstream:
        inputs["upstream"] = upstream.pop(part)
    latent, estimates = session.run(None, inputs)
    if stage is not line["stages"][-1]:
        upstream[part] = latent
    quality = {
        name: {"value": value} for name, value in zip(stage["quality"], estimates[0].tolist(), strict=True)
    }
    result = {"part": part, "stage": stage["name"], "quality": quality}
    client.publish(f"{line['root']}estimate/{stage['name']}", json.dumps(result), qos=1)


client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
client.on_socket_open = lambda client, data, link: link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
client.on_connect = lambda client, *_: client.subscribe(f"{line['root']}in/#", qos=1)
client.on_message = score
client.connect("127.0.0.1", port)
client.loop_forever()
