"""The default model's learner."""

import math
from dataclasses import replace

from broadloom.architectures import Design, Network
from broadloom.auto.architecture import Auto
from broadloom.auto.config import BY_HAND, EFFORTS, FEATURES, SEARCH
from broadloom.auto.fallbacks import search_within_time_limit
from broadloom.auto.features import choose_features
from broadloom.auto.kinds import design_network
from broadloom.auto.members import MemberFactory
from broadloom.auto.search import PresetSearch
from broadloom.auto.trials import TrialFolds
from broadloom.columns import DatasetStats, Encoder, LinearScore
from broadloom.columns.target_encoding import TargetEncoding
from broadloom.host.threads import one_blas_thread
from broadloom.options import Options, Trait
from broadloom.tasks import Task
from broadloom.training.control import RunControl
from broadloom.training.data import TrainingData
from broadloom.training.learner import Learner, TrainedMembers
from broadloom.training.single_network import fit_replicas


class AutoLearner(Learner):
    bagged = True

    def __init__(self, auto: Auto, options: Options) -> None:
        super().__init__(options)
        self._auto = auto
        self._effort = EFFORTS[auto.effort]

    @property
    def name(self) -> str:
        return self._auto.name

    def validating_folds(self, distinct_rows: int, folds: int) -> int:
        if self.options.epochs:
            return 1
        wanted = math.ceil(self._effort.validation_rows * folds / distinct_rows)
        half = max(1, folds // 2)  # the other folds are for finding crosses
        return min(wanted, self._effort.max_validation_folds, half)

    def design(self, stats: DatasetStats, task: Task, seconds_left: float) -> Design:
        max_crosses = self._effort.max_crosses if seconds_left >= FEATURES.min_search_seconds else 0
        with one_blas_thread():
            features = choose_features(stats, task, max_crosses)
        return Design(design_network(features, self._auto), features.columns)

    def fit_members(self, network: Network, data: TrainingData, control: RunControl) -> TrainedMembers:
        factory = MemberFactory(self._auto, network, self.options, data, control)
        with one_blas_thread():
            # Choosing optimizers by hand is also where the options of a wide part are refused.
            if self.options.given(Trait.REPLACES_PRESETS) or self.options.given(Trait.WIDE_PART):
                trained = self._train_by_hand(factory, data, control)
            else:
                trained = self._search(factory, data, control)
        choices = {"inputs": f"{factory.n_inputs:,}", **_describe_features(data.encoder), **trained.choices}
        return replace(
            trained,
            choices={name: value for name, value in choices.items() if value},
            prior_weight=data.task.prior_weight(data.distinct_rows),
        )

    def _search(self, factory: MemberFactory, data: TrainingData, control: RunControl) -> TrainedMembers:
        plan = control.checkpoint.decide("effort", lambda: self._effort.plan)
        folds = TrialFolds.choose(plan.rounds[0], factory, data, control)
        search = PresetSearch(plan, folds, factory, self.options, data, control)
        return search_within_time_limit(search) if control.time_limit.seconds else search.train()

    def _train_by_hand(self, factory: MemberFactory, data: TrainingData, control: RunControl) -> TrainedMembers:
        """Train a few members as the options say, the way that other models train."""
        preset = factory.scaled(BY_HAND)
        starts = [factory.initial_weights(preset, data.split.valid_fold())] * SEARCH.members_at_once
        hyperparameters = {"dropout": preset.dropout} if preset.dropout else {}
        trained = fit_replicas(
            factory.network(preset), starts, self.options, data, control, hyperparameters=hyperparameters
        )
        members = [
            factory.saved_member(preset, member.params, dict(member.lookup_tables), member.weight)
            for member in trained.members
        ]
        return replace(trained, members=members, choices=factory.kind(preset).choices)


def _describe_features(encoder: Encoder) -> dict[str, list[str]]:
    """The labels of the feature columns that were derived from the target."""
    encoded = [column.source for column in encoder.deep if isinstance(column, TargetEncoding) and not column.is_padding]
    scored = [column.label for column in encoder.deep if isinstance(column, LinearScore)]
    crosses = [source.label for source in encoded if len(source.refs()) > 1]
    return {
        "target encodings": [source.label for source in encoded if len(source.refs()) == 1],
        "linear scores": list(dict.fromkeys(scored)),
        "crosses": list(dict.fromkeys(crosses)),
    }
