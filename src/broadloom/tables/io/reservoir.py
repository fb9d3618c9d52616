"""A random sample of a stream of rows."""

import numpy as np

from broadloom.tables.io.fragment import Batch, concat_batches

_SLACK = 1.5  # dropping rows copies the others, so it waits until there are this many times too many


class Reservoir:
    """Gives each row a random key, and keeps the `size` rows with the lowest keys, in their order."""

    def __init__(self, size: int, seed: int) -> None:
        self._size = size
        self._generator = np.random.default_rng(seed)
        self._batches: list[Batch] = []
        self._keys: list[np.ndarray] = []
        self._bar = 1.0  # no row with a higher key can be in the sample

    def add(self, batch: Batch) -> None:
        keys = self._generator.random(batch.height)
        entering = np.flatnonzero(keys < self._bar)
        self._batches.append(batch.take(entering))
        self._keys.append(keys[entering])
        if sum(map(len, self._keys)) > _SLACK * self._size:
            self._drop_highest()

    def rows(self) -> Batch | None:
        """The sample so far, or None before the first batch."""
        if sum(map(len, self._keys)) > self._size:
            self._drop_highest()
        return concat_batches(self._batches) if self._batches else None

    def _drop_highest(self) -> None:
        keys = np.concatenate(self._keys)
        kept = np.sort(np.argpartition(keys, self._size)[: self._size])
        self._batches = [concat_batches(self._batches).take(kept)]
        self._keys = [keys[kept]]
        self._bar = self._keys[0].max(initial=0)
