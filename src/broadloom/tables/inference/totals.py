"""Refusing a last row of totals. It is recognised by its sums, whatever it is labelled."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import polars as pl

from broadloom.errors import BroadloomError
from broadloom.tables.inference import thresholds
from broadloom.tables.inference.training_rows import TrainingRows
from broadloom.tables.io.fragment import Batch
from broadloom.tables.parse.numbers import read_numbers
from broadloom.tables.schema import Field, Schema

_FIRST_LOOK_ROWS = 1000  # a total must exceed these rows of the sample before the whole column is summed
_TOLERANCE = 1e-7  # the relative rounding error of a long sum


def refuse_totals(schema: Schema, rows: TrainingRows) -> None:
    """Refuse a table whose last row holds the sums of the others."""
    fields = [field for field in schema.fields if field.kind == "number"]
    if schema.target and schema.target.is_numeric:
        fields.append(schema.target.reading)
    last_values = {field: _large_last_value(field, rows) for field in fields}
    suspects = {field: last for field, last in last_values.items() if last is not None}
    if not suspects:
        return
    sums, place = _sums(list(suspects), rows.batches([field.name for field in suspects]))
    totalled = [field for field, last in suspects.items() if sums[field].ends_in_total(last)]
    n_terms = sum(sums[field].n_positive - 1 for field in totalled)
    are_most = len(totalled) > 1 and len(totalled) >= len(fields) / 2
    if are_most or n_terms >= thresholds.MIN_TOTAL_TERMS_ALONE:
        raise BroadloomError(
            f"{place} is a row of totals: in column {totalled[0].name!r} it holds the sum of the rows above. Remove it."
        )


def _large_last_value(field: Field, rows: TrainingRows) -> float | None:
    """A column's last number, if it is large enough to be the total."""
    sample = rows.sample[field.name]
    last = read_numbers(rows.last_row[field.name], field)[0]
    if last is None or not last > 0:
        return None
    above = read_numbers(sample[: min(_FIRST_LOOK_ROWS, len(sample) - 1)], field).to_numpy()
    if not last > np.fmax.reduce(above, initial=0):
        return None
    # The last value of a column that grows, such as a time, is its largest, but is far below its sum.
    is_below_sum = np.fmin.reduce(above, initial=0) >= 0 and last < np.nansum(above) * (1 - _TOLERANCE)
    return None if is_below_sum else last


class _RunningSum:
    """The sum of a column, batch by batch."""

    def __init__(self) -> None:
        self.total = 0.0
        self.n_positive = 0
        self._two_largest = [0.0, 0.0]

    def add(self, values: pl.Series) -> None:
        values = values.filter(values.is_finite())
        self.total += float(values.sum())
        self.n_positive += int((values > 0).sum())
        self._two_largest = sorted([*self._two_largest, *values.top_k(2)])[-2:]

    def ends_in_total(self, last: float) -> bool:
        """Whether `last`, the last of the values that were added, is the sum of the others."""
        is_sum = math.isclose(last, self.total - last, rel_tol=_TOLERANCE)
        second_largest, _ = self._two_largest
        return is_sum and last > second_largest and self.n_positive > thresholds.MIN_TOTAL_TERMS


def _sums(fields: Sequence[Field], batches: Iterable[Batch]) -> tuple[dict[Field, _RunningSum], str]:
    """The sums of whole columns, and the place of the last row."""
    sums = {field: _RunningSum() for field in fields}
    place = ""
    for batch in batches:
        place = batch.place(batch.height - 1)
        for field in fields:
            sums[field].add(read_numbers(batch.columns[field.name], field))
    return sums, place
