"""From a table and options to a trained model."""

import math
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from broadloom import tables
from broadloom.columns import Summary, Vocabulary, request_for
from broadloom.errors import BroadloomError, notice
from broadloom.evaluation import Tally
from broadloom.models import Architecture, architecture_of
from broadloom.options import Options
from broadloom.predictor import Predictor
from broadloom.spec import request_of
from broadloom.tables import LABEL
from broadloom.trained import Record, Trained
from broadloom.training import ensemble, intake  # noqa: F401 (`ensemble` registers its plan)
from broadloom.training.checkpoints import Checkpoint
from broadloom.training.identity import identity
from broadloom.training.layout import FOLD, Packer, RowLayout
from broadloom.training.plans import Outcome, plan
from broadloom.training.scoring import labels_and_weights
from broadloom.training.session import Session
from broadloom.training.split import VALID_ROWS, Split
from broadloom.training.supply import Supply
from broadloom.training.warm import WarmStart
from broadloom.training.watch import Watch

_TIME_FOR_TRAINING = 0.94
"""The share of a time limit; the rest is for the last validation and for saving."""


@dataclass(frozen=True)
class Fitted:
    """A model, with what its training knew and its file will not hold."""

    model: Trained
    summary: Summary
    held_out: list[tuple[dict[str, np.ndarray], np.ndarray, np.ndarray, np.ndarray]]
    """Validation rows: their encoding, answers from members that never trained on them, labels and weights."""


def fit(data: tables.Source, options: Options, started: float) -> Fitted:
    """`started` is when the user's call began, by `time.time()`."""
    architecture: Architecture
    if options.warm_start is None:
        architecture = architecture_of(options.model).configured(options)
    else:
        architecture, options = WarmStart.of(options)
    if options.target is None:
        raise BroadloomError("No target was given. Name the column to predict with `target`.")
    with ExitStack() as stack:
        table, schema, random, supply = _open(data, architecture, options, stack)
        checkpoint = stack.enter_context(
            Checkpoint(options.checkpoint_dir, identity(data, table, options, supply.reading))
        )
        assert schema.target is not None
        if options.threshold is not None and schema.target.task != "binary":
            raise BroadloomError(f"threshold needs a binary target, and {schema.target.name!r} is not one. Drop it.")
        survey = supply.survey(random, _counted(architecture, schema, options), not architecture.bagged)
        taken = intake.settle(survey, random, options, table, architecture.bagged)
        summary, split = taken.summary, taken.split
        del survey

        objective = architecture.objective(summary, options)
        design = architecture.design(summary, objective)
        encoder = architecture.encoder(design, summary, objective)
        checkpoint.settle(encoder)
        used = encoder.narrow(schema)
        given = _validation_rows(options, used, split.folds)
        layout = RowLayout.of(encoder, taken.everything, *([] if given is None else [Summary.of(used, given, ())]))
        packer = Packer(encoder, layout, objective, summary.weight / summary.rows)
        supply.encode(schema.only({split.key, *(field.key for field in used.fields)}), split, packer, taken.rows)

        deadline = started + _TIME_FOR_TRAINING * options.time_limit if options.time_limit else math.inf
        encoded = None if given is None else np.concatenate([packer(piece) for piece in packer.slices(given)])
        watch = stack.enter_context(Watch(options))
        session = Session(
            options, summary, taken.rows, split, taken.refits, packer, supply, encoded, deadline, checkpoint, watch
        )
        outcome = plan(architecture, design, session)
    if watch.interrupted:
        notice("Training was interrupted. This is the best model so far.")
    saved = encoder.publishable(used, summary).with_blanks(taken.everything.blanks)
    return _finish(architecture.name, saved, session, outcome)


def _open(
    data: Any, architecture: Architecture, options: Options, stack: ExitStack
) -> tuple[tables.Table, tables.Schema, Split, Supply]:
    """Decide what the columns mean, and where the rows will be kept."""
    like = architecture.previous.schema if isinstance(architecture, WarmStart) else None
    partitioned = data if hasattr(data, "npartitions") else None
    if partitioned is not None and options.cluster is None:
        raise BroadloomError("A Dask DataFrame trains on a cluster. Give `cluster`, or call its compute() first.")
    if options.cluster is not None:
        from broadloom.training import cluster, workers

        team = stack.enter_context(workers.Workers(options.cluster))
        data = (
            cluster.absolute(data) if partitioned is None else cluster.deciding_rows(partitioned, options, team.client)
        )
    table = intake.open_rows(data, options, like)
    streamed = options.cluster is not None or not intake.fits_in_memory(table, options)
    if like:
        share = intake.read_share_as(like, table, options, streamed)
    else:
        share = intake.read_share(table, request_for(architecture.declared, request_of(options)), options, streamed)
    if options.cluster is None:
        supply = Supply(share)
    else:
        supply = cluster.ClusterSupply(share, table, None if options.sample else partitioned, team, options)
    stack.callback(supply.close)
    return table, share.schema, intake.first_split(share, architecture.bagged), supply


def _finish(name: str, schema: tables.Schema, session: Session, outcome: Outcome) -> Fitted:
    options, packer = session.options, session.packer
    record = Record(
        model=name,
        rows=session.rows,
        split=session.split.description,
        refitted=outcome.refitted,
        history=tuple(outcome.history),
        epoch=outcome.epoch,
        batch_size=outcome.batch_size,
        optimizers=outcome.optimizers,
        options=options.plain(),
        choices=outcome.choices,
        signal=session.watch.signal,
    )
    predictor = Predictor(packer.encoder, packer.objective, outcome.members, outcome.temperature, outcome.doubt)
    model = Trained(schema, predictor, record, options.threshold)
    tally, held_out = Tally(packer.objective, options.threshold), []
    for rows, answers in outcome.held_out:
        labels, weights = labels_and_weights(rows)
        held_out.append((packer.layout.unpack(rows), answers, packer.objective.unscale(labels), weights))
        tally.update(*held_out[-1][1:])
    if tally.rows:
        evaluation = model.evaluation(tally, session.split.description, schema.weight is not None)
        model = replace(model, record=replace(record, validation=asdict(evaluation)))
    return Fitted(model, session.summary, held_out)


def _counted(architecture: Architecture, schema: tables.Schema, options: Options) -> set[str]:
    """The fields whose categories need counting: hashed ones do not."""
    if architecture.chooses:
        return {field.key for field in schema.fields if field.kind in ("category", "list", "text")}
    learnt = [part for column in architecture.declared for part in column.walk() if isinstance(part, Vocabulary)]
    names = [column.cell.name for column in learnt] + ([options.group_column] if options.group_column else [])
    return {schema.field(name, "category").key for name in names}


def _validation_rows(options: Options, schema: tables.Schema, fold: int) -> pl.DataFrame | None:
    if options.valid is None:
        return None
    table = tables.open_table(options.valid, like=schema)
    rows = table.sample(4 * VALID_ROWS, options.seed) if table.estimated_bytes > 64 << 20 else table
    frames = [frame.filter(frame[LABEL].is_not_nan()) for frame in tables.read(rows, schema, labels=True)]
    if not sum(frame.height for frame in frames):
        raise BroadloomError(
            f"No row of {table.origin} has a value of {options.target!r}. Give labelled rows to validate on."
        )
    return pl.concat(frames).with_columns(pl.lit(float(fold)).alias(FOLD))
