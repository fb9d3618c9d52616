"""The graph's inputs, and how it reads them: the ONNX version of look-up and hash."""

import math
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import mmh3
import ndonnx as ndx
import numpy as np

from broadloom.arrays import Array
from broadloom.columns import Column, Hashed, Inputs, Vocabulary
from broadloom.columns.inputs import BLANK, UNKNOWN, Values, holds_lists
from broadloom.deploy.onnx import operators
from broadloom.tables import Field, cells
from broadloom.tables.parse.tokens import TOKEN

if TYPE_CHECKING:
    from broadloom.model import Model

_NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?"
_WHOLE_WITH_POINT = r"-?[0-9]+\.0+"
_TRUTH_SPELLINGS = {form for pair in cells.TRUTH_WORDS for word in pair for form in (word, word.upper(), word.title())}
_PRECEDENCE = ("number", "date", "list", "text")


@dataclass(frozen=True)
class Port:
    """One input of the graph, and the readings of a column that come from it."""

    name: str
    fields: tuple[Field, ...]
    textual: bool

    @property
    def padded(self) -> bool:
        return holds_lists(self.fields[0].key)

    def argument(self) -> Array:
        shape = ("rows", None) if self.padded else ("rows",)
        return ndx.argument(shape=shape, dtype=ndx.utf8 if self.textual else ndx.float64)


def users_of(model: "Model") -> Mapping[str, Sequence[Column]]:
    """By field key, every column that reads it, itself or through those that it is made from."""
    users = defaultdict(list)
    for column in model.predictor.encoder.parts:
        for key in {cell.key for cell in column.refs()}:
            users[key].append(column)
    return users


def ports_of(model: "Model") -> list[Port]:
    """An input for each column. A further reading that the graph cannot derive from it gets one called NAME:KIND."""
    users, ports = users_of(model), []
    for name, readings in model.schema.fields_by_column.items():
        own: dict[str, Field] = {field.kind: field for field in readings}
        if "category" in own:
            fields = tuple(own.pop(kind) for kind in ("category", "text", "number") if kind in own)
            floats = [field.kind for field in fields] == ["category", "number"] and _fits_floats(fields[0], users)
            ports.append(Port(name, fields, not floats))
        for kind in (kind for kind in _PRECEDENCE if kind in own):
            taken = bool(ports) and ports[-1].fields[0].name == name
            ports.append(Port(f"{name}:{kind}" if taken else name, (own[kind],), kind not in ("number", "date")))
    return ports


def _fits_floats(field: Field, users: Mapping[str, Sequence[Column]]) -> bool:
    """Whether a float64 says all that the model wants to know about these categories."""
    own = [column for column in users[field.key] if isinstance(column, Vocabulary | Hashed)]
    return all(
        isinstance(column, Vocabulary)
        and column.oov_buckets == 1
        and all(_is_number(item, field) for item in column.known.items)
        for column in own
    )


def _is_number(item: str, field: Field) -> bool:
    try:
        return abs(float(item)) < 2**53 and field.canonical(float(item)) == item
    except ValueError:
        return False


def _spellings(field: Field, items: Iterable[str], blank: bool = False) -> dict[str, str | None]:
    """The usual ways to write these categories, or marks for a blank, each with what `predict` makes of it.

    ONNX cannot trim a text or fold its case, so the graph lists what it accepts.
    """
    found: dict[str, str | None] = {}
    for item in items:
        meaning = None if blank else item
        found[item] = meaning
        if field.kind != "text":
            others = {item.lower(), item.upper(), item.title(), f" {item}", f"{item} "}
            others = {f"{item}.0", item.lstrip("0"), f" {item}"} if item.isdecimal() else others
            if item in field.truth:
                others |= _TRUTH_SPELLINGS
            found |= {other: meaning for other in sorted(others) if field.canonical(other) == meaning}
    return found


def _blanks(field: Field) -> list[str]:
    return [""] if field.kind == "text" else list(_spellings(field, [*sorted(field.missing), "NaN", "NaT"], blank=True))


