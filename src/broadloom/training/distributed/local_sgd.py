"""Local SGD (Stich, arXiv 1805.09767): workers train copies of a member apart, and the copies are averaged."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from broadloom.training.executor import Executor
from broadloom.training.member import MemberResult, Schedule
from broadloom.training.rows.cache import RowCache
from broadloom.training.running_member import RunningMember
from broadloom.training.step import Program, StepArguments, TrainState
from broadloom.training.time_limit import Clock

_SYNCHRONISED_FIELDS = ("params", "lookup_tables", "optimizer_states")
"""Of a `TrainState`."""


class Changes(NamedTuple):
    """New values for a `TrainState`. Of a large table and its optimizer's state, only the rows that were used."""

    values: dict[tuple[str, str], Any]
    """By the field of the state, and the name of the part or the table."""
    rows: dict[str, np.ndarray]
    """For each large table, which rows those are."""

    @classmethod
    def of(cls, state: TrainState, used_rows: dict[str, np.ndarray]) -> "Changes":
        def changed(name: str, tree: Any) -> Any:
            if name not in used_rows:
                return jax.tree.map(np.array, tree)
            rows = used_rows[name]
            return jax.tree.map(lambda leaf: np.asarray(leaf).take(rows, axis=0) if leaf.ndim else np.array(leaf), tree)

        values = {
            (state_field, name): changed(name, tree)
            for state_field in _SYNCHRONISED_FIELDS
            for name, tree in getattr(state, state_field).items()
        }
        return cls(values, used_rows)

    def apply(self, state: TrainState) -> None:
        """Write into a state of NumPy arrays."""
        for (state_field, name), tree in self.values.items():
            leaves = jax.tree.leaves(getattr(state, state_field)[name])
            for leaf, new in zip(leaves, jax.tree.leaves(tree), strict=True):
                if name in self.rows and leaf.ndim:
                    leaf[self.rows[name]] = new
                else:
                    leaf[...] = new


def merge(changes: Sequence[Changes], weights: Sequence[float]) -> Changes:
    """The weighted mean. A large table's row is the mean of only those workers that used it."""
    if len(changes) == 1:
        return changes[0]
    unions = {name: _RowUnion([each.rows[name] for each in changes], weights) for name in changes[0].rows}

    def mean(name: str, trees: list[Any]) -> Any:
        def of_leaves(*leaves: np.ndarray) -> np.ndarray:
            if name in unions and leaves[0].ndim:
                return unions[name].mean(leaves)
            return np.average(leaves, axis=0, weights=weights).astype(leaves[0].dtype)

        return jax.tree.map(of_leaves, *trees)

    values = {
        (state_field, name): mean(name, [each.values[state_field, name] for each in changes])
        for state_field, name in changes[0].values
    }
    return Changes(values, {name: union.rows for name, union in unions.items()})


class _RowUnion:
    """The rows of one table that any worker used."""

    def __init__(self, rows_by_worker: Sequence[np.ndarray], weights: Sequence[float]) -> None:
        total_weight = np.zeros(max(rows.max(initial=0) for rows in rows_by_worker) + 1, np.float32)
        for rows, weight in zip(rows_by_worker, weights, strict=True):
            total_weight[rows] += weight
        self.rows = np.flatnonzero(total_weight)
        position_in_union = np.cumsum(total_weight > 0) - 1
        self._positions = [position_in_union[rows] for rows in rows_by_worker]
        self._fractions = [
            weight / total_weight[rows, None] for rows, weight in zip(rows_by_worker, weights, strict=True)
        ]

    def mean(self, values_by_worker: Sequence[np.ndarray]) -> np.ndarray:
        mean = np.zeros((len(self.rows), values_by_worker[0].shape[1]), np.float32)
        for values, positions, fractions in zip(values_by_worker, self._positions, self._fractions, strict=True):
            mean[positions] = mean.take(positions, axis=0) + values * fractions
        return mean


@dataclass(frozen=True)
class LoopRun:
    """What a worker needs to know of one run of the training loop."""

    number: int
    program: Program
    batch_size: int
    device: str
    clock: Clock


@dataclass(frozen=True)
class WorkItem:
    """One member's work in a round. What the worker has kept of that member is not sent again."""

    member_index: int
    pages: Sequence[int]
    schedule: Schedule
    valid_fold: int | None
    seed: int
    planned_steps: int
    progress: MemberResult
    """Only the counters that decide the next steps."""
    state: TrainState | Changes
    """The whole state, or what has changed since the worker's copy."""
    arguments: StepArguments | None


class WorkResult(NamedTuple):
    changes: Changes
    steps: int
    """How many were taken."""
    loss_and_weight: tuple[float, float]
    out_of_time: bool


@dataclass
class ShardTrainer:
    """On a worker: trains members on one shard, and keeps its copies of them between rounds."""

    run: LoopRun
    cache: RowCache
    shard: int
    _executor: Executor | None = None
    _states: dict[int, TrainState] = field(default_factory=dict)
    _arguments: dict[int, StepArguments] = field(default_factory=dict)

    def train(self, item: WorkItem, epoch: int) -> WorkResult:
        member = self._member_for(item)
        run = self.run
        self._executor = self._executor or Executor(run.program, [member], run.batch_size, run.device)
        self._executor.place(member)

        is_used = {name: np.zeros(len(scratch), bool) for name, scratch in member.state.scratch.items()}
        for page in self.cache.pages(item.pages):
            self._executor.train([member], page, (epoch, self.shard, page.number), run.clock)
            arrays = run.program.layout.unpack(page.rows)
            for spec in run.program.lookups:
                if spec.name in is_used:
                    is_used[spec.name][spec.ids(arrays)] = True
        self._mark_unknown_ids(is_used, self._arguments[item.member_index])

        used_rows = {name: np.flatnonzero(marks).astype(np.int32) for name, marks in is_used.items()}
        steps = member.result.steps - item.progress.steps
        return WorkResult(Changes.of(member.state, used_rows), steps, member.result.loss_and_weight, member.out_of_time)

    def _member_for(self, item: WorkItem) -> RunningMember:
        index = item.member_index
        if isinstance(item.state, Changes):
            item.state.apply(self._states[index])
        else:
            self._states[index] = jax.tree.map(np.array, item.state)
        if item.arguments is not None:
            self._arguments[index] = item.arguments
        return RunningMember(
            item.schedule,
            item.valid_fold,
            item.seed,
            self._states[index],
            self._arguments[index],
            result=replace(item.progress),
            planned_steps=item.planned_steps,
        )

    def _mark_unknown_ids(self, is_used: dict[str, np.ndarray], arguments: StepArguments) -> None:
        """The step hides some values behind these ids, so they learn although no page holds them."""
        for spec in self.run.program.lookups:
            for array in (spec.name, *spec.bags):
                if spec.name in is_used and array in arguments.unknown_ids:
                    unknown = arguments.unknown_ids[array]
                    for first, count in zip(unknown.first, unknown.count, strict=True):
                        is_used[spec.name][first : first + count] = True
