"""Carrying a task's offsets among the encoded rows, so that every way to the logits adds them."""

from broadloom.arrays import Array
from broadloom.columns import Encoder, Inputs
from broadloom.columns.lookups import Encoded
from broadloom.tasks.base import Task

_OFFSETS = "offsets"


def encode_with_offsets(encoder: Encoder, task: Task, inputs: Inputs) -> Encoded:
    """The encoder's arrays, and the task's offsets if it has any."""
    encoded = encoder.encode(inputs)
    offsets = task.offsets(inputs)
    if offsets is not None:
        encoded[_OFFSETS] = inputs.xp.astype(offsets, inputs.xp.float32)
    return encoded


def plus_offsets(logits: Array, encoded: Encoded) -> Array:
    """Logits (..., rows, outputs) with the offsets of these encoded rows."""
    return logits + encoded[_OFFSETS] if _OFFSETS in encoded else logits
