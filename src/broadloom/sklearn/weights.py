"""scikit-learn's meaning of `sample_weight`: a weight of 2 is the row twice, and the order of the rows means nothing.

Minibatch training gives that only on average. To give it exactly, a small table's rows are really repeated, and an
array's rows are put into an order that follows from their values.
"""

import numbers
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
from sklearn.utils import check_array

from broadloom.columns.copies import cell_hashes, mix
from broadloom.errors import BroadloomError

_MOST_REPEATED_ROWS = 100_000
"""With more, the noise of minibatches is too small to be worth the time and the memory."""


def row_weights(sample_weight: Any, n_rows: int) -> np.ndarray | None:
    """The `sample_weight` of `fit`, checked, as an array (rows,)."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, numbers.Real):
        sample_weight = np.full(n_rows, sample_weight)
    weights = check_array(sample_weight, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (n_rows,):
        raise BroadloomError(
            f"`sample_weight` has the shape {weights.shape}. Give one weight for each of {n_rows} rows."
        )
    if weights.min() < 0 or not weights.any():
        raise BroadloomError("`sample_weight` must have no negative weight, and at least one weight above zero.")
    return weights


def as_repeated_rows(weights: np.ndarray | None, n_rows: int) -> tuple[np.ndarray, np.ndarray | None]:
    """The positions of the rows to train on, and the weights (n_rows,) that the rows still need."""
    if weights is None or (weights % 1).any() or weights.sum() > _MOST_REPEATED_ROWS:
        return np.arange(n_rows), weights
    return np.repeat(np.arange(n_rows), weights.astype(np.intp)), None


def row_hashes(columns: Iterable[pl.Series]) -> np.ndarray:
    """A uint64 for each row of these columns of numbers and texts, which depends on its values alone."""
    hashes: Any = np.uint64(0)
    for column in columns:
        hashes = mix(hashes + cell_hashes(column.cast(pl.Float64) if column.dtype.is_numeric() else column))
    return hashes
