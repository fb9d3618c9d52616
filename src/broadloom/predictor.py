"""From typed cells to answers, by a weighted list of members."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from broadloom.arrays import Array, Params, leaves, map_params, namespace, softmax
from broadloom.columns import Blocks, Encoder, Inputs
from broadloom.columns.encoder import assemble
from broadloom.columns.groups import Encoded, Shape
from broadloom.models import Network
from broadloom.objective import Objective

Gather = Callable[[Array, Array], Array]
_FEW_ROWS, _PIECE_ROWS, _PIECE_VALUES = 64, 1024, 4_000_000
_WORTH_COMPILING = 2.5e10
"""From this many multiplications, the 0.8 s of loading JAX and compiling repay: it then takes a third of the time."""


@dataclass(frozen=True, eq=False)
class Member:
    network: Network
    params: Params
    tables: Mapping[str, np.ndarray]
    """By group, as `Encoder.tables` names them."""
    weight: float = 1.0


def member_logits(
    program: tuple[Network, tuple[Shape, ...]], params: Params, tables: Mapping[str, Array], encoded: Encoded
) -> Array:
    """One member's forward pass, on NumPy, JAX or ndonnx arrays."""
    network, groups = program
    return network(params, _blocks(groups, tables, encoded))


def _gather(table: Array, ids: Array) -> Array:
    return namespace(table).take(table, ids, axis=-2)


def _blocks(groups: Sequence[Shape], tables: Mapping[str, Array], encoded: Encoded, gather: Gather = _gather) -> Blocks:
    return assemble(
        groups, encoded, {g.name: gather(tables[g.name], g.ids(encoded)) for g in groups if g.name in tables}
    )


@dataclass(frozen=True, eq=False)
class _Stack:
    """Members with one network and the same tables, which run as one. Several have a leading axis of members."""

    network: Network
    params: Params
    places: tuple[int, ...]
    """Where they are in `Predictor.members`."""

    @classmethod
    def of(cls, members: Sequence[Member], places: Sequence[int]) -> "_Stack":
        each = [members[place].params for place in places]
        # Vectors become (members, 1, width), to broadcast over rows.
        params = map_params(lambda *a: np.stack([*map(np.atleast_2d, a)]), *each) if len(each) > 1 else each[0]
        return cls(members[places[0]].network, params, tuple(places))


