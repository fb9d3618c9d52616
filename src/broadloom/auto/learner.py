"""The default model's learner."""

import math
from dataclasses import replace

from broadloom.architectures import Design, Network
from broadloom.auto import features
from broadloom.auto.architecture import Auto
from broadloom.auto.members import MemberFactory
from broadloom.auto.network import PiecewiseLinearNetwork
from broadloom.auto.presets import SHORT
from broadloom.auto.search import PresetSearch
from broadloom.columns import DatasetStats, LinearScore
from broadloom.columns.target_encoding import TargetEncoding
from broadloom.host.threads import one_blas_thread
from broadloom.options import Options
from broadloom.tasks import Task
from broadloom.training.control import RunControl
from broadloom.training.data import TrainingData
from broadloom.training.learner import Learner, TrainedMembers
from broadloom.training.member import InitialWeights, MemberResult
from broadloom.training.single_network import fit_replicas

_CROSSES = {"fast": 8, "normal": 10, "best": 16}
_VALIDATION = {"fast": (600, 2), "normal": (3000, 4), "best": (8000, 4)}
"""Each preset is tried on as many folds as hold this many rows, up to this many folds."""
_SEARCH_SECONDS = 3.0
"""With less time left, the search for crosses would take it from the networks."""
_BY_HAND = ("optimizer", "learning_rate", "weight_decay", "l1", "l2", "patience", "schedule")
_FOR_WIDE = ("wide_optimizer", "wide_learning_rate")
"""These options say how to train, and so take the place of the presets."""


class AutoLearner(Learner):
    bagged = True

    def __init__(self, auto: Auto, options: Options) -> None:
        super().__init__(options)
        self._auto = auto

    @property
    def name(self) -> str:
        return self._auto.name

    def validating_folds(self, distinct_rows: int, folds: int) -> int:
        wanted_rows, most = _VALIDATION[self._auto.effort]
        most = min(most, max(1, folds // 2))  # the other folds are for finding crosses
        return 1 if self.options.epochs else min(math.ceil(wanted_rows * folds / distinct_rows), most)

    def design(self, stats: DatasetStats, task: Task, seconds_left: float) -> Design:
        auto = self._auto
        with one_blas_thread():
            chosen = features.choose(stats, task, 0 if seconds_left < _SEARCH_SECONDS else _CROSSES[auto.effort])
        hidden = tuple(auto.hidden or PiecewiseLinearNetwork.hidden)
        return Design(PiecewiseLinearNetwork(chosen.ramps, hidden, auto.activation, chosen.multiplies), chosen.columns)

    def fit_members(self, network: Network, data: TrainingData, control: RunControl) -> TrainedMembers:
        assert isinstance(network, PiecewiseLinearNetwork)
        factory = MemberFactory(self._auto, network, self.options, data, control)
        with one_blas_thread():
            if any(getattr(self.options, name) is not None for name in _BY_HAND + _FOR_WIDE):
                trained = self._by_hand(factory, network, data, control)
            else:
                trained = PresetSearch(self._auto, factory, self.options, data, control).train()
        sources = [
            column.source
            for column in data.encoder.deep
            if isinstance(column, TargetEncoding) and not column.is_padding
        ]
        multiplies = getattr(trained.members[0].network, "multiplies", False)
        described = {
            "inputs": f"{factory.width:,}",
            "target statistics": [source.label for source in sources if len(source.refs()) == 1],
            "linear scores": list({c.label: c for c in data.encoder.deep if isinstance(c, LinearScore)}),
            "crosses": list(dict.fromkeys(source.label for source in sources if len(source.refs()) > 1)),
            "target": "a skewed amount, so effects multiply" if multiplies else "",
        }
        choices = {name: value for name, value in {**described, **trained.choices}.items() if value}
        return replace(trained, choices=choices, prior_weight=data.task.prior_weight(data.distinct_rows))

    def _by_hand(
        self, factory: MemberFactory, network: Network, data: TrainingData, control: RunControl
    ) -> TrainedMembers:
        preset, fold = factory.sized(replace(SHORT, dropout=0.0)), data.split.valid_fold()
        hyperparameters = {"dropout": preset.dropout} if preset.dropout else {}
        start = InitialWeights(factory.init(preset, fold), factory.tables.without(fold))
        trained = fit_replicas(network, [start] * 2, self.options, data, control, hyperparameters=hyperparameters)
        members = [
            factory.member(preset, MemberResult(m.params, dict(m.lookup_tables)), m.weight) for m in trained.members
        ]
        return replace(trained, members=members)
