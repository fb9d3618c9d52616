"""A summary of each column of a loaded table, as `inspect` shows it."""

import datetime
from typing import Any

import polars as pl

from broadloom.tables.parse import cells, series
from broadloom.tables.parse.categories import LARGEST_EXACT
from broadloom.tables.parse.zones import EPOCH
from broadloom.tables.schema import LABEL, WEIGHT, Kind, Schema

_MAX_EXAMPLES = 3  # they must fit on a line of a terminal
_MAX_LISTED_CLASSES = 10
_EXAMPLE_ROWS = 1000  # examples come from the first rows only, which saves a pass over a long column


def describe(schema: Schema, frame: pl.DataFrame) -> list[dict[str, Any]]:
    """Summarise each column of a table: what it was taken for, why, and what it holds.

    Args:
        schema: The schema that `load` returned.
        frame: The typed rows that `load` returned.

    Returns:
        One dict of JSON values for each column, in the table's order. Its keys are `name`, `kind`, `reason`, `blanks`
        (the number of missing values), `distinct` and `examples`. The kind is "number", "category", "date", "text" or
        "list" for a feature, and otherwise "target", "weight" or "left out". A column that is left out has no counts.

    Example:
        >>> from broadloom import tables
        >>> table = tables.open_table({"id": [1, 2, 3], "area": [52.5, None, 80.0], "sold": ["no", "yes", "no"]})
        >>> schema, frame = tables.load(table, tables.Request(target="sold"))
        >>> for column in tables.describe(schema, frame):
        ...     print(column["name"], column["kind"], column["reason"], column["blanks"], column["examples"], sep=" | ")
        id | left out | identifier | None | []
        area | number | numbers | 1 | [52.5, 80]
        sold | target | binary: labels | 0 | ['no', 'yes']
    """
    summaries: dict[str, dict[str, Any]] = {
        name: {"kind": "left out", "reason": reason, "blanks": None, "distinct": None, "examples": []}
        for name, reason in schema.left_out.items()
    }
    for name, (field, *_) in schema.fields_by_column.items():
        summaries[name] = {"kind": field.kind, "reason": field.reason, **_contents(frame[field.key], field.kind)}
    target = schema.target
    if target:
        contents = _contents(frame[LABEL], "number")
        if not target.is_numeric:
            contents["examples"] = list(target.classes[:_MAX_LISTED_CLASSES])
        summaries[target.name] = {"kind": "target", "reason": f"{target.task}: {target.reason}", **contents}
    if schema.weight:
        summaries[schema.weight] = {"kind": "weight", "reason": "as asked", **_contents(frame[WEIGHT], "number")}
    return [{"name": name, **summaries[name]} for name in schema.layout.names if name in summaries]


def _contents(typed: pl.Series, kind: Kind) -> dict[str, Any]:
    """The counts of missing and of distinct values in a typed column, and a few examples."""
    if kind in ("text", "list"):
        values = series.flatten(typed)
        n_missing = int((typed.list.len() == 0).sum())
    else:
        values = typed.drop_nulls() if kind == "category" else typed.drop_nans()
        n_missing = len(typed) - len(values)
    examples = values.head(_EXAMPLE_ROWS).unique(maintain_order=True).head(_MAX_EXAMPLES).to_list()
    if kind == "date":
        examples = [_format_date(seconds) for seconds in examples]
    elif kind == "number":
        examples = [_int_if_whole(number) for number in examples]
    return {"blanks": n_missing, "distinct": values.n_unique(), "examples": examples}


def _int_if_whole(number: float) -> int | float:
    return int(number) if number.is_integer() and abs(number) < LARGEST_EXACT else number


def _format_date(seconds: float) -> str:
    try:
        return cells.spell(EPOCH + datetime.timedelta(seconds=seconds))
    except OverflowError:
        return cells.spell(seconds)
