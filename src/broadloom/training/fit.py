"""A whole training run: from a table and a learner to trained networks and their scores."""

from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

from broadloom import tables
from broadloom.columns import DatasetStats, Encoder, Vocabulary, request_for
from broadloom.errors import BroadloomError, notice
from broadloom.evaluation import Evaluation, RunningEvaluation
from broadloom.options import Options
from broadloom.prediction.predictor import Predictor
from broadloom.spec import request_of
from broadloom.tables import LABEL, WEIGHT
from broadloom.tables.schema import split_key
from broadloom.tasks import HeldOut, task_type
from broadloom.training import validation
from broadloom.training.callbacks import Callbacks, ProgressBar
from broadloom.training.checkpoint import Checkpoint
from broadloom.training.control import RunControl
from broadloom.training.data import OnlyCopiesError
from broadloom.training.fingerprint import run_fingerprint
from broadloom.training.info import TrainingInfo
from broadloom.training.interruption import Interruption, resuming
from broadloom.training.learner import Learner, TrainedMembers
from broadloom.training.memory import memory_for
from broadloom.training.prepare import Setup, encode, set_up
from broadloom.training.rows import source
from broadloom.training.rows.entities import Entities, find_entities
from broadloom.training.rows.given import GivenRows
from broadloom.training.rows.shards import Shard, ShardedTable
from broadloom.training.strategy import LocalStrategy, Strategy
from broadloom.training.time_limit import TimeLimit

_NAMED_COLUMNS = 8
"""More would make a notice too long to read."""


@dataclass(frozen=True)
class TrainingResult:
    """The parts of a model, and what its training knew that its file will not hold."""

    schema: tables.Schema
    predictor: Predictor
    info: TrainingInfo
    stats: DatasetStats
    """Of the rows that it learnt from."""
    held_out: HeldOut | None
    held_out_table: ShardedTable
    """Where the held-out rows are from: the `valid` option's table, or else the training table."""


class _Opened(NamedTuple):
    table: tables.Table
    shard: Shard
    """The whole table, with its schema."""
    strategy: Strategy


def fit(data: tables.Source, learner: Learner, started: float) -> TrainingResult:
    """Train with the learner's options. `started` is when the user's call began, by `time.time()`."""
    options = learner.options
    if options.target is None:
        raise BroadloomError("No target was given. Name the column to predict with `target`.")
    try:
        return resuming(lambda: _fit(data, learner, options, started))
    except OnlyCopiesError:
        notice("Every validation row is also a training row, so some training rows are held out instead.")
    return resuming(lambda: _fit(data, learner, replace(options, valid=None), started))


def _fit(data: tables.Source, learner: Learner, options: Options, started: float) -> TrainingResult:
    with ExitStack() as stack:
        # Open the table, and the checkpoint that belongs to it.
        time_limit = TimeLimit(started, options.time_limit)
        table, shard, strategy = _open(data, learner, options, learner.schema, time_limit, stack)
        fingerprint = run_fingerprint(data, table, options, strategy.reading)
        checkpoint = stack.enter_context(Checkpoint(options.checkpoint_dir, fingerprint))
        if checkpoint.decided("schema"):
            saved_schema = tables.Schema.from_dict(checkpoint.decided("schema"))
            if not source.reads_alike(saved_schema, shard.schema):
                table, shard, strategy = _open(data, learner, options, saved_schema, time_limit, stack)
        time_limit.columns = len(shard.schema.fields)
        control = RunControl(
            time_limit,
            checkpoint,
            Callbacks(options.callbacks),
            stack.enter_context(ProgressBar(options.progress)),
            Interruption(has_checkpoint=options.checkpoint_dir is not None),
        )

        # The first pass.
        setup = set_up(learner, shard, strategy, options, control, table.origin)
        if not checkpoint.continues_with(setup.encoder):
            setup = set_up(learner, shard, strategy, options, control, table.origin)
        schema = setup.model_schema()
        checkpoint.decide("schema", schema.to_dict)
        entities = None
        if _leaves_new_rows_open(options) and _can_train_again(control):
            entities = find_entities(shard, table, setup.rows.all_stats, setup.task)
        del shard  # the typed rows are freed as soon as they are encoded

        # The second pass, and training.
        split, stats = setup.rows.split, setup.rows.learnt_stats
        given = None if options.valid is None else GivenRows.read(options, stats.schema, setup.used_schema, split)
        training_data = encode(setup, strategy, options, given)
        trained = learner.fit_members(setup.network, training_data, control)

        # The scores.
        description = split.describe(trained.validated_folds)
        scores = validation.validate(trained.held_out, training_data, given, options.threshold, description)
        _announce_outcome(scores, setup, control)
        info = _training_info(learner.name, options, setup, trained, control)
        evaluation = scores.evaluation
        if evaluation and entities and not entities.are_new_in_validation(split) and _can_train_again(control):
            evaluation = _with_score_for_new_entities(evaluation, entities, learner, options, setup, control)

    held_out_table = ShardedTable(given.table) if given else ShardedTable(_untimed(table), strategy.shard_count)
    info = replace(info, validation=asdict(evaluation) if evaluation else None)
    return TrainingResult(schema, _predictor(setup, trained), info, stats, trained.held_out, held_out_table)


