"""What a model remembers of its training columns: the marginal distribution of each, and never a row.

Counts are of all rows. Whatever spells a value comes from distinct rows, so that copies do not make it look common.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
import polars as pl

from broadloom.columns import Vocabulary
from broadloom.columns.copies import first_copies
from broadloom.columns.inputs import Values
from broadloom.prediction.predictor import Predictor
from broadloom.profile.bins import Bins, amounts, evenly_spaced, pooled, ranks, some, sorted_pooled
from broadloom.tables import LABEL, Field, Schema

REFERENCE_ROWS = 16
"""How many made-up rows explanations compare a row with. Their time grows in proportion."""
_SAMPLE_ROWS = 2048
"""Enough to know the fraction in a bin to about a hundredth."""
_BINS = 10
"""Deciles, as checks for drift usually take."""
_COMMON_ROWS = 20
"""A category that no vocabulary holds may be a person's name or id, so it is only remembered from this many rows."""
_COMMON_FRACTION = 0.02
"""Such a category must also fill this fraction of the rows."""


class Histogram(TypedDict):
    """The distribution of one column. `edges` and `values` are those of its `Bins`."""

    edges: Sequence[float]
    values: Sequence[str]
    counts: list[int]
    """The rows in each bin."""
    median: float | None
    """Of the column's `amounts`. None for categories, and if every value is missing."""


class Profile(TypedDict):
    """Plain values, as a model's file holds them."""

    bins: dict[str, Histogram]
    """By the key of each column's main field, and for `LABEL`."""
    typical: dict[str, Sequence[float | str | None]]
    """By the key of each field but lists and texts: `REFERENCE_ROWS` values, evenly spread. None is missing.

    The fields of one column have theirs from the same rows.
    """


def profile(schema: Schema, predictor: Predictor, sample: pl.DataFrame, min_count: int) -> Profile:
    """The profile of typed, labelled training rows. It spells no value that fewer than `min_count` of them hold."""
    frame = sample[some(sample.height, _SAMPLE_ROWS)]
    distinct = frame.filter(first_copies(frame))
    labels = distinct[LABEL].to_numpy()
    vocabularies = {part.ref.key: part.known for part in predictor.encoder.parts if isinstance(part, Vocabulary)}

    label_edges = predictor.task.label_bin_edges
    label_bins = Bins.of(distinct[LABEL], _BINS, min_count) if label_edges is None else Bins(label_edges)
    histograms = {LABEL: _amount_histogram(frame[LABEL], distinct[LABEL], label_bins, min_count)}
    typical: dict[str, Sequence[float | str | None]] = {}
    for fields in schema.fields_by_column.values():
        main = fields[0]
        typical_rows = evenly_spaced(_order(distinct[main.key], labels), REFERENCE_ROWS)
        nameable: dict[str, set[str]] = {}
        for field in fields:
            column = distinct[field.key]
            if field.kind == "category":
                nameable[field.key] = _nameable(column, vocabularies.get(field.key), min_count)
                typical[field.key] = _typical_categories(column, typical_rows, nameable[field.key])
            elif field.kind in ("number", "date"):
                typical[field.key] = _typical_numbers(column, typical_rows, min_count)
        if main.kind == "category":
            histograms[main.key] = _category_histogram(frame[main.key], nameable[main.key])
        else:
            bins = Bins.of(distinct[main.key], _BINS, min_count)
            histograms[main.key] = _amount_histogram(frame[main.key], distinct[main.key], bins, min_count)
    return {"bins": histograms, "typical": typical}


def reference_rows(schema: Schema, profile: Profile) -> pl.DataFrame:
    """Made-up typed rows in which each column follows its training distribution, independently of the others."""
    # Lists and texts are empty in these rows, so with no other columns all rows would be the same.
    count = REFERENCE_ROWS if profile["typical"] else 1
    rng = np.random.default_rng(0)
    columns = []
    for fields in schema.fields_by_column.values():
        order = rng.permutation(count)
        columns += [_reference_column(field, profile, order) for field in fields]
    return pl.DataFrame(columns)


def _reference_column(field: Field, profile: Profile, order: np.ndarray) -> pl.Series:
    if field.kind in ("list", "text"):
        return pl.Series(field.key, [[]] * len(order), pl.List(pl.String))
    values = [profile["typical"][field.key][position] for position in order]
    if field.kind == "category":
        return pl.Series(field.key, values, pl.String)
    return pl.Series(field.key, np.array(values, np.float64))  # None becomes NaN


def _order(column: pl.Series, labels: np.ndarray) -> np.ndarray:
    """The positions that sort a column. Categories have no order, so they go by their mean label."""
    if column.dtype != pl.String:
        return np.argsort(amounts(column), kind="stable")
    categories = ranks(column)
    mean_labels = np.bincount(categories, labels) / np.maximum(np.bincount(categories), 1)
    return np.lexsort((categories, mean_labels[categories]))


def _nameable(distinct: pl.Series, vocabulary: Values | None, min_count: int) -> set[str]:
    """The categories that may be remembered."""
    in_vocabulary = vocabulary.positions if vocabulary else {}
    min_count_of_others = max(_COMMON_ROWS, _COMMON_FRACTION * len(distinct), min_count)
    counts = Counter(distinct.drop_nulls().to_list())
    return {
        value
        for value, count in counts.items()
        if count >= (min_count if value in in_vocabulary else min_count_of_others)
    }


def _typical_categories(distinct: pl.Series, rows: np.ndarray, nameable: set[str]) -> list[str | None]:
    return [value if value in nameable else None for value in distinct.gather(rows)]


def _typical_numbers(distinct: pl.Series, rows: np.ndarray, min_count: int) -> list[float | None]:
    values = pooled(distinct.to_numpy(), min_count)[rows]
    return [value if math.isfinite(value) else None for value in values.tolist()]


def _amount_histogram(column: pl.Series, distinct: pl.Series, bins: Bins, min_count: int) -> Histogram:
    ordered = sorted_pooled(distinct, min_count)
    median = float(ordered[len(ordered) // 2]) if len(ordered) else None
    counts = np.bincount(bins(column), minlength=bins.size).tolist()
    return {"edges": bins.edges, "values": (), "counts": counts, "median": median}


def _category_histogram(column: pl.Series, nameable: set[str]) -> Histogram:
    counts = Counter(column.to_list())
    missing = counts.pop(None, 0)
    values = tuple(value for value, _ in counts.most_common() if value in nameable)[:_BINS]
    named = [counts[value] for value in values]
    others = len(column) - missing - sum(named)
    return {"edges": (), "values": values, "counts": [missing, *named, others], "median": None}
