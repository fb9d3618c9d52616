"""Reading a table as a schema says, in batches."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence

import polars as pl

from broadloom.errors import BroadloomError, notice, suggest
from broadloom.tables import targets
from broadloom.tables.delimited import DelimitedPart
from broadloom.tables.parts import BATCH_BYTES, Batch, prefetched
from broadloom.tables.schema import LABEL, UNSEEN_CLASS, WEIGHT, Schema
from broadloom.tables.table import Table
from broadloom.tables.typist import Typist, proven_decimal


def has_semicolons(table: Table) -> bool:
    """Spreadsheets separate with semicolons where the comma is the decimal mark."""
    return any(isinstance(part, DelimitedPart) and part.separator == ";" for part in table.parts)


class Reader:
    """Turns raw batches into typed frames, and reports at the end."""

    def __init__(self, schema: Schema, table: Table, labels: bool, weighted: bool) -> None:
        self._target = schema.target if labels else None
        self._weight = schema.weight if weighted else None
        self._features = schema.fields
        self._labeller = None
        self._typists: list[Typist] = []
        self.fields = schema.fields
        if self._target and self._target.task == "regression":
            self.fields += (dataclasses.replace(self._target.reading, had_blanks=True),)
        elif self._target:
            self._labeller = targets.Labeller(self._target)
        others = [name for name in (self._target and self._target.name, self._weight) if name]
        self.names = list(dict.fromkeys([*(field.name for field in schema.fields), *others]))

    def typist(self, table: Table, whole: Callable[[str], Iterable[pl.Series]]) -> Typist:
        self._typists.append(Typist(self.fields, table.origin, whole, has_semicolons(table)))
        return self._typists[-1]

    def __call__(self, batch: Batch, typist: Typist) -> pl.DataFrame:
        columns = typist(batch)
        if self._labeller:
            columns[LABEL], columns[UNSEEN_CLASS] = self._labeller(batch)
        elif self._target:
            columns[LABEL] = columns.pop(self._target.reading.key)
        if self._weight:
            decimal = proven_decimal(batch.columns[self._weight]) or "."
            columns[WEIGHT] = targets.weights(self._weight, batch, decimal)
        return pl.DataFrame(columns) if columns else pl.DataFrame(height=batch.height)

    def report(self, new_blanks: bool = False) -> None:
        for typist in self._typists:
            typist.report()
        if self._labeller:
            self._labeller.report()
        blanks = {f.name: sum(typist.new_blanks[f.key] for typist in self._typists) for f in self._features}
        if new_blanks and any(blanks.values()):
            counts = ", ".join(f"{name!r} ({count:,})" for name, count in blanks.items() if count)
            notice(f"Blanks in columns that had none in training: {counts}.")


def read(
    table: Table,
    schema: Schema,
    *,
    labels: bool = False,
    keep: Sequence[str] = (),
    batch_bytes: int = BATCH_BYTES,
    new_blanks: bool = True,
) -> Iterator[pl.DataFrame]:
    """Yield typed batches in row order, one row for each row of the table.

    `labels` adds `LABEL`, `UNSEEN_CLASS` for a classifier, and `WEIGHT` if the table has that column.
    `keep` columns come unchanged, as `keep:NAME`.
    `new_blanks=False` drops the notice about blanks that training did not have, for reading the training rows.
    """
    weighted = labels and schema.weight is not None and table.has(schema.weight)
    reader = Reader(schema, table, labels, weighted)
    if table.names:
        _check_columns(table, reader.names, schema)
    kept = {name: table.find(name) for name in keep}
    plain = {field.name for field in reader.fields if field.kind == "number" and field.decimal == "."}
    if labels and schema.target and schema.target.reading.numeric and not schema.target.reading.width:
        plain.add(schema.target.name)
    numbers = plain - {field.name for field in reader.fields if field.kind != "number"} - set(kept.values())
    names = list(dict.fromkeys([*reader.names, *kept.values()]))
    for part in table.parts if table.names else ():
        one = dataclasses.replace(table, parts=(part,), paths=table.paths if len(table.paths) < 2 else ())
        typist = reader.typist(one, _whole_column(one, batch_bytes))
        batches = one.batches(names, numbers, batch_bytes)
        for batch in prefetched(batches) if part.size > batch_bytes else batches:
            frame = reader(batch, typist)
            yield frame.hstack([batch.columns[own].alias(f"keep:{name}") for name, own in kept.items()])
    reader.report(new_blanks)


def _whole_column(table: Table, batch_bytes: int) -> Callable[[str], Iterable[pl.Series]]:
    return lambda name: (batch.columns[name] for batch in table.quiet.batches([name], (), batch_bytes))


def _check_columns(table: Table, names: Sequence[str], schema: Schema) -> None:
    absent = [name for name in names if not table.has(name)]
    if not absent:
        return
    spare = [name for name in table.names if name not in schema.layout.names]
    listed = ", ".join(map(repr, absent[:10])) + (f" and {len(absent) - 10} more" if len(absent) > 10 else "")
    advice = suggest(absent[0], spare)
    if not advice.startswith("Did"):
        advice = "Add it; its cells may be blank." if len(absent) == 1 else "Add them, or check the header."
    role = "the target" if schema.target and absent == [schema.target.name] else "which the model needs"
    raise BroadloomError(f"There is no column {listed} in {table.origin}, {role}. {advice}")
