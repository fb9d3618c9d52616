"""The ONNX version of `columns.Inputs`: parsing, looking up and hashing raw cells inside the graph.

`tables` does this work in Python and Polars, which a graph cannot call. ONNX has no operator to trim a string or to
fold its case either. So the graph lists the usual spellings of each category, and `Field.canonical` says at export
what each of them means.
"""

import math
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import mmh3
import ndonnx as ndx
import numpy as np

from broadloom.arrays import Array
from broadloom.columns import Inputs
from broadloom.columns.inputs import MISSING, UNKNOWN, Values
from broadloom.deploy.onnx import operators
from broadloom.deploy.onnx.signature import InputSpec
from broadloom.tables import Field, cells
from broadloom.tables.parse.tokens import TOKEN

_MAX_CATEGORIES_WITH_VARIANTS = 20_000
"""Variants multiply the size of the file, so any further categories are known only by their canonical form.

A vocabulary has its commonest categories first. For a hash they are in alphabetical order.
"""
_NUMBER_PATTERN = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?"
"""Strings that ONNX can cast to float64. Any other, such as one with a huge exponent, would fail the whole batch."""
_WHOLE_NUMBER_WITH_POINT = r"-?[0-9]+\.0+"
_CASED_CODE_POINTS = range(1, 0x20000)
"""Unicode's first two planes, which hold every letter that has a case."""
_SURROGATES = range(0xD800, 0xE000)


class GraphInputs(Inputs):
    """The symbolic inputs of a graph. What the encoder does with them becomes the graph's nodes."""

    xp = ndx

    def __init__(self, specs: Sequence[InputSpec]) -> None:
        super().__init__()
        self.arguments = {spec.name: _argument(spec) for spec in specs}
        """For `ndx.build`."""
        self._fields: dict[str, Field] = {}
        self._cells: dict[str, Array] = {}
        self._numbers: dict[str, Array] = {}
        for spec in specs:
            for field in spec.fields:
                self._fields[field.key] = field
                self._cells[field.key] = self.arguments[spec.name]
                if field.kind == "text" and not spec.padded:
                    self._cells[field.key] = _tokenize(self.arguments[spec.name], category=spec.fields[0])

    def numbers(self, key: str) -> Array:
        if key not in self._numbers:
            values = self._cells[key]
            if values.dtype == ndx.utf8:
                castable = ndx.where(operators.full_match(values, _NUMBER_PATTERN), values, ndx.asarray("nan"))
                values = ndx.astype(castable, ndx.float64)
            self._numbers[key] = _read_floats(values, self._fields[key])
        return self._numbers[key]

    def lookup(self, key: str, values: Values, first: int = 0, missing: int = MISSING, unknown: int = UNKNOWN) -> Array:
        field = self._fields[key]
        categories = self._cells[key]
        ids = {item: position for position, item in enumerate(values.items, first)}
        if categories.dtype != ndx.utf8:
            ids_by_number = {float(item): position for item, position in ids.items()}
            return operators.map_to_integers(categories, ids_by_number | {math.nan: missing}, default=unknown)

        spellings = _spellings(field, values.items[:_MAX_CATEGORIES_WITH_VARIANTS])
        ids_of_spellings = {spelling: ids[item] for spelling, item in spellings.items()}
        ids_of_na_tokens = dict.fromkeys(_na_tokens(field), missing)
        return operators.map_to_integers(categories, ids_of_spellings | ids | ids_of_na_tokens, default=unknown)

    def hash(self, key: str) -> Array:
        field = self._fields[key]
        text = self._cells[key]
        # A variant must get the hash of its canonical form, so those hashes are listed. The graph computes the rest.
        spellings = _spellings(field, field.canonical_forms[:_MAX_CATEGORIES_WITH_VARIANTS])
        hashes_of_variants = {
            spelling: mmh3.hash(item, seed=0, signed=False) for spelling, item in spellings.items() if spelling != item
        }
        missing = dict.fromkeys(_na_tokens(field), MISSING)
        listed = operators.map_to_integers(text, hashes_of_variants | missing, default=UNKNOWN)

        if field.kind != "text" and (field.decimal == "." or not field.numeric):  # `12.0` is the category `12`
            has_needless_point = operators.full_match(text, _WHOLE_NUMBER_WITH_POINT)
            text = ndx.where(has_needless_point, operators.text_before(text, "."), text)
        return ndx.where(listed == UNKNOWN, operators.murmur3(text), listed)

    def bucket(self, edges: np.ndarray, x: Array, missing: int) -> Array:
        return operators.bucketize(edges, x, missing=missing)

    def find(self, known: np.ndarray, x: Array) -> Array:
        positions = {value: position for position, value in enumerate(known.tolist())}
        return operators.map_to_integers(x, positions, default=0)

    def flatten(self, x: Array) -> Array:
        return operators.flatten(x)

    def stack(self, vectors: Sequence[Array], dtype: Any) -> Array:
        # This takes the same few operators, however many vectors there are. `ndx.stack` adds one for each.
        as_rows = ndx.reshape(ndx.concat(list(vectors)), (len(vectors), -1))
        return ndx.astype(as_rows.T, dtype)


