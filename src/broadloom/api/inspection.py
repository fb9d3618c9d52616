"""`inspect`: what training would make of a table."""

from typing import Any

from broadloom import tables
from broadloom.options import Options
from broadloom.spec import options_from, request_of
from broadloom.training.rows import source

_INSPECTED_ROWS = 200_000
"""Of a table that does not fit in memory."""


def inspect(data: tables.Source, target: str | None = None, **options: Any) -> dict[str, Any]:
    """What `train` would make of a table: its `rows`, `target`, `task`, `classes` and `columns`, as plain values."""
    return inspect_with(data, options_from({"target": target, **options}))[1]


def inspect_with(data: tables.Source, options: Options) -> tuple[tables.Schema, dict[str, Any]]:
    table = source.open_rows(data, options)
    sampled = not source.fits_in_memory(table, options)
    schema, frame = tables.load(table.sample(_INSPECTED_ROWS, options.seed) if sampled else table, request_of(options))
    target = schema.target
    return schema, {
        "rows": frame.height,
        "sampled": sampled or options.sample is not None,
        "target": target and target.name,
        "task": target and target.task,
        "classes": list(target.classes) if target else [],
        "columns": tables.describe(schema, frame),
    }
