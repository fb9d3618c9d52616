"""What each column of a report's rows holds."""

from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from broadloom import formatting
from broadloom.columns.copies import first_copies
from broadloom.columns.dataset_stats import without_single_values
from broadloom.explain.sample import Rows
from broadloom.tables import LABEL, WEIGHT

if TYPE_CHECKING:
    from broadloom.model import Model

_BARS, _COMMONEST = 20, 12


@dataclass(frozen=True)
class Distribution:
    name: str
    kind: str
    reason: str
    blanks: float
    """A share of the rows."""
    distinct: int
    shares: list[float] = field(default_factory=list)
    """Of each of `values`, or between `edges`. The end bins hold the tails."""
    values: list[str] = field(default_factory=list)
    edges: list[float] = field(default_factory=list)
    spread: list[str] = field(default_factory=list)
    """The least, the median and the greatest."""


def distributions(model: "Model", rows: Rows) -> list[Distribution]:
    """The target's, if the rows have it, then those of the columns that the model uses."""
    frame, found = rows.frame, []
    describe = partial(_distribution, first_copies(frame), model.record.min_count)
    if not np.isnan(rows.labels).all():
        labels = frame[LABEL]
        if model.classes:
            labels = pl.Series(list(map(str, model.classes))).gather(labels.fill_nan(None).cast(pl.UInt32))
        # The names of classes are no secret, however few rows have them.
        min_count = 1 if model.classes else model.record.min_count
        found.append(
            _distribution(first_copies(frame), min_count, model.target.name, "target", model.target.reason, labels)
        )
    if WEIGHT in frame.columns:
        found.append(describe(str(model.schema.weight), "weight", "", frame[WEIGHT]))
    mains = [fields[0] for fields in model.schema.fields_by_column.values()]
    return found + [describe(main.name, main.kind, main.reason, frame[main.key]) for main in mains]


def _distribution(
    is_distinct: np.ndarray, min_count: int, name: str, kind: str, reason: str, column: pl.Series
) -> Distribution:
    """Apart from the range of a number, it spells only what `min_count` of the marked rows hold."""
    if column.dtype == pl.Float64:
        x = np.sort(column.drop_nans().to_numpy())
        blanks = 1 - len(x) / len(column)
        if not len(x):
            return Distribution(name, kind, reason, blanks, 0)
        shown = without_single_values(np.sort(column.filter(is_distinct).drop_nans().to_numpy()), min_count)
        low, median, high = shown[[len(shown) // 200, len(shown) // 2, -1 - len(shown) // 200]]
        low, high = np.clip((low, high) if low < high else (x[0], x[-1]), -1e300, 1e300)
        edges = np.linspace(low, high, _BARS + 1) if low < high else np.array([low - 0.5, low + 0.5])
        if kind != "date" and 0 < high - low < 1e9 and (x == np.round(x)).all():  # each bar gets as many whole numbers
            low, high = np.floor(low), np.ceil(high)
            step = np.ceil((high - low + 1) / _BARS)
            edges = np.arange(low, high + step + 1, step)[: int((high - low) // step) + 2] - 0.5
        shares = np.bincount(np.searchsorted(edges[1:-1], x, side="right"), minlength=len(edges) - 1) / len(column)
        spread = [formatting.cell(float(value), kind) for value in (x[0], median, x[-1])]
        return Distribution(name, kind, reason, blanks, len(np.unique(x)), shares.tolist(), [], edges.tolist(), spread)
    is_blank = column.list.len() == 0 if column.dtype == pl.List else column.is_null()
    blanks, counts = int(is_blank.sum()) / len(column), _value_counts(column)
    common = _value_counts(column.filter(is_distinct)).filter(pl.col("count") >= min_count)
    top = counts.join(common, "value", "semi", maintain_order="left").head(_COMMONEST)
    return Distribution(
        name, kind, reason, blanks, counts.height, (top["count"] / len(column)).to_list(), top["value"].to_list()
    )


def _value_counts(column: pl.Series) -> pl.DataFrame:
    """In how many rows each value stands, the commonest first."""
    values = column.filter(column.list.len() > 0).list.unique().explode() if column.dtype == pl.List else column
    return values.drop_nulls().alias("value").value_counts().sort(["count", "value"], descending=[True, False])
