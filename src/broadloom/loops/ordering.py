"""The steps of a `Dataset`, and which rows they make it visit in which order.

Steps work on row numbers, never on the data. A pass is a series of *chunks*, which are arrays of row numbers. After
a `BatchStep` each chunk is an item. Before it, each number is, and the chunks only save time.
"""

import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class ShuffleStep:
    seed: int


@dataclass(frozen=True)
class BatchStep:
    size: int
    drop_remainder: bool = False


@dataclass(frozen=True)
class RepeatStep:
    count: int | None
    """None repeats without end."""


@dataclass(frozen=True)
class TakeStep:
    count: int


@dataclass(frozen=True)
class MapStep:
    function: Callable[..., Any]


DatasetStep = ShuffleStep | BatchStep | RepeatStep | TakeStep | MapStep
Steps = tuple[DatasetStep, ...]
Chunks = Iterator[np.ndarray]


def has_step(steps: Steps, kind: type[DatasetStep]) -> bool:
    return any(isinstance(step, kind) for step in steps)


def count_items(steps: Steps, n_rows: int) -> int | None:
    """How many items a pass gives, or None if it never ends."""
    count: float = n_rows
    for step in steps:
        if isinstance(step, TakeStep):
            count = min(count, step.count)
        elif isinstance(step, RepeatStep):
            repeats = math.inf if step.count is None else step.count
            count = count * repeats if count and repeats else 0
        elif isinstance(step, BatchStep) and count != math.inf:
            count, remainder = divmod(count, step.size)
            if remainder and not step.drop_remainder:
                count += 1
    return None if count == math.inf else int(count)


def row_chunks(steps: Steps, n_rows: int, pass_id: tuple[int, ...]) -> Chunks:
    """The row numbers of one pass.

    Args:
        steps: In the order in which they apply.
        n_rows: How many rows there are before the first step.
        pass_id: The number of the pass, and then of each repeat within it. Each gives other shuffles.
    """
    if not steps:
        return iter([np.arange(n_rows)])
    earlier, step = steps[:-1], steps[-1]
    if isinstance(step, RepeatStep):
        return _repeated(lambda number: row_chunks(earlier, n_rows, (*pass_id, number)), step.count)

    chunks = row_chunks(earlier, n_rows, pass_id)
    is_batched = has_step(earlier, BatchStep)
    if isinstance(step, ShuffleStep):
        rng = np.random.default_rng([step.seed, *pass_id])
        return _shuffled_batches(chunks, rng) if is_batched else map(rng.permutation, chunks)
    if isinstance(step, TakeStep):
        return itertools.islice(chunks, step.count) if is_batched else _first_rows(chunks, step.count)
    if isinstance(step, BatchStep):
        return _batches(chunks, step.size, step.drop_remainder)
    return chunks


def _repeated(chunks_of_repeat: Callable[[int], Chunks], count: int | None) -> Chunks:
    for number in itertools.islice(itertools.count(1), count):
        has_rows = False
        for chunk in chunks_of_repeat(number):
            has_rows = has_rows or len(chunk) > 0
            yield chunk
        if not has_rows:
            return  # or an empty dataset would repeat for ever


def _shuffled_batches(chunks: Chunks, rng: np.random.Generator) -> Chunks:
    batches = list(chunks)
    for position in rng.permutation(len(batches)):
        yield batches[position]


def _first_rows(chunks: Chunks, count: int) -> Chunks:
    for chunk in chunks:
        yield chunk[:count]
        count -= len(chunk)
        if count <= 0:
            return


def _batches(chunks: Chunks, size: int, drop_remainder: bool) -> Chunks:
    remainder = np.empty(0, np.int64)
    for chunk in chunks:
        rows = np.concatenate([remainder, chunk])
        n_batched = len(rows) // size * size
        yield from rows[:n_batched].reshape(-1, size)
        remainder = rows[n_batched:]
    if len(remainder) and not drop_remainder:
        yield remainder
