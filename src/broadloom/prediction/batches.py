"""A model's outputs for rows from any source: a few dicts directly, and everything else as a stream of batches."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple, TypedDict, Unpack

import numpy as np
import polars as pl

from broadloom import tables
from broadloom.columns import FrameInputs
from broadloom.columns.inputs import bounded_slices
from broadloom.errors import BroadloomError, notice
from broadloom.evaluation import Evaluation, RunningEvaluation, unseen_class_weights
from broadloom.host import forks, plain_rows
from broadloom.host.threads import batch_bytes, one_blas_thread, prediction_threads, prefetch_map
from broadloom.prediction.predictor import FEW_ROWS, Predictor
from broadloom.tables import LABEL, WEIGHT
from broadloom.tables.parse.few_rows import count_new_missing
from broadloom.tables.reading import report_new_missing
from broadloom.tables.schema import split_key

if TYPE_CHECKING:
    from broadloom.model import Model

_SLICE_CELLS = 500_000
"""What one thread encodes at a time. Its intermediate arrays then take some tens of megabytes."""
_MEMORY_PER_COLUMN = 1 << 20
_LEAST_MEMORY = 256 << 20
"""Without a limit, the memory that batches are sized for. A wide table needs larger ones, or they hold too few rows."""
_LEAST_BYTES_PER_CELL = 16
"""For guessing a table's rows from its size. It errs towards few rows, and so against compiling."""


class FileOptions(TypedDict, total=False):
    """How to read a file, where that differs from the training table's."""

    names: list[str] | tuple[str, ...] | None
    skip_rows: int | None
    encoding: str | None
    sheet: str | int | None


class PredictedBatch(NamedTuple):
    frame: pl.DataFrame
    """Typed rows."""
    outputs: np.ndarray


def open_rows(model: "Model", data: tables.Source, **file_options: Unpack[FileOptions]) -> tables.Table:
    """Open rows that are laid out as the model's training table was, unless the options say otherwise."""
    unknown = file_options.keys() - FileOptions.__annotations__.keys()
    if unknown:
        raise BroadloomError(
            f"There is no option {min(unknown)!r} here. Choose from names, skip_rows, encoding and sheet."
        )
    forks.require("polars")
    return tables.open_table(data, like=model.schema, **file_options)


def predict_outputs(model: "Model", data: tables.Source, **file_options: Unpack[FileOptions]) -> np.ndarray:
    """The outputs of all rows, in order."""
    if not file_options:
        cells = _few_plain_rows(model.schema, data)
        if cells is not None:
            inputs = model.predictor.inputs(cells)
            outputs = model.predictor(inputs)
            report_new_missing(count_new_missing(cells, model.schema), model.schema)
            _report_unseen(inputs.unseen)
            return outputs
        if not forks.can_use("polars"):
            return _outputs_without_polars(model, data)
    batches = predict_batches(model, open_rows(model, data, **file_options))
    return np.concatenate([no_outputs(model), *(batch.outputs for batch in batches)])


def predict_batches(model: "Model", table: tables.Table, **reading: Any) -> Iterator[PredictedBatch]:
    """Typed rows with their outputs, in order and in bounded memory. `reading` goes to `tables.read`."""
    table_bytes, n_columns = table.estimated_bytes, len(table.names)

    def slices() -> Iterator[pl.DataFrame]:
        memory = model.memory_limit or max(_LEAST_MEMORY, _MEMORY_PER_COLUMN * n_columns)
        for frame in tables.read(table, model.schema, batch_bytes=batch_bytes(memory), **reading):
            yield from bounded_slices(frame, _SLICE_CELLS, frame.width + model.predictor.task.n_outputs)

    def predict(frame: pl.DataFrame) -> tuple[PredictedBatch, Counter[str]]:
        row_bytes = max(_LEAST_BYTES_PER_CELL * n_columns, int(frame.estimated_size()) // frame.height)
        inputs = FrameInputs(frame)
        return PredictedBatch(frame, model.predictor(inputs, expected_rows=table_bytes // row_bytes)), inputs.unseen

    unseen: Counter[str] = Counter()
    for batch, unseen_in_batch in prefetch_map(predict, slices(), prediction_threads()):
        unseen += unseen_in_batch
        yield batch
    _report_unseen(unseen)


def outputs_of_frames(predictor: Predictor, frames: Iterable[pl.DataFrame], expected_rows: int = 0) -> np.ndarray:
    """The outputs for typed frames that are each small enough to encode, on all cores and without notices."""

    def predict(frame: pl.DataFrame) -> np.ndarray:
        return predictor(FrameInputs(frame), expected_rows)

    with one_blas_thread():
        return np.concatenate(list(prefetch_map(predict, frames, prediction_threads())))


def evaluate(model: "Model", table: tables.Table) -> Evaluation:
    """Score a table's labelled rows, weighted if it has the model's weight column."""
    running = RunningEvaluation(model.predictor.task, model.threshold)
    is_weighted = False
    unlabelled = 0
    for frame, outputs in predict_batches(model, table, labels=True):
        is_weighted = WEIGHT in frame.columns
        labels = frame[LABEL].to_numpy()
        is_known = ~np.isnan(labels)
        of_unseen_classes = unseen_class_weights(frame)
        unlabelled += int((~is_known).sum()) - len(of_unseen_classes)
        running.count_as_wrong(of_unseen_classes)
        running.update(outputs[is_known], labels[is_known], frame[WEIGHT].to_numpy()[is_known] if is_weighted else None)
    if not running.rows:
        raise BroadloomError(f"No row of {table.origin} has a value of {model.target.name!r}. Give labelled rows.")
    if unlabelled:
        notice(f"Left out {unlabelled:,} rows without a usable value of {model.target.name!r}.")
    return running.result(table.origin, model.schema.weight if is_weighted else None)


def no_outputs(model: "Model") -> np.ndarray:
    """The outputs of no rows."""
    return np.empty((0, *model.predictor.task.output_shape))


def _few_plain_rows(schema: tables.Schema, data: tables.Source) -> dict[str, list[Any]] | None:
    """The typed cells of a dict or a short list of dicts, which need no Polars. None for any other source."""
    rows = [data] if isinstance(data, dict) else data
    if not (isinstance(rows, list) and 0 < len(rows) <= FEW_ROWS and isinstance(rows[0], dict)):
        return None
    if all(field.kind == "list" for field in schema.fields):  # a dict of lists could be one row or several
        return None
    return tables.read_rows(rows, schema)


def _outputs_without_polars(model: "Model", data: tables.Source) -> np.ndarray:
    """For a forked worker, in which Polars would hang."""
    unseen: Counter[str] = Counter()
    new_missing: Counter[str] = Counter()
    outputs = [no_outputs(model)]
    for rows in plain_rows.batches(data):
        cells = tables.read_rows(rows, model.schema)
        if cells is None:
            raise forks.refusal("polars")
        inputs = model.predictor.inputs(cells)
        outputs.append(model.predictor(inputs))
        unseen += inputs.unseen
        new_missing += count_new_missing(cells, model.schema)
    report_new_missing(new_missing, model.schema)
    _report_unseen(unseen)
    return np.concatenate(outputs)


def _report_unseen(counts_by_key: Counter[str]) -> None:
    mentions = []
    for key, count in counts_by_key.items():
        kind, name = split_key(key)
        if count and kind != "text":  # nearly every free text has some new word
            mentions.append(f"{name!r} ({count:,})")
    if mentions:
        notice(f"Unseen categories, treated as unknown: {', '.join(mentions)}.")
