"""Target leakage: columns that give the target away, such as copies, recodings and the terms of a formula for it."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from broadloom.profile.bins import Bins, ranks, some
from broadloom.tables import LABEL, Field, Schema
from broadloom.tasks import task_type
from broadloom.tasks.leak_check import MIN_ROWS, CodedColumn

Leak = tuple[Sequence[str], str]
"""The columns, and a sentence about them."""

_SAMPLE_ROWS = 2048
"""A leak is nearly exact, so it shows in few rows. Every `train` pays for these."""
_LARGEST_NUMBER = 1e100
"""Numbers are clipped to this, so that sums of their squares stay finite."""
_ROWS_PER_BIN = 16
"""Enough for the other rows of a bin to predict each one."""
_ENOUGH_BINS = 64
"""A smooth function needs this many steps to be followed closely, so few rows make smaller bins."""
_MIN_ROWS_PER_BIN = 4
_ITEM_SEPARATOR = "\x1f"
"""ASCII's unit separator, which no item of a list is likely to hold."""


def leaks(schema: Schema, frame: pl.DataFrame) -> list[Leak]:
    """The leaks among typed, labelled rows."""
    target = schema.target
    assert target is not None
    check_type = task_type(target).leak_check_type
    stratified = check_type.stratified_sample(frame[LABEL].to_numpy(), _SAMPLE_ROWS)
    frame = frame[some(frame.height, _SAMPLE_ROWS) if stratified is None else stratified]
    labels = _clipped(frame[LABEL])
    if len(labels) < MIN_ROWS or labels.min() == labels.max():
        return []
    check = check_type(labels, ranks(frame[LABEL]))

    def leaks_alone(fields: Sequence[Field]) -> bool:
        return any(check.is_leak(_coded(frame[field.key])) for field in fields if field.kind != "text")

    alone = [name for name, fields in schema.fields_by_column.items() if leaks_alone(fields)]
    found: list[Leak] = [([name], f"{name!r} alone gives {target.name!r} almost exactly") for name in alone]
    other_numbers = [field for field in schema.fields if field.kind in ("number", "date") and field.name not in alone]
    formula = check.find_formula({field.name: _clipped(frame[field.key]) for field in other_numbers})
    if formula:
        found.append((formula.columns, f"{formula.description} gives {target.name!r} almost exactly"))
    return found


def leak_remedy(columns: Sequence[str]) -> str:
    """A sentence on what to do about a leak."""
    subject, them = ("it is", "it") if len(columns) == 1 else ("they are", "them")
    return f"If {subject} not known at the time of a prediction, the scores mislead: leave {them} out with `ignore`."


def _coded(column: pl.Series) -> CodedColumn:
    """A whole list counts as one category."""
    if column.dtype == pl.List:
        column = column.list.join(_ITEM_SEPARATOR)
    value_ranks = ranks(column)
    if column.dtype == pl.String:
        return CodedColumn(value_ranks, bins=value_ranks, numbers=None)
    rows = len(column)
    n_bins = min(max(_ENOUGH_BINS, rows // _ROWS_PER_BIN), rows // _MIN_ROWS_PER_BIN)
    bins = value_ranks if value_ranks.max() <= n_bins else Bins.of(column, n_bins)(column)
    return CodedColumn(value_ranks, bins, _clipped(column))


def _clipped(column: pl.Series) -> np.ndarray:
    return column.to_numpy().clip(-_LARGEST_NUMBER, _LARGEST_NUMBER)
