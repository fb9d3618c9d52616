"""From a training table to its schema: `load` in memory, `survey` in bounded memory."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from broadloom import limits
from broadloom.errors import BroadloomError
from broadloom.tables import convert, infer, targets
from broadloom.tables.delimited import DelimitedPart
from broadloom.tables.infer import Column
from broadloom.tables.names import suggests
from broadloom.tables.parts import BATCH_BYTES, Batch
from broadloom.tables.reading import Reader, has_semicolons
from broadloom.tables.schema import SERVES_AS, Field, Hint, Kind, Request, Schema, Target
from broadloom.tables.table import Table, concat, join, take
from broadloom.tables.typist import doubtful_comma, has_commas, in_parallel, proven_decimals, unsettled_decimal

_SAMPLE_ROWS = 100_000
_SAMPLE_CELLS = 2_000_000
_TALLY = 20_000


def load(table: Table, request: Request) -> tuple[Schema, pl.DataFrame]:
    """Read a table, decide what its columns mean, and return all of its rows typed."""
    request = _resolved(table, request)
    names = _wanted(table, request)
    numbers = {name for name in names if _may_be_floats(name, request)}
    batches = list(table.batches(names, numbers, 4 * BATCH_BYTES))
    if not batches:
        raise _no_rows(table)
    mixed = [name for name in numbers if len({batch.columns[name].dtype for batch in batches}) > 1]
    rows = _with_text(table, join(batches), mixed if table.textual else [])
    del batches
    schema = _decide(table, request, rows.columns)
    # Floats forget how they were written, which matters if they turn out to be codes.
    coded = [f.name for f in schema.fields if f.kind != "number" and rows.columns[f.name].dtype.is_float()]
    if table.textual and (coded := list(dict.fromkeys(coded))):
        rows = _with_text(table, rows, coded)
        schema = _revised(schema, table, request, {name: rows.columns[name] for name in coded})
    reader = Reader(schema, table, labels=True, weighted=schema.weight is not None)
    frame = reader(rows, reader.typist(table, lambda name: [rows.columns[name]]))
    reader.report()
    return schema, frame


def survey(table: Table, request: Request, *, batch_bytes: int = BATCH_BYTES) -> Schema:
    """Decide as `load` does, on a sample spread over the table; classes and left-out columns come from all of it."""
    request = _resolved(table, request)
    names = _wanted(table, request)
    sample = _spread_sample(table, names, batch_bytes).columns
    schema = _decide(table, dataclasses.replace(request, target=None), _without(sample, request.target))
    doubted = [name for name, reason in schema.left_out.items() if reason != infer.IGNORED]
    target = [] if request.target is None else [request.target]
    tallies = {name: _Tally() for name in doubted + target}
    for batch in table.batches(list(tallies), (), batch_bytes) if tallies else ():
        for name, tally in tallies.items():
            tally.add(batch.columns[name])
    revived = {
        name: tallies[name].cells()
        for name in doubted
        if (tallies[name].recurs if schema.left_out[name] == infer.IDENTIFIER else tallies[name].varies)
    }
    schema = _revised(schema, table, request, revived)
    if request.target is None:
        return schema
    labels = concat([sample[request.target], tallies[request.target].cells()])
    return dataclasses.replace(
        schema, target=_target(table, request, _columns(table, request, {request.target: labels}))
    )


def _without(columns: Mapping[str, pl.Series], name: str | None) -> dict[str, pl.Series]:
    return {other: column for other, column in columns.items() if other != name}


def _no_rows(table: Table) -> BroadloomError:
    return BroadloomError(f"There are no rows in {table.origin}. Check that it was written in full.")


def _resolved(table: Table, request: Request) -> Request:
    """The request with the table's own spelling of each name."""
    if not table.names:
        raise _no_rows(table)
    target, weight = (None if name is None else table.find(str(name)) for name in (request.target, request.weight))
    hints = {table.find(name): hint for name, hint in request.hints.items()}
    needs = tuple(dict.fromkeys((table.find(name), kind) for name, kind in request.needs))
    if target is not None and target == weight:
        raise BroadloomError(f"Column {target!r} is both the target and the weight. Choose another weight column.")
    for name, _ in needs:
        if name in (target, weight):
            role = "target" if name == target else "weight"
            raise BroadloomError(f"Column {name!r} is the {role}, so it cannot be a feature or split the rows too.")
    if target in hints and hints[target].kind == "ignore":
        raise BroadloomError(f"Column {target!r} is the target, so it cannot be ignored. Drop one of the two options.")
    return dataclasses.replace(request, target=target, weight=weight, hints=hints, needs=needs)


