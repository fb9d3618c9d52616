"""The memory limit, and keeping what training holds besides its rows within it: scores, batches and members."""

import math

from broadloom.errors import BroadloomError
from broadloom.host import resources
from broadloom.options import Options

_LEAST_BUDGET = 200 * 10**6
"""Less would be lost beside the libraries' own memory."""
_MOST_BUDGET = 2 * 10**9
"""More buys neither better scores nor better batches."""
_BYTES_PER_OUTPUT = 160
"""For each class of a validation row: the logits and float64 probabilities of eight trials, and working copies."""
_BYTES_PER_INPUT = 16
"""For each encoded value of a validation row: the row, and the copies that scoring makes."""
_BYTES_PER_LOGIT = 64
"""For each class of a row in a batch: the intermediate arrays of a step and its gradient, on two cores."""
_BYTES_PER_WEIGHT = 20
"""A member's weight in float32, its two moments, its start and the copy that is kept."""
_FEWEST_SCORED_ROWS = 256
"""A score of fewer rows would be too noisy to stop on."""
SMALLEST_BATCH = 32
"""A smaller batch takes as long."""


def memory_for(options: Options) -> int:
    """The bytes that rows may take: as the option says, or half of what the machine or container has."""
    return options.memory_limit or resources.memory() // 2


def most_scored_rows(memory: int, n_outputs: int, row_width: int) -> int:
    """How many encoded rows of this width can be scored at once."""
    row_bytes = _BYTES_PER_OUTPUT * n_outputs + _BYTES_PER_INPUT * row_width
    return max(_FEWEST_SCORED_ROWS, _budget(memory) // row_bytes)


def largest_batch(memory: int, n_outputs: int) -> int:
    """The largest batch, a power of two, for a network with so many outputs."""
    rows = _budget(memory) / (_BYTES_PER_LOGIT * n_outputs)
    return max(SMALLEST_BATCH, 2 ** math.floor(math.log2(rows)))


def most_members(memory: int, weights_each: int, needed: int) -> int:
    """How many members can train side by side. If that is fewer than are `needed`, training is refused."""
    member_bytes = _BYTES_PER_WEIGHT * weights_each
    allowed = max(memory, _LEAST_BUDGET)
    if needed * member_bytes > allowed:
        raise BroadloomError(
            f"This model's networks need {math.ceil(needed * member_bytes / 1e6):,} MB for this table, and the memory "
            f"limit is {memory / 1e6:,.0f} MB. Raise `memory_limit`, or choose the linear model."
        )
    return allowed // member_bytes


def _budget(memory: int) -> int:
    return min(max(memory, _LEAST_BUDGET), _MOST_BUDGET)
