"""Predicting a request as a table: the way for many rows, and for any value that `tables.read_rows` gives up on.

`tables` parses the values. This module adds only the rules in which a request is stricter than a file. A file may leave
a column out of some rows, or have a few words among its numbers, and its owner gets a notice. A client would never see
that notice, so such a request is refused, with the row and the field at fault.
"""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from broadloom import tables
from broadloom.deploy.serving.protocol import PredictRequest, Row, describe_value
from broadloom.errors import BroadloomError, suggest
from broadloom.prediction.batches import no_outputs, predict_batches
from broadloom.tables import cells
from broadloom.tables.io import nested
from broadloom.tables.names import Names
from broadloom.tables.parse.dates import read_date
from broadloom.tables.parse.numbers import read_number

if TYPE_CHECKING:
    from broadloom.model import Model

RawColumns = dict[str, list[Any]]
"""JSON values by the model's names for its columns."""

_CONTAINERS = (list, dict)
_PARSERS = {"number": read_number, "date": read_date}
"""For the kinds of field in which a value can be unparsable. Each gives None for such a value."""
_MAX_NAMES_COMPARED = 100
"""Bounds the time that the search for a misspelt name takes."""
_MAX_NAME_LENGTH = 80
"""Bounds that time too, and the length of the message."""


def predict(model: "Model", request: PredictRequest) -> np.ndarray:
    """The outputs (rows, *output_shape) of a request's rows."""
    if not request.rows:
        return no_outputs(model)
    columns = _raw_columns(model.schema, request)
    batches = list(predict_batches(model, _open_table(columns)))
    first_row = 0
    for batch in batches:
        _refuse_unparsable_values(model.schema, request, columns, batch.frame, first_row)
        first_row += batch.frame.height
    return np.concatenate([batch.outputs for batch in batches])


def _open_table(columns: RawColumns) -> tables.Table:
    table = tables.open_table(columns)
    (part,) = table.fragments
    return replace(table, fragments=(replace(part, origin="the request"),), independent_rows=True)


def _raw_columns(schema: tables.Schema, request: PredictRequest) -> RawColumns:
    takes_lists = {field.name for field in schema.fields if field.kind == "list"}
    columns: RawColumns = {name: [] for name in schema.fields_by_column}
    for index, row in enumerate(request.rows):
        if not columns.keys() <= row.keys():
            row = _match_names(request, index, list(columns))
        for name, column in columns.items():
            value = row[name]
            if type(value) in _CONTAINERS:
                value = _container_to_cell(value, name in takes_lists, request.describe_cell(name, index))
            column.append(value)
    return columns


def _match_names(request: PredictRequest, index: int, names: list[str]) -> Row:
    """One row under the model's `names`, which it may spell loosely, or nest: `home.city` may be in an object `home`.

    The row must name each of them, or have null for an object that would hold it.
    """
    given = request.rows[index]
    row = given | dict(nested.flatten_row(given, set()))
    inside_null_objects = nested.inside(names, {name for name, value in row.items() if value is None})
    given_names = Names(row)
    matched = {}
    for name in names:
        given_name = given_names.find(name)
        if given_name is not None:
            matched[name] = row[given_name]
        elif name in inside_null_objects:
            matched[name] = None
        else:
            unused_names = [other for other in row if other not in names]
            raise BroadloomError(f"{request.describe_cell(name, index)} is missing. {_advice(name, unused_names)}")
    return matched


def _advice(absent_name: str, unused_names: list[str]) -> str:
    candidates = [name[:_MAX_NAME_LENGTH] for name in unused_names[:_MAX_NAMES_COMPARED]]
    suggestion = suggest(absent_name, candidates)
    return suggestion if suggestion.startswith("Did you mean") else "Add it; null stands for a blank."


def _container_to_cell(value: list[Any] | dict[str, Any], takes_lists: bool, location: str) -> object:
    """A flat list is a cell of a list column. Elsewhere it may wrap one value or none, as in a `tf.train.Example`."""
    if type(value) is list and not any(type(item) in _CONTAINERS for item in value):
        if takes_lists:
            return value
        if len(value) <= 1:
            return value[0] if value else None
    wanted = "a list of texts or numbers" if takes_lists else "one text or number"
    raise BroadloomError(f"{location} is {describe_value(value)}. Give {wanted}.")


def _refuse_unparsable_values(
    schema: tables.Schema, request: PredictRequest, columns: RawColumns, typed: pl.DataFrame, first_row: int
) -> None:
    """Refuse a value that became NaN in `typed`, the rows from `first_row` on, without being a missing value."""
    for field in schema.fields:
        parse = _PARSERS.get(field.kind)
        if parse is None:
            continue
        nan_rows = first_row + np.flatnonzero(np.isnan(typed[field.key].to_numpy()))
        for index in nan_rows.tolist():
            value = columns[field.name][index]
            text = cells.spell(value)
            if parse(text, field) is None and not field.is_known_unparsable(text):
                raise BroadloomError(
                    f"{request.describe_cell(field.name, index)} is {describe_value(value)}, "
                    f"which is not a {field.kind}. Correct it, or give null for a blank."
                )
