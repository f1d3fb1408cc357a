"""What advice for the line and advice for parts both work with."""

import numpy as np

from koopline_edge.advice.controls import Controls
from koopline_edge.advice.evidence import Evidence
from koopline_edge.advice.journal import Journal
from koopline_edge.advice.response import Response
from koopline_edge.advice.suggestions import Suggestions
from koopline_edge.arrays import Floats, Ints
from koopline_edge.config.advice import AdviceSettings
from koopline_edge.config.line import Line
from koopline_edge.estimation.estimator import Estimator
from koopline_edge.estimation.model import Model
from koopline_edge.outlet import Outlet


class Context:
    def __init__(
        self, model: Model, line: Line, settings: AdviceSettings, estimator: Estimator, outlet: Outlet
    ) -> None:
        self.line, self.settings, self.outlet = line, settings, outlet
        self.evidence = Evidence.from_plain(model.bundle.sections["advice"])
        self.controls = Controls(line, self.evidence)
        self.response = Response(model, self.evidence.controls)
        self.journal = Journal(line)
        self.suggestions = Suggestions(line, self.evidence, self.controls, self.journal, outlet)
        self.product_column = list(line.signals).index(line.product) if line.product else None
        self._estimator = estimator

    def features(self, serials: Ints, last_stage: int) -> Floats:
        """Parts by views by signals. Stages after `last_stage` hold a part's from the history, as a stand-in."""
        features = np.repeat(self.evidence.sample[:1], len(serials), axis=0)
        for stage, columns in enumerate(self.line.signal_columns[: last_stage + 1]):
            features[..., columns] = self._estimator.features_of(stage, serials)
        return features

    def known_features(self, serials: Ints, last_stage: int) -> Floats:
        """Without the parts that were lost on the way or are forgotten."""
        features = self.features(serials, last_stage)
        known: Floats = features[~np.isnan(features).any(axis=(1, 2))]
        return known

    def is_of_product(self, serial: int, stage: int, product: int) -> bool:
        """As far as is known once the part has left the stage."""
        column = self.product_column
        if column is None or column >= self.line.signal_columns[stage].stop:
            return True
        return bool(self.features(np.array([serial]), stage)[0, 0, column] == product)
