"""The training rows as inference sees them: a sample, and a fuller look at the columns that a sample cannot settle."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from broadloom import limits
from broadloom.errors import BroadloomError
from broadloom.tables.inference import thresholds
from broadloom.tables.io.fragment import Batch, Fragment, detached
from broadloom.tables.parse import series
from broadloom.tables.parse.categories import already_canonical
from broadloom.tables.reservoir import Reservoir
from broadloom.tables.schema import IDENTIFIER, IGNORED, ROW_INDEX, Field, Schema
from broadloom.tables.table import Table

_MEMORY_SAMPLE_ROWS = 30_000  # finds all but the rarest values, in a few milliseconds a column
_MIN_SAMPLED_ROWS = 5 * _MEMORY_SAMPLE_ROWS  # a sample saves time only if it is a small part of the table

_STREAM_SAMPLE_ROWS = 70_000  # more than in memory, since less can be checked afterwards
_STREAM_SAMPLE_CELLS = 1_400_000  # bounds the memory that a wide table's sample takes
_MIN_STREAM_SAMPLE_ROWS = 1000  # however wide the table is, inference needs this many
_STRETCHES = 64  # places in a large CSV file that the sample comes from
_COUNTED_VALUES = limits.MAX_CLASSES * 2  # so that a target with too many classes is seen to have them
_MIN_REPEATS = 10  # enough for any value to count as recurring
_LARGEST_HASH = 2**64 - 1


def no_rows_error(table: Table) -> BroadloomError:
    return BroadloomError(f"There are no rows in {table.origin}. Check that it was written in full.")


class TrainingRows(ABC):
    """Some columns of a table, in memory or on disk."""

    sample: Mapping[str, pl.Series]
    """The raw cells of rows from all over the table, in order."""
    last_row: Mapping[str, pl.Series]
    """The raw cells of the table's last row, which may be a row of totals."""

    @abstractmethod
    def second_look(self, schema: Schema, target: str | None) -> dict[str, pl.Series]:
        """Better cells than the sample's for the columns whose decision in `schema` the other rows could change.

        The target is always among them, with every distinct label that it has.
        """

    @abstractmethod
    def batches(self, names: Sequence[str]) -> Iterable[Batch]:
        """All the rows of some columns."""


def _left_out_by_sample(schema: Schema) -> list[str]:
    return [name for name, reason in schema.left_out.items() if reason not in (IGNORED, ROW_INDEX)]


class RowsInMemory(TrainingRows):
    """Rows that have all been read into one batch."""

    def __init__(self, rows: Batch) -> None:
        self._rows = rows
        self.sample = rows.columns if rows.height <= _MIN_SAMPLED_ROWS else _random_rows(rows)
        self.last_row = {name: column[-1:] for name, column in rows.columns.items()}
        self.canonical: frozenset[str] | None = None
        """The keys of the category fields whose cells are all in their canonical forms, if that was found out."""

    def second_look(self, schema: Schema, target: str | None) -> dict[str, pl.Series]:
        rows = self._rows
        if self.sample is rows.columns:
            return {} if target is None else {target: rows.columns[target]}
        canonical = already_canonical(rows.columns, schema.fields, rows.is_trimmed_ascii, rows.has_points)
        names = {field.name for field in schema.fields if not self._is_settled(field, canonical)}
        names.update(_left_out_by_sample(schema))
        self.canonical = frozenset(
            field.key for field in schema.fields if field.key in canonical and field.name not in names
        )
        columns = {name: column for name, column in rows.columns.items() if name in names}
        if target is not None:
            columns[target] = self._labels(target)
        return columns

    def _is_settled(self, field: Field, canonical: frozenset[str]) -> bool:
        """Whether no row outside the sample can change a field."""
        is_text = self._rows.columns[field.name].dtype == pl.String
        if field.kind == "category":
            # A column that seemed to hold one number or none may hold others.
            return field.key in canonical if is_text else self.sample[field.name].n_unique() > 2
        return field.kind in ("date", "text") or (field.kind == "number" and not is_text)

    def _labels(self, target: str) -> pl.Series:
        labels = self._rows.columns[target]
        sample = self.sample[target]
        is_measurement = labels.dtype.is_float() and sample.n_unique() > limits.MAX_CLASSES
        if is_measurement or labels.dtype.is_nested():
            return sample
        return series.concat([sample, series.unique(labels).sort()])

    def batches(self, names: Sequence[str]) -> Iterable[Batch]:
        return [self._rows]


def _random_rows(rows: Batch) -> dict[str, pl.Series]:
    chosen = np.zeros(rows.height, bool)
    chosen[np.random.default_rng(0).choice(rows.height, _MEMORY_SAMPLE_ROWS, replace=False)] = True
    mask = pl.Series(chosen)  # gathering would first copy each column into one piece
    picked = series.map_columns(lambda column: column.filter(mask).rechunk(), list(rows.columns.values()), rows.height)
    return dict(zip(rows.columns, picked, strict=True))


