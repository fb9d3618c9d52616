"""Mixtures: made-up rows whose columns each come from one of several real rows.

Shapley values, permutation importance and partial dependence all ask what a model predicts for such rows. A
*column* is the user's here. It may have several fields in a typed frame, and those always move together.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from broadloom.columns.crosses import Weighted
from broadloom.columns.inputs import PIECE_CELLS
from broadloom.tables import Field

if TYPE_CHECKING:
    from broadloom.model import Model

_MAX_FRAME_ROWS = 4096
"""Small frames keep every thread busy."""
_WIDE_FRAME_ROWS = 1024
"""Each field costs some calls a frame, so the frames of a wide table get more cells instead of fewer rows."""
_MIN_FRAME_ROWS = 64
"""Even with very long lists, since the calls would otherwise take most of the time."""


def explained_columns(model: "Model") -> dict[str, tuple[Field, ...]]:
    """The fields of each column that can change on its own, the main one first.

    A list of weights counts as a part of the list that it weighs, since their lengths must stay equal.
    """
    columns = dict(model.schema.fields_by_column)

    def column_holding(name: str) -> str:
        return next(column for column, fields in columns.items() if any(field.name == name for field in fields))

    for part in model.predictor.encoder.parts:
        if isinstance(part, Weighted) and part.amount.kind == "list":
            items = column_holding(part.source.refs()[0].name)
            weights = column_holding(part.amount.name)
            if items != weights:
                columns[items] += columns.pop(weights)
    return columns


def column_positions(columns: Mapping[str, Sequence[Field]]) -> dict[str, int]:
    """For the key of each field, the position of its column."""
    return {field.key: position for position, fields in enumerate(columns.values()) for field in fields}


def mixtures(source: pl.DataFrame, picks: Iterable[np.ndarray], positions: Mapping[str, int]) -> Iterator[pl.DataFrame]:
    """Put mixtures together, as typed frames that are small enough to encode.

    Args:
        source: The typed rows that give their cells.
        picks: Arrays (columns, mixtures) of rows of `source`. Mixture `j` has column `i` from the row `pick[i, j]`.
        positions: For the key of each field to take, its `i`.
    """
    numbers = {key: source[key].to_numpy() for key in positions if source[key].dtype == pl.Float64}

    def take(key: str, rows: np.ndarray) -> pl.Series:
        if key in numbers:  # NumPy gathers them faster than Polars
            return pl.Series(key, numbers[key].take(rows))
        return source[key].gather(rows)

    for pick in _rechunked(picks, _frame_rows(source)):
        yield pl.DataFrame([take(key, pick[position]) for key, position in positions.items()])


def _rechunked(picks: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """The same mixtures in arrays of `size`, and then the remainder."""
    remainder: list[np.ndarray] = []
    for pick in picks:
        joined = np.hstack([*remainder, pick])
        count = joined.shape[1]
        end = count - count % size
        for start in range(0, end, size):
            yield joined[:, start : start + size]
        remainder = [joined[:, end:]] if end < count else []
    yield from remainder


def _frame_rows(source: pl.DataFrame) -> int:
    """How many mixtures to encode at a time, when every list is padded to the longest of its field."""
    lists = [column for column in source.iter_columns() if column.dtype == pl.List]
    list_cells = sum(int(column.list.len().to_numpy().max(initial=0)) for column in lists)
    cells = max(PIECE_CELLS, _WIDE_FRAME_ROWS * source.width)
    return int(np.clip(cells // (source.width + list_cells), _MIN_FRAME_ROWS, _MAX_FRAME_ROWS))
