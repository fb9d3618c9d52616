"""Training on a Dask cluster: each worker summarises, encodes and trains on its own share of the rows."""

import math
import os
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import jax
import numpy as np

from broadloom import tables
from broadloom.options import Options
from broadloom.training.distributed import local_sgd
from broadloom.training.distributed.workers import Home, Workers
from broadloom.training.encoded_rows import RowEncoder
from broadloom.training.engine import Engine
from broadloom.training.jobs import Result
from broadloom.training.row_cache import RowCache, add_up
from broadloom.training.shards import Share, Survey, SurveyRequest
from broadloom.training.split import Split
from broadloom.training.strategy import LocalStrategy
from broadloom.training.trainee import Clock, Trainee

_STRIPES = 16
"""A share is made of this many stretches of the table, so that shares of a sorted file are alike."""
_SLAB_ROWS = 16_384
_LONGEST_ROUND = 32
"""In slabs. Rounds start at one slab and double, since young weights drift apart fastest."""
_DECIDING_ROWS = 200_000


@dataclass(frozen=True)
class _Encoding:
    """All that a worker needs to encode a share again after another worker was lost."""

    share: Share
    split: Split
    row_encoder: RowEncoder
    rows: int
    pages: int


class DaskStrategy(LocalStrategy):
    """With at least a member for each worker, members take turns on the shares. Fewer are averaged over them."""

    def __init__(self, whole: Share, table: tables.Table, partitioned: Any, workers: Workers, options: Options) -> None:
        count, self._workers, self._seed = len(workers.homes), workers, whole.seed
        if partitioned is not None:
            pieces = [_Partitions(partitioned.partitions[i::count]) for i in range(min(count, partitioned.npartitions))]
            sources: list[Any] = pieces + [replace(table, parts=())] * (count - len(pieces))
        else:
            stripes = [stripe for stripe in table.shares(_STRIPES * count) if stripe.parts]
            sources = [replace(table, parts=sum((s.parts for s in stripes[i::count]), ())) for i in range(count)]
        memory = options.memory_limit or (workers.memory or 2 * whole.memory) // 2
        self._shares = [replace(whole, source=s, memory=memory, number=i) for i, s in enumerate(sources)]
        self.reading = f"{self._shares[0].reading} by {count} workers"
        self._encodings: list[_Encoding] = []
        self._sent: set[Any] = set()
        self._runs: list[Engine] = []
        self._counts: np.ndarray | None = None

    def survey(self, split: Split, request: SurveyRequest) -> Survey | None:
        surveys = self._workers.each(_survey, lambda share, _: (self._shares[share], split, request))
        self._rows = [survey.rows if survey else 0 for survey in surveys]
        return reduce(Survey.merge, found) if (found := [survey for survey in surveys if survey]) else None

    def encode(self, schema: tables.Schema, split: Split, row_encoder: RowEncoder, rows: int) -> None:
        memory = min(share.memory for share in self._shares)
        pages = RowCache.slabs_for(max(self._rows), row_encoder.layout.width, memory, _SLAB_ROWS)
        for share, own in zip(self._shares, self._rows, strict=True):
            self._encodings.append(_Encoding(share.narrowed(schema), split, row_encoder, own, pages))

    def _each(self, function: Callable[..., Any], arguments: Callable[[int, Home], Sequence[Any]]) -> list[Any]:
        """`function(kept, store, share, *arguments)` on every share's worker."""

        def with_encoding(share: int, worker: Home) -> Sequence[Any]:
            encoding = None if (share, worker) in self._sent else self._encodings[share]
            return share, encoding, function, *arguments(share, worker)

        results = self._workers.each(_on_store, with_encoding)
        self._sent.update(enumerate(self._workers.homes))
        return results

    @property
    def counts(self) -> np.ndarray:
        """(shares, slabs, folds + 1)."""
        if self._counts is None:
            self._counts = np.array(self._each(_call, lambda *_: (getattr, "counts")))
        return self._counts

    def steps_per_epoch(self, steps: np.ndarray, members: int) -> int:
        self._stride = int(steps.max())
        return int(steps.sum()) if members >= len(steps) else self._stride * steps.shape[1]

    def rows_of(self, fold: int, most: int, others: bool = False) -> np.ndarray:
        rows = self.counts[..., fold].sum(axis=1) if fold >= 0 else 0
        rows = self.counts.sum(axis=(1, 2)) - rows if others else rows
        wanted = np.ceil(most * rows / max(np.sum(rows), 1)).astype(int)
        return np.concatenate(self._each(_call, lambda share, _: (RowCache.rows_of, fold, wanted[share], others)))

    def total(self, function: Callable[..., Any], *args: Any) -> Any:
        return add_up(self._each(_call, lambda *_: (RowCache.total, function, *args)))

    def each_store(self, function: Callable[..., Any], *args: Any) -> list[Any]:
        return self._each(_call, lambda *_: (function, *args))

    def visits(
        self, engine: Engine, trainees: Sequence[Trainee], clock: Clock, epoch: int, position: int
    ) -> Generator[tuple[int, float], None, None]:
        if engine not in self._runs:
            self._runs.append(engine)
        run = local_sgd.Run(len(self._runs), engine.program, engine.batch, engine.choice, clock)
        shares, pages = self.counts.shape[:2]
        order = np.random.default_rng([self._seed, epoch]).permutation(pages).tolist()
        in_turns = len(trainees) >= shares
        for trainee in trainees:
            trainee.state, trainee.settings = jax.tree.map(np.array, (trainee.state, trainee.settings))
        self._latest: dict[tuple[int, Home, int], local_sgd.Changes] = {}
        try:
            while position < pages:
                length = min(_LONGEST_ROUND, pages if in_turns else max(1, epoch * pages + position))
                chosen, position = order[position : position + length], min(position + length, pages)
                for shift in range(shares if in_turns else 1):
                    active = [i for i, trainee in enumerate(trainees) if not trainee.exhausted]
                    turns = [[i for i in active if not in_turns or (i + shift) % shares == s] for s in range(shares)]
                    self._round(run, trainees, turns, chosen, epoch, in_turns)
                yield position, position / pages
        finally:
            for trainee in trainees:
                engine.place(trainee, trainee.lane)

    def _round(
        self,
        run: local_sgd.Run,
        trainees: Sequence[Trainee],
        turns: list[list[int]],
        pages: list[int],
        epoch: int,
        in_turns: bool,
    ) -> None:
        def turn(share: int, worker: Home, member: int) -> local_sgd.Turn:
            trainee, changes = trainees[member], self._latest.get((share, worker, member))
            sent: Any = {"state": None} if changes else {}
            sent |= {"settings": None} if (run.number, share, worker, member) in self._sent else {}
            result = Result(steps=trainee.result.steps, drops=trainee.result.drops)
            return local_sgd.Turn(member, replace(trainee, result=result, **sent), changes, pages)

        results = self._each(_turns, lambda share, worker: (run, [turn(share, worker, i) for i in turns[share]], epoch))
        self._latest = {}
        for member, trainee in enumerate(trainees):
            done = {s: results[s][turns[s].index(member)] for s in range(len(turns)) if member in turns[s]}
            steps = [copy.result.steps - trainee.result.steps for _, copy in done.values()]
            places = [(share, self._workers.homes[share], member) for share in done]
            self._sent.update((run.number, *place) for place in places)
            if worked := [(changes, count) for (changes, _), count in zip(done.values(), steps, strict=True) if count]:
                merged = local_sgd.merge(*zip(*worked, strict=True))
                merged.apply(trainee.state)
                self._latest |= {} if in_turns else dict.fromkeys(places, merged)
            for _, copy in done.values():
                trainee.add(copy.result.totals)
                trainee.out_of_time |= copy.out_of_time
            trainee.result.steps += sum(steps) if in_turns else self._stride * len(pages) * bool(done)

    def close(self) -> None:
        """The workers' stores are closed with the connection."""


