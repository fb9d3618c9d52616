"""A last row of totals under any label, or none, gives itself away by its sums."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from broadloom.errors import BroadloomError
from broadloom.tables.inference.rows import TrainingRows
from broadloom.tables.io.fragment import Batch
from broadloom.tables.parse.numbers import read_numbers
from broadloom.tables.schema import Field, Schema

_FIRST_LOOK = 1000  # rows of the sample that a total must exceed before the whole column is summed
_TOLERANCE = 1e-7  # the rounding of a long sum
_MIN_TERMS = 3  # with fewer positive numbers above it, a sum can match by chance
_MIN_TERMS_OF_ONE_COLUMN = 20  # and one column alone needs many more


def refuse_totals(schema: Schema, rows: TrainingRows) -> None:
    """Refuse a table whose last row holds the sums of the others."""
    fields = [field for field in schema.fields if field.kind == "number"]
    if schema.target and schema.target.task == "regression":
        fields.append(schema.target.reading)
    lasts = {field: last for field in fields if (last := _large_last_value(field, rows)) is not None}
    if not lasts:
        return
    sums, place = _sums(list(lasts), rows.batches([field.name for field in lasts]))
    summed = [field for field, last in lasts.items() if sums[field].is_ended_by_its_total(last)]
    terms = sum(sums[field].positives - 1 for field in summed)
    are_most = len(summed) > 1 and 2 * len(summed) >= len(fields)
    if are_most or terms >= _MIN_TERMS_OF_ONE_COLUMN:
        raise BroadloomError(
            f"{place} is a row of totals: in column {summed[0].name!r} it holds the sum of the rows above. Remove it."
        )


def _large_last_value(field: Field, rows: TrainingRows) -> float | None:
    """A column's last number, if it is large enough to be the total."""
    sample = rows.sample[field.name]
    last = read_numbers(rows.last_row[field.name], field)[0]
    if last is None or not last > 0:
        return None
    some = read_numbers(sample[: min(_FIRST_LOOK, len(sample) - 1)], field).to_numpy()
    if not last > np.fmax.reduce(some, initial=0):
        return None
    # The last value of a column that grows, such as a time, is its largest, but is far below its sum.
    is_below_sum = np.fmin.reduce(some, initial=0) >= 0 and last < np.nansum(some) * (1 - _TOLERANCE)
    return None if is_below_sum else last


class _Sum:
    def __init__(self) -> None:
        self.total = 0.0
        self.positives = 0
        self._two_largest = [0.0, 0.0]

    def add(self, values: pl.Series) -> None:
        values = values.filter(values.is_finite())
        self.total += float(values.sum())
        self.positives += int((values > 0).sum())
        self._two_largest = sorted([*self._two_largest, *values.top_k(2)])[-2:]

    def is_ended_by_its_total(self, last: float) -> bool:
        """`last` is the last of the values that were added."""
        is_sum = math.isclose(last, self.total - last, rel_tol=_TOLERANCE)
        return is_sum and last > self._two_largest[0] and self.positives > _MIN_TERMS


def _sums(fields: Sequence[Field], batches: Iterable[Batch]) -> tuple[dict[Field, _Sum], str]:
    """The sums of whole columns, and the place of the last row."""
    sums = {field: _Sum() for field in fields}
    place = ""
    for batch in batches:
        place = batch.place(batch.height - 1)
        for field in fields:
            sums[field].add(read_numbers(batch.columns[field.name], field))
    return sums, place
