"""From a table and options to a trained model."""

from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import cache

import broadloom.auto.search  # noqa: F401
from broadloom import tables
from broadloom.columns import DatasetStats, Encoder, FrameInputs, Vocabulary
from broadloom.columns.copies import CopyFinder
from broadloom.columns.inputs import PIECE_CELLS, bounded_slices
from broadloom.errors import BroadloomError, notice
from broadloom.evaluation import RunningEvaluation
from broadloom.models import Architecture, Design, Network, architecture_of
from broadloom.objective import Objective
from broadloom.options import MIN_COUNT, Options
from broadloom.prediction.predictor import Predictor
from broadloom.tables import LABEL, WEIGHT
from broadloom.trained import Trained, TrainingInfo
from broadloom.training import entities, intake, validation
from broadloom.training.callbacks import Watch
from broadloom.training.checkpoint import Checkpoint
from broadloom.training.encoded_rows import RowEncoder, RowLayout
from broadloom.training.fingerprint import identity
from broadloom.training.opening import open_supply, reads_alike
from broadloom.training.plans import Outcome, plan
from broadloom.training.session import OnlyCopiesError, Session
from broadloom.training.shards import Share, SurveyRequest
from broadloom.training.strategy import LocalStrategy
from broadloom.training.time_limit import TimeLimit
from broadloom.training.validation import HeldOut
from broadloom.training.warm_start import WarmStart

_NAMED_COLUMNS = 8


@dataclass(frozen=True)
class Fitted:
    """A model, with what its training knew and its file will not hold."""

    model: Trained
    stats: DatasetStats
    held_out: HeldOut
    validated_on_own_rows: bool = True
    """The held-out rows are from the training table, and not from the `valid` option."""


def fit(data: tables.Source, options: Options, started: float) -> Fitted:
    """`started` is when the user's call began, by `time.time()`."""
    try:
        return _fit(data, options, started)
    except OnlyCopiesError:
        notice("Every validation row is also a training row, so some training rows are held out instead.")
    return _fit(data, replace(options, valid=None), started)


def _fit(data: tables.Source, options: Options, started: float) -> Fitted:
    architecture: Architecture
    if options.warm_start is None:
        architecture = architecture_of(options.model).configured(options)
    else:
        architecture, options = WarmStart.of(options)
    if options.target is None:
        raise BroadloomError("No target was given. Name the column to predict with `target`.")
    with ExitStack() as stack:
        time_limit = TimeLimit(started, options.time_limit)
        earlier = architecture.previous.schema if isinstance(architecture, WarmStart) else None
        table, share, supply = open_supply(data, architecture, options, earlier, time_limit, stack)
        checkpoint = stack.enter_context(
            Checkpoint(options.checkpoint_dir, identity(data, table, options, supply.reading))
        )
        saved = checkpoint.decided("schema") and tables.Schema.from_dict(checkpoint.decided("schema"))
        if saved and not reads_alike(saved, share.schema):
            table, share, supply = open_supply(data, architecture, options, saved, time_limit, stack)
        time_limit.columns = len(share.schema.fields)
        watch = stack.enter_context(Watch(options))
        training = _Training(architecture, options, time_limit, checkpoint, watch)

        setup = training.set_up(share, supply, table.origin)
        if not checkpoint.continues_with(setup.encoder):
            setup = training.set_up(share, supply, table.origin)
        looks_for_entities = training.splits_freely and training.has_time_again
        found = entities.find(share, table, setup.rows.everything, setup.objective) if looks_for_entities else None
        schema = share.schema
        del share  # the typed rows are freed as soon as they are encoded
        fitted = training.train(setup, supply)
        if found and not found.validate_as_new(setup.rows.split) and training.has_time_again:
            fitted = replace(fitted, model=training.scored_on_new(found, schema, fitted.model))
    return fitted


@dataclass(frozen=True)
class _Setup:
    """All that is settled before the rows are encoded."""

    rows: intake.Intake
    objective: Objective
    network: Network
    encoder: Encoder


