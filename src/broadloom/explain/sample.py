"""The typed rows that a report looks at, and the model's answers for them and for mixtures of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from broadloom import tables
from broadloom.columns import FrameInputs
from broadloom.columns.copies import COPY_ID, cell_hashes, first_copies, with_copy_ids
from broadloom.columns.inputs import PIECE_CELLS, bounded_slices
from broadloom.columns.row_groups import GROUP, RowGroups, hashed_groups
from broadloom.errors import BroadloomError
from broadloom.host.threads import batch_bytes, one_blas_thread, prediction_threads, prefetch_map
from broadloom.tables import LABEL, UNSEEN_CLASS, WEIGHT
from broadloom.tasks import HeldOut
from broadloom.training.rows.encoding import ROW_ID
from broadloom.training.rows.shards import ShardedTable

if TYPE_CHECKING:
    from broadloom.model import Model

NUMBER, _DRAW = "row", "draw"
MOST_ROWS, _MOST_CELLS = 50_000, 5_000_000
_PIECE_ROWS = 4096


@dataclass(frozen=True, eq=False)
class Rows:
    """`frame` has each row's place in its table, from 1, in the column NUMBER; and the columns COPY_ID and GROUP."""

    frame: pl.DataFrame
    answers: np.ndarray
    total: int
    """How many rows these were drawn from."""
    origin: str
    by_time: bool = False
    """The blocks are times."""

    @property
    def blocks(self) -> RowGroups:
        return RowGroups(self.frame[GROUP].to_numpy(), self.by_time)

    @cached_property
    def distinct(self) -> pl.DataFrame:
        """One row for all the copies of a row."""
        return self.frame.filter(first_copies(self.frame))

    @cached_property
    def labels(self) -> np.ndarray:
        return self.frame[LABEL].to_numpy() if LABEL in self.frame.columns else np.full(self.frame.height, np.nan)

    @cached_property
    def weights(self) -> np.ndarray:
        return self.frame[WEIGHT].to_numpy() if WEIGHT in self.frame.columns else np.ones(self.frame.height)

    def spread(self, most: int) -> np.ndarray:
        """The positions of up to `most` rows, evenly spread over the answers so that they stand for all."""
        answers = self.answers @ np.arange(self.answers.shape[1]) if self.answers.ndim > 1 else self.answers
        count = min(most, len(answers))
        return np.argsort(answers, kind="stable")[(2 * np.arange(count) + 1) * len(answers) // (2 * count)]

    def labelled(self) -> "Rows":
        """The rows with some weight and a label that the model could predict."""
        return self._where(~np.isnan(self.labels) & (self.weights > 0))

    def of_unseen_classes(self) -> "Rows":
        """The rows that count as wrong, because the model lacks their class."""
        has_marks = UNSEEN_CLASS in self.frame.columns
        return self._where((self.frame[UNSEEN_CLASS].to_numpy() if has_marks else False) & (self.weights > 0))

    def _where(self, kept: np.ndarray) -> "Rows":
        return self if kept.all() else replace(self, frame=self.frame.filter(kept), answers=self.answers[kept])


def typed(model: "Model", table: tables.Table, labels: bool, **reading: object) -> Iterator[pl.DataFrame]:
    size = batch_bytes(model.memory_limit or 1 << 30)
    return tables.read(table, model.schema, labels=labels, batch_bytes=size, **reading)  # type: ignore[arg-type]


def sample(model: "Model", table: tables.Table, most: int = MOST_ROWS) -> Rows:
    """Up to `most` rows of a table, with their labels if it has the target."""
    column, by_time = model.record.split_column, model.record.split_kind == "time"
    kinds = ("date", "number") if by_time else ("category",)
    key = next((field.key for field in model.schema.fields if field.name == column and field.kind in kinds), None)
    # A group column that is no feature is read as it is written.
    kept = [column] if column and not key and not by_time and table.has(column) else []
    frames = typed(model, table, table.has(model.target.name), keep=kept)
    frame, total = _drawn(model, _numbered(frames), most, table.origin)
    frame = with_copy_ids(frame, [field.key for field in model.schema.fields])
    if by_time:  # without their times, the order of the rows has to stand for them
        blocks = np.nan_to_num(frame[key or NUMBER].to_numpy())
    elif key or kept:
        blocks = hashed_groups(cell_hashes(frame[key or f"keep:{column}"].cast(pl.String)))
    else:
        blocks = hashed_groups(frame[COPY_ID].to_numpy())
    return Rows(frame.with_columns(pl.Series(GROUP, blocks)), answers_of(model, frame), total, table.origin, by_time)


def validation(model: "Model", table: ShardedTable, held_out: HeldOut) -> Rows:
    """The validation rows of a training run, with outputs from members that never trained on them."""
    held_out_ids, first_places = np.unique(held_out.row_ids, return_index=True)
    frames = _numbered(table.read_with_ids(model.schema, batch_bytes(model.memory_limit or 1 << 30)))
    validating = (frame.filter(np.isin(frame[ROW_ID].to_numpy(), held_out_ids)) for frame in frames)
    frame, total = _drawn(model, validating, MOST_ROWS, table.table.origin)
    places = first_places[np.searchsorted(held_out_ids, frame[ROW_ID].to_numpy())]
    frame = frame.with_columns(
        pl.Series(COPY_ID, held_out.copy_ids[places]), pl.Series(GROUP, held_out.groups.values[places])
    )
    origin = f"the validation rows ({model.record.split})"
    return Rows(frame, held_out.outputs[places], total, origin, held_out.groups.by_time)


def _numbered(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    start = 1
    for frame in frames:
        yield frame.with_columns(pl.Series(NUMBER, np.arange(start, start + frame.height)))
        start += frame.height


def _drawn(model: "Model", frames: Iterable[pl.DataFrame], most: int, origin: str) -> tuple[pl.DataFrame, int]:
    """A uniform sample in the rows' order, in bounded memory, and the number of all rows."""
    most = min(most, max(1000, _MOST_CELLS // (len(model.schema.fields) + len(model.classes))))
    rng, kept, total = np.random.default_rng(0), None, 0
    for frame in frames:
        frame, total = frame.with_columns(pl.Series(_DRAW, rng.random(frame.height))), total + frame.height
        kept = frame if kept is None else pl.concat([kept, frame])
        if kept.height > most:
            kept = kept[np.sort(np.argpartition(kept[_DRAW].to_numpy(), most)[:most])]
            kept = kept.with_columns(pl.col(pl.String) + "")  # a copy lets the batch's buffers go
    if kept is None or not total:
        raise BroadloomError(f"There are no rows in {origin}. Give a table with some.")
    return kept.rechunk(), total


def answers_of(model: "Model", frame: pl.DataFrame) -> np.ndarray:
    return answer_each(model, pieces(frame))


def pieces(frame: pl.DataFrame) -> list[pl.DataFrame]:
    """Slices that take little memory to encode, although every list is padded to the longest in its slice."""
    return list(bounded_slices(frame, PIECE_CELLS, frame.width))


def answer_each(model: "Model", frames: Iterable[pl.DataFrame], expected_rows: int = 0) -> np.ndarray:
    """The answers for typed frames, on all cores, and without notices about rows that are made up."""
    with one_blas_thread():
        return np.concatenate(
            list(prefetch_map(lambda f: model.predictor(FrameInputs(f), expected_rows), frames, prediction_threads()))
        )


def mixed(source: pl.DataFrame, picks: Iterable[np.ndarray], owners: Mapping[str, int]) -> Iterator[pl.DataFrame]:
    """Rows made from others: a field's cells come from the rows `picks[owners[key]]` of `source`."""
    numbers = {key: source[key].to_numpy() for key in owners if source[key].dtype == pl.Float64}  # NumPy is quicker
    for block in _regrouped(picks, _piece_rows(source)):
        yield pl.DataFrame(
            [
                pl.Series(key, numbers[key].take(block[owner])) if key in numbers else source[key].gather(block[owner])
                for key, owner in owners.items()
            ]
        )


def _regrouped(blocks: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    """The columns of matrices, `size` at a time."""
    held: Sequence[np.ndarray] = []
    for block in blocks:
        joined = np.hstack([*held, block])
        whole = joined.shape[1] // size * size
        yield from (joined[:, start : start + size] for start in range(0, whole, size))
        held = [joined[:, whole:]] if whole < joined.shape[1] else []
    yield from held


def _piece_rows(frame: pl.DataFrame) -> int:
    longest = sum(int(c.list.len().to_numpy().max(initial=0)) for c in frame.iter_columns() if c.dtype == pl.List)
    return int(np.clip(max(PIECE_CELLS, 1024 * frame.width) // (frame.width + longest), 64, _PIECE_ROWS))
