"""Which rows a `Dataset` visits, and in which order."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np

Step = tuple[str, Any]
"""The name of a method of `Dataset`, and its argument."""


def order(steps: tuple[Step, ...], rows: int, visit: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Blocks of row numbers for one pass. After a `batch` step each block is an item; before it, each number is."""
    if not steps:
        yield np.arange(rows)
        return
    earlier, (kind, value) = steps[:-1], steps[-1]
    blocks, batched = order(earlier, rows, visit), any(step[0] == "batch" for step in earlier)
    if kind == "shuffle":
        rng = np.random.default_rng([value, *visit])
        if batched:
            batches = list(blocks)
            yield from (batches[i] for i in rng.permutation(len(batches)))
        else:
            yield from map(rng.permutation, blocks)
    elif kind == "repeat":
        for number in itertools.count() if value is None else range(value):
            empty = True
            for block in order(earlier, rows, (*visit, number + 1)):
                empty = empty and not len(block)
                yield block
            if empty:
                return
    elif kind == "take" and not batched:
        for block in blocks:
            yield block[:value]
            if (value := value - len(block)) <= 0:
                return
    elif kind == "batch":
        yield from _batches(blocks, *value)
    else:
        yield from itertools.islice(blocks, value) if kind == "take" else blocks


def _batches(blocks: Iterator[np.ndarray], size: int, drop_remainder: bool) -> Iterator[np.ndarray]:
    left = np.empty(0, np.int64)
    for block in blocks:
        block = np.concatenate([left, block])
        whole = len(block) // size * size
        yield from block[:whole].reshape(-1, size)
        left = block[whole:]
    if len(left) and not drop_remainder:
        yield left
