"""Where the loop gets its rows: this machine's share, here, or the workers' shares, in `cluster`."""

import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np

from broadloom.tables import Schema
from broadloom.training.encoded_rows import RowEncoder
from broadloom.training.engine import Engine
from broadloom.training.row_cache import RowCache
from broadloom.training.shards import Share, Survey, SurveyRequest
from broadloom.training.split import Split
from broadloom.training.trainee import Clock, Trainee


class LocalStrategy:
    def __init__(self, share: Share) -> None:
        self._share = share
        self._store: Future[RowCache] | None = None
        self._closed = threading.Event()
        self.reading = share.reading

    def survey(self, split: Split, request: SurveyRequest) -> Survey | None:
        return self._share.survey(split, request)

    def encode(self, schema: Schema, split: Split, row_encoder: RowEncoder, rows: int) -> None:
        """Start encoding the fields of `schema`. It goes on while the caller compiles."""
        pool = ThreadPoolExecutor(1)
        self._store = pool.submit(self._share.narrowed(schema).encode, split, row_encoder, rows, stop=self._closed)
        self._seed = self._share.seed
        del self._share
        pool.shutdown(wait=False)

    @property
    def store(self) -> RowCache:
        assert self._store is not None
        return self._store.result()

    @property
    def counts(self) -> np.ndarray:
        """The rows in each slab and fold: (slabs, folds + 1)."""
        return self.store.counts

    def steps_per_epoch(self, steps: np.ndarray, members: int) -> int:
        """From the steps that each slab takes."""
        return int(steps.sum())

    def rows_of(self, fold: int, most: int, others: bool = False) -> np.ndarray:
        return self.store.rows_of(fold, most, others)

    def total(self, function: Callable[..., Any], *args: Any) -> Any:
        """The sum of `function(slab, *args)` over all slabs, in a fixed order."""
        return self.store.total(function, *args)

    def each_store(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        """`function(store, *args)` for the store of each machine."""
        return [function(self.store, *args)]

    def visits(
        self, engine: Engine, trainees: Sequence[Trainee], clock: Clock, epoch: int, position: int
    ) -> Generator[tuple[int, float], None, None]:
        """Train through the rest of an epoch. After each slab, yields the position and the share of the epoch done."""
        order = np.random.default_rng([self._seed, epoch]).permutation(len(self.counts)).tolist()
        for done, page in enumerate(self.store.pages(order[position:]), position + 1):
            engine.train(trainees, page, (epoch, done), clock)
            finished = done - engine.broke_off
            yield finished, finished / len(order)

    def close(self) -> None:
        self._closed.set()
        if self._store and not self._store.exception():
            self.store.close()
