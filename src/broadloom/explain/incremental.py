"""Answers on the way from a reference row to another row, one column at a time, at a cost linear in the columns.

Predicting each row on the way anew would cost the square. But a network's first product is a sum with a share for
each column, so a step only exchanges one share. Columns that feed an input together, as in a cross, are *tied*:
they have no shares of their own, and the product is worked out in full whenever one of them changes.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from broadloom.architectures.base import FirstLayer
from broadloom.columns import Column, Encoder, FrameInputs
from broadloom.columns.lookups import Encoded, gather
from broadloom.explain import sample
from broadloom.prediction.members import Member

if TYPE_CHECKING:
    from broadloom.model import Model

_FEWEST_COLUMNS, _COLUMNS_PER_TIED, _MOST_TIED = 8, 4, 64
_TIED = -1


class _Owners:
    """The table's column, by its position, behind each of a network's inputs and each wide column; or `_TIED`."""

    def __init__(self, encoder: Encoder, by_key: Mapping[str, int]) -> None:
        owners = {id(c): {by_key[cell.key] for cell in c.refs()} for c in encoder.deep + encoder.wide}
        tied = {owner for several in owners.values() if len(several) > 1 for owner in several}

        def owner(column: Column) -> int:
            return _TIED if (first := min(owners[id(column)])) in tied else first

        self.count, self.tied = max(by_key.values()) + 1, sorted(tied)
        self.inputs = np.array([owner(c) for part in ("deep", "wide") for c, _ in encoder.inputs_of(part)], np.intp)
        self.wide = {name: list(map(owner, g.columns)) for name, g in encoder.lookup_tables.items() if g.role == "wide"}


@dataclass(frozen=True, eq=False)
class _Cut:
    """A member as sums and what follows them. The sums are the first product, and then the wide tables' rows."""

    member: Member
    first_layer: FirstLayer
    encoder: Encoder
    owners: _Owners
    outputs: int

    def sums(self, encoded: Encoded) -> np.ndarray:
        """(rows, sums)."""
        blocks = self.encoder.blocks(encoded, self.member.lookup_tables)
        product = self.first_layer.terms(blocks) @ self.first_layer.kernel
        return product if blocks.wide is None else np.hstack([product, blocks.wide])

    def shares(self, encoded: Encoded) -> np.ndarray:
        """(columns, rows, sums), and 0 for tied columns."""
        terms, kernel = (
            self.first_layer.terms(self.encoder.blocks(encoded, self.member.lookup_tables)),
            self.first_layer.kernel,
        )
        owners, units = self.owners.inputs[self.first_layer.inputs], kernel.shape[1]
        shares = np.zeros((self.owners.count + 1, len(terms), units + self.outputs * bool(self.owners.wide)), "f")
        order = np.argsort(owners, kind="stable")
        for own in np.split(order, np.flatnonzero(np.diff(owners[order])) + 1) if len(order) else ():
            shares[owners[own[0]], :, :units] = terms[:, own] @ kernel[own]
        for name, columns in self.owners.wide.items():
            shape = self.encoder.lookups[name].spec
            gathered = gather([shape], self.member.lookup_tables, encoded)[name]
            bags = shape.combine(encoded, gathered)[bool(shape.plain) :]
            for owner, share in zip(columns, [*gathered.swapaxes(0, 1)[: shape.plain], *bags], strict=True):
                shares[owner, :, units:] += share
        return shares[:_TIED]

    def logits(self, sums: np.ndarray) -> np.ndarray:
        units = self.first_layer.kernel.shape[1]
        logits = self.first_layer.rest(sums[:, :units])
        return logits + sums[:, units:] if self.owners.wide else logits


class IncrementalShapley:
    """`turns` (walks, columns) says when each column changes. The walks start from each of the `references` in turn."""

    @classmethod
    def of(
        cls, model: "Model", references: pl.DataFrame, by_key: Mapping[str, int], turns: np.ndarray
    ) -> "IncrementalShapley | None":
        """None if a network has no opening, or if too few columns have shares for that to pay."""
        predictor, cuts = model.predictor, []
        owners = _Owners(predictor.encoder, by_key)
        if len(owners.tied) > _MOST_TIED or owners.count < _FEWEST_COLUMNS + _COLUMNS_PER_TIED * len(owners.tied):
            return None
        for member in predictor.members:
            if (first_layer := member.network.first_layer(member.params)) is None:
                return None
            cuts.append(_Cut(member, first_layer, predictor.encoder, owners, predictor.task.n_outputs))
        return cls(model, cuts, references, by_key, turns)

    def __init__(
        self,
        model: "Model",
        cuts: Sequence[_Cut],
        references: pl.DataFrame,
        by_key: Mapping[str, int],
        turns: np.ndarray,
    ) -> None:
        self._predictor, self._cuts, self._references, self._by_key = model.predictor, cuts, references, by_key
        self._starts, self._changing = np.arange(len(turns)) % references.height, np.argsort(turns, axis=1)
        tied = cuts[0].owners.tied
        self._stages = np.isin(self._changing, tied).cumsum(axis=1)
        """(walks, steps): how many tied columns have changed."""
        self._changed = np.zeros((turns.shape[1], len(turns), len(tied) + 1), bool)
        """(columns, walks, stages)."""
        self._changed[tied] = turns[:, tied].argsort(axis=1).argsort(axis=1).T[..., None] < np.arange(len(tied) + 1)
        encoded = self._encoded(references)
        self._at_references = [cut.shares(encoded) for cut in cuts]

    def __call__(self, piece: pl.DataFrame, outputs: np.ndarray) -> np.ndarray:
        """For typed rows, the answer of each one's output after every step but the last: (rows, walks, steps)."""
        encoded, (walks, width), count = self._encoded(piece), self._changing.shape, piece.height
        shares, staged = [cut.shares(encoded) for cut in self._cuts], self._staged(piece)
        moved = [np.zeros_like(sums[:, 0]) for sums in staged]
        found = np.empty((count, walks, width - 1))
        for step in range(width - 1):
            changing, logits = self._changing[:, step], []
            for i, cut in enumerate(self._cuts):
                moved[i] += shares[i][changing] - self._at_references[i][changing, self._starts, None]
                sums = moved[i] + staged[i][np.arange(walks), self._stages[:, step]]
                logits.append(cut.logits(sums.reshape(walks * count, -1)))
            found[..., step] = (
                self._predictor.outputs_of_logits(logits).reshape(walks, count, -1)[:, np.arange(count), outputs].T
            )
        return found

    def _staged(self, piece: pl.DataFrame) -> list[np.ndarray]:
        """Each member's sums where only tied columns have changed: (walks, stages, rows, sums)."""
        _, walks, stages = self._changed.shape
        own = self._references.height + np.arange(piece.height if stages > 1 else 1)
        picks = (
            np.where(self._changed[:, walk, :, None], own, start).reshape(len(self._changed), -1)
            for walk, start in enumerate(self._starts)
        )
        frames = sample.mixed(pl.concat([self._references, piece]), picks, self._by_key)
        parts = zip(*([cut.sums(encoded) for cut in self._cuts] for encoded in map(self._encoded, frames)), strict=True)
        found = (np.concatenate(sums).reshape(walks, stages, len(own), -1) for sums in parts)
        return [np.broadcast_to(sums, (walks, stages, piece.height, sums.shape[-1])) for sums in found]

    def _encoded(self, frame: pl.DataFrame) -> Encoded:
        return self._predictor.encoder.encode(FrameInputs(frame))
