"""Casting batches of raw cells to typed columns, and telling the user of the cells that were unparsable."""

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
from broadloom.tables.parse.tokens import read_tokens
from broadloom.tables.schema import Field

# A few unparsable values are typos. More suggest another column under the same name, or shifted cells.
_TOLERATED_UNPARSABLE = 2
_TOLERATED_UNPARSABLE_FRACTION = 0.2  # on top of the fraction that training had


class BatchCaster:
    """Casts the batches of one file or frame.

    Args:
        fields: The fields to cast.
        conventions: Those of the file or frame.
    """

    def __init__(self, fields: Sequence[Field], conventions: Conventions) -> None:
        self._fields = fields
        self.conventions = conventions
        self._unparsable = {field.key: BadCells() for field in fields}
        self._n_non_null: Counter[str] = Counter()
        self._n_unexpected: Counter[str] = Counter()
        """By field key, the unparsable values other than those that recurred in training."""
        self.new_missing: Counter[str] = Counter()
        """By field key, the missing values in columns that had none in training."""

    def __call__(self, batch: Batch) -> dict[str, pl.Series]:
        """The typed columns of a batch, by field key."""
        canonical = batch.canonical
        if canonical is None:
            canonical = already_canonical(batch.columns, self._fields, batch.is_trimmed_ascii, batch.has_points)

        def cast(field: Field) -> pl.Series:
            return self._cast(field, batch, is_canonical=field.key in canonical)

        def needs_parsing(field: Field) -> bool:
            return field.key not in canonical and batch.columns[field.name].dtype != pl.Float64

        # Handing a column to a thread costs more than finding that it needs no work.
        slow_fields = [field for field in self._fields if needs_parsing(field)]
        slow_columns = series.map_columns(cast, slow_fields, batch.height)
        done = {field.key: column for field, column in zip(slow_fields, slow_columns, strict=True)}
        return {field.key: done[field.key] if field.key in done else cast(field) for field in self._fields}

    def report(self) -> None:
        """Give a notice for each column with unparsable values."""
        for field in self._fields:
            bad = self._unparsable[field.key]
            if bad.count:
                what = f"cell that is not a {field.kind}" if bad.count == 1 else f"cells that are not {field.kind}s"
                notice(f"Column {field.name!r} has {bad.count:,} {what}{_qualifier(field)}, read as missing: {bad}.")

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
            typed = self._numbers_or_dates(field, raw)
            self._check_unparsable(field, raw, typed, batch)
            _check_bare_seconds(field, raw, batch)
            if not typed.has_nulls() and math.isfinite(typed.sum()):  # nothing is missing
                return typed
            typed = series.with_nan_for_missing(typed)
        if not field.had_missing:
            self.new_missing[field.key] += series.count_missing(typed)
        return typed

    def _numbers_or_dates(self, field: Field, raw: pl.Series) -> pl.Series:
        if field.kind == "number":
            return read_numbers(raw, self.conventions.adapt(field, raw))
        return read_dates(raw, field, adapt=lambda cells: self.conventions.adapt(field, cells))

    def _check_unparsable(self, field: Field, raw: pl.Series, values: pl.Series, batch: Batch) -> None:
        """Count unparsable values, and refuse a column that has many more of them than training had."""
        key = field.key
        self._n_non_null[key] += len(raw) - raw.null_count()
        if values.null_count() == raw.null_count():
            return
        is_unparsable = values.is_null() & raw.is_not_null()
        self._unparsable[key].add(raw, is_unparsable, batch)
        texts = series.as_text(raw.filter(is_unparsable))
        is_expected = series.map_distinct(texts, field.is_known_unparsable, pl.Boolean)
        self._n_unexpected[key] += int((~is_expected).sum())
        if self._n_unexpected[key] > _tolerated_unparsable(field, self._n_non_null[key]):
            raise BroadloomError(
                f"Column {field.name!r} should hold {field.kind}s{_qualifier(field)}, but "
                f"{self._n_unexpected[key]:,} of {self._n_non_null[key]:,} values cannot be read as such: "
                f"{self._unparsable[key]}. Correct them, or leave them blank."
            )


def _tolerated_unparsable(field: Field, n_non_null: int) -> float:
    tolerated = max(_TOLERATED_UNPARSABLE, n_non_null * (_TOLERATED_UNPARSABLE_FRACTION + field.unparsable_fraction))
    if field.unparsable_fraction:
        return tolerated
    return min(tolerated, n_non_null / 2)  # so that a lone row with an unparsable value is refused


def _qualifier(field: Field) -> str:
    """What else training's values had in common, for a message: numbers " in kg", or dates " with a time zone"."""
    if field.zone == zones.MIXED:
        return " with a time zone"
    unit = field.currency or field.unit
    return f" in {unit}" if unit else ""


def _check_bare_seconds(field: Field, raw: pl.Series, batch: Batch) -> None:
    """Refuse a number among durations that is far too large or small for seconds, since nothing tells its unit."""
    if not field.bare_seconds or not (raw.dtype.is_numeric() or raw.dtype == pl.String):
        return
    numbers = raw.cast(pl.Float64, strict=False)
    needs_unit = numbers.is_finite() & ~numbers.is_in([0.0, *field.markers])
    shortest, longest = field.bare_seconds
    is_unlikely = (needs_unit & ~numbers.abs().is_between(shortest, longest)).fill_null(False)
    if is_unlikely.any():
        row = is_unlikely.arg_true()[0]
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
            f"of {limits.MAX_CELL_BYTES // 2**20} MiB. Shorten it, or ignore the column."
        )


def _checked_lists(field: Field, lists: pl.Series, batch: Batch) -> pl.Series:
    too_many = lists.list.len() > limits.MAX_VALUES_PER_CELL
    if too_many.any():
        raise BroadloomError(
            f"{batch.place(too_many.arg_true()[0])}: column {field.name!r} holds more than the limit of "
            f"{limits.MAX_VALUES_PER_CELL:,} values in one cell. Keep fewer, or ignore the column."
        )
    return lists
