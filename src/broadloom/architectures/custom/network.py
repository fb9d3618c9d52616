"""The user's layers, with what selects their inputs from the blocks and turns their result into a task's logits."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from broadloom import losses
from broadloom.architectures.base import FirstLayer, Network
from broadloom.architectures.custom.output_range import output_range
from broadloom.architectures.summary import LayerSummary, describe_sequential
from broadloom.arrays import Array, Params, namespace
from broadloom.columns import Blocks
from broadloom.errors import BroadloomError
from broadloom.nn import Activation, Input, Sequential, Training
from broadloom.storage import stored
from broadloom.tasks import Task

ALWAYS_ZERO = -1
"""In `CustomNetwork.order`, an input that no column feeds."""
_SMALLEST_RATE = 1e-15
"""Keeps the logarithm of a rate of 0 finite."""


@stored("OwnNetwork", subtracts_first="binary")
@dataclass(frozen=True)
class CustomNetwork(Network):
    """logits = link(layers(inputs)) * factor + offset."""

    layers: Sequential
    order: tuple[int, ...] = ()
    """For each input of the layers, its position in `Blocks.deep()` or `ALWAYS_ZERO`. Empty if they take that whole."""
    link: Literal["none", "logit", "log"] = "none"
    """The link "logit" turns probabilities into logits, and "log" turns a rate into its logarithm."""
    factor: float = 1.0
    offset: float = 0.0
    subtracts_first: bool = False
    """Two values stand for one logit, which is the second less the first."""

    @classmethod
    def for_task(cls, layers: Sequential, width: int, task: Task) -> "CustomNetwork":
        """Work out how the result of these layers, for `width` inputs a row, becomes the task's logits."""
        params, n_outputs = layers.build(width, np.random.default_rng(0))
        activation = layers.final_activation
        last_layer = layers.layers[-1].label
        head = task.head(n_outputs, output_range(layers, params, width), activation, last_layer)
        if n_outputs == 1 and activation == "softmax":
            raise BroadloomError(
                f"The last layer, {last_layer}, always gives 1, as the softmax of one output. "
                "Use sigmoid, or no activation."
            )
        if head.drops_activation:
            layers = layers.until_logits()
        return cls(layers, link=head.link, factor=head.factor, offset=head.offset, subtracts_first=head.subtracts_first)

    def with_inputs(self, order: Iterable[int], deep_width: int) -> "CustomNetwork":
        """This network behind an encoder, which takes over the work of its `Input` layer.

        Args:
            order: For each input of the layers, its position in `Blocks.deep()` or `ALWAYS_ZERO`.
            deep_width: The width of `Blocks.deep()`.
        """
        # An identity takes the place of the `Input` layer, because parameters are keyed by position.
        layers = [Activation("linear") if isinstance(layer, Input) else layer for layer in self.layers.layers]
        order = tuple(map(int, order))
        is_whole = order == tuple(range(deep_width))
        return replace(self, layers=Sequential(layers), order=() if is_whole else order)

    def init(self, sample: Blocks, task: Task, rng: np.random.Generator) -> Params:
        width = len(self.order) or sample.deep().shape[1]
        params, _ = self.layers.build(width, rng)
        return {"deep": params}

    def __call__(self, params: Params, blocks: Blocks, training: Training | None = None) -> Array:
        result = self.layers(params["deep"], self._inputs(blocks), training.within("deep") if training else None)
        return self.logits(result)

    def logits(self, result: Array) -> Array:
        """The task's logits (rows, n_outputs) from the result of the layers."""
        if self.link == "logit":
            result = losses.logits_of(result)
        elif self.link == "log":
            xp = namespace(result)
            result = xp.log(xp.maximum(result, _SMALLEST_RATE))
        if self.subtracts_first and result.shape[1] == 2:
            result = result[:, 1:] - result[:, :1]
        if self.factor == 1 and self.offset == 0:
            return result
        return result * self.factor + self.offset

    def penalty(self, params: Params) -> Array:
        return self.layers.penalty(params["deep"])

    def input_width(self, n_encoded: int) -> int:
        return len(self.order) or n_encoded

    def describe_layers(self, params: Params, n_inputs: int, n_outputs: int) -> list[LayerSummary]:
        return describe_sequential(self.layers, params)

    def first_layer(self, params: Params) -> FirstLayer | None:
        split = self.layers.split_at_first_kernel(params["deep"])
        if split is None:
            return None
        order = np.array(self.order or range(len(split.kernel)))
        is_fed = order != ALWAYS_ZERO
        positions = order[is_fed]
        return FirstLayer(
            terms=lambda blocks: blocks.deep()[:, positions],
            inputs=positions,
            kernel=split.kernel[is_fed],
            rest=lambda product: self.logits(split.rest(product)),
        )

    def _inputs(self, blocks: Blocks) -> Array:
        """(rows, inputs), as the layers take them."""
        x = blocks.deep()
        if not self.order:
            return x
        xp = namespace(x)
        order = np.array(self.order)
        is_zero = order == ALWAYS_ZERO
        x = xp.take(x, xp.asarray(np.where(is_zero, 0, order)), axis=1)
        return xp.where(xp.asarray(is_zero), 0.0, x) if is_zero.any() else x
