"""Made-up rows that visit a model's categories, bucket edges, blanks and unseen values, to check a graph with."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from broadloom.columns import DAY, Column, Vocabulary
from broadloom.columns.categorical import Bucketized, Identity
from broadloom.columns.crosses import Weighted
from broadloom.columns.numbers import Numeric
from broadloom.deploy.onnx.graph_inputs import Port
from broadloom.tables import Field, cells
from broadloom.tables.parse.numbers import parse_number, read_float
from broadloom.tables.parse.tokens import tokenize

_ROWS, _LONGEST = 256, 3
_UNSEEN = ("unseen", "zürich", "東", "41", "987654")


def probes(
    ports: Sequence[Port], users: Mapping[str, Sequence[Column]]
) -> tuple[dict[str, np.ndarray], dict[str, list[Any]]]:
    """The same rows twice: as the graph's inputs, and as typed cells by field."""
    rng = np.random.default_rng(0)
    lengths = rng.integers(_LONGEST + 1, size=_ROWS)  # one for all lists, since weights must match their values
    feed, typed = {}, {}
    for port in ports:
        choices = [value for field in port.fields for value in _values(field, users[field.key], rng)]
        if port.textual:
            choices = list(map(cells.spell, choices))
        else:
            choices = [float(value) for value in choices if value not in _UNSEEN]
        if port.padded:
            rows = [[choices[i] for i in rng.integers(len(choices), size=length)] for length in lengths]
            feed[port.name] = np.array([row + [""] * (_LONGEST - len(row)) for row in rows], object)
            typed[port.fields[0].key] = rows
            continue
        raw = [choices[i] for i in rng.integers(len(choices), size=_ROWS)]
        blanks: Sequence[Any] = ("", "?") if port.textual else (math.nan, math.inf)
        for row in [0, *rng.integers(_ROWS, size=_ROWS // 16)]:
            raw[row] = blanks[row % 2]
        feed[port.name] = np.array(raw, object if port.textual else np.float64)
        typed |= {field.key: [_typed(value, field) for value in raw] for field in port.fields}
    return feed, typed


def _typed(value: Any, field: Field) -> Any:
    if field.kind == "category":
        return field.canonical(value)
    if field.kind == "text":
        return tokenize(value)
    number = parse_number(value) if isinstance(value, str) else value
    return math.nan if number is None else read_float(number, field)


def _values(field: Field, users: Sequence[Column], rng: np.random.Generator) -> list[Any]:
    found: list[Any] = []
    for column in users:
        if isinstance(column, Weighted) and column.amount.key == field.key and field.kind == "list":
            return ["0.5", "1", "2"]
        if isinstance(column, Vocabulary) and column.ref.key == field.key:
            found += column.known.items[:50] + column.known.items[-5:]
        elif isinstance(column, Identity) and not column.part:
            found += [str(value) for value in rng.integers(-1, column.buckets + 1, 50)]
            if field.kind == "list":
                return found
        elif isinstance(column, Bucketized) and column.boundaries and not column.source.part:
            edges = rng.choice(column.boundaries, 25)
            found += [*edges.tolist(), *np.nextafter(edges, edges - 1).tolist()]
        elif isinstance(column, Numeric) and column.factor and not column.part:
            x = column.center + (column.fill + rng.standard_normal(50)) / column.factor
            found += (np.sign(x) * np.expm1(np.abs(x)) if column.scale == "log" else x).tolist()
    if field.kind == "date":
        return found or rng.uniform(0, 25_000 * DAY, 50).round().tolist()
    return found + (
        [0.0, 1.0, *field.markers] if field.kind == "number" else [field.canonical(word) for word in _UNSEEN]
    )
