"""The training rows as inference sees them: a sample, and a fuller look at the columns that a sample cannot settle."""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import polars as pl

from broadloom import limits
from broadloom.errors import BroadloomError
from broadloom.tables.inference.kinds import MAX_DISTINCT_SHARE
from broadloom.tables.io.fragment import Batch, detached
from broadloom.tables.parse import series
from broadloom.tables.parse.categories import already_canonical
from broadloom.tables.reservoir import Reservoir
from broadloom.tables.schema import IDENTIFIER, IGNORED, ROW_INDEX, Field, Schema
from broadloom.tables.table import Table

# In memory, a sample saves time only if it is a small part of the table.
_MEMORY_SAMPLE_ROWS = 30_000
_MIN_SAMPLED_ROWS = 5 * _MEMORY_SAMPLE_ROWS

# A streamed table's sample is larger, since less can be checked afterwards, but is bounded in cells too.
_STREAM_SAMPLE_ROWS = 70_000
_STREAM_SAMPLE_CELLS = 1_400_000
_MIN_STREAM_SAMPLE_ROWS = 1000
_STRETCHES = 64  # places in a large CSV file that the sample comes from
_COUNTED_VALUES = limits.MAX_CLASSES * 2  # so that a target with too many classes is seen to have them
_MIN_REPEATS = 10  # enough for any value to count as recurring


def no_rows(table: Table) -> BroadloomError:
    return BroadloomError(f"There are no rows in {table.origin}. Check that it was written in full.")


class TrainingRows(ABC):
    """Some columns of a table, in memory or on disk."""

    sample: Mapping[str, pl.Series]
    """The raw cells of rows from all over the table, in order."""
    last_row: Mapping[str, pl.Series]

    @abstractmethod
    def unsettled(self, schema: Schema, target: str | None) -> dict[str, pl.Series]:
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

    def unsettled(self, schema: Schema, target: str | None) -> dict[str, pl.Series]:
        rows = self._rows
        if self.sample is rows.columns:
            return {} if target is None else {target: rows.columns[target]}
        canonical = already_canonical(rows.columns, schema.fields, rows.tidy, rows.has_points)
        names = {field.name for field in schema.fields if not self._stands(field, canonical)}
        names.update(_left_out_by_sample(schema))
        self.canonical = frozenset(f.key for f in schema.fields if f.key in canonical and f.name not in names)
        found = {name: column for name, column in rows.columns.items() if name in names}
        return found if target is None else found | {target: self._labels(target)}

    def _stands(self, field: Field, canonical: frozenset[str]) -> bool:
        """Whether no row outside the sample can change a field."""
        is_written = self._rows.columns[field.name].dtype == pl.String
        if field.kind == "category":
            # A column that seemed to hold one number or a blank may hold others.
            return field.key in canonical if is_written else self.sample[field.name].n_unique() > 2
        return field.kind in ("date", "text") or (field.kind == "number" and not is_written)

    def _labels(self, target: str) -> pl.Series:
        labels, some = self._rows.columns[target], self.sample[target]
        is_measurement = labels.dtype.is_float() and some.n_unique() > limits.MAX_CLASSES
        if is_measurement or labels.dtype.is_nested():
            return some
        return series.concat([some, series.unique(labels).sort()])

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
        total = max(1, sum(part.size for part in table.parts))
        stretches = (part.stretches(max(1, _STRETCHES * part.size // total)) for part in table.quiet.parts)
        try:
            self._draw(dataclasses.replace(table, parts=tuple(part for parts in stretches for part in parts)), names)
        except BroadloomError:  # perhaps only a stretch's fault; if not, this gives the right line
            self._draw(table.quiet, names)

    def _draw(self, table: Table, names: Sequence[str]) -> None:
        size = max(_MIN_STREAM_SAMPLE_ROWS, min(_STREAM_SAMPLE_ROWS, _STREAM_SAMPLE_CELLS // len(names)))
        reservoir = Reservoir(size, seed=0)
        for batch in table.batches(names, (), self._batch_bytes):
            reservoir.add(batch)
            self.last_row = {name: column[-1:] for name, column in batch.columns.items()}
        rows = reservoir.rows()
        if rows is None:
            raise no_rows(table)
        self.sample = rows.columns

    def unsettled(self, schema: Schema, target: str | None) -> dict[str, pl.Series]:
        left_out = _left_out_by_sample(schema)
        counters = {name: ValueCounter() for name in (left_out if target is None else [*left_out, target])}
        for batch in self._table.batches(list(counters), (), self._batch_bytes) if counters else ():
            for name, counter in counters.items():
                counter.add(batch.columns[name])
        found = {
            name: counters[name].cells()
            for name in left_out
            if (counters[name].recurs if schema.left_out[name] == IDENTIFIER else counters[name].varies)
        }
        if target is not None:
            is_nested = self.sample[target].dtype.is_nested()
            found[target] = series.concat([self.sample[target], *([] if is_nested else [counters[target].cells()])])
        return found

    def batches(self, names: Sequence[str]) -> Iterable[Batch]:
        return self._table.quiet.batches(list(dict.fromkeys(names)), (), self._batch_bytes)


class ValueCounter:
    """Exact counts of some of a column's values, in bounded memory: of those with the smallest hashes."""

    def __init__(self) -> None:
        self._counts = pl.DataFrame(schema={"value": pl.String, "count": pl.Int64})
        self._ceiling = 2**64 - 1
        self._dtype: pl.DataType | None = None

    def add(self, column: pl.Series) -> None:
        if column.null_count() < len(column):
            self._dtype = column.dtype if self._dtype in (None, column.dtype) else pl.String()
        text = series.as_text(column).alias("value")
        new = text.filter(text.hash(0) <= self._ceiling).value_counts().cast({"count": pl.Int64})
        counts = pl.concat([self._counts, new]).group_by("value").sum()
        if len(counts) > _COUNTED_VALUES:
            counts = counts.bottom_k(_COUNTED_VALUES, by=pl.col("value").hash(0))
            self._ceiling = int(counts["value"].hash(0).to_numpy().max())
        self._counts = counts.with_columns(detached(counts["value"]))

    @property
    def varies(self) -> bool:
        return len(self._counts) > 1

    @property
    def recurs(self) -> bool:
        filled = self._counts.drop_nulls()
        return len(filled) <= MAX_DISTINCT_SHARE * int(filled["count"].sum())

    def cells(self) -> pl.Series:
        """A column in which the values recur as they do in the table, up to a point."""
        counts = self._counts.sort("value")
        repeats = np.minimum(counts["count"].to_numpy(), max(_MIN_REPEATS, _STREAM_SAMPLE_ROWS // len(counts)))
        text = counts["value"].gather(np.repeat(np.arange(len(counts)), repeats)).alias("")
        if self._dtype == pl.Boolean:
            return text == "true"
        if self._dtype == pl.Duration:
            return (text.cast(pl.Float64) * 1e6).cast(pl.Int64).cast(pl.Duration("us")).cast(self._dtype)
        return text.cast(self._dtype, strict=False) if self._dtype is not None and self._dtype.is_numeric() else text