@dataclass(frozen=True)
class _Partitions:
    """Some partitions of a Dask DataFrame, which their worker computes one at a time."""

    frame: Any

    def tables(self) -> Any:
        import distributed

        for partition in self.frame.to_delayed():
            with distributed.worker_client() as client:  # frees this task's thread for the partition's own tasks
                here = [distributed.get_worker().address]
                frame = client.compute(partition, workers=here, allow_other_workers=True).result()
            yield tables.open_table(frame)


def absolute(data: Any) -> Any:
    """Paths as the workers must see them, whatever their current folders."""
    if isinstance(data, list | tuple):
        return [absolute(item) for item in data]
    return os.path.abspath(os.path.expanduser(data)) if isinstance(data, str | os.PathLike) else data


def deciding_rows(frame: Any, options: Options, client: Any) -> tables.Table:
    """Rows of a Dask DataFrame to decide the columns' meanings on: a sample, and a row for each label."""
    target = tables.open_table(frame._meta).find(str(options.target))
    each = math.ceil((options.sample or _DECIDING_ROWS) / frame.npartitions)
    some = frame.map_partitions(_some, target, each, 0 if options.sample else 1000, options.seed, meta=frame._meta)
    return tables.open_table(client.compute(some).result().reset_index(drop=True))


def _some(partition: Any, target: str, rows: int, labels: int, seed: int) -> Any:
    firsts = ~partition[target].duplicated().to_numpy()
    drawn = np.random.default_rng(seed).permutation(len(partition)) < rows
    return partition[drawn | (firsts & (firsts.cumsum() <= labels))]


def _survey(kept: dict[Any, Any], share: Share, split: Split, request: SurveyRequest) -> Survey | None:
    return share.survey(split, request)


def _on_store(kept: dict[Any, Any], share: int, encoding: _Encoding | None, function: Any, *args: Any) -> Any:
    if encoding and share not in kept:
        kept[share] = encoding.share.encode(encoding.split, encoding.row_encoder, encoding.rows, encoding.pages)
    return function(kept, kept[share], share, *args)


def _call(kept: dict[Any, Any], store: RowCache, share: int, method: Any, *args: Any) -> Any:
    return method(store, *args)


def _turns(
    kept: dict[Any, Any], store: RowCache, share: int, run: local_sgd.Run, turns: list[local_sgd.Turn], epoch: int
) -> list[Any]:
    # Two shares on one worker may run at once, so each has its own place.
    own = kept.setdefault(("training", share), {})
    return [local_sgd.take_turn(own, store, share, run, turn, epoch) for turn in turns]
