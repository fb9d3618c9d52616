"""From a training table to its schema: `load` in memory, and `infer_schema_streaming` in bounded memory.

Both take the same steps:

1. Infer each feature column's kind on a sample of the rows.
2. Infer again, on more rows, for the columns that a sample cannot settle.
3. Infer the task and the classes, from every distinct label.
4. Refuse a last row of totals, and give the notices.
"""

import dataclasses
from collections.abc import Sequence

import polars as pl

from broadloom.errors import BroadloomError, notice
from broadloom.tables.inference import kinds
from broadloom.tables.inference.column_stats import ColumnStats, TableStats
from broadloom.tables.inference.name_hints import hint_in
from broadloom.tables.inference.target import infer_target
from broadloom.tables.inference.totals import refuse_totals
from broadloom.tables.inference.training_rows import RowsInMemory, StreamedRows, TrainingRows, no_rows_error
from broadloom.tables.io import nested
from broadloom.tables.io.fragment import BATCH_BYTES, Batch, concat_batches
from broadloom.tables.parse import series
from broadloom.tables.reading import FrameReader
from broadloom.tables.request import Hint, Request
from broadloom.tables.schema import IGNORED, SERVES_AS, Field, Kind, Schema
from broadloom.tables.table import Table

_LOAD_BYTES = 30 << 20  # from 32 MiB on, the allocator maps fresh pages for every block


def load(table: Table, request: Request) -> tuple[Schema, pl.DataFrame]:
    """Read a table into memory, infer what its columns mean, and parse them.

    Args:
        table: The training rows, from `open_table`.
        request: The target, and whatever else the user declares about the columns.

    Returns:
        The schema, and a Polars frame of all the rows as `read` gives them. It has a column for each field, named like
        `number:area`. With a target it has the column `label`: the target's number, or the index of its class.

    Raises:
        BroadloomError: If a column cannot be read without a guess, such as dates that may be day-first or month-first.

    Example:
        >>> from broadloom import tables
        >>> rows = {"id": [1, 2, 3], "area": ["1,200.5", "80", "n/a"], "sold": ["yes", "no", "yes"]}
        >>> schema, frame = tables.load(tables.open_table(rows), tables.Request(target="sold"))
        >>> schema.left_out, schema.target.classes
        ({'id': 'identifier'}, ('no', 'yes'))
        >>> frame["number:area"].to_list(), frame["label"].to_list()
        ([1200.5, 80.0, nan], [1.0, 0.0, 1.0])
    """
    request = _resolved(table, request)
    rows = _read_all(table, request)
    training_rows = RowsInMemory(rows)
    inference = _Inference(table, request, training_rows)
    # Text that was parsed straight to floats has lost its leading zeros, which matter if it turns out to be codes.
    not_numbers = {field.name for field in inference.features().fields if field.kind != "number"}
    parsed_too_soon = [name for name, column in rows.columns.items() if name in not_numbers and column.dtype.is_float()]
    if parsed_too_soon and not table.typed:
        rows = _reread_as_text(table, rows, parsed_too_soon)
        inference.infer_again({name: rows.columns[name] for name in parsed_too_soon})
    return _parse_all(table, inference.finish(), dataclasses.replace(rows, canonical=training_rows.canonical))


def infer_schema_streaming(table: Table, request: Request, *, batch_bytes: int = BATCH_BYTES) -> Schema:
    """Infer what a table's columns mean as `load` does, without holding the table in memory.

    Args:
        table: The training rows, from `open_table`.
        request: The target, and whatever else the user declares about the columns.
        batch_bytes: Roughly how much to read at a time.

    Returns:
        The schema, for `read`. Its `had_missing` comes from a sample; `Schema.with_missing` can complete it.

    Example:
        >>> from broadloom import tables
        >>> pl.DataFrame({"area": [52.5, 80.0], "city": ["Lyon", "Nice"]}).write_csv("flats.csv")
        >>> schema = tables.infer_schema_streaming(tables.open_table("flats.csv"), tables.Request())
        >>> [field.key for field in schema.fields]
        ['number:area', 'category:city']
    """
    request = _resolved(table, request)
    return _Inference(table, request, StreamedRows(table, _names_to_read(table, request), batch_bytes)).finish()


