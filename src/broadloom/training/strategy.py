"""Where the training rows are kept, and where an epoch runs: on this machine, or on a cluster's workers."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from broadloom.arrays import map_params
from broadloom.tables import Schema
from broadloom.training.executor import Executor
from broadloom.training.rows.cache import RowCache
from broadloom.training.rows.encoding import RowEncoder
from broadloom.training.rows.scan import Scan, ScanRequest, scan_shard
from broadloom.training.rows.shards import Shard
from broadloom.training.rows.split import Split
from broadloom.training.running_member import RunningMember
from broadloom.training.time_limit import Clock


class EpochProgress(NamedTuple):
    pages_done: int
    fraction_done: float


class Strategy(ABC):
    """Each shard of the rows has a `RowCache` on the machine that reads it.

    Args:
        seed: For the order of the pages.
        device: The `device` option.
        shard_count: How many shards there are.
        reading: How the rows are cut into batches and shards, in words. That decides their order.
    """

    def __init__(self, seed: int, device: str, shard_count: int, reading: str) -> None:
        self.seed = seed
        self.device = device
        self.shard_count = shard_count
        self.reading = reading

    @abstractmethod
    def scan(self, split: Split, request: ScanRequest) -> Scan | None:
        """The first pass over all shards. None if they are empty."""

    @abstractmethod
    def encode(self, schema: Schema, split: Split, row_encoder: RowEncoder, rows: int) -> None:
        """The second pass, over the fields of `schema`. It may go on in the background."""

    @abstractmethod
    def run_epoch(
        self, executor: Executor, members: Sequence[RunningMember], clock: Clock, epoch: int, pages_done: int
    ) -> Generator[EpochProgress, None, None]:
        """Train the members through the rest of an epoch, and yield wherever a checkpoint could continue."""

    @abstractmethod
    def steps_per_epoch(self, steps: np.ndarray, n_members: int) -> int:
        """How many steps a member counts in an epoch, from those that each page takes: (shards, pages)."""

    @abstractmethod
    def _on_caches(self, function: Callable[..., Any], arguments: Callable[[int], Sequence[Any]]) -> list[Any]:
        """`function(cache, *arguments(shard))` for each shard, where its cache is."""

    def close(self) -> None:  # noqa: B027 (a cluster's caches are closed with the connection)
        """Free the rows."""

    @cached_property
    def counts(self) -> np.ndarray:
        """How many rows there are: (shards, pages, folds + 1)."""
        return np.array(self.map_caches(getattr, "counts"))

    def map_caches(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        """`function(cache, *args)` for each shard."""
        return self._on_caches(function, lambda shard: args)

    def sum_over_pages(self, function: Callable[..., Any], *args: Any) -> Any:
        """The sum, in a fixed order, of `function(page, *args)`, which gives an array or a dictionary of them."""
        return _add_up(self.map_caches(_sum_over_pages, function, *args))

    def sample_fold(self, fold: int, most: int) -> np.ndarray:
        """A uniform sample of about `most` encoded rows of a fold, or all of them."""
        return self._sample(np.arange(self.counts.shape[-1]) == fold, most)

    def sample_outside(self, fold: int | None, most: int) -> np.ndarray:
        """The same of the other folds, or with None of all."""
        return self._sample(np.arange(self.counts.shape[-1]) != fold, most)

    def page_order(self, epoch: int) -> list[int]:
        return np.random.default_rng([self.seed, epoch]).permutation(self.counts.shape[1]).tolist()

    def _sample(self, is_wanted_fold: np.ndarray, most: int) -> np.ndarray:
        available = self.counts[..., is_wanted_fold].sum(axis=(1, 2))
        wanted = np.ceil(most * available / max(available.sum(), 1)).astype(int)
        return np.concatenate(self._on_caches(RowCache.sample, lambda shard: (is_wanted_fold, wanted[shard])))


class LocalStrategy(Strategy):
    """One shard, in this process."""

    def __init__(self, shard: Shard, device: str) -> None:
        super().__init__(shard.seed, device, shard_count=1, reading=shard.reading)
        self._shard = shard
        self._cache: Future[RowCache] | None = None
        self._closed = threading.Event()

    def scan(self, split: Split, request: ScanRequest) -> Scan | None:
        return scan_shard(self._shard, split, request)

    def encode(self, schema: Schema, split: Split, row_encoder: RowEncoder, rows: int) -> None:
        pool = ThreadPoolExecutor(1)
        self._cache = pool.submit(self._shard.for_rereading(schema).encode, split, row_encoder, rows, stop=self._closed)
        pool.shutdown(wait=False)
        del self._shard  # the typed rows are freed as soon as they are encoded

    def run_epoch(
        self, executor: Executor, members: Sequence[RunningMember], clock: Clock, epoch: int, pages_done: int
    ) -> Generator[EpochProgress, None, None]:
        order = self.page_order(epoch)
        for page in self._finished_cache().pages(order[pages_done:]):
            executor.train(members, page, (epoch, pages_done + 1), clock)
            if not executor.broke_off:
                pages_done += 1
            yield EpochProgress(pages_done, pages_done / len(order))

    def steps_per_epoch(self, steps: np.ndarray, n_members: int) -> int:
        return int(steps.sum())

    def close(self) -> None:
        self._closed.set()
        if self._cache and not self._cache.exception():
            self._cache.result().close()

    def _on_caches(self, function: Callable[..., Any], arguments: Callable[[int], Sequence[Any]]) -> list[Any]:
        return [function(self._finished_cache(), *arguments(0))]

    def _finished_cache(self) -> RowCache:
        assert self._cache is not None
        return self._cache.result()


def _sum_over_pages(cache: RowCache, function: Callable[..., Any], *args: Any) -> Any:
    return _add_up(function(page, *args) for page in cache.pages())


def _add_up(terms: Iterable[Any]) -> Any:
    return reduce(lambda total, term: map_params(np.add, total, term), terms)
