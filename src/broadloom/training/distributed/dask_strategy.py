"""The strategy for a Dask cluster: each worker scans, encodes and trains on its own shard of the rows.

With at least one member for each shard, members take turns on the shards, and training is the same as on one machine.
Fewer members train on all shards at once, and are averaged after each round (`local_sgd`).
"""

import math
import os
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import jax
import numpy as np

from broadloom import tables
from broadloom.options import Options
from broadloom.training.distributed import local_sgd
from broadloom.training.distributed.local_sgd import Changes, LoopRun, ShardTrainer, WorkItem, WorkResult
from broadloom.training.distributed.workers import Assignment, WorkerMemory, Workers
from broadloom.training.executor import Executor
from broadloom.training.member import MemberResult
from broadloom.training.rows.cache import RowCache, page_count
from broadloom.training.rows.encoding import RowEncoder
from broadloom.training.rows.scan import Scan, ScanRequest, scan_shard
from broadloom.training.rows.shards import Shard, ShardedTable
from broadloom.training.rows.split import Split
from broadloom.training.running_member import RunningMember
from broadloom.training.strategy import EpochProgress, Strategy
from broadloom.training.time_limit import Clock

_PAGE_ROWS = 16_384
"""Smaller than on one machine, since a page is the shortest stretch between two averagings."""
_LONGEST_ROUND = 32
"""In pages. Rounds start at one page and double, since young weights drift apart fastest."""
_INFERENCE_ROWS = 200_000
"""A sample of a Dask DataFrame with this many rows decides what its columns mean."""
_LABELS_PER_PARTITION = 1000
"""That sample also has a row for each of a partition's first so many labels, so that no rare class is missed."""