def _open(
    data: tables.Source,
    learner: Learner,
    options: Options,
    schema: tables.Schema | None,
    time_limit: TimeLimit,
    stack: ExitStack,
) -> _Opened:
    """Decide what the columns mean, unless a `schema` says so, and where the rows will be kept."""
    cluster = None
    if options.cluster is not None:
        from broadloom.training.distributed.dask_strategy import ClusterData, Workers

        cluster = ClusterData(data, stack.enter_context(Workers(options.cluster)), options)
        data = cluster.local_source()
    elif hasattr(data, "npartitions"):
        raise BroadloomError("A Dask DataFrame trains on a cluster. Give `cluster`, or call its compute() first.")

    table = replace(source.open_rows(data, options, schema), between_batches=time_limit.check_reading)
    streamed = cluster is not None or not source.fits_in_memory(table, options)
    if schema:
        shard = source.shard_like(schema, table, options, streamed)
    else:
        shard = source.infer_shard(table, request_for(learner.declared_columns, request_of(options)), options, streamed)
    target = shard.schema.target
    assert target is not None
    if options.threshold is not None:
        task_type(target).check_threshold(target.name)

    strategy = cluster.strategy(shard, table) if cluster else LocalStrategy(shard, options.device)
    stack.callback(strategy.close)
    return _Opened(table, shard, strategy)


def _untimed(table: tables.Table) -> tables.Table:
    """The table for reading after training, when the time limit no longer applies."""
    return replace(table, between_batches=None)


def _predictor(setup: Setup, trained: TrainedMembers) -> Predictor:
    return Predictor(setup.encoder, setup.task, trained.members, trained.temperature, trained.prior_weight)


def _training_info(
    name: str, options: Options, setup: Setup, trained: TrainedMembers, control: RunControl
) -> TrainingInfo:
    split = setup.rows.split
    return TrainingInfo(
        model=name,
        rows=setup.rows.table_rows,
        split=split.describe(trained.validated_folds),
        split_kind=split.kind,
        split_column=split.field.name if split.field else None,
        refitted=trained.refitted,
        history=tuple(trained.history),
        epoch=trained.epoch,
        batch_size=trained.batch_size,
        optimizers=trained.optimizers,
        options=options.plain(),
        choices=trained.choices,
        signal=control.interruption.signal,
    )


def _announce_outcome(scores: validation.Validation, setup: Setup, control: RunControl) -> None:
    """Say what may be wrong with the model, or refuse one that the time limit has left useless."""
    if control.interruption.requested:
        notice("Training was interrupted. This is the best model so far.")
    elif not control.callbacks.stop_requested:
        control.time_limit.check_model(scores.gain)
    if scores.evaluation and not scores.gain:
        notice(validation.no_gain_message(scores.evaluation, setup.task.main_metric))
    mostly_rare = _mostly_rare_columns(setup.encoder, setup.rows.learnt_stats)
    if mostly_rare:
        notice(
            f"Most values of {', '.join(map(repr, mostly_rare[:_NAMED_COLUMNS]))} have fewer than "
            f"{setup.rows.learnt_stats.min_count} distinct rows, so they count as unknown. "
            "`min_count=1` would keep them, and reveal their labels."
        )


def _mostly_rare_columns(encoder: Encoder, stats: DatasetStats) -> list[str]:
    """The categories in which most rows have a value that `min_count` hides."""
    names = {}
    for part in encoder.parts:
        if isinstance(part, Vocabulary) and not part.listed and part.min_count is None and not part.multi:
            rows_by_value = stats.counts(part.ref.key)["count"].to_numpy()
            if rows_by_value[rows_by_value < stats.min_count].sum() > rows_by_value.sum() / 2:
                _, name = split_key(part.ref.key)
                names[part.ref.key] = name
    return list(names.values())


# The score for entities that training has not met.


def _leaves_new_rows_open(options: Options) -> bool:
    """Whether the user has not said what the rows to predict will be like."""
    hints = (options.valid, options.group_column, options.time_column, options.warm_start)
    return all(hint is None for hint in hints) and options.split != "none"


def _can_train_again(control: RunControl) -> bool:
    return not control.interruption.requested and control.time_limit.allows_a_repeat


def _with_score_for_new_entities(
    on_known: Evaluation, entities: Entities, learner: Learner, options: Options, setup: Setup, control: RunControl
) -> Evaluation:
    """Train models alike on some of the entities, and score them on the others."""
    time = setup.rows.split.field
    options = replace(options, time_column=time.name) if time else replace(options, split="random")
    schema = setup.rows.all_stats.schema
    running = RunningEvaluation(setup.task, options.threshold)
    for known, new in entities.splits():
        shard = Shard(known, schema, memory_for(options), options.seed)
        origin = f"a part of the values of {entities.column!r}"
        predictor = _fit_for_scoring(learner, shard, options, control.for_scoring_only(), origin)
        if control.interruption.requested:
            return on_known
        weights = new[WEIGHT].to_numpy() if WEIGHT in new.columns else None
        running.update(predictor.outputs_of_frame(new), new[LABEL].to_numpy(), weights)
        if not _can_train_again(control):
            break
    on_new = running.result(f"new values of {entities.column}", schema.weight)
    return validation.with_new_entities(on_known, on_new, entities.column, setup.task.main_metric)


def _fit_for_scoring(learner: Learner, shard: Shard, options: Options, control: RunControl, origin: str) -> Predictor:
    with closing(LocalStrategy(shard, options.device)) as strategy:
        setup = set_up(learner, shard, strategy, options, control, origin)
        data = encode(setup, strategy, options, given=None)
        return _predictor(setup, learner.fit_members(setup.network, data, control))