def _wanted(table: Table, request: Request) -> list[str]:
    ignored = {name for name, hint in request.hints.items() if hint.kind == "ignore"}
    ignored -= {request.weight, *(name for name, _ in request.needs)}
    return [name for name in table.names if name not in ignored]


def _may_be_floats(name: str, request: Request) -> bool:
    if name == request.target:
        return request.task == "regression"
    needed_otherwise = any(needed == name and kind != "number" for needed, kind in request.needs)
    hinted_otherwise = request.hints.get(name, Hint()) not in (Hint(), Hint("number"))
    return not needed_otherwise and not hinted_otherwise and suggests(name) not in ("code", "group")


def _with_text(table: Table, rows: Batch, names: Sequence[str]) -> Batch:
    """Read some columns again, as they are written."""
    if not names:
        return rows
    return dataclasses.replace(rows, columns={**rows.columns, **join(list(table.quiet.batches(names))).columns})


def _columns(table: Table, request: Request, raw: Mapping[str, pl.Series]) -> dict[str, Column]:
    """Wrap raw columns for inference, each with its decimal mark."""
    columns = {name: Column(name, cells, request.hints.get(name, Hint()), table.origin) for name, cells in raw.items()}
    written = {name: c.raw for name, c in columns.items() if c.raw.dtype == pl.String and c.mostly_numbers}
    if any(map(has_commas, written.values())):
        marks = proven_decimals(written)
        for name, cells in written.items():
            if columns[name].hint.decimal:
                continue
            if name not in marks and has_semicolons(table) and (example := doubtful_comma(cells)):
                raise unsettled_decimal(name, example, table.origin)
            columns[name].decimal = marks.get(name, ".")
    return columns


def _decide(table: Table, request: Request, raw: Mapping[str, pl.Series]) -> Schema:
    columns = _columns(table, request, raw)
    target = _target(table, request, columns)
    features = [column for name, column in columns.items() if name not in (request.target, request.weight)]
    left_out = {name: infer.IGNORED for name, hint in request.hints.items() if hint.kind == "ignore"}
    left_out.pop(request.weight or "", None)
    return _with_readings(Schema((), left_out, target, request.weight, table.layout), request, features)


def _target(table: Table, request: Request, columns: Mapping[str, Column]) -> Target | None:
    return None if request.target is None else targets.choose_target(columns[request.target], request, table.textual)


def _revised(schema: Schema, table: Table, request: Request, raw: Mapping[str, pl.Series]) -> Schema:
    fields = tuple(field for field in schema.fields if field.name not in raw)
    left_out = {name: reason for name, reason in schema.left_out.items() if name not in raw}
    rest = dataclasses.replace(schema, fields=fields, left_out=left_out)
    return _with_readings(rest, request, list(_columns(table, request, raw).values()))


def _with_readings(schema: Schema, request: Request, columns: Sequence[Column]) -> Schema:
    needs: dict[str, list[Kind]] = {}
    for name, kind in request.needs:
        needs.setdefault(name, []).append(kind)
    height = len(columns[0].raw) if columns else 0
    decisions = in_parallel(lambda column: _readings(column, needs.get(column.name, [])), columns, height)
    fields, left_out = list(schema.fields), dict(schema.left_out)
    for column, (readings, reason) in zip(columns, decisions, strict=True):
        fields += readings
        if reason:
            left_out[column.name] = reason
    position = {name: index for index, name in enumerate(schema.layout.names)}
    fields.sort(key=lambda field: position[field.name])
    left_out = dict(sorted(left_out.items(), key=lambda item: position[item[0]]))
    return dataclasses.replace(schema, fields=tuple(fields), left_out=left_out)


