"""Opening the training table: what its columns mean, and whether this machine or a cluster keeps its rows."""

from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from broadloom import tables
from broadloom.columns import request_for
from broadloom.errors import BroadloomError
from broadloom.models import Architecture
from broadloom.options import Options
from broadloom.spec import request_of
from broadloom.training import intake
from broadloom.training.shards import Share
from broadloom.training.strategy import LocalStrategy
from broadloom.training.time_limit import TimeLimit


def open_supply(
    data: Any,
    architecture: Architecture,
    options: Options,
    like: tables.Schema | None,
    time_limit: TimeLimit,
    stack: ExitStack,
) -> tuple[tables.Table, Share, LocalStrategy]:
    """Decide what the columns mean, unless they are to be read `like` earlier ones, and where the rows will be kept."""
    partitioned = data if hasattr(data, "npartitions") else None
    if partitioned is not None and options.cluster is None:
        raise BroadloomError("A Dask DataFrame trains on a cluster. Give `cluster`, or call its compute() first.")
    if options.cluster is not None:
        from broadloom.training.distributed import dask_strategy, workers

        team = stack.enter_context(workers.Workers(options.cluster))
        data = (
            dask_strategy.absolute(data)
            if partitioned is None
            else dask_strategy.deciding_rows(partitioned, options, team.client)
        )
    table = replace(intake.open_rows(data, options, like), between_batches=time_limit.check_reading)
    streamed = options.cluster is not None or not intake.fits_in_memory(table, options)
    if like:
        share = intake.read_share_as(like, table, options, streamed)
    else:
        share = intake.read_share(table, request_for(architecture.declared, request_of(options)), options, streamed)
    assert share.schema.target is not None
    if options.threshold is not None and share.schema.target.task != "binary":
        raise BroadloomError(f"threshold needs a binary target, and {share.schema.target.name!r} is not one. Drop it.")
    if options.cluster is None:
        supply = LocalStrategy(share)
    else:
        supply = dask_strategy.DaskStrategy(share, table, None if options.sample else partitioned, team, options)
    stack.callback(supply.close)
    return table, share, supply


def reads_alike(saved: tables.Schema, inferred: tables.Schema) -> bool:
    """Whether inference still reads the saved columns as it did. A saved schema holds fewer rare values."""

    def readings(schema: tables.Schema) -> set[tables.Field]:
        return {
            replace(field, spellings=(), stray_digests=(), stray_share=0.0, had_missing=True) for field in schema.fields
        }

    return saved.target == inferred.target and readings(saved) <= readings(inferred)
