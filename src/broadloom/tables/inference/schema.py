"""From a training table to its schema: `load` in memory, and `survey` in bounded memory. Both decide alike."""

import dataclasses
from collections.abc import Sequence

import polars as pl

from broadloom.errors import BroadloomError, notice
from broadloom.tables.inference import kinds
from broadloom.tables.inference.name_hints import hint_in
from broadloom.tables.inference.rows import RowsInMemory, StreamedRows, TrainingRows, no_rows
from broadloom.tables.inference.stats import ColumnStats, TableStats
from broadloom.tables.inference.target import infer_target
from broadloom.tables.inference.totals import refuse_totals
from broadloom.tables.io import nested
from broadloom.tables.io.fragment import BATCH_BYTES, Batch, concat_batches
from broadloom.tables.parse import series
from broadloom.tables.reading import FrameReader
from broadloom.tables.request import Hint, Request
from broadloom.tables.schema import IGNORED, SERVES_AS, Field, Kind, Schema
from broadloom.tables.table import Table

_LOAD_BYTES = 30 << 20  # from 32 MiB on, the allocator maps fresh pages for every block


def load(table: Table, request: Request) -> tuple[Schema, pl.DataFrame]:
    """Read a table into memory, and decide what its columns mean.

    Args:
        table: The training rows.
        request: What the user said about them.

    Returns:
        The schema, and all the rows as `read` would type them, with their labels.
    """
    request = _resolved(table, request)
    rows = _read_all(table, request)
    source = RowsInMemory(rows)
    inference = _Inference(table, request, source)
    # Floats forget how they were written, which matters if they turn out to be codes.
    not_numbers = {field.name for field in inference.schema().fields if field.kind != "number"}
    coded = [name for name, column in rows.columns.items() if name in not_numbers and column.dtype.is_float()]
    if coded and not table.typed:
        rows = _with_text(table, rows, coded)
        inference.decide({name: rows.columns[name] for name in coded})
    return _typed(table, inference.finish(), dataclasses.replace(rows, canonical=source.canonical))


def infer_schema_streaming(table: Table, request: Request, *, batch_bytes: int = BATCH_BYTES) -> Schema:
    """Decide what a table's columns mean, without holding it in memory.

    Args:
        table: The training rows.
        request: What the user said about them.
        batch_bytes: Roughly how much to read at a time.
    """
    request = _resolved(table, request)
    return _Inference(table, request, StreamedRows(table, _wanted(table, request), batch_bytes)).finish()


@dataclasses.dataclass(frozen=True)
class _Outcome:
    """What was decided about one feature column."""

    fields: list[Field]
    left_out: str | None
    notices: list[str]


class _Inference:
    """Decides on a sample, and again on fuller cells for each column that the sample cannot settle."""

    def __init__(self, table: Table, request: Request, rows: TrainingRows) -> None:
        self._table = table
        self._request = request
        self._rows = rows
        self._stats = TableStats(table, request, rows.sample)
        self._outcomes: dict[str, _Outcome] = {}
        roles = (request.target, request.weight)
        self._decide([column for name, column in self._stats.columns.items() if name not in roles])
        fuller = rows.unsettled(self.schema(), request.target)
        self._labels = (
            None if request.target is None else self._stats.column(request.target, fuller.pop(request.target))
        )
        self.decide(fuller)

    def decide(self, columns: dict[str, pl.Series]) -> None:
        """Decide again on these cells of some feature columns."""
        self._decide([self._stats.column(name, raw) for name, raw in columns.items()])

    def _decide(self, columns: Sequence[ColumnStats]) -> None:
        needs: dict[str, list[Kind]] = {}
        for name, kind in self._request.needs:
            needs.setdefault(name, []).append(kind)
        height = max((len(column.raw) for column in columns), default=0)
        outcomes = series.map_columns(lambda column: _outcome(column, needs.get(column.name, [])), columns, height)
        self._outcomes |= {column.name: outcome for column, outcome in zip(columns, outcomes, strict=True)}

    def schema(self) -> Schema:
        """The features as they have been decided so far."""
        fields: list[Field] = []
        left_out = {}
        for name in self._table.names:
            if outcome := self._outcomes.get(name):
                fields += outcome.fields
                if outcome.left_out:
                    left_out[name] = outcome.left_out
            elif name not in (self._request.target, self._request.weight):
                left_out[name] = IGNORED
        return Schema(tuple(fields), left_out, weight=self._request.weight, layout=self._table.layout)

    def finish(self) -> Schema:
        """The whole schema. The notices about it are given now."""
        schema = self.schema()
        notices = [message for outcome in self._outcomes.values() for message in outcome.notices]
        if self._labels is not None:
            schema = dataclasses.replace(schema, target=infer_target(self._labels, self._request))
            notices += self._labels.notices
        if schema.weight is not None:
            schema = dataclasses.replace(schema, weight_field=_weight_field(self._stats.columns[schema.weight]))
        refuse_totals(schema, self._rows)
        for message in dict.fromkeys(notices):
            notice(message)
        return schema


