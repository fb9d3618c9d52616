"""The typed rows that a report looks at, and the model's answers for them and for mixtures of them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from broadloom import tables
from broadloom.columns import FrameInputs
from broadloom.columns.copies import COPY_ID, cell_hashes, first_copies, with_copy_ids
from broadloom.columns.dataset_stats import FOLD
from broadloom.columns.inputs import PIECE_CELLS, bounded_slices
from broadloom.columns.lookups import Encoded
from broadloom.columns.row_groups import GROUP, RowGroups, hashed_groups
from broadloom.errors import BroadloomError
from broadloom.host.threads import batch_bytes, one_blas_thread, prediction_threads, prefetch_map
from broadloom.nn.training import scramble
from broadloom.tables import LABEL, UNSEEN_CLASS, WEIGHT
from broadloom.tasks.conformal import HeldOut
from broadloom.trained import Trained

NUMBER, _DRAW, _HELD = "row", "draw", "held"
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


def typed(model: Trained, table: tables.Table, labels: bool, **reading: object) -> Iterator[pl.DataFrame]:
    size = batch_bytes(model.memory_limit or 1 << 30)
    return tables.read(table, model.schema, labels=labels, batch_bytes=size, **reading)  # type: ignore[arg-type]


def sample(model: Trained, table: tables.Table, most: int = MOST_ROWS) -> Rows:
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


def validation(model: Trained, table: tables.Table, held_out: HeldOut) -> Rows:
    """The validation rows of a training run, with answers from members that never trained on them.

    Training keeps only their encodings, so each is paired with a row of the table that has the same one.
    """
    marks = np.concatenate([_marks(model, encoded) for encoded, *_ in held_out])
    waiting = pl.DataFrame({"mark": marks}).with_row_index(_HELD).with_columns(_turn())

    def matches() -> Iterator[pl.DataFrame]:
        nonlocal waiting
        for frame in _numbered(typed(model, table.quiet, True, note_new_missing=False)):
            for piece in pieces(frame):
                labels = model.predictor.objective.scale(piece[LABEL].to_numpy()).clip(-1e30, 1e30)
                encoded = model.predictor.encoder.encode(FrameInputs(piece)) | {LABEL: labels[:, None]}
                marked = piece.with_columns(mark=_marks(model, encoded)).with_columns(_turn())
                found = marked.join(waiting, ["mark", "turn"], maintain_order="left")
                waiting = waiting.join(found, _HELD, "anti", maintain_order="left").with_columns(_turn())
                yield found.drop("mark", "turn")

    frame, total = _drawn(model, matches(), MOST_ROWS, table.origin)
    places = frame[_HELD].to_numpy()
    answers = np.concatenate([part[1] for part in held_out])[places]
    for name in (COPY_ID, GROUP):
        frame = frame.with_columns(pl.Series(name, np.concatenate([part[0][name][:, 0] for part in held_out])[places]))
    return Rows(frame, answers, total, f"the validation rows ({model.record.split})", model.record.split_kind == "time")


def _turn() -> pl.Expr:
    """Tells rows with one mark apart."""
    return pl.int_range(pl.len()).over("mark").alias("turn")


def _marks(model: Trained, encoded: Encoded) -> np.ndarray:
    """A hash of each encoded row and its label, however its bags are padded or merged."""
    bags, parts = {name: shape for shape in model.predictor.encoder.specs for name in shape.bags}, []
    for name, shape in bags.items():
        rows, ids, weights = shape.merged(encoded, name)
        rough = weights.astype(np.float32).view(np.uint32) + 0x5555 >> 16  # merging changes the last digits
        parts.append(np.bincount(rows, scramble(scramble(ids.astype(np.uint32)) + rough), len(encoded[name]))[:, None])
    skipped = {WEIGHT, FOLD, COPY_ID, GROUP, *bags, *(f"{name}/weights" for name in bags)}
    parts += [encoded[name].astype(np.float32) for name in sorted(encoded.keys() - skipped)]
    return pl.DataFrame(np.hstack(parts, dtype=np.float64)).hash_rows().to_numpy()


def _numbered(frames: Iterable[pl.DataFrame]) -> Iterator[pl.DataFrame]:
    start = 1
    for frame in frames:
        yield frame.with_columns(pl.Series(NUMBER, np.arange(start, start + frame.height)))
        start += frame.height


def _drawn(model: Trained, frames: Iterable[pl.DataFrame], most: int, origin: str) -> tuple[pl.DataFrame, int]:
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


def answers_of(model: Trained, frame: pl.DataFrame) -> np.ndarray:
    return answer_each(model, pieces(frame))


def pieces(frame: pl.DataFrame) -> list[pl.DataFrame]:
    """Slices that take little memory to encode, although every list is padded to the longest in its slice."""
    return list(bounded_slices(frame, PIECE_CELLS, frame.width))


def answer_each(model: Trained, frames: Iterable[pl.DataFrame], expected_rows: int = 0) -> np.ndarray:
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