class StreamedRows(TrainingRows):
    """Rows that are read `batch_bytes` at a time, and never held together."""

    def __init__(self, table: Table, names: Sequence[str], batch_bytes: int) -> None:
        self._table = table
        self._batch_bytes = batch_bytes
        try:
            self._draw(_stretches_of(table.quiet), names)
        except BroadloomError:  # perhaps only a stretch's fault; if not, this names the right line
            self._draw(table.quiet, names)

    def _draw(self, table: Table, names: Sequence[str]) -> None:
        size = min(_STREAM_SAMPLE_ROWS, _STREAM_SAMPLE_CELLS // max(1, len(names)))
        reservoir = Reservoir(max(_MIN_STREAM_SAMPLE_ROWS, size), seed=0)
        for batch in table.batches(names, (), self._batch_bytes):
            reservoir.add(batch)
            self.last_row = {name: column[-1:] for name, column in batch.columns.items()}
        rows = reservoir.rows()
        if rows is None:
            raise no_rows_error(table)
        self.sample = rows.columns

    def second_look(self, schema: Schema, target: str | None) -> dict[str, pl.Series]:
        left_out = _left_out_by_sample(schema)
        counters = self._count(left_out if target is None else [*left_out, target])
        columns = {}
        for name in left_out:
            counter = counters[name]
            is_useful = counter.recurs if schema.left_out[name] == IDENTIFIER else counter.varies
            if is_useful:
                columns[name] = counter.cells()
        if target is not None:
            sample = self.sample[target]
            columns[target] = sample if sample.dtype.is_nested() else series.concat([sample, counters[target].cells()])
        return columns

    def _count(self, names: Sequence[str]) -> dict[str, "ValueCounter"]:
        """Count the values of some columns, in one pass over all the rows."""
        counters = {name: ValueCounter() for name in names}
        if counters:
            for batch in self._table.batches(list(counters), (), self._batch_bytes):
                for name, counter in counters.items():
                    counter.add(batch.columns[name])
        return counters

    def batches(self, names: Sequence[str]) -> Iterable[Batch]:
        return self._table.quiet.batches(list(dict.fromkeys(names)), (), self._batch_bytes)


def _stretches_of(table: Table) -> Table:
    """Short runs of rows from all over a table. A format that cannot be entered in the middle gives all its rows."""
    total_size = max(1, sum(part.size for part in table.fragments))
    stretches: list[Fragment] = []
    for part in table.fragments:
        stretches += part.stretches(max(1, _STRETCHES * part.size // total_size))
    return dataclasses.replace(table, fragments=tuple(stretches))


class ValueCounter:
    """Exact counts of some of a column's values, in bounded memory: of those with the smallest hashes."""

    def __init__(self) -> None:
        self._counts = pl.DataFrame(schema={"value": pl.String, "count": pl.Int64})
        self._max_hash = _LARGEST_HASH
        self._dtype: pl.DataType | None = None

    def add(self, column: pl.Series) -> None:
        if column.null_count() < len(column):
            self._dtype = column.dtype if self._dtype in (None, column.dtype) else pl.String()
        text = series.as_text(column).alias("value")
        new = text.filter(text.hash(0) <= self._max_hash).value_counts().cast({"count": pl.Int64})
        counts = pl.concat([self._counts, new]).group_by("value").sum()
        if len(counts) > _COUNTED_VALUES:
            counts = counts.bottom_k(_COUNTED_VALUES, by=pl.col("value").hash(0))
            self._max_hash = int(counts["value"].hash(0).to_numpy().max())
        self._counts = counts.with_columns(detached(counts["value"]))

    @property
    def varies(self) -> bool:
        """Whether the column is not constant."""
        return len(self._counts) > 1

    @property
    def recurs(self) -> bool:
        """Whether the column is no identifier."""
        non_null = self._counts.drop_nulls()
        return len(non_null) <= thresholds.MAX_DISTINCT_FRACTION * int(non_null["count"].sum())

    def cells(self) -> pl.Series:
        """A column in which the values recur as they do in the table, up to a point."""
        counts = self._counts.sort("value")
        max_repeats = max(_MIN_REPEATS, _STREAM_SAMPLE_ROWS // len(counts))
        repeats = np.minimum(counts["count"].to_numpy(), max_repeats)
        text = counts["value"].gather(np.repeat(np.arange(len(counts)), repeats)).alias("")
        return self._in_original_type(text)

    def _in_original_type(self, text: pl.Series) -> pl.Series:
        if self._dtype == pl.Boolean:
            return text == "true"
        if self._dtype == pl.Duration:
            return (text.cast(pl.Float64) * 1e6).cast(pl.Int64).cast(pl.Duration("us")).cast(self._dtype)
        if self._dtype is not None and self._dtype.is_numeric():
            return text.cast(self._dtype, strict=False)
        return text
