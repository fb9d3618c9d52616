"""What `inspect` shows."""

import datetime
from typing import Any

import polars as pl

from broadloom.tables.parse import cells, series
from broadloom.tables.parse.categories import LARGEST_EXACT
from broadloom.tables.schema import LABEL, WEIGHT, Schema

_EXAMPLES = 3
_EXAMPLE_ROWS = 1000
_LISTED_CLASSES = 10


def describe(schema: Schema, frame: pl.DataFrame) -> list[dict[str, Any]]:
    """Summarise each of a table's columns, in the table's order.

    Args:
        schema: The first result of `load`.
        frame: The second.

    Returns:
        For each column its `name`, `kind`, `reason`, `blanks`, `distinct` and `examples`. Besides the kinds of fields
        there are "target", "weight" and "left out", which has no figures.
    """
    found: dict[str, dict[str, Any]] = {
        name: {"kind": "left out", "reason": reason, "blanks": None, "distinct": None, "examples": []}
        for name, reason in schema.left_out.items()
    }
    for name, (field, *_) in schema.readings.items():
        found[name] = {"kind": field.kind, "reason": field.reason, **_figures(frame[field.key], field.kind)}
    if target := schema.target:
        figures = _figures(frame[LABEL], "number")
        if target.classes:
            figures["examples"] = list(target.classes[:_LISTED_CLASSES])
        found[target.name] = {"kind": "target", "reason": f"{target.task}: {target.reason}", **figures}
    if schema.weight:
        found[schema.weight] = {"kind": "weight", "reason": "as asked", **_figures(frame[WEIGHT], "number")}
    return [{"name": name, **found[name]} for name in schema.layout.names if name in found]


def _figures(column: pl.Series, kind: str) -> dict[str, Any]:
    if kind in ("text", "list"):
        values = series.flatten(column)
        blanks = int((column.list.len() == 0).sum())
    else:
        values = column.drop_nulls() if kind == "category" else column.drop_nans()
        blanks = len(column) - len(values)
    examples = values.head(_EXAMPLE_ROWS).unique(maintain_order=True).head(_EXAMPLES).to_list()
    if kind == "date":
        examples = [_spell_date(value) for value in examples]
    elif kind == "number":
        examples = [int(value) if value.is_integer() and abs(value) < LARGEST_EXACT else value for value in examples]
    return {"blanks": blanks, "distinct": values.n_unique(), "examples": examples}


def _spell_date(seconds: float) -> str:
    try:
        return cells.spell(datetime.datetime(1970, 1, 1) + datetime.timedelta(seconds=seconds))
    except OverflowError:
        return cells.spell(seconds)
