"""The outputs along permutations of a wide table's columns, in time linear in the number of columns.

Sampled Shapley values turn a reference row into the explained row one column at a time, and need the output after each
step. With n columns that is n mixtures of n columns each, so encoding and predicting them anew takes time n².

But a network starts with a matrix product, and that is a sum over the columns:

    pre-activations = part(column 1) + part(column 2) + ... + part(column n)

A column's *part* depends on its own value alone. So the parts are computed once for the row and once for the reference.
A step then adds the row's part of one column, subtracts the reference's, and runs only the later layers, whose cost
does not grow with n. The logits of wide lookups are such a sum too, and are carried beside the pre-activations.

Columns that feed one input together, as in a cross, are *tied*: they have no parts of their own. A permutation with t
tied columns has t + 1 *stages*, in which 0, 1, ... t of them have joined. The pre-activations of each stage are
computed in full, with the reference's values in all other columns, and the steps of those others are added to them.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from broadloom.architectures.base import FirstLayer
from broadloom.columns import Column, Encoder, FrameInputs
from broadloom.columns.lookups import Encoded, gather
from broadloom.explain.mixtures import mixtures
from broadloom.prediction.members import Member
from broadloom.prediction.predictor import Predictor

_MIN_COLUMNS = 8
"""With fewer, predicting whole mixtures is as quick."""
_COLUMNS_PER_TIED = 4
"""Each tied column costs a whole mixture, so this many more columns must make up for it."""
_MAX_TIED = 64
"""The pre-activations of all stages are held at once."""
_TIED = -1
"""In place of the position of a column, for an input that belongs to tied columns."""


class _InputOwners:
    """Which of the table's columns each of a network's inputs comes from: its position, or `_TIED`.

    Attributes:
        n_columns: How many columns the table has.
        tied: The positions of the tied columns, in order.
        of_inputs: For each input that `FirstLayer.inputs` counts.
        of_wide_lookups: By the name of each wide lookup, for each of its feature columns.
    """

    def __init__(self, encoder: Encoder, positions: Mapping[str, int]) -> None:
        def columns_read(feature: Column) -> set[int]:
            return {positions[ref.key] for ref in feature.refs()}

        read_by = {id(feature): columns_read(feature) for feature in encoder.deep + encoder.wide}
        tied = {column for columns in read_by.values() if len(columns) > 1 for column in columns}

        def owner(feature: Column) -> int:
            column = min(read_by[id(feature)])
            return _TIED if column in tied else column

        inputs = encoder.inputs_of("deep") + encoder.inputs_of("wide")
        self.n_columns = max(positions.values()) + 1
        self.tied = sorted(tied)
        self.of_inputs = np.array([owner(feature) for feature, _ in inputs], np.intp)
        self.of_wide_lookups = {
            name: [owner(feature) for feature in lookup.columns]
            for name, lookup in encoder.lookup_tables.items()
            if lookup.role == "wide"
        }


@dataclass(frozen=True, eq=False)
class _SplitMember:
    """A member, split into what is a sum over the columns and what comes after.

    Its *sums* are the first layer's pre-activations, followed by the logits of the wide lookups if there are any.
    """

    member: Member
    first_layer: FirstLayer
    encoder: Encoder
    owners: _InputOwners
    n_logits: int

    @property
    def _n_units(self) -> int:
        return self.first_layer.kernel.shape[1]

    def sums(self, encoded: Encoded) -> np.ndarray:
        """(rows, sums)"""
        blocks = self.encoder.blocks(encoded, self.member.lookup_tables)
        pre_activations = self.first_layer.terms(blocks) @ self.first_layer.kernel
        return pre_activations if blocks.wide is None else np.hstack([pre_activations, blocks.wide])

    def parts(self, encoded: Encoded) -> np.ndarray:
        """(columns, rows, sums): what each column adds to the sums, and 0 for a tied one."""
        terms = self.first_layer.terms(self.encoder.blocks(encoded, self.member.lookup_tables))
        n_sums = self._n_units + (self.n_logits if self.owners.of_wide_lookups else 0)
        # One more entry, at the index `_TIED`, takes what belongs to tied columns, and is dropped.
        parts = np.zeros((self.owners.n_columns + 1, len(terms), n_sums), np.float32)
        for column, own_terms in _positions_by_value(self.owners.of_inputs[self.first_layer.inputs]).items():
            parts[column, :, : self._n_units] = terms[:, own_terms] @ self.first_layer.kernel[own_terms]
        for name, columns in self.owners.of_wide_lookups.items():
            for column, logits in zip(columns, self._wide_logits(name, encoded), strict=True):
                parts[column, :, self._n_units :] += logits
        return parts[:_TIED]

    def _wide_logits(self, name: str, encoded: Encoded) -> list[np.ndarray]:
        """(rows, logits) for each feature column of a wide lookup: those with one id a row, and then the bags."""
        spec = self.encoder.lookups[name].spec
        gathered = gather([spec], self.member.lookup_tables, encoded)[name]  # (rows, slots, logits)
        combined = spec.combine(encoded, gathered)  # ends with one array for each bag
        of_bags = combined[len(combined) - len(spec.bags) :]
        return [*gathered.swapaxes(0, 1)[: spec.n_singles], *of_bags]

    def logits(self, sums: np.ndarray) -> np.ndarray:
        """(rows, logits), by the layers after the first product."""
        logits = self.first_layer.rest(sums[:, : self._n_units])
        return logits + sums[:, self._n_units :] if self.owners.of_wide_lookups else logits


class IncrementalShapley:
    """Computes the outputs along fixed permutations, which start from each of the references in turn."""

    @classmethod
    def of(
        cls, predictor: Predictor, references: pl.DataFrame, positions: Mapping[str, int], join_steps: np.ndarray
    ) -> Self | None:
        """None if a network does not start with a matrix product, or if too few columns are untied for this to pay.

        Also None for a task with offsets, which are no part of the networks' sums.

        Args:
            predictor: The model's.
            references: Typed rows.
            positions: For the key of each field, the position of its column.
            join_steps: (permutations, columns): the step at which each column takes the explained row's value.
        """
        if predictor.task.offsets(FrameInputs(references)) is not None:
            return None
        owners = _InputOwners(predictor.encoder, positions)
        n_tied = len(owners.tied)
        if n_tied > _MAX_TIED or owners.n_columns < _MIN_COLUMNS + _COLUMNS_PER_TIED * n_tied:
            return None
        members = []
        for member in predictor.members:
            first_layer = member.network.first_layer(member.params)
            if first_layer is None:
                return None
            members.append(_SplitMember(member, first_layer, predictor.encoder, owners, predictor.task.n_outputs))
        return cls(predictor, members, references, positions, join_steps, owners.tied)

    def __init__(
        self,
        predictor: Predictor,
        members: Sequence[_SplitMember],
        references: pl.DataFrame,
        positions: Mapping[str, int],
        join_steps: np.ndarray,
        tied: list[int],
    ) -> None:
        self._predictor = predictor
        self._members = members
        self._references = references
        self._positions = positions
        self.n_permutations = len(join_steps)
        self._reference_of = np.arange(self.n_permutations) % references.height
        """(permutations,): where each starts."""
        self._joining = np.argsort(join_steps, axis=1)
        """(permutations, steps): the column that joins."""
        self._stage_after = np.isin(self._joining, tied).cumsum(axis=1)
        """(permutations, steps): how many tied columns have joined."""
        self._in_stage = _stage_coalitions(join_steps, tied)
        encoded = self._encode(references)
        self._reference_parts = [member.parts(encoded) for member in members]

    def __call__(self, piece: pl.DataFrame, explained: np.ndarray) -> np.ndarray:
        """The explained output after each step but the last: (rows, permutations, columns - 1).

        Args:
            piece: Typed rows.
            explained: (rows,): the position of each row's explained output.
        """
        n_permutations, n_columns = self._joining.shape
        n_rows = piece.height
        encoded = self._encode(piece)
        row_parts = [member.parts(encoded) for member in self._members]
        stage_sums = self._stage_sums(piece)
        # For each member, (permutations, rows, sums): what the untied columns have changed so far.
        changes = [np.zeros_like(sums[:, 0]) for sums in stage_sums]

        worths = np.empty((n_rows, n_permutations, n_columns - 1))
        for step in range(n_columns - 1):
            joining = self._joining[:, step]
            stages = self._stage_after[:, step]
            logits = []
            for i, member in enumerate(self._members):
                changes[i] += row_parts[i][joining] - self._reference_parts[i][joining, self._reference_of, None]
                sums = changes[i] + stage_sums[i][np.arange(n_permutations), stages]
                logits.append(member.logits(sums.reshape(n_permutations * n_rows, -1)))
            outputs = self._predictor.outputs_of_logits(logits).reshape(n_permutations, n_rows, -1)
            worths[..., step] = outputs[:, np.arange(n_rows), explained].T
        return worths

    def _stage_sums(self, piece: pl.DataFrame) -> list[np.ndarray]:
        """For each member, (permutations, stages, rows, sums) of mixtures in which only tied columns have joined."""
        n_columns, n_permutations, n_stages = self._in_stage.shape
        # Without tied columns the one stage is the reference itself, whichever row is explained.
        n_distinct = piece.height if n_stages > 1 else 1
        rows = self._references.height + np.arange(n_distinct)
        picks = (
            np.where(self._in_stage[:, permutation, :, None], rows, reference).reshape(n_columns, -1)
            for permutation, reference in enumerate(self._reference_of)
        )
        chunks_by_member: list[list[np.ndarray]] = [[] for _ in self._members]
        for frame in mixtures(pl.concat([self._references, piece]), picks, self._positions):
            encoded = self._encode(frame)
            for member, chunks in zip(self._members, chunks_by_member, strict=True):
                chunks.append(member.sums(encoded))

        stage_sums = []
        for chunks in chunks_by_member:
            sums = np.concatenate(chunks).reshape(n_permutations, n_stages, n_distinct, -1)
            stage_sums.append(np.broadcast_to(sums, (n_permutations, n_stages, piece.height, sums.shape[-1])))
        return stage_sums

    def _encode(self, frame: pl.DataFrame) -> Encoded:
        return self._predictor.encoder.encode(FrameInputs(frame))


def _stage_coalitions(join_steps: np.ndarray, tied: list[int]) -> np.ndarray:
    """(columns, permutations, stages): whether a column has the row's value in a stage. Only tied ones ever do."""
    n_permutations, n_columns = join_steps.shape
    stages = np.arange(len(tied) + 1)
    rank_among_tied = join_steps[:, tied].argsort(axis=1).argsort(axis=1)  # (permutations, tied)
    in_stage = np.zeros((n_columns, n_permutations, len(stages)), bool)
    in_stage[tied] = rank_among_tied.T[..., None] < stages
    return in_stage


def _positions_by_value(values: np.ndarray) -> dict[int, np.ndarray]:
    """For each distinct integer, the positions that hold it."""
    order = np.argsort(values, kind="stable")
    distinct, starts = np.unique(values[order], return_index=True)
    return dict(zip(distinct.tolist(), np.split(order, starts)[1:], strict=True))
