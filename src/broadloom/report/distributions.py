"""What each column of a report's rows holds."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from broadloom import formatting
from broadloom.columns.copies import first_copies
from broadloom.columns.dataset_stats import without_single_values
from broadloom.explain.sample import RowSample
from broadloom.tables import LABEL, WEIGHT

if TYPE_CHECKING:
    from broadloom.model import Model

_BARS = 20
"""As many as a histogram in a table's cell can show."""
_COMMONEST_VALUES = 12
"""As many as a small figure can name."""
_TAIL = 0.005
"""This fraction of the numbers at each end goes into the end bins, so that outliers do not set the scale."""
_LARGEST_EDGE = 1e300
"""The distance between two edges must be finite."""
_WIDEST_WHOLE_RANGE = 1e9
"""Over a wider range, it no longer shows that some bars hold one more whole number than others."""


@dataclass(frozen=True)
class Distribution:
    """A histogram of numbers or dates, which has `edges`, or else the commonest `values`."""

    name: str
    kind: str
    reason: str
    """Why the column was read as this kind."""
    missing_fraction: float = field(default=0.0, metadata={"json": "blanks"})
    distinct: int = 0
    fractions: list[float] = field(default_factory=list, metadata={"json": "shares"})
    """Of the rows, with each of `values` or between `edges`. The end bins hold the tails."""
    values: list[str] = field(default_factory=list)
    edges: list[float] = field(default_factory=list)
    spread: list[str] = field(default_factory=list)
    """The least, the median and the greatest."""


def distributions(model: "Model", rows: RowSample) -> list[Distribution]:
    """The target's and the weight's, if the rows have them, then those of the columns that the model uses."""
    frame = rows.frame
    is_distinct = first_copies(frame)
    min_count = model.record.min_count
    found = []
    if not np.isnan(rows.labels).all():
        labels = model.predictor.task.presentation.shown_labels(frame[LABEL])
        # The names of classes are no secret, however few rows have them.
        least_rows = 1 if labels.dtype == pl.String else min_count
        target = Distribution(model.target.name, "target", model.target.reason)
        found.append(_filled(target, labels, is_distinct, least_rows))
    if WEIGHT in frame.columns:
        weight = Distribution(str(model.schema.weight), "weight", reason="")
        found.append(_filled(weight, frame[WEIGHT], is_distinct, min_count))
    for main, *_ in model.schema.fields_by_column.values():
        found.append(_filled(Distribution(main.name, main.kind, main.reason), frame[main.key], is_distinct, min_count))
    return found


def _filled(empty: Distribution, column: pl.Series, is_distinct: np.ndarray, min_count: int) -> Distribution:
    """Apart from the range of a number, it spells only what `min_count` of the distinct rows hold."""
    fill = _with_histogram if column.dtype == pl.Float64 else _with_commonest_values
    return fill(empty, column, column.filter(is_distinct), min_count)


def _with_histogram(empty: Distribution, column: pl.Series, distinct: pl.Series, min_count: int) -> Distribution:
    numbers = np.sort(column.drop_nans().to_numpy())
    if not len(numbers):
        return replace(empty, missing_fraction=1.0)
    quotable = without_single_values(np.sort(distinct.drop_nans().to_numpy()), min_count)
    edges = _edges(numbers, quotable, empty.kind)
    counts = np.bincount(np.searchsorted(edges[1:-1], numbers, side="right"), minlength=len(edges) - 1)
    median = quotable[len(quotable) // 2]
    return replace(
        empty,
        missing_fraction=1 - len(numbers) / len(column),
        distinct=len(np.unique(numbers)),
        fractions=(counts / len(column)).tolist(),
        edges=edges.tolist(),
        spread=[formatting.cell(float(value), empty.kind) for value in (numbers[0], median, numbers[-1])],
    )


def _edges(numbers: np.ndarray, quotable: np.ndarray, kind: str) -> np.ndarray:
    """Both arrays are sorted. No number in `quotable` is one row's own."""
    tail = int(_TAIL * len(quotable))
    low, high = quotable[tail], quotable[-1 - tail]
    if low >= high:
        low, high = numbers[0], numbers[-1]
    low, high = np.clip([low, high], -_LARGEST_EDGE, _LARGEST_EDGE)
    if low >= high:
        return np.array([low - 0.5, low + 0.5])
    are_whole = kind != "date" and high - low < _WIDEST_WHOLE_RANGE and (numbers == np.round(numbers)).all()
    if not are_whole:
        return np.linspace(low, high, _BARS + 1)
    # Each bar gets equally many whole numbers.
    first = np.floor(low)
    n_whole = np.ceil(high) - first + 1
    bar_width = np.ceil(n_whole / _BARS)
    n_bars = np.ceil(n_whole / bar_width)
    return first - 0.5 + bar_width * np.arange(n_bars + 1)


def _with_commonest_values(empty: Distribution, column: pl.Series, distinct: pl.Series, min_count: int) -> Distribution:
    is_missing = column.list.len() == 0 if column.dtype == pl.List else column.is_null()
    counts = _value_counts(column)
    quotable = _value_counts(distinct).filter(pl.col("count") >= min_count)
    commonest = counts.join(quotable, "value", "semi", maintain_order="left").head(_COMMONEST_VALUES)
    return replace(
        empty,
        missing_fraction=int(is_missing.sum()) / len(column),
        distinct=counts.height,
        fractions=(commonest["count"] / len(column)).to_list(),
        values=commonest["value"].to_list(),
    )


def _value_counts(column: pl.Series) -> pl.DataFrame:
    """In how many rows each value stands, the commonest first."""
    if column.dtype == pl.List:
        column = column.filter(column.list.len() > 0).list.unique().explode()
    return column.drop_nulls().alias("value").value_counts().sort(["count", "value"], descending=[True, False])
