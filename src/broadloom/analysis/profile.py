"""What a model remembers of its training columns: each one's distribution alone, never their rows."""

import math
from collections import Counter
from typing import Any

import numpy as np
import polars as pl

from broadloom.analysis.columns import Bins, amounts, ranks, some
from broadloom.columns import Vocabulary
from broadloom.columns.inputs import Values
from broadloom.tables import LABEL
from broadloom.trained import Trained

REFERENCES = 16
"""How many made-up rows explanations compare a row with."""
_ROWS, _BINS = 2048, 10
_COMMON_ROWS, _COMMON_SHARE = 20, 0.02
"""A value that no vocabulary holds is only remembered if it is this common."""


def profile(model: Trained, sample: pl.DataFrame) -> dict[str, Any]:
    """By key, the `bins` of each column and of the label with their counts, and evenly spread `typical` values."""
    frame, parts = sample[some(sample.height, _ROWS)], model.predictor.encoder.parts
    known = {part.cell.key: part.known for part in parts if isinstance(part, Vocabulary)}
    classes = Bins(tuple(map(float, range(1, len(model.classes)))))
    bins = {LABEL: _numbers(frame[LABEL], classes if model.classes else Bins.of(frame[LABEL], _BINS))}
    typical, labels = {}, frame[LABEL].to_numpy()
    for fields in model.schema.readings.values():
        main = frame[fields[0].key]
        if main.dtype == pl.String:  # categories have no order, so they are spread over their mean labels
            codes = ranks(main)
            order = np.lexsort((codes, (np.bincount(codes, labels) / np.maximum(np.bincount(codes), 1))[codes]))
        else:
            order, bins[main.name] = np.argsort(amounts(main), kind="stable"), _numbers(main, Bins.of(main, _BINS))
        rows = order[(2 * np.arange(REFERENCES) + 1) * len(order) // (2 * REFERENCES)]
        for key, kind in ((field.key, field.kind) for field in fields):
            if kind == "category":
                counts, typical[key] = _categories(frame[key].to_list(), rows, known.get(key))
                bins |= {key: counts} if key == main.name else {}
            elif kind in ("number", "date"):
                typical[key] = [x if math.isfinite(x) else None for x in frame[key].to_numpy()[rows].tolist()]
    return {"bins": bins, "typical": typical}


def _numbers(column: pl.Series, bins: Bins) -> dict[str, Any]:
    counts = np.bincount(bins(column), minlength=bins.size).tolist()
    median = float(np.sort(amounts(column))[(len(column) - counts[0]) // 2]) if counts[0] < len(column) else None
    return {"edges": bins.edges, "values": (), "counts": counts, "median": median}


def _categories(cells: list[Any], rows: np.ndarray, vocabulary: Values | None) -> tuple[dict[str, Any], list[Any]]:
    """The bins, and the values of some rows. Neither names a value that could be one row's own."""
    counts, least = Counter(cells), max(_COMMON_ROWS, _COMMON_SHARE * len(cells))
    blanks = counts.pop(None, 0)
    named = {v for v, n in counts.items() if n >= least}
    named |= counts.keys() & vocabulary.items if vocabulary else set()
    values = tuple(value for value, _ in counts.most_common() if value in named)[:_BINS]
    own = [counts[value] for value in values]
    bins = {"edges": (), "values": values, "counts": [blanks, *own, len(cells) - blanks - sum(own)], "median": None}
    return bins, [cells[row] if cells[row] in named else None for row in rows]


def references(model: Trained) -> pl.DataFrame:
    """Made-up typed rows in which each column follows its training distribution. Without a profile, one blank row."""
    typical, rng, columns = model.extras.get("profile", {}).get("typical"), np.random.default_rng(0), []
    for fields in model.schema.readings.values():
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
