"""The two passes over the training rows: from a shard and a learner to `TrainingData`."""

from dataclasses import dataclass, replace
from functools import cache

from broadloom.architectures import Network
from broadloom.columns import DatasetStats, Encoder
from broadloom.columns.copies import CopyFinder
from broadloom.options import MIN_COUNT, Options
from broadloom.tables import Schema
from broadloom.tasks import Task
from broadloom.training.control import RunControl
from broadloom.training.data import TrainingData
from broadloom.training.learner import Learner
from broadloom.training.memory import memory_for, most_scored_rows
from broadloom.training.rows.encoding import RowEncoder, RowLayout
from broadloom.training.rows.given import GivenRows
from broadloom.training.rows.scan import ScanRequest, SplitRows, choose_split, random_split
from broadloom.training.rows.shards import Shard
from broadloom.training.strategy import Strategy


@dataclass(frozen=True)
class Setup:
    """All that is settled before the rows are encoded."""

    rows: SplitRows
    task: Task
    network: Network
    encoder: Encoder

    @property
    def used_schema(self) -> Schema:
        """With only the fields that the model reads."""
        return self.encoder.narrow(self.rows.learnt_stats.schema)

    def model_schema(self) -> Schema:
        """The same without any trace of rare values, as the model holds it."""
        schema = self.encoder.publishable(self.used_schema, self.rows.learnt_stats)
        return schema.with_missing(self.rows.all_stats.missing_counts)


def set_up(
    learner: Learner, shard: Shard, strategy: Strategy, options: Options, control: RunControl, origin: str
) -> Setup:
    """Pass over the rows once, split them, and fit the task and the columns. A resumed run keeps what it decided.

    Args:
        learner: Chooses the columns and the network.
        shard: The whole table.
        strategy: Reads it.
        options: Those that choose the split.
        control: Its checkpoint holds the decisions.
        origin: What to call the table in a message.
    """
    decide = control.checkpoint.decide
    copies = decide("copies", lambda: CopyFinder.fit(learner.feature_keys(shard.schema), shard.first_rows()))
    random = random_split(shard, copies, learner.bagged)
    request = ScanRequest(
        learner.counted_keys(shard.schema), options.min_count or MIN_COUNT, separates_first_fold=not learner.bagged
    )
    rows = choose_split(strategy.scan(random, request), random, options, origin, learner.bagged)

    n_validating = decide("validating", lambda: learner.validating_folds(rows.learnt_stats.distinct, rows.split.folds))
    stats = replace(rows.learnt_stats, validating=rows.split.valid_folds(n_validating))
    task = decide("task", lambda: learner.fit_task(stats))
    design = cache(lambda: learner.design(stats, task, control.time_limit.seconds_left))
    network = design().network if learner.holds_code else decide("network", lambda: design().network)
    encoder = decide("encoder", lambda: learner.fit_encoder(design(), stats, task))
    return Setup(replace(rows, learnt_stats=stats), task, network, encoder)


def encode(setup: Setup, strategy: Strategy, options: Options, given: GivenRows | None) -> TrainingData:
    """Start the second pass. It goes on in the background while the step compiles."""
    rows, task, split = setup.rows, setup.task, setup.rows.split
    stats = rows.learnt_stats
    given_stats = [DatasetStats.of(setup.used_schema, given.frame, ())] if given else []
    layout = RowLayout.of(setup.encoder, task, rows.all_stats, *given_stats)
    row_encoder = RowEncoder(setup.encoder, layout, task, stats.weight / stats.rows, strategy.shard_count)

    keys = {*(field.key for field in setup.used_schema.fields), *split.copies.keys}
    if split.field:
        keys.add(split.field.key)
    strategy.encode(stats.schema.only(keys), split, row_encoder, rows.all_stats.rows)

    memory = memory_for(options)
    data = TrainingData(
        strategy=strategy,
        row_encoder=row_encoder,
        loss=task.loss.for_training(options.loss),
        stats=stats,
        rows=rows.all_stats.rows,
        split=split,
        refits=rows.refits,
        memory=memory,
    )
    if given:
        most = most_scored_rows(memory, task.n_outputs, layout.width)
        data.given_rows = given.encoded(replace(row_encoder, shard_count=1), most)
        data.validation_rows(split.given_fold)  # so that copies are found before a checkpoint is written
    return data
