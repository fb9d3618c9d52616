"""From typed cells to answers, by a weighted list of members."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from broadloom.arrays import Array, Params, leaves, namespace, softmax
from broadloom.columns import Encoder, Inputs
from broadloom.columns.encoder import assemble
from broadloom.columns.groups import Encoded, Shape
from broadloom.models import Network
from broadloom.objective import Objective

_PIECE_ROWS, _PIECE_VALUES = 1024, 4_000_000
_WORTH_COMPILING = 1e10
"""From this many multiplications, loading JAX and compiling takes less time than it saves."""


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
    gathered = {
        g.name: namespace(tables[g.name]).take(tables[g.name], g.ids(encoded), axis=-2)
        for g in groups
        if g.name in tables
    }
    return network(params, assemble(groups, encoded, gathered))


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
        first, *rest = (
            member.weight * self.objective.answer(each) for member, each in zip(self.members, logits, strict=True)
        )
        mean = sum(rest, first)
        return mean if self.temperature == 1 else softmax(namespace(mean).log(mean + 1e-300) / self.temperature)

    def __call__(self, inputs: Inputs, expected_rows: int = 0) -> np.ndarray:
        """Answers for some rows. If `expected_rows` are to come in all, compiling may pay."""
        return self.combine(self.logits(self.encoder.encode(inputs), expected_rows))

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
