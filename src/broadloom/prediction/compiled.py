"""Members' logits by JAX, for so many rows that loading it and compiling pay."""

import itertools
import math
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import jax
import numpy as np

from broadloom.architectures import Network
from broadloom.arrays import Array, Params, map_params
from broadloom.columns.encoder import assemble
from broadloom.columns.lookups import Encoded, LookupSpec, gather
from broadloom.host.threads import prediction_threads
from broadloom.prediction.members import MemberStack
from broadloom.runtime import devices


class _ThreadsCore(threading.local):
    """A core for each thread, given out in turn."""

    _threads = itertools.count()

    def __init__(self) -> None:
        self.index = next(self._threads) % prediction_threads()


class _Program(NamedTuple):
    network: Network
    lookups: tuple[LookupSpec, ...]
    has_member_axis: bool


@dataclass
class _CompiledStack:
    weights: Params
    """The parameters and the lookup tables in one copy, which every core's device can use where it is."""
    functions: dict[Any, Any] = field(default_factory=dict)


_CORE = _ThreadsCore()
_BY_STACK: WeakKeyDictionary[MemberStack, _CompiledStack] = WeakKeyDictionary()
"""For as long as the stack's model lives. A model may have more programs than `devices.compiled` keeps."""


class CompiledLogits:
    """A function from up to `rows` encoded rows to logits (members, rows, outputs), for the thread that makes it.

    Args:
        stacks: The members.
        lookups: Those of their encoder.
        example: Rows like those to come. Their bags are padded to a power of two, which keeps the shapes few.
        rows: The most that a call may have.
    """

    def __init__(
        self, stacks: Sequence[MemberStack], lookups: tuple[LookupSpec, ...], example: Encoded, rows: int
    ) -> None:
        widths = {name: array.shape[1] for name, array in example.items()}
        for bag in (bag for spec in lookups for bag in spec.bags):
            widths[bag] = widths[f"{bag}/weights"] = 2 ** math.ceil(math.log2(widths[bag]))
        self._buffers = {
            name: devices.aligned_zeros((rows, widths[name]), array.dtype) for name, array in example.items()
        }

        device = devices.one_core(_CORE.index)
        key = (device, rows, *widths.values())
        self._calls = []
        for stack in stacks:
            if stack not in _BY_STACK:
                weights = {"params": stack.params, "tables": stack.lookup_tables}
                _BY_STACK[stack] = _CompiledStack(map_params(_aligned_copy, weights))
            compiled = _BY_STACK[stack]
            weights = jax.device_put(compiled.weights, device)
            if key not in compiled.functions:
                program = _Program(stack.network, lookups, stack.has_member_axis)
                compiled.functions[key] = devices.compiled(_stack_logits, program, device, weights, self._buffers)
            self._calls.append((compiled.functions[key], weights))

    def __call__(self, encoded: Encoded) -> np.ndarray:
        for name, array in encoded.items():
            rows, width = array.shape
            self._buffers[name][:rows, :width] = array
        return np.concatenate([np.asarray(call(weights, self._buffers))[:, :rows] for call, weights in self._calls])


def _aligned_copy(array: np.ndarray) -> np.ndarray:
    copy = devices.aligned_zeros(array.shape, np.float32)
    copy[...] = array
    return copy


def _stack_logits(program: _Program, weights: Params, encoded: Encoded) -> Array:
    """Members take turns, which keeps to the processor's cache and takes half the time of broadcasting."""
    blocks = assemble(program.lookups, encoded, gather(program.lookups, weights["tables"], encoded))
    if program.has_member_axis:
        return jax.lax.map(lambda params: program.network(params, blocks), weights["params"])
    return program.network(weights["params"], blocks)[None]
