"""`MemberKind`: all that the default model needs to know about one family of networks."""

from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np

from broadloom.architectures import Network
from broadloom.arrays import Params
from broadloom.auto.presets import Preset
from broadloom.columns import Blocks
from broadloom.optimizers.settings import AnyOptimizer
from broadloom.training.data import TrainingData

Initializer = Callable[[Blocks, np.random.Generator], Params]
"""Draws a network's first weights, given the inputs of some training rows."""


class MemberKind(ABC):
    """Turns presets into networks, first weights and optimizers, for one run. All kinds get the same feature columns.

    `Blocks.fixed` is not scaled. An input of it can be constant in training and yet vary for new rows, whose target
    encodings come from more folds, so a network must not keep random weights on such an input.

    Args:
        designed: What `design_network` gave for this table, perhaps in an earlier run that a checkpoint holds.
        data: The rows.
    """

    def __init__(self, designed: Network, data: TrainingData) -> None:
        self.designed = designed
        self.data = data

    @property
    @abstractmethod
    def n_inputs(self) -> int:
        """The width of its networks' first layer."""

    @abstractmethod
    def network(self, preset: Preset) -> Network:
        """Members whose networks are equal train side by side, with one compilation."""

    @abstractmethod
    def optimizer(self, preset: Preset) -> AnyOptimizer:
        """For the network's parameters. For equal networks, optimizers may differ only in their numbers."""

    @abstractmethod
    def n_weights(self, preset: Preset) -> int:
        """About how many weights the network has, to plan the memory."""

    @abstractmethod
    def step_cost(self, preset: Preset, batch_size: int) -> int:
        """About how many multiplications the forward pass and the optimizer take in a step, to plan the time."""

    def initializer(self, preset: Preset, valid_fold: int | None) -> Initializer:
        """For a member that validates on this fold, whose labels it must not use."""
        network = self.network(preset)
        return lambda sample, rng: network.init(sample, self.data.task, rng)

    def saved_params(self, params: Params) -> Params:
        """What a model keeps of a trained member's parameters."""
        return params

    @property
    def choices(self) -> dict[str, str]:
        """What it decided for this table, for `model.record.choices`."""
        return {}
