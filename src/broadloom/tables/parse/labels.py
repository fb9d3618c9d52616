"""Class labels as indices, and the weights of rows."""

import math
from collections.abc import Sequence
from typing import Any

import polars as pl

from broadloom.errors import BroadloomError, notice
from broadloom.tables.io.fragment import Batch
from broadloom.tables.parse import cells, series
from broadloom.tables.parse.bad_cells import BadCells
from broadloom.tables.parse.numbers import parse_number, read_numbers
from broadloom.tables.schema import Field, Target

_MAX_LISTED = 8


def listed(labels: Sequence[str]) -> str:
    """The first few labels, for a message."""
    return ", ".join(map(repr, labels[:_MAX_LISTED])) + (", ..." if len(labels) > _MAX_LISTED else "")


class LabelEncoder:
    """Turns labels into class indices, and keeps count of those that it had to map or could not place."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._exact = {cells.spell(name): index for index, name in enumerate(target.classes)}
        self._exact |= {label: index for index, label in enumerate(target.labels)}
        folded = {(cells.fold(label), index) for label, index in self._exact.items()}
        folds_differ = len(dict(folded)) == len(folded)
        self._folded = dict(folded) if folds_differ else {}
        self._mapped: dict[str, Any] = {}
        self._unknown = BadCells()
        self._known = 0
        self._met: set[float] = set()

    def __call__(self, batch: Batch) -> tuple[pl.Series, pl.Series]:
        """Each row's class as a float, or NaN if it has none; and whether its label is none of the classes."""
        raw = batch.columns[self._target.name]
        labels = raw if raw.dtype == pl.Float64 else series.as_text(raw)
        indices = series.map_distinct(labels, self._index, pl.Float64)
        unseen = indices.is_null() & raw.is_not_null()
        if unseen.any():
            self._unknown.add(raw, unseen, batch)
        indices = series.with_nan_for_missing(indices)
        self._met.update(indices.drop_nans().unique())
        self._known += len(indices) - series.count_missing(indices)
        return indices, unseen

    def _index(self, value: str | float) -> float | None:
        """NaN for a missing label, and None for one that is none of the classes."""
        field = self._target.reading
        text = cells.clean(cells.spell(value))
        if text in self._exact:
            return self._exact[text]
        label = field.canonical(text)
        if label is None or parse_number(label) in field.markers:
            return math.nan
        if field.numeric:
            label = {"true": "1", "false": "0"}.get(label.lower(), label)
        index = self._exact.get(label, self._folded.get(cells.fold(label)))
        if index is not None and parse_number(text) is None:
            self._mapped[text] = self._target.classes[index]
        return index

    def report(self) -> None:
        """Tell of the labels that were mapped or unknown, and refuse if half are unknown and a class is missing."""
        name, unknown = self._target.name, self._unknown
        if self._mapped:
            pairs = sorted(self._mapped.items())[:_MAX_LISTED]
            notice(f"Target {name!r}: read {', '.join(f'{text!r} as {label!r}' for text, label in pairs)}.")
        if unknown.count:
            classes = listed([cells.spell(label) for label in self._target.classes])
            found = f"Target {name!r} has a label that is none of the classes ({classes}) in {unknown.count:,} rows"
            if unknown.count >= self._known and len(self._met) < len(self._target.classes):
                raise BroadloomError(f"{found}: {unknown}. Spell the labels as in training.")
            notice(f"{found}: {unknown}. They count as wrong, and nothing is learnt from them.")


def read_weights(batch: Batch, field: Field) -> pl.Series:
    """The weight of each row, which must be a number of 0 or more."""
    raw = batch.columns[field.name]
    weights = series.with_nan_for_missing(read_numbers(raw, field))
    is_bad = weights.is_nan() | (weights < 0)
    if is_bad.any():
        bad = BadCells()
        bad.add(raw, is_bad, batch)
        raise BroadloomError(
            f"Weight column {field.name!r} is blank, negative or not a number in {bad.count:,} rows: {bad}. "
            "Give every row a weight of 0 or more."
        )
    return weights
