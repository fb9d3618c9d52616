"""`Custom`: the architecture that `train` makes of a user's own network."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from broadloom.architectures.base import Architecture, Design
from broadloom.architectures.custom import network_inputs
from broadloom.architectures.custom.network import CustomNetwork
from broadloom.architectures.custom.network_inputs import NetworkInput
from broadloom.arrays import leaves
from broadloom.columns import Column, DatasetStats, Encoder
from broadloom.columns.numbers import Numeric
from broadloom.errors import BroadloomError
from broadloom.nn import Embedding, Input, Layer, Sequential
from broadloom.nn.user_modules import UserModule
from broadloom.tasks import Task

_MAX_LISTED_INPUTS = 40
"""More names would bury the rest of a message."""


@dataclass(frozen=True)
class Custom(Architecture):
    layers: Sequential

    name = "own"
    holds_code = True

    @classmethod
    def of(cls, network: Any) -> "Custom":
        """From a `Sequential`, or from anything that one takes as a layer."""
        return cls(Sequential(network))

    @property
    def declared(self) -> tuple[Column, ...]:
        return self.layers.columns or ()

    def design(self, stats: DatasetStats, task: Task) -> Design:
        first = next((layer for layer in self.layers.layers if not isinstance(layer, Input)), None)
        deep = self.declared or network_inputs.automatic_columns(stats, scale_numbers=not isinstance(first, Embedding))
        encoder = Encoder.fit(stats, deep)
        if isinstance(first, Embedding):
            _check_gives_ids(encoder, first)

        if not self.declared and isinstance(first, UserModule | Embedding):
            inputs = network_inputs.inputs_of_fixed_width(encoder, stats.schema)
        else:
            inputs = network_inputs.inputs_in_declared_order(encoder)
        network = self._network(inputs, task)
        self._check_has_weights(len(inputs), encoder)
        order = [network_input.position for network_input in inputs]
        return Design(network.with_inputs(order, len(encoder.inputs_of("deep"))), deep=deep)

    def _network(self, inputs: list[NetworkInput], task: Task) -> CustomNetwork:
        """If the user's code fails, the usual cause is its input size, so the message lists the inputs."""
        try:
            return CustomNetwork.for_task(self.layers, len(inputs), task)
        except BroadloomError as error:
            if error.__cause__ is None:  # our own refusal, and no failure of the user's code
                raise
            names = [network_input.name for network_input in inputs]
            if len(names) > _MAX_LISTED_INPUTS:
                names[_MAX_LISTED_INPUTS:] = ["..."]
            message = f"{error} The network's {len(inputs)} inputs are: {', '.join(names)}."
            raise BroadloomError(message) from error.__cause__

    def _check_has_weights(self, width: int, encoder: Encoder) -> None:
        """Embedding columns are enough, as in a dot product of two."""
        params, _ = self.layers.build(width, np.random.default_rng(0))
        if not leaves(params) and not encoder.trained_tables:
            raise BroadloomError("The network has no weights to train. Give it a layer such as bl.nn.Dense(1).")


def _check_gives_ids(encoder: Encoder, embedding: Layer) -> None:
    if not all(isinstance(column, Numeric) and column.scale == "none" for column in encoder.deep):
        raise BroadloomError(
            f"The layer {embedding.label} takes whole numbers as they are, which not all of its columns give. "
            "Start with bl.nn.Input([...]) instead, and put bl.embedding columns there."
        )
