"""Columns that turn cells into ids: vocabularies, hashes, whole numbers and the buckets of a number."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Self

import numpy as np

from broadloom.arrays import Array
from broadloom.columns.base import Categorical, ColumnRef
from broadloom.columns.calendar import PARTS
from broadloom.columns.dataset_stats import DatasetStats
from broadloom.columns.inputs import UNKNOWN, FrameInputs, Inputs, Values, holds_lists
from broadloom.columns.numbers import Numeric, numeric
from broadloom.errors import BroadloomError, check_choice, check_count
from broadloom.storage import stored

MOST_IDS = 2**31 - 1
"""Encoded ids are int32."""
_MISSING_ID = 0
_UNKNOWN_ID = 1
_FIRST_VALUE_ID = 2
"""These three are the order of the ids of a column with one unknown id."""
_DEFAULT_QUANTILES = 10
_MOST_QUANTILES = 100_000
"""The sample that they are found in has no more rows."""


@dataclass(frozen=True)
class _FromCells(Categorical):
    """A categorical column that reads one column of the table itself."""

    ref: ColumnRef

    @property
    def label(self) -> str:
        return self.ref.name

    @property
    def multi(self) -> bool:
        return holds_lists(self.ref.key)

    def longest(self, stats: DatasetStats) -> int:
        return max(1, int(stats.ranges[self.ref.key].most)) if self.multi else 1

    def _missing_id_for(self, stats: DatasetStats) -> int:
        """Missing values count as unknown if training has too few to learn from. Padding always keeps id 0."""
        return _MISSING_ID if self.multi or stats.has_missing(self.ref.key) else _UNKNOWN_ID

    def _describe_reserved(self, index: int) -> str:
        return f"{self.label} blank" if index == _MISSING_ID else f"{self.label} unknown"


@stored("Vocabulary", ref="cell", learnt_from="shares", missing_id="blank")
@dataclass(frozen=True)
class Vocabulary(_FromCells):
    """Its ids are the missing value, then `oov_buckets` ids for unknown values, and then the values.

    Attributes:
        values: As listed, or learnt and then the commonest first. None until they are learnt.
        listed: The user gave the values.
        oov_buckets: How many ids the values that are out of the vocabulary are hashed into.
        min_count: The fewest distinct rows of a learnt value. None stands for the `min_count` of training.
        max_size: The most values.
        learnt_from: For a shared embedding, all the columns whose values count.
        missing_id: The id that a missing value gets.
    """

    values: Values | None = None
    listed: bool = False
    oov_buckets: int = 1
    min_count: int | None = None
    max_size: int | None = None
    learnt_from: tuple[ColumnRef, ...] = ()
    missing_id: int = _MISSING_ID

    @property
    def known(self) -> Values:
        """The values, of which there are none before they are learnt."""
        return self.values or Values(())

    @property
    def size(self) -> int:
        return 1 + self.oov_buckets + len(self.known)

    @property
    def unknown(self) -> int:
        return self.oov_buckets

    def fit(self, stats: DatasetStats) -> Self:
        values = self._canonical_values(stats) if self.listed else self._with_common_values(stats)
        return replace(self, values=values, missing_id=self._missing_id_for(stats))

    def extend(self, stats: DatasetStats) -> Self:
        values = self.values if self.listed else self._with_common_values(stats)
        missing_id = _MISSING_ID if stats.has_missing(self.ref.key) else self.missing_id
        return replace(self, values=values, missing_id=missing_id)

    def trim(self, stats: DatasetStats) -> Self:
        # Values are listed commonest first, so those that remain keep their places.
        return self if self.listed else replace(self, values=None).extend(stats)

    def compute(self, inputs: Inputs) -> Array:
        key = self.ref.key
        if self.oov_buckets == 1:
            return inputs.lookup(key, self.known, _FIRST_VALUE_ID, self.missing_id, _UNKNOWN_ID)
        ids = inputs.lookup(key, self.known, 1 + self.oov_buckets, self.missing_id)
        return inputs.xp.where(ids == UNKNOWN, 1 + inputs.hash(key) % self.oov_buckets, ids)

    def describe(self, index: int) -> str:
        if index <= self.oov_buckets:
            return self._describe_reserved(index)
        return f"{self.label}={self.known.items[index - 1 - self.oov_buckets]}"

    def _canonical_values(self, stats: DatasetStats) -> Values:
        """The listed values, spelt as typed rows spell them."""
        field = stats.schema.field(self.ref.name, self.ref.kind)
        values: dict[str, None] = {}
        for listed in self.known.items:
            value = field.canonical(listed) or listed
            if value in values:
                raise BroadloomError(f"The vocabulary of {self.label!r} lists {value!r} twice. List each value once.")
            values[value] = None
        return Values(tuple(values))

    def _with_common_values(self, stats: DatasetStats) -> Values:
        """The known values, followed by the new ones that have enough rows."""
        counts = stats.counts(*(ref.key for ref in self.learnt_from or [self.ref]))
        common = counts["value"].filter(counts["count"] >= (self.min_count or stats.min_count)).to_list()
        distinct = tuple(dict.fromkeys([*self.known.items, *common]))
        return Values(distinct[: self.max_size])


@stored("Hashed", ref="cell")
@dataclass(frozen=True)
class Hashed(_FromCells):
    """Its ids are the missing value, and then the hash buckets."""

    buckets: int = 1000

    @property
    def size(self) -> int:
        return 1 + self.buckets

    def compute(self, inputs: Inputs) -> Array:
        return inputs.hash_buckets(self.ref.key, self.buckets)

    def describe(self, index: int) -> str:
        return self._describe_reserved(index) if index == _MISSING_ID else f"{self.label} in bucket {index - 1}"


@stored("Identity", ref="cell", missing_id="blank")
@dataclass(frozen=True)
class Identity(_FromCells):
    """Its ids are the missing value, then one for all other numbers, and then those from 0 to `buckets` - 1.

    Attributes:
        buckets: How many whole numbers have an id.
        part: For a date, the part of the calendar that gives the number.
        missing_id: The id that a missing value gets.
    """

    buckets: int = 1
    part: str | None = None
    missing_id: int = _MISSING_ID

    @property
    def label(self) -> str:
        return f"{self.ref.name} {self.part}" if self.part else self.ref.name

    @property
    def size(self) -> int:
        return _FIRST_VALUE_ID + self.buckets

    @property
    def unknown(self) -> int:
        return 1

    def fit(self, stats: DatasetStats) -> Self:
        return replace(self, missing_id=self._missing_id_for(stats))

    def compute(self, inputs: Inputs) -> Array:
        xp = inputs.xp
        x = inputs.numbers(self.ref.key)
        if self.part:
            x = xp.floor(PARTS[self.part].compute(x))
        has_id = (x >= 0) & (x < self.buckets) & (xp.floor(x) == x)
        ids = xp.where(has_id, x + _FIRST_VALUE_ID, float(_UNKNOWN_ID))
        return xp.astype(xp.where(xp.isnan(x), float(self.missing_id), ids), xp.int64)

    def describe(self, index: int) -> str:
        if index < _FIRST_VALUE_ID:
            return self._describe_reserved(index)
        first = PARTS[self.part].first if self.part else 0
        return f"{self.label}={first + index - _FIRST_VALUE_ID}"


@stored("Bucketized", missing_id="blank")
@dataclass(frozen=True)
class Bucketized(Categorical):
    """Its ids are the missing value, and then one bucket more than there are boundaries.

    Attributes:
        source: The number, which is taken in the user's units, before any scaling.
        boundaries: Rising. Each starts its bucket.
        quantiles: If given, `fit` chooses the boundaries of at most this many equally filled buckets.
        missing_id: The id that a missing value gets. If training has too few to learn from, it is the median's.
    """

    source: Numeric
    boundaries: tuple[float, ...] = ()
    quantiles: int | None = None
    missing_id: int = _MISSING_ID

    @property
    def label(self) -> str:
        return self.source.label

    @property
    def size(self) -> int:
        return 2 + len(self.boundaries)

    @cached_property
    def _lower_edges(self) -> np.ndarray:
        return np.array([-math.inf, *self.boundaries])

    def fit(self, stats: DatasetStats) -> Self:
        values = self.source.values(FrameInputs(stats.distinct_sample))
        ordered = np.sort(values[~np.isnan(values)])
        if not len(ordered):
            return self
        if self.quantiles:
            boundaries = _quantile_boundaries(ordered, self.quantiles, stats.min_count)
        else:
            boundaries = np.array(self.boundaries)
        median_id = 1 + int(np.searchsorted(boundaries, ordered[len(ordered) // 2], side="right"))
        missing_id = _MISSING_ID if self.source.flagged else median_id
        return replace(self, boundaries=tuple(boundaries.tolist()), missing_id=missing_id)

    def compute(self, inputs: Inputs) -> Array:
        return inputs.bucket(self._lower_edges, self.source.values(inputs), self.missing_id)

    def describe(self, index: int) -> str:
        if index == _MISSING_ID:
            return f"{self.label} blank"
        edges = (-math.inf, *self.boundaries, math.inf)
        low, high = edges[index - 1], edges[index]
        if math.isinf(low) and math.isfinite(high):
            return f"{self.label} < {high:.10g}"
        if math.isfinite(low) and math.isinf(high):
            return f"{self.label} >= {low:.10g}"
        return f"{self.label} in [{low:.10g}, {high:.10g})"


def _quantile_boundaries(ordered: np.ndarray, buckets: int, min_count: int) -> np.ndarray:
    """The boundaries of at most so many equally filled buckets, for sorted values.

    Ties: quantiles that fall on one value become one boundary, so a common value leaves fewer buckets. That costs
    nothing, for each bucket is an id with weights of its own. The piecewise-linear encoding must instead reach a fixed
    number of edges, because that is part of a network's shape, and so moves the tied ones on to other values. The
    profile's bins are for reading, so they give a very common value a bin to itself.
    """
    later_values = ordered[1:][ordered[1:] > ordered[:-1]]  # each distinct value but the least
    if len(later_values) < buckets:
        starts = later_values
    else:
        quantiles = ordered[np.arange(1, buckets) * len(ordered) // buckets]
        starts = np.unique(np.maximum(quantiles, later_values[0]))  # the first bucket must not be empty
    return _between_values(_around_enough_rows(starts, ordered, min_count), ordered)


def _around_enough_rows(edges: np.ndarray, ordered: np.ndarray, min_count: int) -> np.ndarray:
    """Drop edges until every bucket holds `min_count` of the sorted values, so that none locates a single row."""
    kept = []
    rows_before_bucket = 0
    for index, rows_below in enumerate(ordered.searchsorted(edges).tolist()):
        if rows_before_bucket + min_count <= rows_below <= len(ordered) - min_count:
            kept.append(index)
            rows_before_bucket = rows_below
    return edges[kept]


def _between_values(edges: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Move each edge from a value to halfway to the one below, so that rounding, as to float32, changes no bucket."""
    below = ordered[ordered.searchsorted(edges) - 1]
    halfway = below / 2 + edges / 2
    return np.where(halfway > below, halfway, edges)  # neighbouring floats have nothing between them