def _outcome(column: ColumnStats, needs: Sequence[Kind]) -> _Outcome:
    """A column's inferred readings, and those that are needed besides."""
    decision = kinds.decide(column)
    fields = [] if isinstance(decision, str) else decision
    for kind in needs:
        accepted = SERVES_AS.get(kind, (kind,))
        if not any(field.kind in accepted for field in fields):
            is_list = column.raw.dtype == pl.List or (kind == "number" and any("|" in text for text in column.sample))
            field = kinds.field_for(column, "list" if is_list and "list" in accepted else kind, "asked for")
            fields.append(dataclasses.replace(field, inferred=False))
    return _Outcome(fields, decision if isinstance(decision, str) else None, column.notices)


def _weight_field(column: ColumnStats) -> Field:
    """Only how the numbers are written. No weight is a marker."""
    return Field(
        column.name,
        "number",
        declared=column.hint.decimal is not None,
        decimal=column.decimal,
        grouping_points=column.decimal == ",",
        whole=column.is_whole,
    )


def _resolved(table: Table, request: Request) -> Request:
    """The request with the table's own spelling of each name."""
    if not table.names:
        raise no_rows(table)
    target, weight = (None if name is None else table.find(str(name)) for name in (request.target, request.weight))
    hints: dict[str, Hint] = {}
    for name, hint in request.hints.items():
        within = [] if table.has(name) else nested.inside(table.names, {name})  # a hint for a whole object
        hints |= dict.fromkeys(within or [table.find(name)], hint)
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


def _read_all(table: Table, request: Request) -> Batch:
    names = _wanted(table, request)
    numbers = {name for name in names if _is_likely_numbers(name, request)}
    batches = list(table.batches(names, numbers, _LOAD_BYTES))
    if not batches:
        raise no_rows(table)
    partly_floats = [name for name in names if len({batch.columns[name].dtype for batch in batches}) > 1]
    return _with_text(table, concat_batches(batches), [] if table.typed else partly_floats)


def _is_likely_numbers(name: str, request: Request) -> bool:
    """Whether a column may be parsed straight to floats, which is quicker but must be undone if it holds codes."""
    hint = request.hint(name)
    if name == request.target:
        return hint_in(name) != "code" and hint.decimal is None
    needed_otherwise = any(needed == name and kind != "number" for needed, kind in request.needs)
    declared_otherwise = hint.implied_kind not in (None, "number") or hint.decimal is not None
    return not needed_otherwise and not declared_otherwise and hint_in(name) not in ("code", "group")


def _with_text(table: Table, rows: Batch, names: Sequence[str]) -> Batch:
    """Read some columns again, as they are written."""
    if not names:
        return rows
    written = concat_batches(list(table.quiet.batches(names)))
    return dataclasses.replace(rows, columns={**rows.columns, **written.columns})


def _typed(table: Table, schema: Schema, rows: Batch) -> tuple[Schema, pl.DataFrame]:
    """Cast the rows, and note in the schema exactly which fields have blanks."""
    uncounted = tuple(
        f if f.kind in ("text", "list") else dataclasses.replace(f, had_missing=False) for f in schema.fields
    )
    reader = FrameReader(dataclasses.replace(schema, fields=uncounted), True, schema.weight is not None)
    # A sample may have missed the few dates that need an order of day and month.
    unordered = [field for field in uncounted if field.kind == "date" and not field.order]
    reader.begin(dataclasses.replace(table, independent_rows=False), unordered)
    frame = reader(rows)
    reader.report()
    return dataclasses.replace(schema, fields=uncounted).with_missing(reader.note_new_missing), frame
