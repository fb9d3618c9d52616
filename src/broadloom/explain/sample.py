"""The sample of typed rows that a report looks at, with the model's outputs for them."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from broadloom import tables
from broadloom.columns.copies import COPY_ID, cell_hashes, first_copies, with_copy_ids
from broadloom.columns.inputs import PIECE_CELLS, bounded_slices
from broadloom.columns.row_groups import GROUP, RowGroups, hashed_groups
from broadloom.errors import BroadloomError
from broadloom.host.threads import batch_bytes
from broadloom.prediction.batches import outputs_of_frames
from broadloom.profile.bins import evenly_spaced
from broadloom.tables import LABEL, UNSEEN_CLASS, WEIGHT
from broadloom.tasks import HeldOut, Task
from broadloom.training.rows.encoding import ROW_ID
from broadloom.training.rows.shards import ShardedTable

if TYPE_CHECKING:
    from broadloom.model import Model

ROW_NUMBER = "row"
"""The column with each row's place in its table, from 1."""
_MAX_ROWS = 50_000
"""More would hardly narrow the confidence intervals of a report."""
_MAX_CELLS = 5_000_000
"""A wide table, or one with many classes, gets fewer rows, so that they take tens of megabytes."""
_MIN_ROWS = 1000
"""However wide the table is, since scores on fewer rows say little."""
_DEFAULT_MEMORY = 1 << 30
"""What batches are sized for if the model has no `memory_limit`."""


@dataclass(frozen=True, eq=False)
class RowSample:
    """A sample of a table's rows, in the table's order."""

    frame: pl.DataFrame
    """Typed rows, with the columns `ROW_NUMBER`, `COPY_ID` and `GROUP`."""
    outputs: np.ndarray
    """The model's outputs: (rows,) or (rows, classes)."""
    total: int
    """How many rows these were drawn from."""
    origin: str
    """What to call those rows in a sentence."""
    by_time: bool = False
    """Whether the column `GROUP` holds times."""

    @property
    def groups(self) -> RowGroups:
        """Which rows belong together, and so are not independent."""
        return RowGroups(self.frame[GROUP].to_numpy(), self.by_time)

    @cached_property
    def distinct(self) -> pl.DataFrame:
        """One row for all the copies of a row."""
        return self.frame.filter(first_copies(self.frame))

    @cached_property
    def labels(self) -> np.ndarray:
        """(rows,): numbers or class indices, and NaN for a row without a usable label."""
        return self._column_or(LABEL, np.nan)

    @cached_property
    def weights(self) -> np.ndarray:
        return self._column_or(WEIGHT, 1.0)

    def representatives(self, task: Task, count: int) -> np.ndarray:
        """The positions of up to `count` rows that stand for all, being evenly spread over the outputs."""
        order = np.argsort(task.sort_keys(self.outputs), kind="stable")
        return evenly_spaced(order, min(count, len(order)))

    def labelled(self) -> "RowSample":
        """The rows with some weight and a label that the model could predict."""
        return self._where(~np.isnan(self.labels) & (self.weights > 0))

    def of_unseen_classes(self) -> "RowSample":
        """The rows that count as wrong, because the model lacks their class."""
        return self._where(self._column_or(UNSEEN_CLASS, False) & (self.weights > 0))

    def _column_or(self, name: str, default: float | bool) -> np.ndarray:
        return self.frame[name].to_numpy() if name in self.frame.columns else np.full(self.frame.height, default)

    def _where(self, is_kept: np.ndarray) -> "RowSample":
        if is_kept.all():
            return self
        return replace(self, frame=self.frame.filter(is_kept), outputs=self.outputs[is_kept])