@dataclasses.dataclass(frozen=True)
class _Outcome:
    """What was decided about one feature column."""

    fields: list[Field]
    left_out: str | None
    """Why inference leaves it out, if it does. It may still have the fields that the request needs."""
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
        self._infer([column for name, column in self._stats.columns.items() if name not in roles])
        fuller = rows.second_look(self.features(), request.target)
        self._labels: ColumnStats | None = None
        if request.target is not None:
            self._labels = self._stats.column(request.target, fuller.pop(request.target))
        self.infer_again(fuller)

    def infer_again(self, columns: dict[str, pl.Series]) -> None:
        """Replace the decisions about some feature columns by those on these cells."""
        self._infer([self._stats.column(name, raw) for name, raw in columns.items()])

    def _infer(self, columns: Sequence[ColumnStats]) -> None:
        needs: dict[str, list[Kind]] = {}
        for name, kind in self._request.needs:
            needs.setdefault(name, []).append(kind)
        height = max((len(column.raw) for column in columns), default=0)
        outcomes = series.map_columns(lambda column: _outcome(column, needs.get(column.name, [])), columns, height)
        self._outcomes |= {column.name: outcome for column, outcome in zip(columns, outcomes, strict=True)}

    def features(self) -> Schema:
        """The schema of the features, as they have been decided so far."""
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
        schema = self.features()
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
    """A column's inferred fields, and those that are needed besides."""
    decision = kinds.infer_kind(column)
    fields, left_out = ([], decision) if isinstance(decision, str) else (decision, None)
    for kind in needs:
        accepted = SERVES_AS.get(kind, (kind,))
        if any(field.kind in accepted for field in fields):
            continue
        is_list = column.raw.dtype == pl.List or (kind == "number" and any("|" in text for text in column.sample))
        field = kinds.field_for(column, "list" if is_list and "list" in accepted else kind, "asked for")
        fields.append(dataclasses.replace(field, inferred=False))
    return _Outcome(fields, left_out, column.notices)


def _weight_field(column: ColumnStats) -> Field:
    """Only how the numbers are written. No weight is a sentinel."""
    return Field(
        column.name,
        "number",
        declared=column.hint.decimal is not None,
        decimal=column.decimal,
        grouping_points=column.decimal == ",",
        whole=column.is_whole,
    )


def _resolved(table: Table, request: Request) -> Request:
    """The request with each column's name as the table has it."""
    if not table.names:
        raise no_rows_error(table)
    target = None if request.target is None else table.find(str(request.target))
    weight = None if request.weight is None else table.find(str(request.weight))
    hints: dict[str, Hint] = {}
    for name, hint in request.hints.items():
        within = [] if table.has(name) else nested.inside(table.names, {name})  # a hint for a whole object
        hints |= dict.fromkeys(within or [table.find(name)], hint)
    needs = tuple(dict.fromkeys((table.find(name), kind) for name, kind in request.needs))
    resolved = dataclasses.replace(request, target=target, weight=weight, hints=hints, needs=needs)
    _check_roles(resolved)
    return resolved


def _check_roles(request: Request) -> None:
    """Refuse a column that is given two roles."""
    target, weight = request.target, request.weight
    if target is not None and target == weight:
        raise BroadloomError(f"Column {target!r} is both the target and the weight. Choose another weight column.")
    clash = next((name for name, _ in request.needs if name in (target, weight)), None)
    if clash is not None:
        role = "target" if clash == target else "weight"
        raise BroadloomError(f"Column {clash!r} is the {role}, so it cannot be a feature or split the rows too.")
    if target is not None and request.hint(target).kind == "ignore":
        raise BroadloomError(f"Column {target!r} is the target, so it cannot be ignored. Drop one of the two options.")


def _names_to_read(table: Table, request: Request) -> list[str]:
    ignored = {name for name, hint in request.hints.items() if hint.kind == "ignore"}
    ignored -= {request.weight, *(name for name, _ in request.needs)}
    return [name for name in table.names if name not in ignored]


def _read_all(table: Table, request: Request) -> Batch:
    names = _names_to_read(table, request)
    numbers = {name for name in names if _is_likely_numbers(name, request)}
    batches = list(table.batches(names, numbers, _LOAD_BYTES))
    if not batches:
        raise no_rows_error(table)
    partly_floats = [name for name in names if len({batch.columns[name].dtype for batch in batches}) > 1]
    rows = concat_batches(batches)
    return _reread_as_text(table, rows, partly_floats) if partly_floats and not table.typed else rows


def _is_likely_numbers(name: str, request: Request) -> bool:
    """Whether a column may be parsed straight to floats, which is quicker but must be undone if it holds codes."""
    hint = request.hint(name)
    if name == request.target:
        return hint_in(name) != "code" and hint.decimal is None
    needed_otherwise = any(needed == name and kind != "number" for needed, kind in request.needs)
    declared_otherwise = hint.implied_kind not in (None, "number") or hint.decimal is not None
    return not needed_otherwise and not declared_otherwise and hint_in(name) not in ("code", "group")


def _reread_as_text(table: Table, rows: Batch, names: Sequence[str]) -> Batch:
    """Read some columns again, as they are written."""
    written = concat_batches(list(table.quiet.batches(names)))
    return dataclasses.replace(rows, columns={**rows.columns, **written.columns})


def _parse_all(table: Table, schema: Schema, rows: Batch) -> tuple[Schema, pl.DataFrame]:
    """Cast the rows, and record in the schema exactly which fields have missing values."""
    # The reader counts missing values only in the fields that claim to have none.
    fields = tuple(
        field if field.kind in ("text", "list") else dataclasses.replace(field, had_missing=False)
        for field in schema.fields
    )
    schema = dataclasses.replace(schema, fields=fields)
    reader = FrameReader(schema, with_labels=True, with_weights=schema.weight is not None)
    # A sample may have missed the few dates that need an order of day and month.
    unordered = [field for field in fields if field.kind == "date" and not field.order]
    reader.begin(dataclasses.replace(table, independent_rows=False), adaptable=unordered)
    frame = reader(rows)
    reader.report()
    return schema.with_missing(reader.new_missing), frame
