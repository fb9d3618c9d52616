"""Synthetic rows to verify a graph with. They visit known and unseen categories, bucket edges and missing values.

They are made from the fitted columns, because a model holds no rows. They cannot go through `tables.read` as a table:
a graph takes dates as seconds and text as tokens, and may have two inputs for one column.
"""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from broadloom.columns import DAY, Column, Vocabulary
from broadloom.columns.categorical import Bucketized, Identity
from broadloom.columns.crosses import Weighted
from broadloom.columns.numbers import Numeric
from broadloom.deploy.onnx.signature import ColumnsByField, InputSpec, columns_by_field
from broadloom.tables import Field, cells
from broadloom.tables.parse.numbers import parse_number, read_float
from broadloom.tables.parse.tokens import tokenize

if TYPE_CHECKING:
    from broadloom.model import Model

Value = str | float

_ROWS = 256
"""Enough for most of a field's candidate values to be drawn."""
_MISSING_ROWS = 16
"""How many rows of each input get a missing value, beside the first row, which is missing everywhere."""
_LONGEST_LIST = 3
"""Lists of 0 to 3 items show padding and combining."""
_VALUES_PER_COLUMN = 50
"""How many candidate values a feature column contributes."""
_LAST_CATEGORIES = 5
"""The end of a vocabulary is visited too, where an id that is off by one would show."""
_LATEST_DATE = 25_000 * DAY
"""In seconds since 1970: the year 2038."""
_UNSEEN_CATEGORIES = ("unseen", "zürich", "東", "41", "987654")
"""Characters of one, two and three bytes, and numbers."""
_LIST_WEIGHTS = ("0.5", "1", "2")


class SyntheticRows(NamedTuple):
    """The same rows in two forms."""

    feed: dict[str, np.ndarray]
    """By the name of the graph's input, for ONNX Runtime."""
    typed: dict[str, list[Any]]
    """By field key, for `RowInputs`."""


def synthetic_rows(model: "Model", specs: Sequence[InputSpec]) -> SyntheticRows:
    """Rows for the graph with these inputs. The same model always gets the same rows."""
    rng = np.random.default_rng(0)
    columns = columns_by_field(model)
    lengths = rng.integers(_LONGEST_LIST + 1, size=_ROWS)  # the same for all lists, as weights must match their values
    rows = SyntheticRows(feed={}, typed={})
    for spec in specs:
        candidates = _input_candidates(spec, columns, rng)
        if spec.padded:
            lists = [_draw(candidates, length, rng) for length in lengths]
            padded = [items + [""] * (_LONGEST_LIST - len(items)) for items in lists]
            rows.feed[spec.name] = np.array(padded, object)
            rows.typed[spec.fields[0].key] = lists
        else:
            values = _draw_with_missing(candidates, spec, rng)
            rows.feed[spec.name] = np.array(values, object if spec.textual else np.float64)
            for field in spec.fields:
                rows.typed[field.key] = [_typed_cell(value, field) for value in values]
    return rows


def _draw(candidates: Sequence[Value], count: int, rng: np.random.Generator) -> list[Value]:
    return [candidates[index] for index in rng.integers(len(candidates), size=count)]


def _draw_with_missing(candidates: Sequence[Value], spec: InputSpec, rng: np.random.Generator) -> list[Value]:
    values = _draw(candidates, _ROWS, rng)
    missing_values = ("", "?") if spec.textual else (math.nan, math.inf)
    for row in [0, *rng.integers(_ROWS, size=_MISSING_ROWS)]:
        values[row] = missing_values[row % len(missing_values)]
    return values


def _typed_cell(value: Value, field: Field) -> Value | list[str] | None:
    """What a value of the graph's input means, by the parsers that `predict` uses."""
    if field.kind == "category":
        return field.canonical(value)
    if field.kind == "text":
        return tokenize(str(value))
    number = parse_number(value) if isinstance(value, str) else value
    return math.nan if number is None else read_float(number, field)


def _input_candidates(spec: InputSpec, columns: ColumnsByField, rng: np.random.Generator) -> list[Value]:
    """The values to draw from for one input, in its type."""
    candidates = []
    for field in spec.fields:
        candidates += _field_candidates(field, columns[field.key], rng)
    if spec.textual:
        return [cells.spell(value) for value in candidates]
    return [float(value) for value in candidates if value not in _UNSEEN_CATEGORIES]


def _field_candidates(field: Field, columns: Sequence[Column], rng: np.random.Generator) -> list[Any]:
    """Values that matter to the feature columns that read a field."""
    candidates: list[Any] = []
    for column in columns:
        candidates += _column_candidates(column, field, rng)
        # A list that is read as numbers is refused if it holds anything else, such as an unseen word.
        if field.kind == "list" and isinstance(column, Weighted) and column.amount.key == field.key:
            return list(_LIST_WEIGHTS)
        if field.kind == "list" and isinstance(column, Identity):
            return candidates

    if field.kind == "date":
        return candidates or rng.uniform(0, _LATEST_DATE, _VALUES_PER_COLUMN).round().tolist()
    if field.kind == "number":
        return [*candidates, 0.0, 1.0, *field.markers]
    return candidates + [field.canonical(category) for category in _UNSEEN_CATEGORIES]


def _column_candidates(column: Column, field: Field, rng: np.random.Generator) -> Sequence[Value]:
    """Values of the field that one column treats in different ways. One that reads a part of a date gives none."""
    if isinstance(column, Vocabulary) and column.ref.key == field.key:
        return column.known.items[:_VALUES_PER_COLUMN] + column.known.items[-_LAST_CATEGORIES:]
    if isinstance(column, Identity) and not column.part:
        ids = rng.integers(-1, column.buckets + 1, _VALUES_PER_COLUMN)  # one beyond each end too
        return [str(value) for value in ids]
    if isinstance(column, Bucketized) and column.boundaries and not column.source.part:
        edges = rng.choice(column.boundaries, _VALUES_PER_COLUMN // 2)
        just_below = np.nextafter(edges, edges - 1)
        return [*edges.tolist(), *just_below.tolist()]
    if isinstance(column, Numeric) and column.factor and not column.part:
        return _typical_numbers(column, rng)
    return []


def _typical_numbers(column: Numeric, rng: np.random.Generator) -> list[float]:
    """Numbers that the column scales to a unit normal distribution around its fill value."""
    scaled = column.fill + rng.standard_normal(_VALUES_PER_COLUMN)
    numbers = column.center + scaled / column.factor
    if column.scale == "log":
        numbers = np.sign(numbers) * np.expm1(np.abs(numbers))
    return list(numbers.tolist())