@dataclass(frozen=True)
class ClusterData:
    """The user's rows, as paths that workers can open or as a Dask DataFrame."""

    data: Any
    workers: Workers
    options: Options

    def local_source(self) -> tables.Source:
        """What this process reads to decide what the columns mean."""
        if not self._is_dask_frame:
            return _absolute(self.data)
        frame, options = self.data, self.options
        target = tables.open_table(frame._meta).find(str(options.target))
        rows_each = math.ceil((options.sample or _INFERENCE_ROWS) / frame.npartitions)
        labels_each = 0 if options.sample else _LABELS_PER_PARTITION
        sample = frame.map_partitions(_sample_partition, target, rows_each, labels_each, options.seed, meta=frame._meta)
        return tables.open_table(self.workers.client.compute(sample).result().reset_index(drop=True))

    def strategy(self, whole: Shard, table: tables.Table) -> "DaskStrategy":
        """`table` is the opened `local_source`, and `whole` has its schema."""
        count = len(self.workers.assignments)
        sources: list[Any]
        if self._is_dask_frame and not self.options.sample:
            sources = [_Partitions(self.data.partitions[i::count]) for i in range(min(count, self.data.npartitions))]
            sources += [replace(table, fragments=())] * (count - len(sources))
        else:
            sources = ShardedTable(table, count).shard_tables()
        worker_memory = self.workers.memory
        memory = self.options.memory_limit or (worker_memory // 2 if worker_memory else whole.memory)
        shards = [replace(whole, source=source, memory=memory, number=i) for i, source in enumerate(sources)]
        return DaskStrategy(shards, self.workers, self.options.device)

    @property
    def _is_dask_frame(self) -> bool:
        return hasattr(self.data, "npartitions")


class _Encoding(NamedTuple):
    """All that a worker needs to encode a shard, also after another worker was lost."""

    shard: Shard
    split: Split
    row_encoder: RowEncoder
    rows: int
    pages: int


class _Copy(NamedTuple):
    """One worker's copy of a member."""

    shard: int
    assignment: Assignment
    member_index: int


class DaskStrategy(Strategy):
    def __init__(self, shards: Sequence[Shard], workers: Workers, device: str) -> None:
        reading = f"{shards[0].reading} by {len(shards)} workers"
        super().__init__(shards[0].seed, device, len(shards), reading)
        self._shards = shards
        self._workers = workers
        self._rows_by_shard: list[int] = []
        self._encodings: list[_Encoding] = []
        self._encoded: set[tuple[int, Assignment]] = set()
        """The shards that are encoded, and where."""
        self._steps_per_page = 0
        self._executor: Executor | None = None
        self._run_number = 0
        self._has_arguments: set[_Copy] = set()
        self._pending_changes: dict[_Copy, Changes] = {}
        """For each copy that is one round behind its member, what brings it up to date."""

    def scan(self, split: Split, request: ScanRequest) -> Scan | None:
        scans = self._workers.run_on_each(_scan, lambda shard, _: (self._shards[shard], split, request))
        self._rows_by_shard = [scan.rows if scan else 0 for scan in scans]
        found = [scan for scan in scans if scan]
        return reduce(Scan.merge, found) if found else None

    def encode(self, schema: tables.Schema, split: Split, row_encoder: RowEncoder, rows: int) -> None:
        """Each shard is encoded with the first task that needs its rows."""
        memory = min(shard.memory for shard in self._shards)
        pages = page_count(max(self._rows_by_shard), row_encoder.layout.width, memory, _PAGE_ROWS)
        self._encodings = [
            _Encoding(shard.for_rereading(schema), split, row_encoder, shard_rows, pages)
            for shard, shard_rows in zip(self._shards, self._rows_by_shard, strict=True)
        ]

    def steps_per_epoch(self, steps: np.ndarray, n_members: int) -> int:
        # Copies that train side by side take their steps at once, so each page counts as long as the longest.
        self._steps_per_page = int(steps.max())
        return int(steps.sum()) if self._takes_turns(n_members) else self._steps_per_page * steps.shape[1]

    def run_epoch(
        self, executor: Executor, members: Sequence[RunningMember], clock: Clock, epoch: int, pages_done: int
    ) -> Generator[EpochProgress, None, None]:
        if executor is not self._executor:
            self._executor = executor
            self._run_number += 1
            self._has_arguments = set()
        run = LoopRun(self._run_number, executor.program, executor.batch_size, self.device, clock)
        order = self.page_order(epoch)
        takes_turns = self._takes_turns(len(members))
        for member in members:
            member.state, member.arguments = jax.tree.map(np.array, (member.state, member.arguments))
        self._pending_changes = {}
        try:
            while pages_done < len(order):
                pages_so_far = epoch * len(order) + pages_done
                length = _LONGEST_ROUND if takes_turns else min(_LONGEST_ROUND, max(1, pages_so_far))
                pages = order[pages_done : pages_done + length]
                for members_by_shard in self._rounds(members):
                    self._run_round(run, members, members_by_shard, pages, epoch)
                pages_done += len(pages)
                yield EpochProgress(pages_done, pages_done / len(order))
        finally:
            for member in members:
                executor.place(member, member.device_index)

    def _takes_turns(self, n_members: int) -> bool:
        return n_members >= self.shard_count

    def _rounds(self, members: Sequence[RunningMember]) -> Iterator[list[list[int]]]:
        """The rounds that take every member through the same pages of every shard: the members' indices by shard."""
        shards = range(self.shard_count)
        if not self._takes_turns(len(members)):
            yield [_active(members) for _ in shards]
            return
        for shift in shards:
            active = _active(members)
            yield [[index for index in active if (index + shift) % self.shard_count == shard] for shard in shards]

    def _run_round(
        self,
        run: LoopRun,
        members: Sequence[RunningMember],
        members_by_shard: list[list[int]],
        pages: list[int],
        epoch: int,
    ) -> None:
        def arguments(shard: int, assignment: Assignment) -> Sequence[Any]:
            copies = [_Copy(shard, assignment, index) for index in members_by_shard[shard]]
            return run, [self._work_item(members[copy.member_index], copy, pages) for copy in copies], epoch

        results_by_shard = self._on_workers(_train, arguments)
        results: dict[int, dict[_Copy, WorkResult]] = {}
        for shard, indices in enumerate(members_by_shard):
            for index, result in zip(indices, results_by_shard[shard], strict=True):
                results.setdefault(index, {})[_Copy(shard, self._workers.assignments[shard], index)] = result

        self._pending_changes = {}
        for index, by_copy in results.items():
            self._has_arguments.update(by_copy)
            self._take_in(members[index], by_copy, len(pages), self._takes_turns(len(members)))

    def _work_item(self, member: RunningMember, copy: _Copy, pages: list[int]) -> WorkItem:
        return WorkItem(
            member_index=copy.member_index,
            pages=pages,
            schedule=member.schedule,
            valid_fold=member.valid_fold,
            seed=member.seed,
            planned_steps=member.planned_steps,
            progress=MemberResult(steps=member.result.steps, early_stopping=member.result.early_stopping),
            state=self._pending_changes.get(copy, member.state),
            arguments=None if copy in self._has_arguments else member.arguments,
        )

    def _take_in(
        self, member: RunningMember, results: dict[_Copy, WorkResult], n_pages: int, takes_turns: bool
    ) -> None:
        """Apply what a member's copies learnt in a round."""
        worked = [result for result in results.values() if result.steps]
        if worked:
            merged = local_sgd.merge([result.changes for result in worked], [result.steps for result in worked])
            merged.apply(member.state)
            if not takes_turns:
                self._pending_changes |= dict.fromkeys(results, merged)
        for result in results.values():
            member.add_loss(result.loss_and_weight)
            member.out_of_time |= result.out_of_time
        member.result.steps += sum(result.steps for result in worked) if takes_turns else self._steps_per_page * n_pages

    def _on_caches(self, function: Callable[..., Any], arguments: Callable[[int], Sequence[Any]]) -> list[Any]:
        return self._on_workers(_call_on_cache, lambda shard, _: (function, *arguments(shard)))

    def _on_workers(
        self, function: Callable[..., Any], arguments: Callable[[int, Assignment], Sequence[Any]]
    ) -> list[Any]:
        """`function(memory, shard, *arguments(shard, assignment))` for each shard, once its worker has encoded it."""

        def with_encoding(shard: int, assignment: Assignment) -> Sequence[Any]:
            encoding = None if (shard, assignment) in self._encoded else self._encodings[shard]
            return shard, encoding, function, *arguments(shard, assignment)

        results = self._workers.run_on_each(_after_encoding, with_encoding)
        self._encoded.update(enumerate(self._workers.assignments))
        return results


def _active(members: Sequence[RunningMember]) -> list[int]:
    return [index for index, member in enumerate(members) if not member.is_finished]


def _absolute(data: Any) -> Any:
    """Paths as the workers must see them, whatever their current folders."""
    if isinstance(data, list | tuple):
        return [_absolute(item) for item in data]
    return os.path.abspath(os.path.expanduser(data)) if isinstance(data, str | os.PathLike) else data


# The rest runs on the workers. Two shards may run on one worker at once, so what it keeps is kept by shard.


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


def _sample_partition(partition: Any, target: str, rows: int, labels: int, seed: int) -> Any:
    is_drawn = np.random.default_rng(seed).permutation(len(partition)) < rows
    has_new_label = ~partition[target].duplicated().to_numpy()
    return partition[is_drawn | (has_new_label & (has_new_label.cumsum() <= labels))]


def _scan(memory: WorkerMemory, shard: Shard, split: Split, request: ScanRequest) -> Scan | None:
    return scan_shard(shard, split, request)


def _after_encoding(
    memory: WorkerMemory, shard: int, encoding: _Encoding | None, function: Callable[..., Any], *args: Any
) -> Any:
    if encoding and ("cache", shard) not in memory:
        memory["cache", shard] = encoding.shard.encode(
            encoding.split, encoding.row_encoder, encoding.rows, encoding.pages
        )
    return function(memory, shard, *args)


def _call_on_cache(memory: WorkerMemory, shard: int, function: Callable[..., Any], *args: Any) -> Any:
    return function(memory["cache", shard], *args)


def _train(memory: WorkerMemory, shard: int, run: LoopRun, items: list[WorkItem], epoch: int) -> list[WorkResult]:
    trainer: ShardTrainer | None = memory.get(("trainer", shard))
    if trainer is None or trainer.run.number != run.number:
        cache: RowCache = memory["cache", shard]
        trainer = memory["trainer", shard] = ShardTrainer(run, cache, shard)
    return [trainer.train(item, epoch) for item in items]
