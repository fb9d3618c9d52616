"""A single row as scalars, whose arithmetic takes a tenth of the time of arrays with one element.

It is what a server does for most requests. On a table of 14 columns, the whole of `predict` for one dict takes about
77 µs this way, and 102 µs, or a third longer, through `RowInputs`.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from broadloom.arrays import Array
from broadloom.columns.inputs import MISSING, UNKNOWN, RowInputs, Values


class OneRow(RowInputs):
    """Gives scalars until `stack` makes a matrix of one row. Bags need the axis of rows, so it cannot serve those."""

    def numbers(self, key: str) -> Array:
        return np.float64(self._cells[key][0])

    def lookup(self, key: str, values: Values, first: int = 0, missing: int = MISSING, unknown: int = UNKNOWN) -> int:
        position = values.positions.get(self._cells[key][0], UNKNOWN)
        self._count_unseen(key, 1 if position == UNKNOWN else 0)
        if position >= 0:
            return first + position
        return missing if position == MISSING else unknown

    def hash(self, key: str) -> Array:
        return super().hash(key)[0]

    def bucket(self, edges: np.ndarray, x: Array, missing: int) -> int:
        return missing if math.isnan(x) else int(edges.searchsorted(x, "right"))

    def find(self, known: np.ndarray, x: Array) -> int:
        position = int(known.searchsorted(x, "right")) - 1
        return position if known.item(position) == x else 0

    def stack(self, vectors: Sequence[Array], dtype: Any) -> np.ndarray:
        return np.array([vectors], dtype)
