"""The default kind of member: a `PiecewiseLinearNetwork`, trained by Muon."""

from dataclasses import replace
from itertools import pairwise
from typing import cast

import numpy as np

from broadloom.architectures import Network
from broadloom.arrays import Params
from broadloom.auto.architecture import Auto
from broadloom.auto.features import Features
from broadloom.auto.kinds.base import Initializer, MemberKind
from broadloom.auto.muon import Muon, ParamGroup
from broadloom.auto.network import PiecewiseLinearNetwork, with_scale_folded
from broadloom.auto.presets import InputScales, Preset
from broadloom.columns import Blocks, Column
from broadloom.columns.categorical import Bucketized
from broadloom.columns.target_encoding import ExactCross, TargetEncoding
from broadloom.optimizers.settings import OptaxOptimizer
from broadloom.training.data import TrainingData

_MUON = Muon(
    orthogonalized=(ParamGroup("kernels", decay="weight_decay"),),
    adaptive=(
        ParamGroup("biases"),
        ParamGroup("direct", rate_factor=0.04, decay="weight_decay"),
        ParamGroup("head", rate_factor=0.5),
        ParamGroup("scale", rate_factor=4.0, decay="scale_decay"),
    ),
)
"""The linear path sums all inputs straight into the logits, so it learns slowly. The scales select inputs, quickly."""
_MUON_COST = 4
"""Orthogonalising a kernel costs as much as this many rows of the batch for each of its units."""
_MANY_NUMBERS = 100
"""Among more, a preset may screen them: the noise of the useless ones would drown the others."""
_SCREENING_SIGNALS = 12
"""More classes are screened by this many mixtures of them."""
_LEAST_RELEVANCE = 0.01
"""A number that is screened out keeps this scale, so that training can still bring it back."""
_INFORMATIVE_COUNT_DEVIATION = 0.5
"""Where the log counts of a target encoding deviate less, they mostly tell the folds apart, and are not scaled up."""


def design_network(features: Features, auto: Auto) -> Network:
    """The network for a table's features. Each preset gives it hidden layers of its own."""
    hidden = tuple(auto.hidden or PiecewiseLinearNetwork.hidden)
    return PiecewiseLinearNetwork(features.n_bins, hidden, auto.activation, features.effects_multiply)


class PiecewiseLinearKind(MemberKind):
    """Its networks' inputs are the bins of all numbers, and then the inputs of `Blocks.deep()`."""

    def __init__(self, designed: Network, data: TrainingData) -> None:
        super().__init__(designed, data)
        self._template = cast(PiecewiseLinearNetwork, designed)
        self._n_bins = self._template.n_bins
        self._spans = data.encoder.block_layout.of_deep()

    @property
    def n_inputs(self) -> int:
        return sum(self._n_bins) + sum(span.width for span in self._spans)

    def network(self, preset: Preset) -> PiecewiseLinearNetwork:
        return replace(self._template, hidden=preset.hidden)

    def optimizer(self, preset: Preset) -> OptaxOptimizer:
        settings = {
            "learning_rate": preset.learning_rate,
            "weight_decay": preset.weight_decay,
            "scale_decay": preset.scale_decay,
        }
        return OptaxOptimizer(_MUON, settings, name="muon")

    def n_weights(self, preset: Preset) -> int:
        n_outputs = self.data.task.n_outputs
        layers = sum(inputs * units for inputs, units in pairwise([self.n_inputs, *preset.hidden, n_outputs]))
        return layers + self.n_inputs * n_outputs

    def step_cost(self, preset: Preset, batch_size: int) -> int:
        shapes = pairwise([self.n_inputs, *preset.hidden])
        hidden_layers = sum(inputs * units * (batch_size + _MUON_COST * units) for inputs, units in shapes)
        return hidden_layers + (self.n_inputs + preset.hidden[-1]) * self.data.task.n_outputs * batch_size

    def initializer(self, preset: Preset, valid_fold: int | None) -> Initializer:
        data = self.data
        network = self.network(preset)
        bounds = data.task.logit_bounds(data.stats)
        scales = self._input_scales(preset.input_scales, valid_fold)

        def initialize(sample: Blocks, rng: np.random.Generator) -> Params:
            input_scales = scales * self._count_scales(sample)
            return network.init(sample, data.task, rng, input_scales, bounds, data.stats.min_count)

        return initialize

    def saved_params(self, params: Params) -> Params:
        return with_scale_folded(params)

    @property
    def choices(self) -> dict[str, str]:
        return {"target": "a skewed amount, so effects multiply"} if self._template.multiplies else {}

    def _input_scales(self, wanted: InputScales, valid_fold: int | None) -> np.ndarray:
        """(inputs,): the factor with which each input starts."""
        of_bins = np.full(sum(self._n_bins), wanted.bins)
        of_others = np.concatenate([np.full(span.width, _scale_of(span.column, wanted)) for span in self._spans])
        n_numbers = len(self._n_bins)
        if wanted.screens_numbers and n_numbers > _MANY_NUMBERS:
            relevance = self._relevance(valid_fold)
            of_bins *= np.repeat(relevance, self._n_bins)
            of_others[:n_numbers] *= relevance
        return np.concatenate([of_bins, of_others])

    def _count_scales(self, sample: Blocks) -> np.ndarray:
        """(inputs,): 1, except for the row counts of target encodings that hardly vary."""
        scales = np.ones(self.n_inputs)
        fixed_spans = self.data.encoder.block_layout.of("fixed")
        first_fixed = self.n_inputs - sum(span.width for span in fixed_spans)
        for span in fixed_spans:
            if isinstance(span.column, TargetEncoding) and not span.column.transform.by_time:
                counts = sample.fixed[:, span.stop - 1]
                scales[first_fixed + span.stop - 1] = min(1.0, counts.std() / _INFORMATIVE_COUNT_DEVIATION)
        return scales

    def _relevance(self, valid_fold: int | None) -> np.ndarray:
        """(numbers,), from about 0 to 1: how far each one's correlation with the target stands out from chance."""
        data = self.data
        rows = data.training_sample(valid_fold)
        x = _standardized(data.layout.unpack(rows)["numbers"])
        y = _standardized(data.task.target_transform(_SCREENING_SIGNALS).signals(data.layout.labels(rows).squeezed))
        chi_squared = ((x.T @ y) ** 2).max(axis=1) / len(x)
        by_chance = 2 * np.log(x.shape[1])  # about the largest of so many chi-squared values
        return (chi_squared / (chi_squared + by_chance)) ** 2 + _LEAST_RELEVANCE


def _scale_of(column: Column, wanted: InputScales) -> float:
    if not isinstance(column, TargetEncoding):
        return 1.0
    if column.is_padding:
        return 0.0
    is_from_search = isinstance(column.source, Bucketized | ExactCross) and not column.relative
    return wanted.crosses if is_from_search else wanted.categories


def _standardized(values: np.ndarray) -> np.ndarray:
    return (values - values.mean(axis=0)) / (values.std(axis=0) + 1e-9)