def _argument(spec: InputSpec) -> Array:
    shape = ("rows", None) if spec.padded else ("rows",)
    return ndx.argument(shape=shape, dtype=ndx.utf8 if spec.textual else ndx.float64)


def _read_floats(values: Array, field: Field) -> Array:
    """The graph's `read_float`: infinities and sentinels are missing, and 12 among percentages is 0.12."""
    values = values - values + values  # an infinity becomes NaN
    for sentinel in field.markers:
        values = ndx.where(values == sentinel, ndx.asarray(math.nan), values)
    if field.points_limit is not None:
        values = ndx.where(ndx.abs(values) > field.points_limit, values / 100, values)
    return values


def _spellings(field: Field, categories: Iterable[str]) -> dict[str, str]:
    """The categories and their variants, each with the category that it stands for."""
    spellings = {}
    for category in categories:
        spellings[category] = category
        for variant in _variants(category, field):
            if field.canonical(variant) == category:
                spellings[variant] = category
    return spellings


def _na_tokens(field: Field) -> list[str]:
    """The strings that the graph takes for a missing value."""
    if field.kind == "text":
        return [""]
    tokens = []
    for token in [*sorted(field.missing), "NaN", "NaT"]:
        tokens.append(token)
        tokens += [variant for variant in _variants(token, field) if field.canonical(variant) is None]
    return tokens


def _variants(value: str, field: Field) -> list[str]:
    """Other usual ways to write a value. Not all of them need to mean the same in this field."""
    if field.kind == "text":  # tokens arrive normalised
        return []
    if value.isdecimal():
        variants = {f"{value}.0", value.lstrip("0"), f" {value}"}
    else:
        variants = {value.lower(), value.upper(), value.title(), f" {value}", f"{value} "}
    if value in field.truth:
        for pair in cells.TRUTH_WORDS:
            for word in pair:
                variants |= {word, word.upper(), word.title()}
    return sorted(variants)


def _tokenize(text: Array, category: Field) -> Array:
    """The graph's `tokenize`, for phrases (rows,) that arrive whole, as they are a category too: (rows, longest)."""
    folded_letters = _folded_letters()
    # Folding letter by letter misses what depends on the neighbours, such as a final sigma. So the known phrases that
    # it would get wrong are replaced as a whole.
    translation = str.maketrans(folded_letters)
    exceptions = {
        phrase: phrase.lower() for phrase in category.canonical_forms if phrase.translate(translation) != phrase.lower()
    }
    missing = dict.fromkeys(_na_tokens(Field(category.name, "category")), "")
    text = operators.replace(text, exceptions | missing)
    return operators.find_all(operators.translate(text, folded_letters), TOKEN)


def _folded_letters() -> dict[str, str]:
    """The characters that NFKC normalisation and lower-casing change, each with what it becomes."""
    letters = {}
    for code_point in _CASED_CODE_POINTS:
        if code_point in _SURROGATES:
            continue
        letter = chr(code_point)
        folded = unicodedata.normalize("NFKC", letter).lower()
        if folded != letter:
            letters[letter] = folded
    return letters
