"""Categorical columns made from other ones: hashed crosses, and columns whose values have weights."""

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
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

_PRIME = 2**31 - 1
"""The modulus of the hash. It keeps every product within int64, so nothing relies on how a library overflows."""
_MULTIPLIER = 1_583_458_089
"""A large number below `_PRIME`, which sends neighbouring ids far apart. Saved models depend on its value."""


@stored("Crossed")
@dataclass(frozen=True)
class Crossed(Categorical):
    """A hash bucket for each combination of ids. Multi-valued sources give every combination of their values."""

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
        combinations = math.prod(source.longest(stats) for source in self.sources)
        self._check_combinations(combinations)
        return combinations

    def compute(self, inputs: Inputs) -> Array:
        if not self.multi:
            return self._buckets_of([source.ids(inputs) for source in self.sources])
        spread = self._ids_on_own_axes(inputs)
        are_values = [ids > 0 for source, ids in zip(self.sources, spread, strict=True) if source.multi]
        has_no_padding = reduce(operator.and_, are_values)
        return inputs.flatten(inputs.xp.where(has_no_padding, self._buckets_of(spread), 0))

    def describe(self, index: int) -> str:
        return f"{self.label} in bucket {index - 1}"

    def _buckets_of(self, ids_by_source: Sequence[Array]) -> Array:
        first, *others = ids_by_source
        hashes = _scrambled(first)
        for ids in others:
            hashes = _scrambled(hashes + ids)
        return 1 + hashes % self.buckets

    def _ids_on_own_axes(self, inputs: Inputs) -> list[Array]:
        """The sources' ids with an axis for each multi-valued source, so that they broadcast to all combinations.

        For two lists and a single value, the shapes are (rows, m, 1), (rows, 1, n) and (rows, 1, 1).
        """
        multi_valued = [position for position, source in enumerate(self.sources) if source.multi]
        if len(multi_valued) > 1 and inputs.xp is np:  # an ONNX graph does not know the lengths yet
            lengths = [self.sources[position].ids(inputs).shape[1] for position in multi_valued]
            self._check_combinations(math.prod(lengths))
        spread = []
        for position, source in enumerate(self.sources):
            axes = [slice(None) if owner == position else np.newaxis for owner in multi_valued]
            spread.append(source.ids(inputs)[:, *axes])
        return spread

    def _check_combinations(self, combinations: int) -> None:
        if combinations > limits.MAX_VALUES_PER_CELL:
            raise BroadloomError(
                f"The cross {self.label!r} gives up to {combinations:,} values a row, past the limit of "
                f"{limits.MAX_VALUES_PER_CELL:,}. Use fewer values a cell."
            )


def _scrambled(x: Array) -> Array:
    x = (x + 1) * _MULTIPLIER % _PRIME
    return x * (x + _MULTIPLIER) % _PRIME  # not linear, or evenly spaced pairs would collide in regular patterns


@stored("Weighted")
@dataclass(frozen=True)
class Weighted(Categorical):
    """The ids of `source`, each counting as much as its number in another column.

    Attributes:
        source: The categorical column.
        amount: The column with the weights.
        per_value: Its cells list a weight for each value, instead of one for the row.
    """

    source: Categorical
    amount: ColumnRef
    per_value: bool = False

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
        if not holds_lists(self.amount.key):
            return replace(self, per_value=False)
        most_weights = stats.ranges[self.amount.key].most
        if most_weights > 1 and not self.multi:
            raise self._mismatch()
        # One weight beside several values is the row's. Beside one value, it is taken for that value's.
        return replace(self, per_value=bool(most_weights > 1 or self.longest(stats) == 1))

    def compute(self, inputs: Inputs) -> Array:
        return self.source.ids(inputs)

    def weights(self, inputs: Inputs) -> Array:
        xp = inputs.xp
        amounts = inputs.numbers(self.amount.key)
        if amounts.ndim == 1:
            amounts = amounts[:, None] if self.multi else amounts
        elif xp is np and not self._match(self.ids(inputs), amounts):  # an ONNX graph cannot raise
            raise self._mismatch()
        return xp.where(xp.isnan(amounts), 0.0, amounts)

    def describe(self, index: int) -> str:
        return self.source.describe(index)

    def _match(self, ids: np.ndarray, amounts: np.ndarray) -> bool:
        """Whether lists of weights (rows, longest), padded with NaN, are laid out as they were in training."""
        if self.per_value:
            return ids.shape == amounts.shape and bool(((ids > 0) != np.isnan(amounts)).all())
        return self.multi and amounts.shape[1] == 1

    def _mismatch(self) -> BroadloomError:
        return BroadloomError(
            f"Column {self.amount.name!r} must hold one weight for each value of {self.label!r} in every row, "
            "or one weight a row. Check the cells and their separators."
        )


def crossed(columns: Iterable[Categorical | str], buckets: int) -> Crossed:
    """A feature cross: the combinations of several categorical columns, hashed into buckets.

    It lets a linear model learn an effect that only the combination has.

    Args:
        columns: Two or more categorical columns without weights, or names of columns of the table. To cross a number,
            wrap it in `bucketized`. Cells with several values give every combination of those.
        buckets: The number of buckets.

    Returns:
        A categorical column, for a model's wide part or for `indicator` or `embedding`.

    Example:
        >>> cross = bl.crossed(["city", bl.bucketized("area", [100])], buckets=50)
        >>> rows = {"city": ["Oslo", "Oslo", "Oslo"], "area": [40.0, 90.0, 150.0]}
        >>> small, medium, large = bl.fit_columns([bl.indicator(cross)], rows).transform(rows).argmax(axis=1).tolist()
        >>> small == medium, small == large
        (True, False)
    """
    check_count("buckets", buckets, 1, MOST_IDS - 1)
    is_single = isinstance(columns, str) or not isinstance(columns, Iterable)
    listed = [] if is_single else list(columns)
    sources = tuple(hashed(column, MOST_IDS - 1) if isinstance(column, str) else column for column in listed)
    if len(sources) < 2 or not all(map(_is_unweighted_categorical, sources)):
        raise BroadloomError(
            "crossed takes a list of two or more categorical columns without weights. "
            "To cross a number, wrap it in bl.bucketized."
        )
    return Crossed(sources, buckets)


def weighted(column: Categorical, weights: str) -> Weighted:
    """A categorical column whose values count as much as the numbers in another column of the table.

    Args:
        column: The categorical column.
        weights: The name of the column with the weights. A cell holds one for the whole row, or one for each value,
            with the same separator as `column`. A missing weight counts as 0.

    Returns:
        A categorical column, for a model's wide part or for `indicator` or `embedding`.

    Example:
        >>> basket = bl.weighted(bl.vocabulary("items", ["tea", "milk"], separator="|"), "counts")
        >>> rows = {"items": ["tea|milk", "milk"], "counts": ["2|3", "1"]}
        >>> bl.fit_columns([bl.indicator(basket)], rows).transform(rows).tolist()  # unknown, tea, milk
        [[0.0, 2.0, 3.0], [0.0, 0.0, 1.0]]
    """
    if not _is_unweighted_categorical(column):
        raise BroadloomError("weighted takes a categorical column, and the name of the column with its weights.")
    return Weighted(column, ColumnRef(weights, "number", column.refs()[0].separator))


def _is_unweighted_categorical(column: object) -> bool:
    return isinstance(column, Categorical) and not isinstance(column, Weighted)
