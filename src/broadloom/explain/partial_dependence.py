"""Partial dependence: the mean output when every row is given the same value in one column (Friedman, 2001).

scikit-learn's `partial_dependence` sets one input at a time, and its grid may spell a single row's value. Here a column
may have several fields, and the grid keeps to `min_count`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from broadloom import formatting
from broadloom.explain.mixtures import explained_columns, mixtures
from broadloom.explain.sample import RowSample
from broadloom.prediction.batches import outputs_of_frames
from broadloom.profile.bins import Bins, pooled
from broadloom.tables import Field

if TYPE_CHECKING:
    from broadloom.model import Model

_MAX_COLUMNS = 6
"""As many as one figure has room for."""
_MAX_CURVES = 6
"""More classes would crowd a figure."""
_AVERAGED_ROWS = 100
"""They are evenly spread over the outputs, so few give a steady mean."""
_GRID_NUMBERS = 16
"""Enough for a curve to look smooth."""
_GRID_CATEGORIES = 10
"""As many as one panel can name."""
_TAIL = 0.01
"""The grid leaves out this fraction of the rows at each end, where outliers would stretch the axis."""


@dataclass(frozen=True)
class Dependence:
    """The partial dependence on one column."""

    column: str
    kind: str
    """That of its main field."""
    values: list[Any]
    """The grid: typed values of the column."""
    names: list[str]
    """The same values as people read them."""
    labels: list[Any]
    """The classes that `means` has a curve for; for regression, the target."""
    means: list[list[float]]
    """(labels, values)"""


def dependences(model: "Model", rows: RowSample, importance: Mapping[str, float]) -> list[Dependence]:
    """The partial dependence on the first columns of `importance` that hold one value a row."""
    columns = explained_columns(model)
    important = [columns[name] for name, distance in importance.items() if distance > 0]
    single_valued = [fields for fields in important if fields[0].kind not in ("list", "text")]
    found = []
    for fields in single_valued[:_MAX_COLUMNS]:
        grid = _grid_rows(rows.distinct, fields, model.record.min_count)
        if grid.height > 1:
            found.append(_dependence(model, rows, fields[0], grid))
    return found


def _dependence(model: "Model", rows: RowSample, main: Field, grid: pl.DataFrame) -> Dependence:
    """Give the column's value in each row of `grid` to some rows of the sample."""
    task = model.predictor.task
    averaged = rows.representatives(task, _AVERAGED_ROWS)
    source = pl.concat([rows.frame, grid])
    donors = rows.frame.height + np.arange(grid.height)
    # The other columns are at position 0 of the pick, and this one is at 1.
    pick = np.array([np.tile(averaged, len(donors)), np.repeat(donors, len(averaged))])
    positions = {field.key: 1 if field.name == main.name else 0 for field in model.schema.fields}
    outputs = outputs_of_frames(model.predictor, mixtures(source, [pick], positions))
    means = outputs.reshape(len(donors), len(averaged), -1).mean(axis=1).T  # (outputs, grid)

    shown = _shown_outputs(model, means)
    values = grid[main.key].to_list()
    return Dependence(
        column=main.name,
        kind=main.kind,
        values=values,
        names=[formatting.cell(value, main.kind) for value in values],
        labels=[task.output_names[position] for position in shown],
        means=means[shown].tolist(),
    )


def _shown_outputs(model: "Model", means: np.ndarray) -> list[int]:
    """The output that the task explains, or if it has no one such, those whose curves vary most."""
    position = model.predictor.task.explained_output(model.target)
    if position is not None:
        return [position]
    return sorted(np.argsort(-np.ptp(means, axis=1), kind="stable")[:_MAX_CURVES].tolist())


def _grid_rows(distinct: pl.DataFrame, fields: Sequence[Field], min_count: int) -> pl.DataFrame:
    """Rows whose values in a column are its grid. Its numbers are pooled, so that none is a single row's."""
    numeric_keys = [field.key for field in fields if field.kind in ("number", "date")]
    distinct = distinct.with_columns(
        pl.Series(key, pooled(distinct[key].to_numpy(), min_count)) for key in numeric_keys
    )
    main = distinct[fields[0].key]
    return distinct[_category_grid(main, min_count) if main.dtype == pl.String else _number_grid(main.to_numpy())]


def _category_grid(column: pl.Series, min_count: int) -> np.ndarray:
    """The positions of a row with a missing value, if there is one, and of a row for each common category."""
    bins = Bins.of(column, _GRID_CATEGORIES, min_count)
    filled_bins, first_rows = np.unique(bins(column), return_index=True)
    bin_of_others = bins.size - 1
    return first_rows[filled_bins != bin_of_others]


def _number_grid(column: np.ndarray) -> np.ndarray:
    """The positions of rows with rising numbers: half at quantiles, and half evenly spaced to cover sparse ranges."""
    values, first_rows, counts = np.unique(column, return_index=True, return_counts=True)
    is_present = ~np.isnan(values)
    values, first_rows, counts = values[is_present], first_rows[is_present], counts[is_present]
    if len(values) <= _GRID_NUMBERS:
        return first_rows
    half = _GRID_NUMBERS // 2
    at_quantiles = np.searchsorted(np.cumsum(counts), np.linspace(_TAIL, 1 - _TAIL, half) * counts.sum())
    between_ends = np.linspace(values[at_quantiles[0]], values[at_quantiles[-1]], half + 2)[1:-1]
    chosen = np.union1d(at_quantiles, np.searchsorted(values, between_ends))
    if len(chosen) == 1:  # one number fills all but the tails
        chosen = np.linspace(0, len(values) - 1, _GRID_NUMBERS).astype(np.intp)
    return first_rows[chosen]
