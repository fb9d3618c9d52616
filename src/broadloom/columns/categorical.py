"""Columns that turn cells into ids."""

import math
import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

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


@dataclass(frozen=True)
class _OfCell(Categorical):
    ref: ColumnRef

    @property
    def label(self) -> str:
        return self.ref.name

    @property
    def multi(self) -> bool:
        return holds_lists(self.ref.key)

    def longest(self, stats: DatasetStats) -> int:
        return max(1, int(stats.ranges[self.ref.key][1])) if self.multi else 1


@stored("Vocabulary", ref="cell")
@dataclass(frozen=True)
class Vocabulary(_OfCell):
    """Ids: the blank, the buckets of unknown values, then the values."""

    values: Values | None = None
    listed: bool = False
    oov_buckets: int = 1
    min_count: int | None = None
    """The fewest distinct rows of a learnt value. None stands for the `min_count` of training."""
    max_size: int | None = None
    shares: tuple[ColumnRef, ...] = ()
    """All the columns that a shared vocabulary is learnt from."""
    blank: int = 0
    """The id of a blank: that of unknown values, if training met none."""

    @property
    def known(self) -> Values:
        return self.values or Values(())

    @property
    def size(self) -> int:
        return 1 + self.oov_buckets + len(self.known)

    @property
    def unknown(self) -> int:
        return self.oov_buckets

    def fit(self, stats: DatasetStats) -> Self:
        made = replace(self, blank=0 if self.multi else 1)
        if self.listed:
            spell = stats.schema.field(self.ref.name, self.ref.kind).canonical
            items = [spell(item) or item for item in self.known.items]
            if len(set(items)) < len(items):
                twice = next(item for i, item in enumerate(items) if item in items[:i])
                raise BroadloomError(f"The vocabulary of {self.label!r} lists {twice!r} twice. List each value once.")
            made = replace(made, values=Values(tuple(items)))
        return made.extend(stats)

    def extend(self, stats: DatasetStats) -> Self:
        made = replace(self, blank=0) if stats.has_missing(self.ref.key) else self
        if self.listed:
            return made
        counts = stats.counts(*(cell.key for cell in self.shares or [self.ref]))
        common = counts["value"].filter(counts["count"] >= (self.min_count or stats.min_count)).to_list()
        return replace(made, values=Values(tuple(dict.fromkeys([*self.known.items, *common]))[: self.max_size]))

    def trim(self, stats: DatasetStats) -> Self:
        # Values are listed commonest first, so those that remain keep their places.
        return self if self.listed else replace(self, values=None).extend(stats)

    def compute(self, inputs: Inputs) -> Array:
        if self.oov_buckets == 1:
            return inputs.lookup(self.ref.key, self.known, 2, self.blank, 1)
        found = inputs.lookup(self.ref.key, self.known, 1 + self.oov_buckets, self.blank)
        return inputs.xp.where(found == UNKNOWN, 1 + inputs.hash(self.ref.key) % self.oov_buckets, found)

    def describe(self, index: int) -> str:
        if index <= self.oov_buckets:
            return f"{self.label} {'unknown' if index else 'blank'}"
        return f"{self.label}={self.known.items[index - 1 - self.oov_buckets]}"


@stored("Hashed", ref="cell")
@dataclass(frozen=True)
class Hashed(_OfCell):
    buckets: int = 1000

    @property
    def size(self) -> int:
        return 1 + self.buckets

    def compute(self, inputs: Inputs) -> Array:
        return inputs.hash_buckets(self.ref.key, self.buckets)

    def describe(self, index: int) -> str:
        return f"{self.label} in bucket {index - 1}" if index else f"{self.label} blank"


@stored("Identity", ref="cell")
@dataclass(frozen=True)
class Identity(_OfCell):
    """Ids: the blank, values out of range, then 0 to `buckets` - 1."""

    buckets: int = 1
    part: str | None = None
    blank: int = 0

    @property
    def label(self) -> str:
        return f"{self.ref.name} {self.part}" if self.part else self.ref.name

    @property
    def size(self) -> int:
        return 2 + self.buckets

    @property
    def unknown(self) -> int:
        return 1

    def fit(self, stats: DatasetStats) -> Self:
        return replace(self, blank=0 if self.multi or stats.has_missing(self.ref.key) else 1)

    def compute(self, inputs: Inputs) -> Array:
        xp, x = inputs.xp, inputs.numbers(self.ref.key)
        if self.part:
            x = xp.floor(PARTS[self.part].compute(x))
        ids = xp.where((x >= 0) & (x < self.buckets) & (xp.floor(x) == x), x + 2, 1.0)
        return xp.astype(xp.where(xp.isnan(x), float(self.blank), ids), xp.int64)

    def describe(self, index: int) -> str:
        if index < 2:
            return f"{self.label} {'unknown' if index else 'blank'}"
        return f"{self.label}={index - 2 + (PARTS[self.part].first if self.part else 0)}"