def vocabulary(
    name: str,
    values: Iterable[object] | None = None,
    *,
    file: str | os.PathLike[str] | None = None,
    oov_buckets: int = 1,
    min_count: int | None = None,
    max_size: int | None = None,
    separator: str | None = None,
) -> Vocabulary:
    """A categorical column with an id for each value. The values are learnt from the training rows, or listed.

    Args:
        name: The column of the table.
        values: The values, if they are not to be learnt.
        file: Instead of `values`, a UTF-8 file with one value on each line.
        oov_buckets: How many ids there are for all other values, which are hashed into them.
        min_count: The fewest distinct training rows that a learnt value needs. By default it is the option of that
            name in training, which is 3.
        max_size: Keep only this many values: the commonest, or the first that are listed.
        separator: If given, a cell holds several values with this between them. Lists and free text need none.

    Returns:
        A categorical column, for a model's wide part or for `indicator`, `embedding` or `crossed`.

    Example:
        >>> city = bl.indicator(bl.vocabulary("city"))
        >>> fitted = bl.fit_columns([city], {"city": ["Oslo", "Rome", "Rome"]})
        >>> fitted.names
        ['city unknown', 'city=Rome', 'city=Oslo']
        >>> fitted.transform({"city": ["Oslo", "Lima"]}).tolist()
        [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    check_count("oov_buckets", oov_buckets, 1, MOST_IDS)
    if min_count is not None:
        check_count("min_count", min_count)
    if max_size is not None:
        check_count("max_size", max_size)
    if isinstance(values, str) or (values is not None and file is not None):
        raise BroadloomError(f"The vocabulary of {name!r} takes either a list of `values` or a `file`.")
    if file is not None:
        values = _lines_of(file)
    return Vocabulary(
        ColumnRef(name, "category", separator),
        values=None if values is None else Values(tuple(map(str, values))[:max_size]),
        listed=values is not None,
        oov_buckets=oov_buckets,
        min_count=min_count,
        max_size=max_size,
    )


def _lines_of(file: str | os.PathLike[str]) -> list[str]:
    try:
        text = Path(file).read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        raise BroadloomError(f"Cannot read the vocabulary {file}: {error}. Give a UTF-8 text file.") from error
    return [line for line in text.split("\n") if line.strip()]


def hashed(name: str, buckets: int, *, separator: str | None = None) -> Hashed:
    """A categorical column that hashes each value into a bucket. It stores no values, but two may collide.

    The bucket is the MurmurHash3 (x86, 32 bits, seed 0) of the value's UTF-8 text, modulo `buckets`.

    Args:
        name: The column of the table.
        buckets: The number of buckets.
        separator: If given, a cell holds several values with this between them. Lists and free text need none.

    Returns:
        A categorical column, for a model's wide part or for `indicator`, `embedding` or `crossed`.

    Example:
        >>> tags = bl.indicator(bl.hashed("tags", buckets=4, separator="|"))
        >>> rows = {"tags": ["red|green|red", "blue"]}
        >>> counts = bl.fit_columns([tags], rows).transform(rows)
        >>> counts.shape, counts.sum(axis=1).tolist()
        ((2, 4), [3.0, 1.0])
    """
    check_count("buckets", buckets, 1, MOST_IDS - 1)
    return Hashed(ColumnRef(name, "category", separator), buckets)


def identity(name: str, buckets: int, *, separator: str | None = None) -> Identity:
    """A categorical column for whole numbers that are ids already.

    Args:
        name: The column of the table.
        buckets: The numbers from 0 to `buckets` - 1 get an id each. Any other number is unknown.
        separator: If given, a cell holds several numbers with this between them. Lists need none.

    Returns:
        A categorical column, for a model's wide part or for `indicator`, `embedding` or `crossed`.

    Example:
        >>> fitted = bl.fit_columns([bl.indicator(bl.identity("floor", 2))], {"floor": [0, 1]})
        >>> fitted.names
        ['floor unknown', 'floor=0', 'floor=1']
        >>> fitted.transform({"floor": [1, 7]}).tolist()
        [[0.0, 0.0, 1.0], [1.0, 0.0, 0.0]]
    """
    check_count("buckets", buckets, 1, MOST_IDS - _FIRST_VALUE_ID)
    return Identity(ColumnRef(name, "number", separator), buckets)


def date_part(name: str, part: str) -> Identity:
    """A part of a date, as a categorical column. For a date as numbers, see `date`.

    Args:
        name: The column of the table.
        part: "weekday" (Monday is 0), "time_of_day" (the hour), "day" (of the month), "month", "week" (counted from
            1 January) or "day_of_year".

    Returns:
        A categorical column, for a model's wide part or for `indicator`, `embedding` or `crossed`.

    Example:
        >>> rows = {"sold": ["2024-03-15", "2024-12-24"]}
        >>> fitted = bl.fit_columns([bl.indicator(bl.date_part("sold", "month"))], rows)
        >>> [fitted.names[position] for position in fitted.transform(rows).argmax(axis=1)]
        ['sold month=3', 'sold month=12']
    """
    check_choice("part of a date", part, PARTS)
    return Identity(ColumnRef(name, "date"), PARTS[part].count, part)


def bucketized(
    column: Numeric | str, boundaries: Iterable[float] | None = None, *, quantiles: int | None = None
) -> Bucketized:
    """The bucket that a number falls in, as a categorical column.

    Args:
        column: A `numeric` column, or the name of a column of the table.
        boundaries: Rising numbers, in the column's own units. Each starts a bucket, and one bucket lies below them.
        quantiles: Instead of `boundaries`, the number of equally filled buckets to learn; by default 10. Ties among
            the training values may leave fewer.

    Returns:
        A categorical column, for a model's wide part or for `indicator`, `embedding` or `crossed`.

    Example:
        >>> rows = {"area": [45.0, 60.0, 130.0]}
        >>> fitted = bl.fit_columns([bl.indicator(bl.bucketized("area", [60, 100]))], rows)
        >>> fitted.names
        ['area < 60', 'area in [60, 100)', 'area >= 100']
        >>> fitted.transform(rows).argmax(axis=1).tolist()
        [0, 1, 2]
    """
    source = numeric(column) if isinstance(column, str) else column
    if not isinstance(source, Numeric):
        raise BroadloomError("bucketized takes a numeric column or the name of one.")
    if boundaries is None:
        quantiles = _DEFAULT_QUANTILES if quantiles is None else quantiles
        check_count("quantiles", quantiles, 2, _MOST_QUANTILES)
        return Bucketized(source, quantiles=quantiles)

    problem = f"The buckets of {source.label!r} need either a list of rising, finite `boundaries` or `quantiles`."
    try:
        edges = tuple(float(edge) for edge in boundaries)
    except (TypeError, ValueError) as error:
        raise BroadloomError(problem) from error
    are_rising = np.isfinite(edges).all() and all(low < high for low, high in pairwise(edges))
    if quantiles is not None or not edges or not are_rising:
        raise BroadloomError(problem)
    return Bucketized(source, edges)
