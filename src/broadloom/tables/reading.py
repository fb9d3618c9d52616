"""Reading a table as a schema says, in batches."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence

import polars as pl

from broadloom.errors import BroadloomError, notice, suggest
from broadloom.tables.io.fragment import BATCH_BYTES, Batch, prefetched
from broadloom.tables.parse.casting import BatchCaster
from broadloom.tables.parse.conventions import Conventions
from broadloom.tables.parse.labels import LabelEncoder, read_weights
from broadloom.tables.schema import LABEL, UNSEEN_CLASS, WEIGHT, Field, Schema
from broadloom.tables.table import Table

_MAX_LISTED = 10


def read(
    table: Table,
    schema: Schema,
    *,
    labels: bool = False,
    keep: Sequence[str] = (),
    batch_bytes: int = BATCH_BYTES,
    note_new_missing: bool = True,
) -> Iterator[pl.DataFrame]:
    """Yield typed frames in row order, with one row for each row of the table, and a column for each field's key.

    Args:
        table: The rows.
        schema: How to read them.
        labels: Whether to add `LABEL`, `UNSEEN_CLASS` for a classifier, and `WEIGHT` if the table has that column.
        keep: Columns to pass on unchanged, as `keep:NAME`.
        batch_bytes: Roughly how much to read at a time.
        new_blanks: Whether to give a notice of blanks in columns that had none in training.
    """
    weighted = labels and schema.weight is not None and table.has(schema.weight)
    reader = FrameReader(schema, labels, weighted)
    if table.names:
        _check_columns(table, reader.names, schema)
    kept = {name: table.find(name) for name in keep}
    names = list(dict.fromkeys([*reader.names, *kept.values()]))
    numbers = reader.plain_numbers - set(kept.values())
    for part in table.parts if table.names else ():
        one = dataclasses.replace(table, parts=(part,), paths=table.paths[:1])
        reader.begin(one)
        batches = one.batches(names, numbers, batch_bytes)
        for batch in prefetched(batches) if part.size > batch_bytes else batches:
            yield reader(batch).hstack([batch.columns[own].alias(f"keep:{name}") for name, own in kept.items()])
    reader.report()
    if note_new_missing:
        _report_new_blanks(reader.note_new_missing, schema)


class FrameReader:
    """Turns raw batches into typed frames, and reports at the end.

    Args:
        schema: How to read them.
        labels: Whether to add `LABEL`.
        weighted: Whether to add `WEIGHT`.
    """

    def __init__(self, schema: Schema, labels: bool, weighted: bool) -> None:
        self._schema = schema
        self._target = schema.target if labels else None
        self._weight = _weight_field(schema) if weighted else None
        self._fields = schema.fields
        self._label_encoder = None
        if self._target and self._target.task == "regression":
            self._fields += (dataclasses.replace(self._target.reading, had_missing=True),)
        elif self._target:
            self._label_encoder = LabelEncoder(self._target)
        self._casters: list[BatchCaster] = []

    @property
    def names(self) -> list[str]:
        """The columns that it needs."""
        others = (each.name for each in (self._target, self._weight) if each)
        return list(dict.fromkeys([*(field.name for field in self._schema.fields), *others]))

    @property
    def plain_numbers(self) -> set[str]:
        """Those of `names` that lose nothing by being parsed straight to floats."""
        plain = {field.name for field in self._fields if field.kind == "number" and field.decimal == "."}
        if self._target and self._target.reading.numeric and not self._target.reading.width:
            plain.add(self._target.name)
        return plain - {field.name for field in self._fields if field.kind != "number"}

    def begin(self, table: Table, fields: Sequence[Field] | None = None) -> None:
        """Prepare for the batches of one file or frame, whose conventions may matter for these `fields`, or for all."""
        if fields is None:
            fields = [*self._fields, self._weight] if self._weight else self._fields
        self._casters.append(BatchCaster(self._fields, Conventions(table, fields, self._schema.layout)))

    def __call__(self, batch: Batch) -> pl.DataFrame:
        caster = self._casters[-1]
        columns = caster(batch)
        if self._label_encoder:
            columns[LABEL], columns[UNSEEN_CLASS] = self._label_encoder(batch)
        elif self._target:
            columns[LABEL] = columns.pop(self._target.reading.key)
        if self._weight:
            field = caster.conventions.adapt(self._weight, batch.columns[self._weight.name])
            columns[WEIGHT] = read_weights(batch, field)
        return pl.DataFrame(columns) if columns else pl.DataFrame(height=batch.height)

    @property
    def note_new_missing(self) -> Counter[str]:
        """By field key, the blanks so far in columns that had none in training."""
        return sum((caster.note_new_missing for caster in self._casters), Counter())

    def report(self) -> None:
        """Give the notices about cells and labels that could not be read."""
        for caster in self._casters:
            caster.report()
        if self._label_encoder:
            self._label_encoder.report()


def _weight_field(schema: Schema) -> Field:
    """A warm start may weigh its rows by another column than the first training did."""
    stored = schema.weight_field
    return stored if stored and stored.name == schema.weight else Field(str(schema.weight), "number")


def _report_new_blanks(counts: Counter[str], schema: Schema) -> None:
    blanks = {field.name: counts[field.key] for field in schema.fields if counts[field.key]}
    if blanks:
        listed = ", ".join(f"{name!r} ({count:,})" for name, count in blanks.items())
        notice(f"Blanks in columns that had none in training: {listed}.")


def _check_columns(table: Table, names: Sequence[str], schema: Schema) -> None:
    absent = [name for name in names if not table.has(name)]
    if not absent:
        return
    listed = ", ".join(map(repr, absent[:_MAX_LISTED]))
    if len(absent) > _MAX_LISTED:
        listed += f" and {len(absent) - _MAX_LISTED} more"
    advice = suggest(absent[0], [name for name in table.names if name not in schema.layout.names])
    if not advice.startswith("Did"):
        advice = "Add it; its cells may be blank." if len(absent) == 1 else "Add them, or check the header."
    role = "the target" if schema.target and absent == [schema.target.name] else "which the model needs"
    raise BroadloomError(f"There is no column {listed} in {table.origin}, {role}. {advice}")