@stored("Bucketized")
@dataclass(frozen=True)
class Bucketized(Categorical):
    """Ids: the blank, then one bucket more than there are boundaries. A boundary starts its bucket."""

    source: Numeric
    boundaries: tuple[float, ...] = ()
    quantiles: int | None = None
    blank: int = 0
    """The id of a blank: that of the median, if training met none."""

    @property
    def label(self) -> str:
        return self.source.label

    @property
    def size(self) -> int:
        return 2 + len(self.boundaries)

    @cached_property
    def _edges(self) -> np.ndarray:
        return np.array([-math.inf, *self.boundaries])

    def fit(self, stats: DatasetStats) -> Self:
        x = self.source.values(FrameInputs(stats.distinct_sample))
        x = np.sort(x[~np.isnan(x)])
        if not len(x):
            return self
        edges = np.array(self.boundaries)
        if self.quantiles:
            distinct = x[1:][x[1:] > x[:-1]]
            picked = np.unique(x[np.arange(1, self.quantiles) * len(x) // self.quantiles])
            edges = distinct if len(distinct) < self.quantiles else np.unique(np.maximum(picked, distinct[0]))
            edges = _between_values(_around_enough_rows(edges, x, stats.min_count), x)
        typical = 1 + int(np.searchsorted(edges, x[len(x) // 2], side="right"))
        return replace(self, boundaries=tuple(edges.tolist()), blank=0 if self.source.flagged else typical)

    def compute(self, inputs: Inputs) -> Array:
        return inputs.bucket(self._edges, self.source.values(inputs), self.blank)

    def describe(self, index: int) -> str:
        if not index:
            return f"{self.label} blank"
        low, high = (-math.inf, *self.boundaries, math.inf)[index - 1 : index + 1]
        if math.isinf(low) != math.isinf(high):
            return f"{self.label} < {high:.10g}" if math.isinf(low) else f"{self.label} >= {low:.10g}"
        return f"{self.label} in [{low:.10g}, {high:.10g})"


def _between_values(edges: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    """Move each edge from a value to halfway to the one below, so that rounding, as to float32, changes no bucket."""
    below = ordered[ordered.searchsorted(edges) - 1]
    halfway = below / 2 + edges / 2
    return np.where(halfway > below, halfway, edges)  # neighbouring floats have nothing between them


def _around_enough_rows(edges: np.ndarray, ordered: np.ndarray, min_count: int) -> np.ndarray:
    """Drop edges until every bucket holds `min_count` of the sorted values, so that none locates a single row."""
    kept, start = [], 0
    for index, below in enumerate(ordered.searchsorted(edges).tolist()):
        if start + min_count <= below <= len(ordered) - min_count:
            kept.append(index)
            start = below
    return edges[kept]


def vocabulary(
    name: str,
    values: Iterable[Any] | None = None,
    *,
    file: str | os.PathLike[str] | None = None,
    oov_buckets: int = 1,
    min_count: int | None = None,
    max_size: int | None = None,
    separator: str | None = None,
) -> Vocabulary:
    """An id for each value: learnt from the training rows, listed in `values`, or one a line in `file`.

    A learnt value needs `min_count` distinct rows, which by default is the option of that name in training.
    Other values are hashed into `oov_buckets` ids. With `separator`, a cell holds several values.
    """
    check_count("oov_buckets", oov_buckets, 1, MOST_IDS)
    if min_count is not None:
        check_count("min_count", min_count)
    if max_size is not None:
        check_count("max_size", max_size)
    if isinstance(values, str) or (values is not None and file is not None):
        raise BroadloomError(f"The vocabulary of {name!r} takes either a list of values or file=PATH.")
    if file is not None:
        try:
            values = [line for line in Path(file).read_text("utf-8-sig").split("\n") if line.strip()]
        except (OSError, UnicodeError) as error:
            raise BroadloomError(f"Cannot read the vocabulary {file}: {error}. Give a UTF-8 text file.") from error
    known = None if values is None else Values(tuple(map(str, values))[:max_size])
    return Vocabulary(
        ColumnRef(name, "category", separator), known, known is not None, oov_buckets, min_count, max_size
    )


def hashed(name: str, buckets: int, *, separator: str | None = None) -> Hashed:
    """An id for each value by its hash: nothing to learn or store, but values may share a bucket."""
    check_count("buckets", buckets, 1, MOST_IDS - 1)
    return Hashed(ColumnRef(name, "category", separator), buckets)


def identity(name: str, buckets: int, *, separator: str | None = None) -> Identity:
    """Whole numbers from 0 to `buckets` - 1 as their own ids. Any other number is unknown."""
    check_count("buckets", buckets, 1, MOST_IDS - 2)
    return Identity(ColumnRef(name, "number", separator), buckets)


def date_part(name: str, part: str) -> Identity:
    """A date's "weekday", "time_of_day" (its hour), "day", "month", "week" or "day_of_year", as a category."""
    check_choice("part of a date", part, PARTS)
    return Identity(ColumnRef(name, "date"), PARTS[part].count, part)


def bucketized(
    column: Numeric | str, boundaries: Iterable[float] | None = None, *, quantiles: int | None = None
) -> Bucketized:
    """A number's bucket: between `boundaries` in the user's units, or among `quantiles` equally filled ones."""
    source = numeric(column) if isinstance(column, str) else column
    if not isinstance(source, Numeric):
        raise BroadloomError("bucketized takes a numeric column or the name of one.")
    if boundaries is None:
        check_count("quantiles", 10 if quantiles is None else quantiles, 2, 100_000)
        return Bucketized(source, quantiles=quantiles or 10)
    problem = BroadloomError(
        f"The buckets of {source.label!r} need either a list of rising, finite boundaries or quantiles=N."
    )
    try:
        edges = tuple(float(edge) for edge in boundaries)
    except (TypeError, ValueError) as error:
        raise problem from error
    if quantiles is not None or not edges or not np.isfinite(edges).all() or any(a >= b for a, b in pairwise(edges)):
        raise problem
    return Bucketized(source, edges)