@dataclass(frozen=True, eq=False)
class Predictor:
    """An answer is a prediction (rows,) or the classes' probabilities (rows, classes), in float64."""

    encoder: Encoder
    objective: Objective
    members: Sequence[Member]
    temperature: float = 1.0
    """Above 1, it softens the members' mean probabilities."""

    @cached_property
    def groups(self) -> tuple[Shape, ...]:
        return tuple(group.shape for group in self.encoder.groups.values())

    @cached_property
    def cost(self) -> int:
        """About how many multiplications a row takes."""
        return sum(leaf.size for member in self.members for leaf in leaves(member.params).values())

    def combine(self, logits: Sequence[Array]) -> Array:
        """The answer from each member's logits."""
        return self._blend(namespace(logits[0]).stack(list(logits)), np.array([m.weight for m in self.members]))

    def answer(
        self, encoded: Encoded, constant: Callable[[np.ndarray], Array] | None = None, gather: Gather = _gather
    ) -> Array:
        """The answers in few operations: for a few NumPy rows, or for a graph with its own `constant` and `gather`."""
        logits = []
        for tables, stacks in self._stacks:
            blocks = _blocks(self.groups, tables, encoded, gather)
            for stack in stacks:
                found = stack.network(map_params(constant, stack.params) if constant else stack.params, blocks)
                logits.append(found if len(stack.places) > 1 else found[None, ...])
        return self._blend(namespace(logits[0]).concat(logits) if len(logits) > 1 else logits[0], self._weights)

    @cached_property
    def _stacks(self) -> list[tuple[dict[str, np.ndarray], list[_Stack]]]:
        """Each set of tables, with the members that use it."""
        found: dict[Any, tuple[dict[str, np.ndarray], dict[Any, list[int]]]] = {}
        for place, member in enumerate(self.members):
            _, alike = found.setdefault(tuple(map(id, member.tables.values())), (dict(member.tables), {}))
            shapes = tuple((name, leaf.shape) for name, leaf in leaves(member.params).items())
            alike.setdefault((member.network, shapes), []).append(place)
        return [(tables, [_Stack.of(self.members, p) for p in alike.values()]) for tables, alike in found.values()]

    @cached_property
    def _weights(self) -> np.ndarray:
        """Of the members, in the order of the stacks."""
        return np.array([self.members[i].weight for _, stacks in self._stacks for s in stacks for i in s.places])

    def _blend(self, logits: Array, weights: np.ndarray) -> Array:
        """The answer from logits (members, rows, outputs)."""
        xp, answers = namespace(logits), self.objective.answer(logits)
        mean = xp.sum(answers * xp.asarray(weights.reshape(-1, *[1] * (answers.ndim - 1))), axis=0)
        return mean if self.temperature == 1 else softmax(namespace(mean).log(mean + 1e-300) / self.temperature)

    def __call__(self, inputs: Inputs, expected_rows: int = 0) -> np.ndarray:
        """Answers for some rows. If `expected_rows` are to come in all, compiling may pay."""
        encoded = self.encoder.encode(inputs)
        if len(next(iter(encoded.values()))) <= _FEW_ROWS:
            return self.answer(encoded)
        return self.combine(self.logits(encoded, expected_rows))

    def logits(self, encoded: Encoded, expected_rows: int = 0) -> list[np.ndarray]:
        """Each member's logits (rows, outputs)."""
        rows = len(next(iter(encoded.values())))
        if rows <= 16:
            return [member_logits((m.network, self.groups), m.params, m.tables, encoded) for m in self.members]
        values = sum(
            array.shape[1] * max([g.dim, *g.widths[g.plain :]])
            for g in self.groups
            for name, array in encoded.items()
            if name in g.bags
        )
        size = max(1, min(_PIECE_ROWS, _PIECE_VALUES >> max(values, 1).bit_length()))
        run = self._compiled(encoded, size) if max(rows, expected_rows) * self.cost > _WORTH_COMPILING else None
        found: list[list[np.ndarray]] = [[] for _ in self.members]
        for start in range(0, rows, size):
            piece = {name: array[start : start + size] for name, array in encoded.items()}
            results = (
                run(piece)
                if run
                else [member_logits((m.network, self.groups), m.params, m.tables, piece) for m in self.members]
            )
            for own, result in zip(found, results, strict=True):
                own.append(result)
        return [np.concatenate(own) for own in found]

    def _compiled(self, encoded: Encoded, size: int) -> Any:
        """A function like `logits` for up to `size` rows. Bags are padded to a power of two, to keep shapes few."""
        from broadloom import runtime

        bags = {name + end for group in self.groups for name in group.bags for end in ("", "/weights")}
        widths = {n: 2 ** math.ceil(math.log2(a.shape[1])) if n in bags else a.shape[1] for n, a in encoded.items()}
        full = {name: runtime.aligned((size, widths[name]), array.dtype) for name, array in encoded.items()}
        calls = [
            (
                runtime.compiled(member_logits, (member.network, self.groups), runtime.one_core(), *weights, full),
                weights,
            )
            for member, weights in zip(self.members, self._placed, strict=True)
        ]

        def run(piece: Encoded) -> list[np.ndarray]:
            for name, array in piece.items():
                full[name][: len(array), : array.shape[1]] = array
            return [np.asarray(call(*weights, full))[: len(array)] for call, weights in calls]

        return run

    @cached_property
    def _placed(self) -> list[Any]:
        import jax

        from broadloom import runtime

        return [jax.device_put((member.params, dict(member.tables)), runtime.one_core()) for member in self.members]