def sample(model: "Model", table: tables.Table, most: int = _MAX_ROWS) -> RowSample:
    """Up to `most` rows of a table, with their labels if it has the target. They are grouped as training split its."""
    split_column = model.record.split_column
    by_time = model.record.split_kind == "time"
    split_key = _split_key(model)
    keep = []
    if split_column and not split_key and not by_time and table.has(split_column):
        # A group column that is no feature is read as it is written.
        keep = [split_column]
        split_key = f"keep:{split_column}"

    frames = typed(model, table, labels=table.has(model.target.name), keep=keep)
    frame, total = _draw(model, _numbered(frames), most, table.origin)
    frame = with_copy_ids(frame, [field.key for field in model.schema.fields])
    frame = frame.with_columns(pl.Series(GROUP, _groups(frame, split_key, by_time)))
    return RowSample(frame, outputs_of_frames(model.predictor, pieces(frame)), total, table.origin, by_time)


def validation(model: "Model", table: ShardedTable, held_out: HeldOut) -> RowSample:
    """The validation rows of a training run, with outputs from members that never trained on them."""
    held_out_ids, first_positions = np.unique(held_out.row_ids, return_index=True)
    frames = _numbered(table.read_with_ids(model.schema, _batch_bytes(model)))
    held_out_frames = (frame.filter(np.isin(frame[ROW_ID].to_numpy(), held_out_ids)) for frame in frames)
    frame, total = _draw(model, held_out_frames, _MAX_ROWS, table.table.origin)
    positions = first_positions[np.searchsorted(held_out_ids, frame[ROW_ID].to_numpy())]
    frame = frame.with_columns(
        pl.Series(COPY_ID, held_out.copy_ids[positions]), pl.Series(GROUP, held_out.groups.values[positions])
    )
    origin = f"the validation rows ({model.record.split})"
    return RowSample(frame, held_out.outputs[positions], total, origin, held_out.groups.by_time)


def typed(
    model: "Model", table: tables.Table, labels: bool, keep: Sequence[str] = (), note_new_missing: bool = True
) -> Iterator[pl.DataFrame]:
    """`tables.read`, by a model's schema and within its memory limit."""
    size = _batch_bytes(model)
    return tables.read(
        table, model.schema, labels=labels, keep=keep, batch_bytes=size, note_new_missing=note_new_missing
    )


def pieces(frame: pl.DataFrame) -> list[pl.DataFrame]:
    """Slices that take little memory to encode, although every list is padded to the longest in its slice."""
    return list(bounded_slices(frame, PIECE_CELLS, frame.width))


def _batch_bytes(model: "Model") -> int:
    return batch_bytes(model.memory_limit or _DEFAULT_MEMORY)


def _split_key(model: "Model") -> str | None:
    """The key of the field by which training split its rows, if that column is a feature."""
    kinds = ("date", "number") if model.record.split_kind == "time" else ("category",)
    for field in model.schema.fields:
        if field.name == model.record.split_column and field.kind in kinds:
            return field.key
    return None


def _groups(frame: pl.DataFrame, split_key: str | None, by_time: bool) -> np.ndarray:
    """The values of `RowGroups`."""
    if by_time:  # without their times, the order of the rows has to stand for them
        return np.nan_to_num(frame[split_key or ROW_NUMBER].to_numpy())
    if split_key:
        return hashed_groups(cell_hashes(frame[split_key].cast(pl.String)))
    return hashed_groups(frame[COPY_ID].to_numpy())


def _numbered(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    start = 1
    for frame in frames:
        yield frame.with_columns(pl.Series(ROW_NUMBER, np.arange(start, start + frame.height)))
        start += frame.height


def _draw(model: "Model", frames: Iterable[pl.DataFrame], most: int, origin: str) -> tuple[pl.DataFrame, int]:
    """A uniform sample of up to `most` rows, and the number of all rows."""
    cells_per_row = len(model.schema.fields) + len(model.classes)
    size = min(most, max(_MIN_ROWS, _MAX_CELLS // cells_per_row))
    reservoir: tables.Reservoir[pl.DataFrame] = tables.Reservoir(size, seed=0)
    for frame in frames:
        reservoir.add(frame)
    drawn = reservoir.rows()
    if drawn is None or drawn.is_empty():
        raise BroadloomError(f"There are no rows in {origin}. Give a table with some.")
    return drawn.rechunk(), reservoir.rows_seen
