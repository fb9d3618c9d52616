"""What the options say about the table's columns, in the terms that `tables` takes."""

import dataclasses
from collections.abc import Mapping
from typing import Any, cast

from broadloom import tables
from broadloom.errors import BroadloomError, suggest
from broadloom.options import Options
from broadloom.tasks import requested_task

INFERRED_KIND = "auto"
"""The kind that leaves a column to inference."""


def request_of(options: Options) -> tables.Request:
    """The roles of the columns, and what the user declared about them."""
    return tables.Request(
        target=options.target,
        task=cast(tables.TaskName | None, requested_task(options)),
        weight=options.weight,
        class_names=options.class_names,
        positive_class=options.positive_class,
        hints=hints_of(options),
    )


def hints_of(options: Options) -> dict[str, tables.Hint]:
    """What `columns`, `categorical` and `ignore` say, by column. Each overrides the kinds of those before it."""
    if not isinstance(options.columns, Mapping | None):
        raise BroadloomError("`columns` takes settings by column name, such as {'zip': {'kind': 'category'}}.")
    hints = {name: _hint(name, given) for name, given in (options.columns or {}).items()}
    for name in options.categorical:
        hints[name] = dataclasses.replace(hints.get(name, tables.Hint()), kind="category")
    for name in options.ignore:
        hints[name] = dataclasses.replace(hints.get(name, tables.Hint()), kind="ignore")
    return hints


def _hint(column: str, given: Any) -> tables.Hint:
    """From a kind, or from a mapping of settings."""
    settings = dict(given) if isinstance(given, Mapping) else {"kind": given}
    known = [field.name for field in dataclasses.fields(tables.Hint)]
    unknown = [setting for setting in settings if setting not in known]
    if unknown:
        raise BroadloomError(f"Column {column!r} has no setting {unknown[0]!r}. {suggest(unknown[0], known)}")
    if settings.get("kind") == INFERRED_KIND:
        del settings["kind"]
    return tables.Hint(**settings)
