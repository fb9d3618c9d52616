"""Predictions with their intervals, and as the frames that `broadloom predict` writes."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from broadloom import tables
from broadloom.columns import FrameInputs
from broadloom.errors import BroadloomError, check_number
from broadloom.prediction.batches import PredictedBatch, no_outputs, predict_batches

if TYPE_CHECKING:
    from broadloom.model import Model


def predict_intervals(model: "Model", table: tables.Table, level: float) -> np.ndarray:
    """The lower and upper ends (rows, 2) of intervals that hold the fraction `level` of actual values."""
    _check_level(model, level)
    return np.concatenate(
        [np.empty((0, 2)), *(_bounds(model, batch, level) for batch in predict_batches(model, table))]
    )


def prediction_frames(
    model: "Model", table: tables.Table, keep: Sequence[str] = (), level: float | None = None
) -> Iterator[pl.DataFrame]:
    """Batches with the columns `keep` of the table, the task's output columns, and with a level `lower` and `upper`.

    A table without rows gives one empty frame, so that its output still has a header.
    """
    keep = list(dict.fromkeys(keep))
    if level is not None:
        _check_level(model, level)
    empty = _output_columns(model, PredictedBatch(pl.DataFrame(), no_outputs(model)), level)
    clashes = [column.name for column in empty if column.name in keep]
    if clashes:
        raise BroadloomError(
            f"Cannot keep {clashes[0]!r}: the output has a column of that name. Rename it in the input."
        )

    has_rows = False
    for batch in predict_batches(model, table, keep=keep):
        has_rows = True
        kept = [batch.frame[f"keep:{name}"].alias(name) for name in keep]
        yield pl.DataFrame([*kept, *_output_columns(model, batch, level)])
    if not has_rows:
        yield pl.DataFrame([*(pl.Series(name, dtype=pl.String) for name in keep), *empty])


def _output_columns(model: "Model", batch: PredictedBatch, level: float | None) -> list[pl.Series]:
    columns = model.predictor.task.output_columns(batch.outputs, model.threshold)
    if level is None:
        return columns
    lower, upper = _bounds(model, batch, level).T
    return [*columns, pl.Series("lower", lower), pl.Series("upper", upper)]


def _check_level(model: "Model", level: float) -> None:
    """Refuse a level that the model has no intervals for, before any rows are read."""
    check_number("`level`", level, below=1)
    model.predictor.task.check_intervals()
    if model.intervals is None:
        raise BroadloomError("Intervals come from validation rows, and this model had none. Train it with some.")
    model.intervals.score_at(level)


def _bounds(model: "Model", batch: PredictedBatch, level: float) -> np.ndarray:
    assert model.intervals is not None
    if not batch.frame.height:
        return np.empty((0, 2))
    features = model.predictor.encoder.encode(FrameInputs(batch.frame))
    return model.intervals.bounds(features, batch.outputs, level)
