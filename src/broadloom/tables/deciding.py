"""From a training table to its schema: `load` in memory, `survey` in bounded memory."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from broadloom import limits
from broadloom.errors import BroadloomError
from broadloom.tables import convert, infer, targets
from broadloom.tables.column import Column
from broadloom.tables.names import suggests
from broadloom.tables.parts import BATCH_BYTES, Batch
from broadloom.tables.reading import Reader, has_semicolons
from broadloom.tables.sampling import Tally, no_rows, spread_sample
from broadloom.tables.schema import LABEL, SERVES_AS, Field, Hint, Kind, Request, Schema, Target
from broadloom.tables.table import Table, concat, join
from broadloom.tables.typist import doubtful_comma, has_commas, in_parallel, proven_decimals, unsettled_decimal

_FIRST_LOOK = 30_000
_LOAD_BYTES = 30 << 20  # from 32 MiB on, the allocator maps fresh pages for every block


def load(table: Table, request: Request) -> tuple[Schema, pl.DataFrame]:
    """Read a table, decide what its columns mean, and return all of its rows typed."""
    request = _resolved(table, request)
    names = _wanted(table, request)
    numbers = {name for name in names if _may_be_floats(name, request)}
    batches = list(table.batches(names, numbers, _LOAD_BYTES))
    if not batches:
        raise no_rows(table)
    mixed = [name for name in names if len({batch.columns[name].dtype for batch in batches}) > 1]
    rows = _with_text(table, join(batches), mixed if table.textual else [])
    del batches
    if rows.height > 5 * _FIRST_LOOK:
        schema, rows = _decide_large(table, request, rows)
    else:
        schema = _decide(table, request, rows.columns)
    # Floats forget how they were written, which matters if they turn out to be codes.
    coded = [f.name for f in schema.fields if f.kind != "number" and rows.columns[f.name].dtype.is_float()]
    if table.textual and coded:
        rows = _with_text(table, rows, list(dict.fromkeys(coded)))
        schema = _revised(schema, table, request, {name: rows.columns[name] for name in coded})
    uncounted = tuple(dataclasses.replace(field, had_blanks=False) for field in schema.fields)
    reader = Reader(
        dataclasses.replace(schema, fields=uncounted), table, labels=True, weighted=schema.weight is not None
    )
    typist = reader.typist(table, lambda name: [rows.columns[name]])
    frame = reader(rows, typist)
    reader.report()
    _refuse_totals(schema, frame, rows)
    fields = (dataclasses.replace(f, had_blanks=typist.new_blanks[f.key] > 0) for f in schema.fields)
    return dataclasses.replace(schema, fields=tuple(fields)), frame


def _refuse_totals(schema: Schema, frame: pl.DataFrame, rows: Batch) -> None:
    """A totals row under any label, or none, gives itself away by its sums."""
    keys = {field.name: field.key for field in schema.fields if field.kind == "number"}
    if schema.target and schema.target.task == "regression":
        keys[schema.target.name] = LABEL
    summed: list[str] = []
    terms = 0
    for name, key in keys.items():
        last, above = frame[key][-1], frame[key][:-1]
        if not last > np.fmax.reduce(above.head(1000).to_numpy(), initial=0):
            continue
        if math.isnan(total := above.sum()):
            total = above.drop_nans().sum()
        if (
            math.isclose(last, total, rel_tol=1e-7)
            and last > (above.max() or 0)
            and (n := int((above.drop_nans() > 0).sum())) >= 3
        ):
            summed.append(name)
            terms += n
    if (len(summed) > 1 and 2 * len(summed) >= len(keys)) or (summed and terms >= 20):
        raise BroadloomError(
            f"{rows.place(rows.height - 1)} is a row of totals: in column {summed[0]!r} it holds the sum of the rows "
            "above. Remove it."
        )


def _decide_large(table: Table, request: Request, rows: Batch) -> tuple[Schema, Batch]:
    """Decide on a sample, and again on all rows for each column where the others could change the decision."""
    chosen = np.zeros(rows.height, bool)
    chosen[np.random.default_rng(0).choice(rows.height, _FIRST_LOOK, replace=False)] = True
    mask = pl.Series(chosen)  # gathering would first copy each column into one piece
    picked = in_parallel(lambda column: column.filter(mask).rechunk(), list(rows.columns.values()), rows.height)
    sample = dict(zip(rows.columns, picked, strict=True))
    if request.target is not None:
        labels = rows.columns[request.target]
        is_measure = labels.dtype.is_float() and sample[request.target].n_unique() > limits.MAX_CLASSES
        if not is_measure and not labels.dtype.is_nested():
            sample[request.target] = concat([sample[request.target], convert.unique(labels).sort()])
    schema = _decide(table, request, sample)
    canonical = convert.already_canonical(rows, schema.fields)

    def stands(field: Field) -> bool:
        raw = rows.columns[field.name]
        if field.kind == "category" and raw.dtype == pl.String:
            return field.key in canonical
        if field.kind == "category" and sample[field.name].n_unique() <= 2:
            return False
        return field.kind in ("date", "text") or (field.kind != "list" and raw.dtype != pl.String)

    doubted = {field.name for field in schema.fields if not stands(field)}
    doubted |= {name for name, reason in schema.left_out.items() if reason != infer.IGNORED}
    clean = frozenset(f.key for f in schema.fields if f.name not in doubted and f.key in canonical)
    schema = _revised(schema, table, request, {name: raw for name, raw in rows.columns.items() if name in doubted})
    return schema, dataclasses.replace(rows, canonical=clean)


def survey(table: Table, request: Request, *, batch_bytes: int = BATCH_BYTES) -> Schema:
    """Decide as `load` does, on a sample spread over the table; classes and left-out columns come from all of it."""
    request = _resolved(table, request)
    names = _wanted(table, request)
    sample = spread_sample(table, names, batch_bytes).columns
    schema = _decide(table, dataclasses.replace(request, target=None), _without(sample, request.target))
    doubted = [name for name, reason in schema.left_out.items() if reason != infer.IGNORED]
    target = [] if request.target is None else [request.target]
    tallies = {name: Tally() for name in doubted + target}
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


def _resolved(table: Table, request: Request) -> Request:
    """The request with the table's own spelling of each name."""
    if not table.names:
        raise no_rows(table)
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
        return suggests(name) != "code" and request.hints.get(name, Hint()).decimal is None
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
    columns = {
        name: Column(name, cells, request.hints.get(name, Hint()), table.origin, raw) for name, cells in raw.items()
    }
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
