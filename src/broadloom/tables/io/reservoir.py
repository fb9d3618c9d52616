"""A random sample of a stream of rows."""

import numpy as np

from broadloom.tables.io.fragment import Batch, concat_batches


class Reservoir:
    """Gives each row a random key, and keeps the `size` rows with the lowest keys, in their order."""

    def __init__(self, size: int, seed: int) -> None:
        self._size = size
        self._generator = np.random.default_rng(seed)
        self._keys = np.empty(0)
        self.rows: Batch | None = None
        """The sample so far."""

    def add(self, batch: Batch) -> None:
        keys = self._generator.random(batch.height)
        bar = self._keys.max(initial=0) if len(self._keys) >= self._size else 1
        entering = np.flatnonzero(keys < bar)
        new = batch.take(entering)
        self.rows = new if self.rows is None else concat_batches([self.rows, new])
        self._keys = np.concatenate([self._keys, keys[entering]])
        if len(self._keys) > self._size:
            kept = np.sort(np.argpartition(self._keys, self._size)[: self._size])
            self.rows, self._keys = self.rows.take(kept), self._keys[kept]
