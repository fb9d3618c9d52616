"""From typed rows to outputs, by a weighted list of members."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from broadloom.arrays import Array, leaves, map_params, namespace
from broadloom.columns import Encoder, FrameInputs, Inputs, RowInputs
from broadloom.columns.inputs import PIECE_CELLS, bounded_slices
from broadloom.columns.lookups import Encoded, Take, take_rows
from broadloom.columns.one_row import OneRow
from broadloom.host import forks
from broadloom.prediction.members import Member, MemberStack, stack_members
from broadloom.tasks import Task
from broadloom.tasks.offsets import encode_with_offsets, plus_offsets

FEW_ROWS = 64
"""Up to here, the number of NumPy's calls decides the time, and not their size."""
_PIECE_ROWS = 1024
"""More rows go through the networks in pieces, whose activations stay in the processor's cache."""
_PIECE_VALUES = 4_000_000
"""A piece has fewer rows if its long bags or many classes would take more values than this."""
_WORTH_COMPILING = 2.5e10
"""From this many multiplications, the 0.8 s of loading JAX and compiling repay: it then takes a third of the time."""


@dataclass(frozen=True, eq=False)
class Predictor:
    """Its outputs are the calibrated mean of the members' outputs, in float64."""

    encoder: Encoder
    task: Task
    members: Sequence[Member]
    temperature: float = 1.0
    prior_weight: float = 0.0
    """This and the temperature are for `Task.calibrated`."""

    @cached_property
    def cost(self) -> int:
        """About how many multiplications a row takes."""
        return sum(array.size for member in self.members for array in leaves(member.params).values())

    def inputs(self, cells: Mapping[str, list[Any]]) -> RowInputs:
        """The quickest way to read a few rows, as `tables.read_rows` types them."""
        is_one_row = len(next(iter(cells.values()))) == 1
        has_bags = any(spec.bags for spec in self.encoder.specs)
        return OneRow(cells) if is_one_row and not has_bags else RowInputs(cells)

    def encode(self, inputs: Inputs) -> Encoded:
        return encode_with_offsets(self.encoder, self.task, inputs)

    def __call__(self, inputs: Inputs, expected_rows: int = 0) -> np.ndarray:
        """The outputs for some rows. If `expected_rows` are to come in all, compiling may pay."""
        encoded = self.encode(inputs)
        rows = len(next(iter(encoded.values())))
        if rows <= FEW_ROWS:
            return self.outputs_of_encoded(encoded)

        size = self._piece_rows(encoded)
        logits_of: Callable[[Encoded], np.ndarray] = self._logits_member_by_member
        if max(rows, expected_rows) * self.cost > _WORTH_COMPILING and forks.can_use("jax"):
            from broadloom.prediction.compiled import CompiledLogits

            logits_of = CompiledLogits(self._stacks, self.encoder.specs, encoded, size)
        outputs = []
        for start in range(0, rows, size):
            piece = {name: array[start : start + size] for name, array in encoded.items()}
            outputs.append(self._blend(plus_offsets(logits_of(piece), piece)))
        return np.concatenate(outputs)

    def outputs_of_frame(self, frame: pl.DataFrame) -> np.ndarray:
        """The outputs for any number of typed rows but 0, in bounded memory."""
        pieces = bounded_slices(frame, PIECE_CELLS, frame.width + self.task.n_outputs)
        return np.concatenate([self(FrameInputs(piece)) for piece in pieces])

    def outputs_of_logits(self, logits: Sequence[np.ndarray]) -> np.ndarray:
        """The outputs from each member's logits (rows, outputs), in the order of `members`."""
        by_member = dict(zip(self.members, logits, strict=True))
        return self._blend(np.stack([by_member[member] for member in self._members_by_stack]))

    def outputs_of_encoded(
        self, encoded: Encoded, constant: Callable[[np.ndarray], Array] | None = None, take: Take = take_rows
    ) -> Array:
        """The outputs in as few operations as possible, with each stack of members as one.

        That suits a few NumPy rows, and an ONNX graph, which has its own `constant` and `take`.
        """
        logits = []
        for stack in self._stacks:
            params = map_params(constant, stack.params) if constant else stack.params
            of_stack = stack.network(params, self.encoder.blocks(encoded, stack.lookup_tables, take))
            logits.append(of_stack if stack.has_member_axis else of_stack[None, ...])
        of_all = namespace(logits[0]).concat(logits) if len(logits) > 1 else logits[0]
        return self._blend(plus_offsets(of_all, encoded))

    @cached_property
    def _stacks(self) -> list[MemberStack]:
        return stack_members(self.members)

    @cached_property
    def _members_by_stack(self) -> list[Member]:
        return [member for stack in self._stacks for member in stack.members]

    @cached_property
    def _weights(self) -> np.ndarray:
        """Of `_members_by_stack`, shaped to broadcast over their outputs."""
        weights = np.array([member.weight for member in self._members_by_stack])
        return weights.reshape(-1, *[1] * (1 + len(self.task.output_shape)))

    def _blend(self, logits: Array) -> Array:
        """The outputs from logits (members, rows, outputs)."""
        mean = (self.task.outputs(logits) * namespace(logits).asarray(self._weights)).sum(axis=0)
        return self.task.calibrated(mean, self.temperature, self.prior_weight)

    def _piece_rows(self, encoded: Encoded) -> int:
        values_per_row = 2 * len(self.members) * self.task.n_outputs  # the logits, and the outputs
        for spec in self.encoder.specs:
            values_per_id = max([spec.dim, *spec.widths[spec.n_singles :]])
            values_per_row += sum(encoded[bag].shape[1] * values_per_id for bag in spec.bags)
        # Rounding up to a power of two keeps the sizes, and so the compiled programs, few.
        return max(1, min(_PIECE_ROWS, _PIECE_VALUES // 2 ** values_per_row.bit_length()))

    def _logits_member_by_member(self, piece: Encoded) -> np.ndarray:
        """(members, rows, outputs), by NumPy."""
        logits = []
        for stack in self._stacks:
            blocks = self.encoder.blocks(piece, stack.lookup_tables)
            logits += [stack.network(member.params, blocks) for member in stack.members]
        return np.stack(logits)
