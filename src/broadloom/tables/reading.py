"""Reading a table as a schema says, in batches."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Sequence

import polars as pl

from broadloom.errors import BroadloomError, notice, suggest
from broadloom.tables.io.fragment import BATCH_BYTES, Batch, prefetched
from broadloom.tables.parse.casting import BatchCaster
from broadloom.tables.parse.conventions import Conventions
from broadloom.tables.parse.labels import ClassEncoder, read_weights
from broadloom.tables.schema import LABEL, UNSEEN_CLASS, WEIGHT, Field, Schema
from broadloom.tables.table import Table

_MAX_LISTED_COLUMNS = 10  # in a message


def read(
    table: Table,
    schema: Schema,
    *,
    labels: bool = False,
    keep: Sequence[str] = (),
    batch_bytes: int = BATCH_BYTES,
    note_new_missing: bool = True,
) -> Iterator[pl.DataFrame]:
    """Parse a table by a schema from training, one batch at a time.

    Args:
        table: The rows, from `open_table(source, like=schema)`.
        schema: How to read them.
        labels: Whether to add the columns `LABEL`, `UNSEEN_CLASS` (for class labels) and `WEIGHT` (if the table has
            the weight column).
        keep: Columns to pass on unchanged, as `keep:NAME`.
        batch_bytes: Roughly how much to read at a time.
        note_new_missing: Whether to give a notice of missing values in columns that had none in training.

    Yields:
        Typed frames, which together have the table's rows in order. Each field has a column under its `key`. Numbers
        are Float64, and so are dates, as seconds since 1970; NaN is missing. Categories are strings; null is missing.
        Text and lists are lists of strings; an empty list is missing.

    Raises:
        BroadloomError: If a column is absent, or contradicts what training saw.

    Example:
        >>> from broadloom import tables
        >>> schema, _ = tables.load(tables.open_table({"area": [52.5, 80.0]}), tables.Request())
        >>> later = tables.open_table({"ref": ["A1"], "AREA": ["1,200.5"]}, like=schema)
        >>> pl.concat(tables.read(later, schema, keep=["ref"])).to_dicts()
        [{'number:area': 1200.5, 'keep:ref': 'A1'}]
    """
    with_weights = labels and schema.weight is not None and table.has(schema.weight)
    reader = FrameReader(schema, with_labels=labels, with_weights=with_weights)
    if table.names:
        _check_columns(table, reader.names, schema)
    kept = {name: table.find(name) for name in keep}
    if not table.names:
        return
    names = list(dict.fromkeys([*reader.names, *kept.values()]))
    numbers = reader.plain_numbers - set(kept.values())
    for part in table.fragments:
        # Each file may follow a convention of its own, such as a decimal comma.
        one_file = dataclasses.replace(table, fragments=(part,), paths=table.paths[:1])
        reader.begin(one_file)
        batches = one_file.batches(names, numbers, batch_bytes)
        if part.size > batch_bytes:
            batches = prefetched(batches)
        for batch in batches:
            kept_columns = [batch.columns[in_table].alias(f"keep:{name}") for name, in_table in kept.items()]
            yield reader(batch).hstack(kept_columns)
    reader.report()
    if note_new_missing:
        report_new_missing(reader.new_missing, schema)


class FrameReader:
    """Turns raw batches into typed frames. Call `begin` before each file's batches, and `report` after the last.

    Args:
        schema: How to read them.
        with_labels: Whether to add `LABEL`.
        with_weights: Whether to add `WEIGHT`.
    """

    def __init__(self, schema: Schema, *, with_labels: bool, with_weights: bool) -> None:
        self._schema = schema
        self._target = schema.target if with_labels else None
        self._weight = _weight_field(schema) if with_weights else None
        self._fields = schema.fields
        self._class_encoder = None
        if self._target and self._target.is_numeric:
            # It is cast like a feature, but a missing label deserves no notice.
            self._fields += (dataclasses.replace(self._target.reading, had_missing=True),)
        elif self._target:
            self._class_encoder = ClassEncoder(self._target)
        self._casters: list[BatchCaster] = []

    @property
    def names(self) -> list[str]:
        """The columns that it needs."""
        names = [field.name for field in self._schema.fields]
        if self._target:
            names.append(self._target.name)
        if self._weight:
            names.append(self._weight.name)
        return list(dict.fromkeys(names))

    @property
    def plain_numbers(self) -> set[str]:
        """Those of `names` that lose nothing by being parsed straight to floats."""
        plain = {field.name for field in self._fields if field.kind == "number" and field.decimal == "."}
        if self._target and self._target.reading.numeric and not self._target.reading.width:
            plain.add(self._target.name)
        return plain - {field.name for field in self._fields if field.kind != "number"}

    @property
    def new_missing(self) -> Counter[str]:
        """By field key, the missing values so far in columns that had none in training."""
        return sum((caster.new_missing for caster in self._casters), Counter())

    def begin(self, table: Table, adaptable: Sequence[Field] | None = None) -> None:
        """Prepare for the batches of one file or frame.

        Args:
            table: That file or frame.
            adaptable: The fields that may be adapted to its conventions. By default, all of them.
        """
        if adaptable is None:
            adaptable = [*self._fields, self._weight] if self._weight else self._fields
        self._casters.append(BatchCaster(self._fields, Conventions(table, adaptable, self._schema.layout)))

    def __call__(self, batch: Batch) -> pl.DataFrame:
        caster = self._casters[-1]
        columns = caster(batch)
        if self._class_encoder:
            columns[LABEL], columns[UNSEEN_CLASS] = self._class_encoder(batch)
        elif self._target:
            columns[LABEL] = columns.pop(self._target.reading.key)
        if self._weight:
            field = caster.conventions.adapt(self._weight, batch.columns[self._weight.name])
            columns[WEIGHT] = read_weights(batch, field)
        return pl.DataFrame(columns) if columns else pl.DataFrame(height=batch.height)

    def report(self) -> None:
        """Give the notices about cells and labels that could not be read."""
        for caster in self._casters:
            caster.report()
        if self._class_encoder:
            self._class_encoder.report()


def _weight_field(schema: Schema) -> Field:
    """A warm start may weigh its rows by another column than the first training did."""
    stored = schema.weight_field
    return stored if stored and stored.name == schema.weight else Field(str(schema.weight), "number")


def report_new_missing(counts: Counter[str], schema: Schema) -> None:
    """Give the notice about missing values in fields that had none in training, from their counts by key."""
    if counts.total():
        by_column = {field.name: counts[field.key] for field in schema.fields if counts[field.key]}
        listed = ", ".join(f"{name!r} ({count:,})" for name, count in by_column.items())
        notice(f"Missing values in columns that had none in training: {listed}.")


def _check_columns(table: Table, needed: Sequence[str], schema: Schema) -> None:
    absent = [name for name in needed if not table.has(name)]
    if not absent:
        return
    listed = ", ".join(map(repr, absent[:_MAX_LISTED_COLUMNS]))
    if len(absent) > _MAX_LISTED_COLUMNS:
        listed += f" and {len(absent) - _MAX_LISTED_COLUMNS} more"
    unknown = [name for name in table.names if name not in schema.layout.names]
    advice = suggest(absent[0], unknown)
    if not advice.startswith("Did you mean"):
        advice = "Add it; its cells may be blank." if len(absent) == 1 else "Add them, or check the header."
    role = "the target" if schema.target and absent == [schema.target.name] else "which the model needs"
    raise BroadloomError(f"There is no column {listed} in {table.origin}, {role}. {advice}")
