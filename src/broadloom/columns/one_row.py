"""One row as scalars, whose arithmetic takes a tenth of the time of arrays with one element."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from broadloom.arrays import Array
from broadloom.columns.inputs import BLANK, UNKNOWN, RowInputs, Values


class OneRow(RowInputs):
    """Only for encoders without bags, which need the axis of rows."""

    def numbers(self, key: str) -> Array:
        return np.float64(self._cells[key][0])

    def lookup(self, key: str, values: Values, first: int = 0, blank: int = BLANK, unknown: int = UNKNOWN) -> int:
        found = values.positions.get(self._cells[key][0], UNKNOWN)
        self._count_unseen(key, int(found == UNKNOWN))
        return found + first if found >= 0 else blank if found == BLANK else unknown

    def hash(self, key: str) -> Array:
        return super().hash(key)[0]

    def bucket(self, edges: np.ndarray, x: Array, blank: int) -> int:
        return blank if x != x else int(edges.searchsorted(x, "right"))

    def find(self, known: np.ndarray, x: Array) -> int:
        place = int(known.searchsorted(x, "right")) - 1
        return place if known.item(place) == x else 0

    def stack(self, vectors: Sequence[Array], dtype: Any) -> np.ndarray:
        return np.array([vectors], dtype)