def _readings(column: Column, needs: Sequence[Kind]) -> tuple[list[Field], str | None]:
    """A column's inferred and needed readings, and the reason if inference leaves it out."""
    decided = infer.infer(column)
    fields = [] if isinstance(decided, str) else decided
    for kind in needs:
        accepted = SERVES_AS.get(kind, (kind,))
        if not any(field.kind in accepted for field in fields):
            is_list = column.raw.dtype == pl.List or (kind == "number" and any("|" in cell for cell in column.probe))
            kind = "list" if is_list and "list" in accepted else kind
            fields.append(dataclasses.replace(infer.reading(column, kind, "asked for"), inferred=False))
    return fields, decided if isinstance(decided, str) else None


def _spread_sample(table: Table, names: Sequence[str], batch_bytes: int) -> Batch:
    """Evenly spaced rows. Large plain files are sampled in stretches, so that most of their bytes are not parsed."""
    wanted = max(1000, min(_SAMPLE_ROWS, _SAMPLE_CELLS // len(names)))
    total = max(1, sum(part.size for part in table.parts))
    stretches = [
        part.stretches(max(1, 64 * part.size // total), 1 << 17) if isinstance(part, DelimitedPart) else [part]
        for part in table.quiet.parts
    ]
    try:
        thinned = dataclasses.replace(table, parts=tuple(part for parts in stretches for part in parts))
        return _every_nth(thinned, names, wanted, batch_bytes)
    except BroadloomError:  # a stretch may start inside a quoted cell, and does not know its line numbers
        return _every_nth(table.quiet, names, wanted, batch_bytes)


def _every_nth(table: Table, names: Sequence[str], wanted: int, batch_bytes: int) -> Batch:
    generator = np.random.default_rng(0)
    kept: list[Batch] = []
    share = 1.0
    for batch in table.batches(names, (), batch_bytes):
        kept.append(take(batch, np.flatnonzero(generator.random(batch.height) < share)))
        while sum(batch.height for batch in kept) > wanted:
            rows = join(kept)
            kept, share = [take(rows, np.flatnonzero(generator.random(rows.height) < 0.5))], share / 2
    if not kept:
        raise _no_rows(table)
    return join(kept)


class _Tally:
    """Exact counts of some of a column's values, in bounded memory: those with the smallest hashes."""

    def __init__(self) -> None:
        self._counts: pl.DataFrame | None = None
        self._ceiling = 2**64 - 1
        self._dtype: pl.DataType | None = None

    def add(self, column: pl.Series) -> None:
        if column.null_count() < len(column):
            self._dtype = column.dtype if self._dtype in (None, column.dtype) else pl.String()
        text = convert.as_text(column).alias("value")
        counts = text.filter(text.hash(0) <= self._ceiling).value_counts().cast({"count": pl.Int64})
        if self._counts is not None:
            counts = pl.concat([self._counts, counts]).group_by("value").sum()
        counts = counts.with_columns(pl.col("value") + "")  # a copy, which lets go of the batch
        if len(counts) > max(_TALLY, 2 * limits.MAX_CLASSES):
            counts = counts.bottom_k(max(_TALLY, limits.MAX_CLASSES + 2), by=pl.col("value").hash(0))
            self._ceiling = counts["value"].hash(0).max()  # type: ignore[assignment]
        self._counts = counts

    @property
    def varies(self) -> bool:
        return self._counts is not None and len(self._counts) > 1

    @property
    def recurs(self) -> bool:
        filled = None if self._counts is None else self._counts.drop_nulls()
        return filled is not None and len(filled) <= 0.95 * filled["count"].sum()

    def cells(self) -> pl.Series:
        """A column in which the values recur as they do in the table, up to a point."""
        assert self._counts is not None
        counts = self._counts.sort("value")
        repeats = np.minimum(counts["count"].to_numpy(), max(10, _SAMPLE_ROWS // len(counts)))
        text = counts["value"].gather(np.repeat(np.arange(len(counts)), repeats)).alias("")
        if self._dtype == pl.Boolean:
            return text == "true"
        return text.cast(self._dtype, strict=False) if self._dtype is not None and self._dtype.is_numeric() else text
