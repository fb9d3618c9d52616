"""The table's own columns in typed frames, where one column may have several readings."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from broadloom.columns.crosses import Weighted
from broadloom.columns.dataset_stats import without_single_values
from broadloom.columns.inputs import Values
from broadloom.tables import Field

if TYPE_CHECKING:
    from broadloom.model import Model


def movable(model: "Model") -> dict[str, tuple[Field, ...]]:
    """The schema's readings, but a list of weights goes with the list that it weighs: their lengths must be equal."""
    found = dict(model.schema.fields_by_column)
    for part in model.predictor.encoder.parts:
        if isinstance(part, Weighted) and part.amount.kind == "list":
            pair = (part.source.refs()[0].name, part.amount.name)
            values, weights = (next(k for k, own in found.items() if any(f.name == n for f in own)) for n in pair)
            if values != weights:
                found[values] += found.pop(weights)
    return found


def some(rows: int, most: int) -> np.ndarray:
    """The positions of up to `most` rows, drawn at random but repeatably, in order."""
    return np.arange(rows) if rows <= most else np.sort(np.random.default_rng(0).choice(rows, most, replace=False))


def amounts(column: pl.Series) -> np.ndarray:
    """Numbers and dates as they are, and the lengths of lists and texts; NaN for blanks."""
    if column.dtype != pl.List:
        return column.to_numpy()
    lengths = column.list.len().to_numpy()
    return np.where(lengths > 0, lengths, np.nan)


def pooled(values: np.ndarray, min_count: int) -> np.ndarray:
    """`without_single_values` for numbers in any order, among which blanks stay blank."""
    order = np.argsort(values, kind="stable")[: np.count_nonzero(~np.isnan(values))]
    found = np.full(len(values), np.nan)
    found[order] = without_single_values(values[order], min_count)
    return found


def ranks(column: pl.Series) -> np.ndarray:
    """0 for a blank, and otherwise the place of the value among the distinct ones, from 1: numbers by size."""
    if column.dtype == pl.String:  # on a few thousand rows, a dict is quicker than Polars
        cells = column.to_list()
        places = {value: place for place, value in enumerate(dict.fromkeys([None, *cells]))}
        return np.fromiter(map(places.__getitem__, cells), np.intp, len(cells))
    values = amounts(column)
    return np.where(np.isnan(values), 0, np.unique(values, return_inverse=True)[1] + 1)


@dataclass(frozen=True)
class Bins:
    """A few groups of a column's values. Group 0 holds the blanks; of categories, the last holds the unnamed."""

    edges: tuple[float, ...] = ()
    values: tuple[str, ...] = ()

    @classmethod
    def of(cls, column: pl.Series, count: int, min_count: int = 1) -> "Bins":
        """The commonest categories, or about equally filled ranges in which a very common number stands alone.

        Neither a name nor an edge is a value that fewer than `min_count` rows hold.
        """
        if column.dtype == pl.String:
            counts = column.drop_nulls().alias("value").value_counts().filter(pl.col("count") >= min_count)
            return cls(values=tuple(counts.sort(["count", "value"], descending=[True, False])["value"][:count]))
        x = amounts(column)
        x = without_single_values(np.sort(x[~np.isnan(x)]), min_count)
        later = x[1:][x[1:] > x[:-1]]
        if len(later) < count:
            return cls(tuple(later.tolist()))
        picked = x[np.arange(count + 1) * (len(x) - 1) // count]
        after_common = np.searchsorted(later, picked[1:][picked[1:] == picked[:-1]], side="right")
        edges = np.union1d(picked[1:-1], later[after_common[after_common < len(later)]])
        return cls(tuple(edges[edges > x[0]].tolist()))

    @property
    def size(self) -> int:
        return len(self.edges) + len(self.values) + 2

    def __call__(self, column: pl.Series) -> np.ndarray:
        """The group of each row."""
        if column.dtype != pl.String:
            x = amounts(column)
            return np.where(np.isnan(x), 0, 1 + np.searchsorted(self.edges, x, side="right"))
        places = Values(self.values).find(column).cast(pl.Int64).fill_null(len(self.values)).to_numpy()
        return np.where(column.is_null().to_numpy(), 0, 1 + places)


def explained(groups: np.ndarray, values: np.ndarray) -> float:
    """The share of the values' variance that the other rows of each row's group explain."""
    centred = values - values.mean()
    others = np.bincount(groups)[groups] - 1
    errors = centred - (np.bincount(groups, centred)[groups] - centred) / np.maximum(others, 1)
    total = (centred**2).sum()
    return float(1 - (errors**2).sum() / total) if total > 0 else 0.0
