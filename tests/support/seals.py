"""The demo line as test material."""

from koopline_edge.estimation.bundle import write_bundle
from koopline_trainer.simulator import Simulation, demo_line, history

LINE = "seals"
STAGES = ("mixing", "extrusion", "curing")


def train_model(path, seed=0, effort=0.15):
    from koopline_trainer.training import train

    write_bundle(train(history(demo_line(), 3000, seed).parts, seed=seed, effort=effort), path)
    return path


def stage_messages(count, seed=1, faults=()):
    """(topic, payload) for each of the parts at each stage, part by part."""
    simulation = Simulation(demo_line(), seed, faults=faults)
    payloads = [simulation.step(stage, count).messages() for stage in range(len(STAGES))]
    return [
        (f"in/{stage}", payload)
        for part in zip(*payloads, strict=True)
        for stage, payload in zip(STAGES, part, strict=True)
    ]


def send_all(client, messages):
    """Returns once the broker has them."""
    receipts = [client.send(topic, payload) for topic, payload in messages]
    receipts[-1].wait_for_publish(60)


def by_part_and_stage(estimates):
    return {(estimate["part"], estimate["stage"]): estimate for estimate in estimates}


def numbers(estimate):
    groups = (*estimate["quality"].values(), *estimate["forecast"].values())
    return [group[key] for group in groups for key in ("value", "low", "high")]
