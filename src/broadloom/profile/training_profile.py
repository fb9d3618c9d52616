"""What a model remembers of its training columns: each one's distribution alone, never their rows."""

import math
from collections import Counter
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from broadloom.columns import Vocabulary
from broadloom.columns.copies import first_copies
from broadloom.columns.dataset_stats import without_single_values
from broadloom.columns.inputs import Values
from broadloom.prediction.predictor import Predictor
from broadloom.profile.bins import Bins, amounts, pooled, ranks, some
from broadloom.tables import LABEL, Schema

if TYPE_CHECKING:
    from broadloom.model import Model

REFERENCES = 16
"""How many made-up rows explanations compare a row with."""
_ROWS, _BINS = 2048, 10
_COMMON_ROWS, _COMMON_SHARE = 20, 0.02
"""A value that no vocabulary holds is only remembered if it is this common."""


def profile(schema: Schema, predictor: Predictor, sample: pl.DataFrame, min_count: int) -> dict[str, Any]:
    """By key, the `bins` of each column and of the label with their counts, and evenly spread `typical` values."""
    frame = sample[some(sample.height, _ROWS)]
    distinct, parts = frame.filter(first_copies(frame)), predictor.encoder.parts
    known = {part.ref.key: part.known for part in parts if isinstance(part, Vocabulary)}
    n_classes = len(schema.target.classes) if schema.target else 0
    classes = Bins(tuple(map(float, range(1, n_classes)))) if n_classes else None
    bins = {LABEL: _numbers(frame[LABEL], distinct[LABEL], min_count, classes)}
    typical, labels = {}, distinct[LABEL].to_numpy()
    for fields in schema.fields_by_column.values():
        main = distinct[fields[0].key]
        if main.dtype == pl.String:  # categories have no order, so they are spread over their mean labels
            codes = ranks(main)
            order = np.lexsort((codes, (np.bincount(codes, labels) / np.maximum(np.bincount(codes), 1))[codes]))
        else:
            order, bins[main.name] = (
                np.argsort(amounts(main), kind="stable"),
                _numbers(frame[main.name], main, min_count),
            )
        rows = order[(2 * np.arange(REFERENCES) + 1) * len(order) // (2 * REFERENCES)]
        for key, kind in ((field.key, field.kind) for field in fields):
            if kind == "category":
                named = _named(distinct[key].to_list(), known.get(key), min_count)
                typical[key] = [value if value in named else None for value in distinct[key].gather(rows)]
                bins |= {key: _categories(frame[key].to_list(), named)} if key == main.name else {}
            elif kind in ("number", "date"):
                values = pooled(distinct[key].to_numpy(), min_count)[rows]
                typical[key] = [x if math.isfinite(x) else None for x in values.tolist()]
    return {"bins": bins, "typical": typical}


def _numbers(column: pl.Series, distinct: pl.Series, min_count: int, bins: Bins | None = None) -> dict[str, Any]:
    """The bins of a column, whose edges and median come from its cells in the `distinct` rows."""
    bins = bins or Bins.of(distinct, _BINS, min_count)
    values = amounts(distinct)
    values = without_single_values(np.sort(values[~np.isnan(values)]), min_count)
    counts = np.bincount(bins(column), minlength=bins.size).tolist()
    median = float(values[len(values) // 2]) if len(values) else None
    return {"edges": bins.edges, "values": (), "counts": counts, "median": median}


def _named(cells: list[Any], vocabulary: Values | None, min_count: int) -> set[str]:
    """The values of distinct rows that may be remembered."""
    least = max(_COMMON_ROWS, _COMMON_SHARE * len(cells), min_count)
    listed = vocabulary.positions if vocabulary else {}
    counts = Counter(cell for cell in cells if cell is not None)
    return {value for value, count in counts.items() if count >= (min_count if value in listed else least)}


def _categories(cells: list[Any], named: set[str]) -> dict[str, Any]:
    counts = Counter(cells)
    blanks = counts.pop(None, 0)
    values = tuple(value for value, _ in counts.most_common() if value in named)[:_BINS]
    own = [counts[value] for value in values]
    return {"edges": (), "values": values, "counts": [blanks, *own, len(cells) - blanks - sum(own)], "median": None}


def references(model: "Model") -> pl.DataFrame:
    """Made-up typed rows in which each column follows its training distribution. Without a profile, one blank row."""
    typical, rng, columns = model.profile["typical"], np.random.default_rng(0), []
    for fields in model.schema.fields_by_column.values():
        order = rng.permutation(REFERENCES) if typical else [0]
        for field in fields:
            values = [typical[field.key][i] if typical and field.key in typical else None for i in order]
            if field.kind in ("list", "text"):
                columns.append(pl.Series(field.key, [[]] * len(values), pl.List(pl.String)))
            elif field.kind == "category":
                columns.append(pl.Series(field.key, values, pl.String))
            else:
                columns.append(pl.Series(field.key, np.array(values, np.float64)))
    return pl.DataFrame(columns)
