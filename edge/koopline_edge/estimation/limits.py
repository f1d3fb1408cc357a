"""The target and limits that apply to each part."""

import numpy as np

from koopline_edge.arrays import Floats
from koopline_edge.config.line import Limits, Line, Quality
from koopline_edge.events import label_code, label_text


class LimitTable:
    def __init__(self, line: Line) -> None:
        indices = list(line.quality.values())
        products = sorted({product for index in indices for product in index.products})
        self._places = {label_code(label_text(product)): place for place, product in enumerate(products, 1)}
        table = [
            [_limits(index, index.products.get(product)) for index in indices] for product in ["", *products]
        ]
        self._table = np.array(table, float).reshape(len(table), len(indices), 3).transpose(2, 0, 1).copy()

    def of(self, products: Floats, columns: slice) -> Floats:
        """[target, lower or upper; part; quality index], NaN where there is none. `products` are label codes."""
        places = (
            [self._places.get(code, 0) for code in products.tolist()] if self._places else [0] * len(products)
        )
        return self._table[:, :, columns].take(places, axis=1)


def _limits(index: Quality, own: Limits | None) -> list[float | None]:
    """What a product does not set for itself is the index's."""
    given = own.model_dump(exclude_none=True) if own else {}
    return [given.get(key, getattr(index, key)) for key in ("target", "lower", "upper")]
