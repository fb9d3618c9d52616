"""Casting batches of raw cells to typed columns, and telling the user of the cells that could not be read."""

import math
from collections import Counter
from collections.abc import Sequence

import polars as pl

from broadloom import limits
from broadloom.errors import BroadloomError, notice
from broadloom.tables.io.fragment import Batch
from broadloom.tables.parse import series, zones
from broadloom.tables.parse.bad_cells import BadCells
from broadloom.tables.parse.categories import already_canonical, read_categories
from broadloom.tables.parse.conventions import Conventions
from broadloom.tables.parse.dates import read_dates
from broadloom.tables.parse.lists import read_lists
from broadloom.tables.parse.numbers import read_numbers
from broadloom.tables.parse.text import read_tokens
from broadloom.tables.schema import Field

# A few words among numbers are slips. More suggest another column under the same name, or shifted cells.
_TOLERATED_STRAYS = 2
_TOLERATED_STRAY_SHARE = 0.2


class BatchCaster:
    """Casts the batches of one file or frame.

    Args:
        fields: The readings to make.
        conventions: Those of the file or frame.
    """

    def __init__(self, fields: Sequence[Field], conventions: Conventions) -> None:
        self._fields = fields
        self.conventions = conventions
        self._strays = {field.key: BadCells() for field in fields}
        self._filled: Counter[str] = Counter()
        self._unexpected: Counter[str] = Counter()
        self.note_new_missing: Counter[str] = Counter()
        """By field key, the blanks in columns that had none in training."""

    def __call__(self, batch: Batch) -> dict[str, pl.Series]:
        """The typed columns of a batch, by field key."""
        canonical = batch.canonical
        if canonical is None:
            canonical = already_canonical(batch.columns, self._fields, batch.tidy, batch.has_points)

        def cast(field: Field) -> pl.Series:
            return self._cast(field, batch, field.key in canonical)

        # Handing a column to a thread costs more than finding that it needs no work.
        slow = [f for f in self._fields if f.key not in canonical and batch.columns[f.name].dtype != pl.Float64]
        typed = dict(zip((field.key for field in slow), series.map_columns(cast, slow, batch.height), strict=True))
        return {field.key: typed[field.key] if field.key in typed else cast(field) for field in self._fields}

    def report(self) -> None:
        """Give a notice for each column with cells that were read as blanks."""
        for field in self._fields:
            strays = self._strays[field.key]
            if strays.count:
                what = f"cell that is not a {field.kind}" if strays.count == 1 else f"cells that are not {field.kind}s"
                notice(f"Column {field.name!r} has {strays.count:,} {what}{_manner(field)}, read as blank: {strays}.")

    def _cast(self, field: Field, batch: Batch, is_canonical: bool) -> pl.Series:
        raw = batch.columns[field.name]
        _check_length(field, raw, batch)
        if field.kind == "text":
            return read_tokens(raw)
        if field.kind == "list":
            return _checked_lists(field, read_lists(raw, field), batch)
        if field.kind == "category":
            typed = raw if is_canonical else read_categories(raw, self.conventions.adapt(field, raw))
        else:
            typed = self._values(field, raw)
            self._check_readable(field, raw, typed, batch)
            _check_bare_seconds(field, raw, batch)
            if not typed.has_nulls() and math.isfinite(typed.sum()):
                return typed
            typed = series.with_nan_for_missing(typed)
        if not field.had_missing:
            self.note_new_missing[field.key] += series.count_missing(typed)
        return typed

    def _values(self, field: Field, raw: pl.Series) -> pl.Series:
        if field.kind == "number":
            return read_numbers(raw, self.conventions.adapt(field, raw))
        return read_dates(raw, field, lambda cells: self.conventions.adapt(field, cells))

    def _check_readable(self, field: Field, raw: pl.Series, values: pl.Series, batch: Batch) -> None:
        """Count stray words, and refuse a column that has many more of them than training had."""
        key = field.key
        self._filled[key] += len(raw) - raw.null_count()
        if values.null_count() == raw.null_count():
            return
        is_stray = values.is_null() & raw.is_not_null()
        self._strays[key].add(raw, is_stray, batch)
        is_usual = series.map_distinct(series.as_text(raw.filter(is_stray)), field.is_usual_stray, pl.Boolean)
        self._unexpected[key] += int((~is_usual).sum())
        unexpected, filled = self._unexpected[key], self._filled[key]
        tolerated = max(_TOLERATED_STRAYS, filled * (_TOLERATED_STRAY_SHARE + field.stray_share))
        if not field.stray_share:
            tolerated = min(tolerated, filled / 2)
        if unexpected > tolerated:
            raise BroadloomError(
                f"Column {field.name!r} should hold {field.kind}s{_manner(field)}, but {unexpected:,} of {filled:,} "
                f"values cannot be read as such: {self._strays[key]}. Correct them, or leave them blank."
            )


def _manner(field: Field) -> str:
    """What else training's values had in common, which a cell may contradict."""
    if field.zone == zones.MIXED:
        return " with a time zone"
    return f" in {field.currency or field.unit}" if field.currency or field.unit else ""


def _check_bare_seconds(field: Field, raw: pl.Series, batch: Batch) -> None:
    """Refuse a number among durations that is far too large or small for seconds, since nothing tells its unit."""
    if not field.bare_seconds or not (raw.dtype.is_numeric() or raw.dtype == pl.String):
        return
    bare = raw.cast(pl.Float64, strict=False)
    is_amount = bare.is_finite() & ~bare.is_in([0.0, *field.markers])
    least, greatest = field.bare_seconds
    unlikely = (is_amount & ~bare.abs().is_between(least, greatest)).fill_null(False)
    if unlikely.any():
        row = unlikely.arg_true()[0]
        raise BroadloomError(
            f"{batch.place(row)}: column {field.name!r} held durations in training, and {raw[row]} is too far from "
            "them to be seconds. Give seconds, or write it as a duration such as 1:30:00."
        )


def _check_length(field: Field, raw: pl.Series, batch: Batch) -> None:
    if raw.dtype != pl.String or batch.lengths_checked:
        return
    too_long = raw.str.len_bytes() > limits.MAX_CELL_BYTES
    if too_long.any():
        raise BroadloomError(
            f"{batch.place(too_long.arg_true()[0])}: a cell of column {field.name!r} is longer than the limit "
            f"of {limits.MAX_CELL_BYTES >> 20} MiB. Shorten it, or ignore the column."
        )


def _checked_lists(field: Field, lists: pl.Series, batch: Batch) -> pl.Series:
    too_many = lists.list.len() > limits.MAX_VALUES_PER_CELL
    if too_many.any():
        raise BroadloomError(
            f"{batch.place(too_many.arg_true()[0])}: column {field.name!r} holds more than the limit of "
            f"{limits.MAX_VALUES_PER_CELL:,} values in one cell. Keep fewer, or ignore the column."
        )
    return lists
