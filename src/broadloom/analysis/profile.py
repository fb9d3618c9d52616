"""What a model remembers of its training columns: each one's distribution alone, never their rows."""

from collections.abc import Collection
from typing import Any

import numpy as np
import polars as pl

from broadloom.analysis.columns import Bins, amounts, originals, ranks, some
from broadloom.columns import Vocabulary
from broadloom.model import Model
from broadloom.tables import LABEL, Field

REFERENCES = 16
"""How many made-up rows explanations compare a row with."""
_ROWS, _BINS = 4096, 10
_COMMON_ROWS, _COMMON_SHARE = 20, 0.02
"""A value that no vocabulary holds is only remembered if it is this common."""


def profile(model: Model, sample: pl.DataFrame) -> dict[str, Any]:
    """`rows`; by key, the `bins` of each column and the label with their counts; and evenly spread `typical` values."""
    frame, encoder = sample[some(sample.height, _ROWS)], model.predictor.encoder
    parts = (part for column in encoder.deep + encoder.wide for part in column.walk())
    known = {part.cell.key: part.known.positions for part in parts if isinstance(part, Vocabulary)}
    classes = Bins(tuple(map(float, range(1, len(model.classes)))))
    bins = {LABEL: _counted(frame[LABEL], classes if model.classes else Bins.of(frame[LABEL], _BINS))}
    typical = {}
    for fields in originals(model.schema).values():
        key = fields[0].key
        main, codes = frame[key], ranks(frame[key])
        common = np.bincount(codes)[codes] >= max(_COMMON_ROWS, _COMMON_SHARE * len(codes))
        if main.dtype == pl.String:
            values = Bins.of(main if key in known else main.filter(common), _BINS).values
            bins[key] = _counted(main, Bins(values=tuple(v for v in values if key not in known or v in known[key])))
        else:
            bins[key] = _counted(main, Bins.of(main, _BINS))
        rows = np.argsort(codes, kind="stable")[(2 * np.arange(REFERENCES) + 1) * len(codes) // (2 * REFERENCES)]
        for field in fields:
            cells = zip(frame[field.key].gather(rows).to_list(), common[rows], strict=True)
            typical[field.key] = [_fit_to_keep(field, *cell, known.get(field.key, ())) for cell in cells]
    return {"rows": frame.height, "bins": bins, "typical": typical}


def _counted(column: pl.Series, bins: Bins) -> dict[str, Any]:
    counts = np.bincount(bins(column), minlength=bins.size).tolist()
    found: dict[str, Any] = {"edges": bins.edges, "values": bins.values, "counts": counts}
    if column.dtype != pl.String and counts[0] < len(column):
        x = np.sort(amounts(column))
        found["median"] = float(x[(len(x) - counts[0]) // 2])
    return found


def _fit_to_keep(field: Field, value: Any, common: bool, vocabulary: Collection[str | None]) -> Any:
    """The value, or a blank in place of anything that could be one row's own."""
    if field.kind in ("list", "text"):
        return []
    if field.kind == "category":
        return value if common or value in vocabulary else None
    return value if np.isfinite(value) else None


def references(model: Model) -> pl.DataFrame:
    """Made-up typed rows in which each column follows its training distribution. Without a profile, one blank row."""
    typical, rng, columns = model.extras.get("profile", {}).get("typical"), np.random.default_rng(0), []
    for fields in originals(model.schema).values():
        order = rng.permutation(REFERENCES) if typical else [0]
        for field in fields:
            values = [typical[field.key][i] if typical else None for i in order]
            if field.kind in ("list", "text"):
                columns.append(pl.Series(field.key, [[]] * len(values), pl.List(pl.String)))
            elif field.kind == "category":
                columns.append(pl.Series(field.key, values, pl.String))
            else:
                columns.append(pl.Series(field.key, np.array(values, np.float64)))
    return pl.DataFrame(columns)
