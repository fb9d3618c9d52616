"""Which inputs a model's graph has, and of what type and shape."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from broadloom.columns import Column, Hashed, Vocabulary
from broadloom.columns.inputs import holds_lists
from broadloom.tables import Field

if TYPE_CHECKING:
    from broadloom.model import Model

ColumnsByField = Mapping[str, Sequence[Column]]

_KINDS_FROM_A_CATEGORY = ("category", "text", "number")
"""The fields that the graph can derive from one input of categories."""
_OTHER_KINDS = ("number", "date", "list", "text")
"""Each of these takes an input of its own. The order decides which of them gets the plain name of the column."""
_EXACT_INTEGER_LIMIT = 2**53
"""From here on, float64 cannot tell neighbouring integers apart."""


@dataclass(frozen=True)
class InputSpec:
    """One input of the graph."""

    name: str
    fields: tuple[Field, ...]
    """The fields that are read from it. If there are several, the first is a category."""
    textual: bool
    """Whether it holds strings. Otherwise it holds float64."""

    @property
    def padded(self) -> bool:
        """Whether its shape is (rows, longest), with empty strings as padding. Otherwise it is (rows,)."""
        return holds_lists(self.fields[0].key)

    @property
    def kind(self) -> str:
        """What clients are told to feed it. Categories that arrive as float64 are numbers to them."""
        return self.fields[0].kind if self.textual else self.fields[-1].kind


def input_specs(model: "Model") -> list[InputSpec]:
    """An input for each column of the table, and one called NAME:KIND for each field that cannot be derived from it."""
    columns = columns_by_field(model)
    specs = []
    for name, fields in model.schema.fields_by_column.items():
        specs += _inputs_of_column(name, fields, columns)
    return specs


def columns_by_field(model: "Model") -> ColumnsByField:
    """By field key, every feature column that reads the field, directly or through the columns that it is made from."""
    columns = defaultdict(list)
    for column in model.predictor.encoder.parts:
        for key in {ref.key for ref in column.refs()}:
            columns[key].append(column)
    return columns


def _inputs_of_column(name: str, fields: Sequence[Field], columns: ColumnsByField) -> list[InputSpec]:
    remaining: dict[str, Field] = {field.kind: field for field in fields}
    specs = []
    if "category" in remaining:
        category = remaining["category"]
        is_numeric = "number" in remaining and "text" not in remaining
        takes_floats = is_numeric and _fits_float64(category, columns[category.key])
        derived = tuple(remaining.pop(kind) for kind in _KINDS_FROM_A_CATEGORY if kind in remaining)
        specs.append(InputSpec(name, derived, textual=not takes_floats))
    for kind in _OTHER_KINDS:
        if kind in remaining:
            input_name = f"{name}:{kind}" if specs else name
            specs.append(InputSpec(input_name, (remaining[kind],), textual=kind in ("list", "text")))
    return specs


def _fits_float64(category: Field, columns: Sequence[Column]) -> bool:
    """Whether a float64 says all that these columns need to know of a category. A hash needs its text."""
    for column in columns:
        if isinstance(column, Hashed):
            return False
        if isinstance(column, Vocabulary):
            hashes_unseen_values = column.oov_buckets != 1
            if hashes_unseen_values or not all(_survives_as_float(item, category) for item in column.known.items):
                return False
    return True


def _survives_as_float(item: str, category: Field) -> bool:
    try:
        number = float(item)
    except ValueError:
        return False
    return abs(number) < _EXACT_INTEGER_LIMIT and category.canonical(number) == item
