"""Histogram bins, ranks and samples of typed columns.

Every `train` runs these, so they use NumPy and Polars alone: importing `scipy.stats` for `rankdata`, or scikit-learn
for `KBinsDiscretizer`, takes about a second.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import polars as pl

from broadloom.columns.dataset_stats import without_single_values
from broadloom.columns.inputs import Values


def some(rows: int, most: int) -> np.ndarray:
    """The positions of up to `most` rows, drawn at random but repeatably, in order."""
    if rows <= most:
        return np.arange(rows)
    return np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def evenly_spaced(order: np.ndarray, count: int) -> np.ndarray:
    """The item in the middle of each of `count` equal parts of an array."""
    return order[(2 * np.arange(count) + 1) * len(order) // (2 * count)]


def amounts(column: pl.Series) -> np.ndarray:
    """Numbers and dates as they are, and the lengths of lists and texts. NaN is missing or empty."""
    if column.dtype != pl.List:
        return column.to_numpy()
    lengths = column.list.len().to_numpy()
    return np.where(lengths > 0, lengths, np.nan)


def pooled(values: np.ndarray, min_count: int) -> np.ndarray:
    """The numbers, where each that fewer than `min_count` rows hold is a mean of its neighbours in size. NaN stays."""
    n_present = np.count_nonzero(~np.isnan(values))
    order = np.argsort(values, kind="stable")[:n_present]  # NaN sorts last
    result = np.full(len(values), np.nan)
    result[order] = without_single_values(values[order], min_count)
    return result


def sorted_pooled(column: pl.Series, min_count: int) -> np.ndarray:
    """The `pooled` amounts of a column in rising order, without the missing ones."""
    values = amounts(column)
    return without_single_values(np.sort(values[~np.isnan(values)]), min_count)


def ranks(column: pl.Series) -> np.ndarray:
    """Dense ranks from 1, and 0 for a missing value. Categories rank by their first appearance."""
    if column.dtype == pl.String:  # on a few thousand rows, a dict is quicker than Polars
        cells = column.to_list()
        rank_of = {value: rank for rank, value in enumerate(dict.fromkeys([None, *cells]))}
        return np.fromiter(map(rank_of.__getitem__, cells), np.intp, len(cells))
    values = amounts(column)
    _, positions = np.unique(values, return_inverse=True)
    return np.where(np.isnan(values), 0, positions + 1)


@dataclass(frozen=True)
class Bins:
    """The bins of one column. Bin 0 holds the missing values, and the last bin of categories holds all the others."""

    edges: tuple[float, ...] = ()
    """For `amounts`: the value at which each bin starts, from bin 2 on."""
    values: tuple[str, ...] = ()
    """For categories: the one in each bin, from bin 1 on."""

    @classmethod
    def of(cls, column: pl.Series, count: int, min_count: int = 1) -> Self:
        """Fit about `count` bins: the commonest categories, or ranges between quantiles.

        Neither a category nor an edge is a value that fewer than `min_count` rows hold.
        """
        if column.dtype == pl.String:
            return cls(values=_commonest(column, count, min_count))
        return cls(edges=tuple(_quantile_edges(sorted_pooled(column, min_count), count).tolist()))

    @property
    def size(self) -> int:
        """How many bins there are, with that of the missing values."""
        return len(self.edges) + len(self.values) + 2

    def __call__(self, column: pl.Series) -> np.ndarray:
        """The bin of each row."""
        if column.dtype != pl.String:
            values = amounts(column)
            return np.where(np.isnan(values), 0, 1 + np.searchsorted(self.edges, values, side="right"))
        positions = Values(self.values).find(column).cast(pl.Int64).fill_null(len(self.values)).to_numpy()
        return np.where(column.is_null().to_numpy(), 0, 1 + positions)


def _commonest(column: pl.Series, count: int, min_count: int) -> tuple[str, ...]:
    counts = column.drop_nulls().alias("value").value_counts().filter(pl.col("count") >= min_count)
    return tuple(counts.sort(["count", "value"], descending=[True, False])["value"][:count])


def _quantile_edges(ordered: np.ndarray, count: int) -> np.ndarray:
    """Edges of about equally filled bins for sorted numbers. A number that spans two quantiles gets its own bin."""
    possible_edges = ordered[1:][ordered[1:] > ordered[:-1]]  # each distinct number but the least
    if len(possible_edges) < count:
        return possible_edges
    quantiles = ordered[np.arange(count + 1) * (len(ordered) - 1) // count]
    very_common = quantiles[1:][quantiles[1:] == quantiles[:-1]]
    following = np.searchsorted(possible_edges, very_common, side="right")
    edges = np.union1d(quantiles[1:-1], possible_edges[following[following < len(possible_edges)]])
    return edges[edges > ordered[0]]
