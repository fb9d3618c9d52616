"""Opening the training table, and deciding what its columns mean. It is held in memory if it fits."""

from dataclasses import replace

import polars as pl

from broadloom import tables
from broadloom.host import forks
from broadloom.host.threads import batch_bytes
from broadloom.options import Options
from broadloom.training.memory import memory_for
from broadloom.training.rows.shards import Shard
from broadloom.training.rows.split import time_field

_BYTES_PER_BYTE_READ = 3
"""A table in memory is held as it was read, typed, and encoded."""
_PEEK_BYTES = 1 << 16
"""Enough of a time column to tell dates from numbers."""


def open_rows(data: tables.Source, options: Options, like: tables.Schema | None = None) -> tables.Table:
    """The training table, or the sample of it that the options ask for. `like` gives an earlier table's file layout."""
    forks.require("polars")
    table = tables.open_table(
        data,
        like=like,
        names=options.names,
        skip_rows=options.skip_rows,
        encoding=options.encoding,
        sheet=options.sheet,
    )
    return table.sample(options.sample, options.seed) if options.sample else table


def fits_in_memory(table: tables.Table, options: Options) -> bool:
    return _BYTES_PER_BYTE_READ * table.estimated_bytes <= memory_for(options)


def infer_shard(table: tables.Table, request: tables.Request, options: Options, streamed: bool) -> Shard:
    """The whole table with an inferred schema, which includes the fields that the split needs."""
    if options.group_column:
        request = replace(request, needs=(*request.needs, (options.group_column, "category")))
    shard = _inferred(table, request, options, streamed)
    if options.time_column and not time_field(shard.schema, table.find(options.time_column)):
        needed = options.time_column, _time_kind(table, options.time_column)
        shard = _inferred(table.quiet, replace(request, needs=(*request.needs, needed)), options, streamed)
    return shard


def shard_like(schema: tables.Schema, table: tables.Table, options: Options, streamed: bool) -> Shard:
    """The whole table, read with an earlier schema plus the columns that split or weigh the rows."""
    weight = table.find(options.weight) if options.weight else schema.weight
    layout = replace(schema.layout, encoding=table.layout.encoding, sheet=table.layout.sheet)
    schema = replace(schema, weight=weight if weight and table.has(weight) else None, layout=layout)

    split_column = options.time_column or options.group_column
    if split_column:
        inferred = infer_shard(table.quiet, tables.Request(), options, streamed=True).schema
        known = {field.key for field in schema.fields}
        added = [
            field for field in inferred.fields if field.name == table.find(split_column) and field.key not in known
        ]
        schema = replace(schema, fields=(*schema.fields, *(replace(field, inferred=False) for field in added)))

    frames = [] if streamed else list(tables.read(table, schema, labels=True, note_new_missing=False))
    return Shard(pl.concat(frames) if frames else table, schema, memory_for(options), options.seed)


def reads_alike(saved: tables.Schema, inferred: tables.Schema) -> bool:
    """Whether inference still reads the saved columns as it did. A saved schema holds fewer rare values."""

    def without_rare_values(schema: tables.Schema) -> set[tables.Field]:
        return {
            replace(field, canonical_forms=(), unparsable_digests=(), unparsable_fraction=0.0, had_missing=True)
            for field in schema.fields
        }

    return saved.target == inferred.target and without_rare_values(saved) <= without_rare_values(inferred)


def _inferred(table: tables.Table, request: tables.Request, options: Options, streamed: bool) -> Shard:
    memory = memory_for(options)
    if streamed:
        schema = tables.infer_schema_streaming(table, request, batch_bytes=batch_bytes(memory))
        return Shard(table, schema, memory, options.seed)
    schema, frame = tables.load(table, request)
    return Shard(frame, schema, memory, options.seed)


def _time_kind(table: tables.Table, name: str) -> tables.Kind:
    """How to read a time column that inference took for neither dates nor numbers, such as a counter."""
    first_batch = next(table.quiet.batches([name], (), _PEEK_BYTES))
    values = first_batch.columns[name].drop_nulls()
    are_numbers = not values.dtype.is_temporal() and not values.cast(pl.Float64, strict=False).has_nulls()
    return "number" if are_numbers else "date"
