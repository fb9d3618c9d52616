"""Opening the training rows, in memory or streamed, and choosing how to split them."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from broadloom import tables
from broadloom.columns import DatasetStats
from broadloom.columns.copies import CopyFinder
from broadloom.errors import BroadloomError, notice
from broadloom.host import forks, resources
from broadloom.host.threads import batch_bytes
from broadloom.options import Options
from broadloom.training import split as splits
from broadloom.training.shards import Share, Survey
from broadloom.training.split import FOLDS, VALID_ROWS, Split

_TOO_FEW_TO_SPLIT = 24
_REFIT_ROWS = 10_000
"""Up to this many rows, the validation rows are too precious not to learn from."""


def memory_for(options: Options) -> int:
    """The bytes that rows may take: as the option says, or half of what the machine or container has."""
    if options.memory_limit:
        return options.memory_limit
    return resources.memory() // 2


def open_rows(data: tables.Source, options: Options, like: tables.Schema | None = None) -> tables.Table:
    forks.require("polars")
    layout = {name: getattr(options, name) for name in ("names", "skip_rows", "encoding", "sheet")}
    table = tables.open_table(data, like=like, **layout)
    return table.sample(options.sample, options.seed) if options.sample else table


def fits_in_memory(table: tables.Table, options: Options) -> bool:
    return 3 * table.estimated_bytes <= memory_for(options)


def read_share(table: tables.Table, request: tables.Request, options: Options, streamed: bool) -> Share:
    """Decide what the columns mean, with the readings that the split needs."""
    memory = memory_for(options)
    if options.group_column:
        request = replace(request, needs=(*request.needs, (options.group_column, "category")))
    source: tables.Table | pl.DataFrame = table
    if streamed:
        schema = tables.infer_schema_streaming(table, request, batch_bytes=batch_bytes(memory))
    else:
        schema, source = tables.load(table, request)
    if options.time_column and not time_field(schema, table.find(options.time_column)):
        first = next(table.quiet.batches([options.time_column], (), 1 << 16)).columns[options.time_column].drop_nulls()
        numbers = not first.dtype.is_temporal() and not first.cast(pl.Float64, strict=False).has_nulls()
        kind: tables.Kind = "number" if numbers else "date"
        request = replace(request, needs=(*request.needs, (options.time_column, kind)))
        return read_share(table.quiet, request, replace(options, time_column=None), streamed)
    return Share(source, schema, memory, options.seed)


def read_share_as(schema: tables.Schema, table: tables.Table, options: Options, streamed: bool) -> Share:
    """Read a table as an earlier model's was, adding the columns that split or weigh the rows."""
    weight = table.find(options.weight) if options.weight else schema.weight
    layout = replace(schema.layout, encoding=table.layout.encoding, sheet=table.layout.sheet)
    schema = replace(schema, weight=weight if weight and table.has(weight) else None, layout=layout)
    if named := options.time_column or options.group_column:
        fields = read_share(table.quiet, tables.Request(), options, True).schema.fields
        known = {field.key for field in schema.fields}
        added = (field for field in fields if field.name == table.find(named) and field.key not in known)
        schema = replace(schema, fields=(*schema.fields, *(replace(field, inferred=False) for field in added)))
    frames = [] if streamed else list(tables.read(table, schema, labels=True, note_new_missing=False))
    return Share(pl.concat(frames) if frames else table, schema, memory_for(options), options.seed)


def time_field(schema: tables.Schema, name: str) -> tables.Field | None:
    readings = {field.kind: field for field in schema.fields if field.name.lower() == name.lower()}
    return readings.get("date") or readings.get("number")


def first_split(share: Share, copies: CopyFinder, bagged: bool) -> Split:
    """The random split that the first pass uses. A large table holds out a smaller share."""
    source = share.source
    rows = source.estimated_bytes // (20 * len(source.names)) if share.streamed else source.height
    return Split(copies, share.seed, FOLDS if bagged else int(np.clip(rows // VALID_ROWS, FOLDS, 1000)))


@dataclass(frozen=True)
class Intake:
    split: Split
    stats: DatasetStats
    """Of the rows that the saved model learns from."""
    everything: DatasetStats
    refits: bool
    table_rows: int
    """How many rows of the table are used."""


def settle(survey: Survey | None, random: Split, options: Options, origin: str, bagged: bool) -> Intake:
    """Choose the split, now that the rows of the table `origin` have been seen."""
    if survey and survey.counts.weightless and not survey.counts.used:
        raise BroadloomError(f"Every row has weight 0 in {survey.kept.schema.weight!r}. Give some rows weight.")
    if survey is None or survey.rows < 2:
        raise BroadloomError(f"{origin} has fewer than two rows with a value of {options.target!r}. Give more rows.")
    if survey.counts.unlabelled:
        notice(f"Left out {survey.counts.unlabelled:,} rows without a value of {options.target!r}.")
    everything = survey.kept.merge(survey.held)
    split = _folds(everything, survey.head, random, options)
    if split.field:
        sample = split.placed(everything.sample, np.random.default_rng(0))
        everything = replace(everything, sample=sample, by_time=split.kind == "time", by_group=split.kind == "group")
    if options.valid is not None:
        split = replace(split, validation="given")
    elif options.split == "none" or (split.kind == "random" and everything.distinct < _TOO_FEW_TO_SPLIT):
        split = replace(split, validation="none")
    validates = split.validation == "folds"
    refits = validates and (split.kind != "random" or everything.distinct <= _REFIT_ROWS)
    holds_out = validates and not refits and not bagged
    return Intake(split, survey.kept if holds_out else everything, everything, refits, survey.counts.used)


def _folds(stats: DatasetStats, head: pl.DataFrame, random: Split, options: Options) -> Split:
    """Target statistics follow the folds too, so a time column counts even where other rows, or none, validate."""
    schema = stats.schema
    if options.group_column:
        return splits.by_group(random, schema.field(options.group_column, "category"), stats)
    if options.time_column and options.split != "random":
        field = time_field(schema, schema.field(options.time_column).name)
        assert field is not None
        return splits.by_time(random, field, stats)
    is_open = options.valid is None and options.split is None and stats.distinct >= _TOO_FEW_TO_SPLIT
    if is_open and (field := splits.ordering_date(stats, head)):
        notice(
            f"The rows come in order of {field.name!r}, so the latest ones validate. `--split random` overrides that."
        )
        return splits.by_time(random, field, stats)
    return random
