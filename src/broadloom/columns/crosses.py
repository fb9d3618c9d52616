"""Categorical columns made from other ones: crosses and weights."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from broadloom import limits
from broadloom.arrays import Array
from broadloom.columns.base import Categorical, ColumnRef
from broadloom.columns.categorical import MOST_IDS, hashed
from broadloom.columns.dataset_stats import DatasetStats
from broadloom.columns.inputs import Inputs, holds_lists
from broadloom.errors import BroadloomError, check_count
from broadloom.storage import stored

_PRIME, _MULTIPLIER = 2**31 - 1, 1_583_458_089  # every product stays within int64


@stored("Crossed")
@dataclass(frozen=True)
class Crossed(Categorical):
    """A bucket for each combination of ids. Multi-valued sources give every combination of their values."""

    sources: tuple[Categorical, ...]
    buckets: int

    @property
    def label(self) -> str:
        return " x ".join(source.label for source in self.sources)

    @property
    def size(self) -> int:
        return 1 + self.buckets

    @property
    def multi(self) -> bool:
        return any(source.multi for source in self.sources)

    def longest(self, stats: DatasetStats) -> int:
        return self._check(math.prod(source.longest(stats) for source in self.sources))

    def _check(self, combinations: int) -> int:
        if combinations > limits.MAX_VALUES_PER_CELL:
            raise BroadloomError(
                f"The cross {self.label!r} gives up to {combinations:,} values a row, past the limit of "
                f"{limits.MAX_VALUES_PER_CELL:,}. Use fewer values a cell."
            )
        return combinations

    def compute(self, inputs: Inputs) -> Array:
        xp, mixed, present = inputs.xp, None, None
        for source, ids in zip(self.sources, self._spread(inputs), strict=True):
            mixed = ((ids if mixed is None else mixed + ids) + 1) * _MULTIPLIER % _PRIME
            mixed = mixed * (mixed + _MULTIPLIER) % _PRIME  # not linear, or ids in step would collide in step
            if source.multi:
                present = ids > 0 if present is None else present & (ids > 0)
        ids = 1 + mixed % self.buckets  # type: ignore[operator]
        if present is None:
            return ids
        return inputs.flatten(xp.where(present, ids, 0))

    def _spread(self, inputs: Inputs) -> list[Array]:
        """The sources' ids, with an axis for each multi-valued one, so that they broadcast to all combinations."""
        axes = [i for i, source in enumerate(self.sources) if source.multi]
        if len(axes) > 1 and inputs.xp is np:
            self._check(math.prod(self.sources[i].ids(inputs).shape[1] for i in axes))
        if not axes:
            return [source.ids(inputs) for source in self.sources]
        return [
            source.ids(inputs)[(slice(None), *(slice(None) if axis == i else None for axis in axes))]
            for i, source in enumerate(self.sources)
        ]

    def describe(self, index: int) -> str:
        return f"{self.label} in bucket {index - 1}"


@stored("Weighted")
@dataclass(frozen=True)
class Weighted(Categorical):
    """The ids of `source`, each counting as much as its number in another column."""

    source: Categorical
    amount: ColumnRef
    per_value: bool = False
    """The cells of `amount` list a weight for each value, instead of one for the row."""

    @property
    def label(self) -> str:
        return self.source.label

    @property
    def size(self) -> int:
        return self.source.size

    @property
    def multi(self) -> bool:
        return self.source.multi

    @property
    def unknown(self) -> int:
        return self.source.unknown

    def longest(self, stats: DatasetStats) -> int:
        return self.source.longest(stats)

    def fit(self, stats: DatasetStats) -> Self:
        per_value = holds_lists(self.amount.key) and stats.ranges[self.amount.key][1] > 1
        if per_value and not self.multi:
            raise self._mismatch()
        return replace(self, per_value=bool(per_value or (holds_lists(self.amount.key) and self.longest(stats) == 1)))

    def compute(self, inputs: Inputs) -> Array:
        return self.source.ids(inputs)

    def weights(self, inputs: Inputs) -> Array:
        xp, amounts = inputs.xp, inputs.numbers(self.amount.key)
        if amounts.ndim == 1:
            amounts = amounts[:, None] if self.multi else amounts
        elif xp is np:
            ids = self.ids(inputs)
            matched = ids.shape == amounts.shape and ((ids > 0) != np.isnan(amounts)).all()
            if not (matched if self.per_value else self.multi and amounts.shape[1] == 1):
                raise self._mismatch()
        return xp.where(xp.isnan(amounts), 0.0, amounts)

    def describe(self, index: int) -> str:
        return self.source.describe(index)

    def _mismatch(self) -> BroadloomError:
        return BroadloomError(
            f"Column {self.amount.name!r} must hold one weight for each value of {self.label!r} in every row, "
            "or one weight a row. Check the cells and their separators."
        )


def crossed(columns: Iterable[Categorical | str], buckets: int) -> Crossed:
    """The combinations of categorical or bucketized columns (or of table columns by name), hashed into buckets."""
    check_count("buckets", buckets, 1, MOST_IDS - 1)
    listed = [columns] if isinstance(columns, str) or not isinstance(columns, Iterable) else list(columns)
    sources = tuple(hashed(column, MOST_IDS - 1) if isinstance(column, str) else column for column in listed)
    if len(sources) < 2 or not all(isinstance(s, Categorical) and not isinstance(s, Weighted) for s in sources):
        raise BroadloomError(
            "crossed takes a list of two or more categorical columns without weights. "
            "To cross a number, wrap it in bl.bucketized."
        )
    return Crossed(sources, buckets)


def weighted(column: Categorical, weights: str) -> Weighted:
    """A categorical column whose values count as much as the numbers in the table's column `weights`."""
    if not isinstance(column, Categorical) or isinstance(column, Weighted):
        raise BroadloomError("weighted takes a categorical column, and the name of the column with its weights.")
    return Weighted(column, ColumnRef(weights, "number", column.refs()[0].separator))
