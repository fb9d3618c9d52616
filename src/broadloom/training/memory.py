"""Keeping what training holds besides its rows within the memory limit: scores, batches and members."""

import math

from broadloom.errors import BroadloomError
from broadloom.options import Options
from broadloom.training.encoded_rows import RowEncoder
from broadloom.training.intake import memory_for

_LEAST, _MOST = 200 * 10**6, 2 * 10**9
"""Less would be lost beside the libraries' own memory, and more buys nothing."""
_BYTES_PER_ANSWER = 160
"""For each class of a validation row: the logits and float64 probabilities of eight trials, and working copies."""
_BYTES_PER_INPUT = 16
"""For each encoded value of a validation row: the row, and the copies that scoring makes."""
_BYTES_PER_LOGIT = 64
"""For each class of a row in a batch: the intermediate arrays of a step and its gradient, on two cores."""
_BYTES_PER_WEIGHT = 20
"""A member's weight in float32, its two moments, its start and the copy that is kept."""
_FEWEST_SCORED_ROWS, _SMALLEST_BATCH = 256, 32


def scored_rows(options: Options, row_encoder: RowEncoder) -> int:
    """The most validation rows to score."""
    row_bytes = _BYTES_PER_ANSWER * row_encoder.objective.outputs + _BYTES_PER_INPUT * row_encoder.layout.width
    return max(_FEWEST_SCORED_ROWS, _budget(options) // row_bytes)


def largest_batch(options: Options, outputs: int) -> int:
    """The largest batch, a power of two, for a network with so many outputs."""
    return max(_SMALLEST_BATCH, 2 ** math.floor(math.log2(_budget(options) / (_BYTES_PER_LOGIT * outputs))))


def members(options: Options, weights: int, least: int) -> int:
    """How many members with so many weights each can train side by side. Fewer than `least` are refused."""
    each = _BYTES_PER_WEIGHT * weights
    allowed = max(memory_for(options), _LEAST)
    if least * each > allowed:
        raise BroadloomError(
            f"This model's networks need {math.ceil(least * each / 1e6):,} MB for this table, and the memory limit is "
            f"{memory_for(options) / 1e6:,.0f} MB. Raise memory_limit, or choose the linear model."
        )
    return allowed // each


def _budget(options: Options) -> int:
    return min(max(memory_for(options), _LEAST), _MOST)
