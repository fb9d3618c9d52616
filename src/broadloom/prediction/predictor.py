"""From typed cells to answers, by a weighted list of members."""

import itertools
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from broadloom.arrays import Array, Params, leaves, map_params, namespace, tempered
from broadloom.columns import Encoder, Inputs, RowInputs
from broadloom.columns.encoder import assemble
from broadloom.columns.lookups import Encoded, LookupSpec, Take, gather, take_rows
from broadloom.columns.one_row import OneRow
from broadloom.host import forks
from broadloom.host.threads import prediction_threads
from broadloom.models import Network
from broadloom.objective import Objective

_FEW_ROWS, _PIECE_ROWS, _PIECE_VALUES = 64, 1024, 4_000_000
_WORTH_COMPILING = 2.5e10
"""From this many multiplications, the 0.8 s of loading JAX and compiling repay: it then takes a third of the time."""


@dataclass(frozen=True, eq=False)
class Member:
    network: Network
    params: Params
    lookup_tables: Mapping[str, np.ndarray]
    """By group, as `Encoder.tables` names them."""
    weight: float = 1.0


@dataclass(frozen=True, eq=False)
class _Stack:
    """Members with one network and the same tables, which can run as one."""

    network: Network
    tables: dict[str, np.ndarray]
    members: list[Member]

    @cached_property
    def params(self) -> Params:
        """Those of several members have a leading axis. Vectors become (members, 1, width), to broadcast over rows."""
        each = [member.params for member in self.members]
        return map_params(lambda *a: np.stack([*map(np.atleast_2d, a)]), *each) if len(each) > 1 else each[0]

    @cached_property
    def aligned(self) -> Params:
        """The parameters and tables in one copy, which every core's device can use where it is."""
        from broadloom.runtime import devices

        def copied(array: np.ndarray) -> np.ndarray:
            copy = devices.aligned(array.shape, np.float32)
            copy[...] = array
            return copy

        return map_params(copied, {"params": self.params, "tables": self.tables})


class _Lane(threading.local):
    """A core for each thread, dealt in turn."""

    _dealt = itertools.count()

    def __init__(self) -> None:
        self.number = next(self._dealt) % prediction_threads()


_LANE = _Lane()
_COMPILED: WeakKeyDictionary[_Stack, dict[Any, Any]] = WeakKeyDictionary()
"""Each stack's programs, for as long as its model lives. A model may have more than `runtime` keeps."""


def _stack_logits(program: tuple[Network, tuple[LookupSpec, ...], bool], weights: Params, encoded: Encoded) -> Array:
    """What JAX compiles. Members take turns, which keeps to the cache and halves the time of broadcasting."""
    import jax

    network, shapes, several = program
    params, blocks = weights["params"], assemble(shapes, encoded, gather(shapes, weights["tables"], encoded))
    return jax.lax.map(lambda own: network(own, blocks), params) if several else network(params, blocks)[None]