@dataclass(frozen=True)
class _Training:
    architecture: Architecture
    options: Options
    time_limit: TimeLimit
    checkpoint: Checkpoint
    watch: Watch
    provisional: bool = False
    """The model will only be scored."""

    def set_up(self, share: Share, supply: LocalStrategy, origin: str) -> _Setup:
        """Pass over the rows once, split them, and fit the columns."""
        architecture, options, decide = self.architecture, self.options, self.checkpoint.decide
        keys = architecture.feature_keys(share.schema)
        copies = decide("copies", lambda: CopyFinder.fit(keys, share.first_rows()))
        random = intake.first_split(share, copies, architecture.bagged)
        counted = _counted(architecture, share.schema, options)
        request = SurveyRequest(counted, options.min_count or MIN_COUNT, not architecture.bagged)
        rows = intake.settle(supply.survey(random, request), random, options, origin, architecture.bagged)

        split = rows.split
        count = decide("validating", lambda: architecture.validating_folds(rows.stats.distinct, split.folds, options))
        stats = replace(rows.stats, validating=split.valid_folds(count))
        objective = decide("objective", lambda: architecture.objective(stats, options))
        design = cache(lambda: architecture.within(self.time_limit.left).design(stats, objective))
        network = design().network if architecture.holds_code else decide("network", lambda: design().network)
        encoder = decide("encoder", lambda: architecture.encoder(design(), stats, objective))
        return _Setup(replace(rows, stats=stats), objective, network, encoder)

    def train(self, setup: _Setup, supply: LocalStrategy) -> Fitted:
        """Encode the rows, train the plan's members, and score them."""
        options, rows, encoder, split = self.options, setup.rows, setup.encoder, setup.rows.split
        stats, used = rows.stats, encoder.narrow(rows.stats.schema)
        schema = encoder.publishable(used, stats).with_missing(rows.everything.missing_counts)
        self.checkpoint.decide("schema", schema.to_dict)

        keys = {*(field.key for field in used.fields), *split.copies.keys, *([split.field.key] if split.field else [])}
        given = validation.given_rows(options, stats.schema, used, split)
        layout = RowLayout.of(encoder, rows.everything, *([DatasetStats.of(used, given.frame, ())] if given else []))
        row_encoder = RowEncoder(encoder, layout, setup.objective, stats.weight / stats.rows)
        supply.encode(stats.schema.only(keys), split, row_encoder, rows.everything.rows)
        session = Session(
            options=options,
            stats=stats,
            rows=rows.everything.rows,
            split=split,
            refits=rows.refits,
            row_encoder=row_encoder,
            supply=supply,
            given=given.encoded(row_encoder, options) if given else None,
            time_limit=self.time_limit,
            checkpoint=self.checkpoint,
            watch=self.watch,
            provisional=self.provisional,
        )
        if given:
            session.validation(split.folds)  # so that copies are found before a checkpoint is written
        outcome = plan(self.architecture, Design(setup.network), session)

        predictor = Predictor(encoder, setup.objective, outcome.members, outcome.temperature, outcome.prior_weight)
        model = Trained(schema, predictor, self._record(rows, outcome), options.threshold)
        held_out = validation.unpacked(outcome, row_encoder)
        if self.provisional:
            return Fitted(model, stats, held_out)
        model, gain = validation.scored(model, held_out, session, given)
        if self.watch.interrupted:
            notice("Training was interrupted. This is the best model so far.")
        elif not session.stopped:
            self.time_limit.check_model(gain)
        if not gain:
            notice(validation.no_gain_message(model))
        _announce_rare_values(encoder, stats)
        return Fitted(model, stats, held_out, given is None)

    def _record(self, rows: intake.Intake, outcome: Outcome) -> TrainingInfo:
        split = rows.split
        return TrainingInfo(
            model=self.architecture.name,
            rows=rows.table_rows,
            split=split.describe(outcome.validated_folds),
            split_kind=split.kind,
            split_column=split.field.name if split.field else None,
            refitted=outcome.refitted,
            history=tuple(outcome.history),
            epoch=outcome.epoch,
            batch_size=outcome.batch_size,
            optimizers=outcome.optimizers,
            options=self.options.plain(),
            choices=outcome.choices,
            signal=self.watch.signal,
        )

    @property
    def splits_freely(self) -> bool:
        """Whether the user has left it open what new rows will be like."""
        options = self.options
        told = (options.valid, options.group_column, options.time_column, options.warm_start)
        return all(each is None for each in told) and options.split != "none"

    @property
    def has_time_again(self) -> bool:
        """Whether another training like the one so far would be in time, and welcome."""
        return not self.watch.interrupted and self.time_limit.left > (self.time_limit.seconds or 0) / 2

    def scored_on_new(self, found: entities.Entities, schema: tables.Schema, model: Trained) -> Trained:
        """The model with its score for new entities, from models that are trained alike on the other entities."""
        time_column = model.record.split_column
        options = replace(self.options, time_column=time_column, split=None if time_column else "random")
        tally = RunningEvaluation(model.predictor.objective, model.threshold)
        for known, new in found.splits():
            trial = replace(self, options=options, checkpoint=Checkpoint(None, {}), provisional=True)
            share = Share(known, schema, intake.memory_for(options), options.seed)
            with closing(LocalStrategy(share)) as supply:
                setup = trial.set_up(share, supply, f"a part of the values of {found.column!r}")
                predictor = trial.train(setup, supply).model.predictor
            if self.watch.interrupted:
                return model
            for rows in bounded_slices(new, PIECE_CELLS, new.width + len(model.classes)):
                weights = rows[WEIGHT].to_numpy() if WEIGHT in rows.columns else None
                tally.update(predictor(FrameInputs(rows)), rows[LABEL].to_numpy(), weights)
            if not self.has_time_again:
                break
        on_new = model.evaluation(tally, f"new values of {found.column}", schema.weight is not None)
        return validation.with_new_entities(model, on_new, found.column)


def _announce_rare_values(encoder: Encoder, stats: DatasetStats) -> None:
    """Say which categories `min_count` has mostly blanked out, since a model may be poor for that reason alone."""
    vocabularies = (part for part in encoder.parts if isinstance(part, Vocabulary) and not part.listed)
    keys = dict.fromkeys(part.ref.key for part in vocabularies if part.min_count is None and not part.multi)
    counts = {key.partition(":")[2]: stats.counts(key)["count"].to_numpy() for key in keys}
    if names := [name for name, rows in counts.items() if 2 * rows[rows < stats.min_count].sum() > rows.sum()]:
        listed = ", ".join(map(repr, names[:_NAMED_COLUMNS]))
        notice(
            f"Most values of {listed} have fewer than {stats.min_count} distinct rows, so they count as unknown. "
            "min_count=1 would keep them, and reveal their labels."
        )


def _counted(architecture: Architecture, schema: tables.Schema, options: Options) -> set[str]:
    """The fields whose categories need counting: hashed ones do not."""
    if architecture.chooses:
        return {field.key for field in schema.fields if field.kind in ("category", "list", "text")}
    learnt = [part for column in architecture.declared for part in column.walk() if isinstance(part, Vocabulary)]
    names = [column.ref.name for column in learnt] + ([options.group_column] if options.group_column else [])
    return {schema.field(name, "category").key for name in names}
