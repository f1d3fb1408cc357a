"""A bundle made ready to run. It holds no state of the line, so threads may share it."""

from pathlib import Path

from koopline_edge.estimation.bundle import Bundle
from koopline_edge.estimation.features import SignalModel
from koopline_edge.estimation.network import Device, Network


class Model(SignalModel):
    def __init__(self, bundle: Bundle, device: Device = "auto", engines: Path | None = None) -> None:
        super().__init__(bundle.line, bundle.sections)
        self.bundle = bundle
        self.network = Network(bundle, device, engines)