@dataclass(frozen=True, eq=False)
class Predictor:
    """An answer is a prediction (rows,) or the classes' probabilities (rows, classes), in float64."""

    encoder: Encoder
    objective: Objective
    members: Sequence[Member]
    temperature: float = 1.0
    """Above 1, it softens the members' mean probabilities."""
    prior_weight: float = 0.0
    """The weight of the classes' shares in the probabilities: few rows cannot rule a class out."""

    @cached_property
    def cost(self) -> int:
        """About how many multiplications a row takes."""
        return sum(leaf.size for member in self.members for leaf in leaves(member.params).values())

    def inputs(self, cells: Mapping[str, list[Any]]) -> RowInputs:
        """The quickest way to read a few rows, as `tables.read_rows` types them."""
        alone = len(next(iter(cells.values()))) == 1 and not any(group.bags for group in self.encoder.specs)
        return OneRow(cells) if alone else RowInputs(cells)

    def __call__(self, inputs: Inputs, expected_rows: int = 0) -> np.ndarray:
        """Answers for some rows. If `expected_rows` are to come in all, compiling may pay."""
        encoded = self.encoder.encode(inputs)
        if (rows := len(next(iter(encoded.values())))) <= _FEW_ROWS:
            return self.answer(encoded)
        size = self._piece_rows(encoded)
        compiles = max(rows, expected_rows) * self.cost > _WORTH_COMPILING and forks.can_use("jax")
        run = self._compiled(encoded, size) if compiles else self._in_turn
        pieces = ({name: array[i : i + size] for name, array in encoded.items()} for i in range(0, rows, size))
        return np.concatenate([self._blend(run(piece)) for piece in pieces])

    def combine(self, logits: Sequence[np.ndarray]) -> np.ndarray:
        """The answer from each member's logits."""
        found = dict(zip(self.members, logits, strict=True))
        return self._blend(np.stack([found[member] for member in self._stacked]))

    def answer(
        self, encoded: Encoded, constant: Callable[[np.ndarray], Array] | None = None, take: Take = take_rows
    ) -> Array:
        """The answers in few operations: for a few NumPy rows, or for a graph with its own `constant` and `take`."""
        logits = []
        for stack in self._stacks:
            params = map_params(constant, stack.params) if constant else stack.params
            found = stack.network(params, self.encoder.blocks(encoded, stack.tables, take))
            logits.append(found if len(stack.members) > 1 else found[None, ...])
        return self._blend(namespace(logits[0]).concat(logits) if len(logits) > 1 else logits[0])

    @cached_property
    def _stacks(self) -> list[_Stack]:
        stacks: dict[Any, _Stack] = {}
        for member in self.members:
            shapes = tuple((name, leaf.shape) for name, leaf in leaves(member.params).items())
            alike = member.network, shapes, tuple(map(id, member.lookup_tables.values()))
            stacks.setdefault(alike, _Stack(member.network, dict(member.lookup_tables), [])).members.append(member)
        return list(stacks.values())

    @cached_property
    def _stacked(self) -> list[Member]:
        return [member for stack in self._stacks for member in stack.members]

    @cached_property
    def _weights(self) -> np.ndarray:
        """Of the stacked members, shaped to broadcast over their answers."""
        weights = np.array([[member.weight] for member in self._stacked])
        return weights if self.objective.task == "regression" else weights[:, :, None]

    def _blend(self, logits: Array) -> Array:
        """The answer from logits (members, rows, outputs)."""
        xp = namespace(logits)
        mean = (self.objective.answer(logits) * xp.asarray(self._weights)).sum(axis=0)
        mean = tempered(mean, self.temperature)
        if not self.prior_weight:
            return mean
        return mean * (1 - self.prior_weight) + xp.asarray(self.prior_weight * np.array(self.objective.baseline))

    def _piece_rows(self, encoded: Encoded) -> int:
        """How many rows go through the networks at a time: fewer where bags are long or classes many."""
        values = sum(
            array.shape[1] * max([g.dim, *g.widths[g.plain :]])
            for g in self.encoder.specs
            for name, array in encoded.items()
            if name in g.bags
        )
        values += 2 * len(self.members) * self.objective.outputs
        return max(1, min(_PIECE_ROWS, _PIECE_VALUES >> values.bit_length()))

    def _in_turn(self, piece: Encoded) -> np.ndarray:
        """Logits (members, rows, outputs) by NumPy, a member at a time."""
        logits = []
        for stack in self._stacks:
            blocks = self.encoder.blocks(piece, stack.tables)
            logits += [stack.network(member.params, blocks) for member in stack.members]
        return np.stack(logits)

    def _compiled(self, encoded: Encoded, size: int) -> Callable[[Encoded], np.ndarray]:
        """A function like `_in_turn` for up to `size` rows. Bags are padded to a power of two, to keep shapes few."""
        import jax

        from broadloom.runtime import devices

        bags = {name + end for group in self.encoder.specs for name in group.bags for end in ("", "/weights")}
        widths = {n: 2 ** math.ceil(math.log2(a.shape[1])) if n in bags else a.shape[1] for n, a in encoded.items()}
        full = {name: devices.aligned((size, widths[name]), array.dtype) for name, array in encoded.items()}
        calls, device = [], devices.one_core(_LANE.number)
        for stack in self._stacks:
            program = stack.network, self.encoder.specs, len(stack.members) > 1
            weights = jax.device_put(stack.aligned, device)
            kept, key = _COMPILED.setdefault(stack, {}), (device, size, *widths.values())
            if key not in kept:
                kept[key] = devices.compiled(_stack_logits, program, device, weights, full)
            calls.append((kept[key], weights))

        def run(piece: Encoded) -> np.ndarray:
            for name, array in piece.items():
                full[name][: len(array), : array.shape[1]] = array
            return np.concatenate([np.asarray(call(weights, full))[:, : len(array)] for call, weights in calls])

        return run
