"""Class labels as indices, and the weights of rows."""

import math
from collections.abc import Sequence

import polars as pl

from broadloom.errors import BroadloomError, notice
from broadloom.tables.io.fragment import Batch
from broadloom.tables.parse import cells, series
from broadloom.tables.parse.bad_cells import BadCells
from broadloom.tables.parse.numbers import parse_number, read_numbers
from broadloom.tables.schema import ClassName, Field, Target

_MAX_LISTED = 8  # labels in a message
_BOOLEAN_AS_DIGIT = {"false": "0", "true": "1"}


def listed(labels: Sequence[str]) -> str:
    """The first few labels, for a message."""
    return ", ".join(map(repr, labels[:_MAX_LISTED])) + (", ..." if len(labels) > _MAX_LISTED else "")


class ClassEncoder:
    """Turns class labels into indices, and keeps count of the labels that it had to map or did not know."""

    def __init__(self, target: Target) -> None:
        self._target = target
        # A class is found by its name, or by its label in the data, which wins if they clash.
        self._index_by_label = {cells.spell(name): index for index, name in enumerate(target.classes)}
        self._index_by_label |= {label: index for index, label in enumerate(target.labels)}
        self._index_by_fold = _by_fold(self._index_by_label)
        self._mapped: dict[str, ClassName] = {}
        self._unknown = BadCells()
        self._n_known = 0
        self._indices_seen: set[float] = set()

    def __call__(self, batch: Batch) -> tuple[pl.Series, pl.Series]:
        """The columns `LABEL` and `UNSEEN_CLASS` of a batch."""
        raw = batch.columns[self._target.name]
        labels = raw if raw.dtype == pl.Float64 else series.as_text(raw)
        indices = series.map_distinct(labels, self._index, pl.Float64)
        is_unseen = indices.is_null() & raw.is_not_null()
        if is_unseen.any():
            self._unknown.add(raw, is_unseen, batch)
        indices = series.with_nan_for_missing(indices)
        self._indices_seen.update(indices.drop_nans().unique())
        self._n_known += len(indices) - series.count_missing(indices)
        return indices, is_unseen

    def _index(self, value: str | float) -> float | None:
        """The index of a label's class: NaN for a missing label, and None for one that is none of the classes."""
        field = self._target.reading
        text = cells.clean(cells.spell(value))
        if text in self._index_by_label:
            return self._index_by_label[text]
        label = field.canonical(text)
        if label is None or parse_number(label) in field.markers:
            return math.nan
        if field.numeric:
            label = _BOOLEAN_AS_DIGIT.get(label.lower(), label)
        index = self._index_by_label.get(label, self._index_by_fold.get(cells.fold(label)))
        if index is not None and parse_number(text) is None:  # reading 1.0 as 1 deserves no notice
            self._mapped[text] = self._target.classes[index]
        return index

    def report(self) -> None:
        """Tell of the labels that were mapped or unknown. Refuse if half are unknown and some class never occurs."""
        name = self._target.name
        if self._mapped:
            pairs = [f"{text!r} as {label!r}" for text, label in sorted(self._mapped.items())]
            notice(f"Target {name!r}: read {', '.join(pairs[:_MAX_LISTED])}.")
        unknown = self._unknown
        if unknown.count:
            classes = listed([cells.spell(label) for label in self._target.classes])
            found = f"Target {name!r} has a label that is none of the classes ({classes}) in {unknown.count:,} rows"
            if unknown.count >= self._n_known and len(self._indices_seen) < len(self._target.classes):
                raise BroadloomError(f"{found}: {unknown}. Spell the labels as in training.")
            notice(f"{found}: {unknown}. They count as wrong, and nothing is learnt from them.")


def _by_fold(index_by_label: dict[str, int]) -> dict[str, int]:
    """The same indices by folded label; none at all if two classes differ only by case."""
    index_by_fold: dict[str, int] = {}
    for label, index in index_by_label.items():
        if index_by_fold.setdefault(cells.fold(label), index) != index:
            return {}
    return index_by_fold


def read_weights(batch: Batch, field: Field) -> pl.Series:
    """The weight of each row, which must be a number of 0 or more."""
    raw = batch.columns[field.name]
    weights = series.with_nan_for_missing(read_numbers(raw, field))
    is_bad = weights.is_nan() | (weights < 0)
    if is_bad.any():
        bad = BadCells()
        bad.add(raw, is_bad, batch)
        raise BroadloomError(
            f"Weight column {field.name!r} is missing, negative or not a number in {bad.count:,} rows: {bad}. "
            "Give every row a weight of 0 or more."
        )
    return weights