def _tokens(text: Array, phrases: Field) -> Array:
    """`tokenize`, for a column of phrases that is read as categories too, and so arrives whole."""
    letters = (chr(point) for point in range(1, 0x20000) if not 0xD800 <= point < 0xE000)
    lower = {
        letter: folded for letter in letters if (folded := unicodedata.normalize("NFKC", letter).lower()) != letter
    }
    # Letter by letter misses what depends on neighbours, such as a final sigma. Known phrases are put right.
    table, marks = str.maketrans(lower), _blanks(Field(phrases.name, "category"))
    whole = {phrase: phrase.lower() for phrase in phrases.canonical_forms if phrase.translate(table) != phrase.lower()}
    text = operators.mapped_or_kept(text, whole | dict.fromkeys(marks, ""))
    return operators.find_all(operators.translated(text, lower), TOKEN)


def _as_read(x: Array, field: Field) -> Array:
    """`read_float`: infinities and markers are blanks, and a percentage that is too large for a fraction is scaled."""
    x = x - x + x  # an infinity becomes NaN
    for marker in field.markers:
        x = ndx.where(x == marker, ndx.asarray(math.nan), x)
    if field.points_limit is not None:
        x = ndx.where(ndx.abs(x) > field.points_limit, x / 100, x)
    return x


class GraphInputs(Inputs):
    xp = ndx
    _LISTED = 20_000
    """A larger vocabulary gets no other spellings, which would multiply the size of the file."""

    def __init__(self, ports: Sequence[Port]) -> None:
        super().__init__()
        self.arguments = {port.name: port.argument() for port in ports}
        self._cells = {field.key: (field, self.arguments[port.name]) for port in ports for field in port.fields}
        for port in ports:
            for field in (field for field in port.fields[1:] if field.kind == "text"):
                self._cells[field.key] = field, _tokens(self.arguments[port.name], port.fields[0])
        self._numbers: dict[str, Array] = {}

    def numbers(self, key: str) -> Array:
        if key not in self._numbers:
            field, x = self._cells[key]
            if x.dtype == ndx.utf8:
                x = ndx.astype(ndx.where(operators.matches(x, _NUMBER), x, ndx.asarray("nan")), ndx.float64)
            self._numbers[key] = _as_read(x, field)
        return self._numbers[key]

    def lookup(self, key: str, values: Values, first: int = 0, blank: int = BLANK, unknown: int = UNKNOWN) -> Array:
        field, x = self._cells[key]
        own = {item: place for place, item in enumerate(values.items, first)}
        if x.dtype != ndx.utf8:
            return operators.mapped(x, {float(item): i for item, i in own.items()} | {math.nan: blank}, unknown)
        others = {text: own[str(item)] for text, item in _spellings(field, values.items[: self._LISTED]).items()}
        return operators.mapped(x, others | own | dict.fromkeys(_blanks(field), blank), unknown)

    def hash(self, key: str) -> Array:
        field, text = self._cells[key]
        spelt = _spellings(field, field.canonical_forms[: self._LISTED])
        known = {text: mmh3.hash(str(item), 0, False) for text, item in spelt.items() if text != item}
        found = operators.mapped(text, known | dict.fromkeys(_blanks(field), BLANK), UNKNOWN)
        if field.kind != "text" and (field.decimal == "." or not field.numeric):
            text = ndx.where(operators.matches(text, _WHOLE_WITH_POINT), operators.before(text, "."), text)
        return ndx.where(found == UNKNOWN, operators.murmur3(text), found)

    def bucket(self, edges: np.ndarray, x: Array, blank: int) -> Array:
        return operators.rank(edges, x, blank)

    def find(self, known: np.ndarray, x: Array) -> Array:
        return operators.mapped(x, dict(zip(known.tolist(), range(len(known)), strict=True)), 0)

    def flatten(self, x: Array) -> Array:
        return operators.flatten(x)

    def stack(self, vectors: Sequence[Array], dtype: Any) -> Array:
        # Three operators, however many vectors there are.
        return ndx.astype(ndx.reshape(ndx.concat(list(vectors)), (len(vectors), -1)).T, dtype)
