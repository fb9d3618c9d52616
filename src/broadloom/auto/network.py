"""The default model's network: piecewise-linear encodings, a few small layers, and a linear path beside them.

    x      = scale * encoding(inputs)
    hidden = activation(kernel @ x + bias), once for each layer
    logits = head(hidden) + direct @ x

Inside, arrays are (features, rows) and not (rows, features): XLA then finds the kernels' gradients in half the time.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from broadloom.architectures.base import FirstLayer, Network
from broadloom.architectures.summary import LayerSummary
from broadloom.arrays import Array, Params, map_params, namespace, without_gradient
from broadloom.columns import Blocks
from broadloom.nn import Training, piecewise_linear
from broadloom.nn.activations import ACTIVATIONS
from broadloom.nn.piecewise_linear import ClippedAffine
from broadloom.storage import stored
from broadloom.tasks import Task

_FIRST_DEVIATION = 0.35
"""Of a hidden unit's input over the rows, at the start. Small, so that the first steps can reshape the layer."""
_FIRST_BIAS_DEVIATION = 0.4
"""As a fraction of that. It spreads the units' kinks around the typical row."""
_LEAST_DEVIATION = 0.1
"""A layer whose inputs hardly vary is not scaled up without bound."""
_INPUT_LIMIT = 1e4
"""It only keeps a wild input from overflowing."""
_FIXED_INPUT_LIMIT = 6.0
"""In deviations, for target encodings and linear scores. Those of new rows can lie beyond all that training met."""
_BELOW_ZERO = 1.01
"""Multiplied outputs reach a little below 0, or labels of 0 would pull the logits down without end."""
_LARGEST_EXPONENT = 20.0
"""Keeps multiplied outputs, and their squares, within float32."""


class Affine(NamedTuple):
    kernel: Array
    """(units, inputs)"""
    bias: Array
    """(units, 1)"""


class Weights(NamedTuple):
    """The parameters by name. Those of stacked members have a leading axis, over which the formulas broadcast."""

    encoding: ClippedAffine
    """Not trained."""
    layers: list[Affine]
    head: Affine
    direct: Array
    """(outputs, inputs)"""
    level: Array | None
    """If effects multiply: about the distance from a label of 0 to the typical one, once scaled. Not trained."""
    low: Array | None
    high: Array | None
    """The bounds of predicted logits, if the task has any. Not trained."""

    @classmethod
    def of(cls, params: Params) -> "Weights":
        """A view of the dictionary that `PiecewiseLinearNetwork.init` makes and that files hold."""
        tree = with_scale_folded(params)["deep"]
        layer_names = map(str, range(len(tree["kernels"])))
        head_bias = tree["head"]["bias"]  # (outputs,), or stacked (members, 1, outputs)
        return cls(
            encoding=ClippedAffine(**tree["lines"]),
            layers=[Affine(tree["kernels"][name], tree["biases"][name]) for name in layer_names],
            head=Affine(tree["head"]["kernel"], head_bias[:, None] if head_bias.ndim == 1 else head_bias.mT),
            direct=tree["direct"],
            level=tree["output"].get("level"),
            low=tree["output"].get("low"),
            high=tree["output"].get("high"),
        )


def with_scale_folded(params: Params) -> Params:
    """With the inputs' learnt scale multiplied into the two kernels that read them.

    In training this spares the gradient of the inputs. A saved member is already folded, and has no scale.
    """
    if "scale" not in params["deep"]:
        return params
    tree = dict(params["deep"])
    scale = tree.pop("scale")
    tree["kernels"] = tree["kernels"] | {"0": tree["kernels"]["0"] * scale}
    tree["direct"] = tree["direct"] * scale
    return {"deep": tree}


@stored("RampNetwork", n_bins="ramps")
@dataclass(frozen=True)
class PiecewiseLinearNetwork(Network):
    """Its inputs are the bins of all numbers, and then the inputs of `Blocks.deep()`."""

    n_bins: tuple[int, ...]
    """For each number, how many bins its piecewise-linear encoding has. It may be 0."""
    hidden: tuple[int, ...] = (64, 64)
    activation: str = "relu"
    multiplies: bool = False
    """For a skewed amount: effects multiply instead of adding."""
    transposed = True

    @property
    def frozen(self) -> tuple[str, ...]:
        return "lines", "output"

    def init(
        self,
        sample: Blocks,
        task: Task,
        rng: np.random.Generator,
        input_scales: np.ndarray | None = None,
        bounds: np.ndarray | None = None,
        min_count: int = 1,
    ) -> Params:
        """Parameters that predict the baseline, and whose hidden units are centred and scaled on the sample.

        Args:
            sample: The inputs of some training rows.
            task: What it is to predict.
            rng: For the bins' edges and the weights.
            input_scales: (inputs,): a fixed factor for each input.
            bounds: The least and the greatest logit that it may predict.
            min_count: No edge of a bin is a value that fewer rows of the sample hold.
        """
        inputs = self._inputs(sample)
        encoding = self._fit_encoding(sample, rng, min_count).centered(inputs)
        if input_scales is not None:
            encoding = encoding.scaled(input_scales)
        layers = self._draw_layers(encoding(inputs), rng)

        output = {}
        if bounds is not None:
            low, high = bounds
            output = {"low": np.array([low]), "high": np.array([high])}
        if self.multiplies:
            output["level"] = np.array([-_BELOW_ZERO * task.encode_labels(np.array(0.0))])
        tree = {
            "lines": encoding._asdict(),
            "scale": np.ones(len(inputs)),
            "kernels": {str(index): layer.kernel for index, layer in enumerate(layers)},
            "biases": {str(index): layer.bias for index, layer in enumerate(layers)},
            "output": output,
            "direct": np.zeros((task.n_outputs, len(inputs))),
            "head": {"kernel": np.zeros((task.n_outputs, self.hidden[-1])), "bias": task.baseline_logits},
        }
        return {"deep": map_params(lambda values: values.astype(np.float32), tree)}

    def __call__(self, params: Params, blocks: Blocks, training: Training | None = None) -> Array:
        weights = Weights.of(params)
        x = weights.encoding(self._inputs(blocks))  # (inputs, rows)
        return self._from_products(weights, weights.layers[0].kernel @ x, weights.direct @ x, training)

    def widened(self, params: Params, bounds: np.ndarray) -> Params:
        weights = Weights.of(params)
        if weights.low is None or weights.high is None:
            return params
        low, high = bounds.astype(np.float32)
        wider = {"low": np.minimum(weights.low, low), "high": np.maximum(weights.high, high)}
        tree = params["deep"]
        return params | {"deep": tree | {"output": tree["output"] | wider}}

    @property
    def ends_in_exponential(self) -> bool:
        return self.multiplies

    def describe_layers(self, params: Params, n_inputs: int, n_outputs: int) -> list[LayerSummary]:
        width = n_inputs + sum(self.n_bins)
        layers = []
        if width > n_inputs:
            layers.append(LayerSummary("Piecewise-linear encoding", "of each number, beside the inputs", width))
        for units in self.hidden:
            layers.append(LayerSummary("Dense", self.activation, units, (width + 1) * units))
            width = units
        return [
            *layers,
            LayerSummary("Dense", "linear", n_outputs, (width + 1) * n_outputs),
            LayerSummary("Skip connection", "adds a linear function of the inputs", n_outputs, params["direct"].size),
        ]

    def first_layer(self, params: Params) -> FirstLayer:
        weights = Weights.of(params)
        kernel = np.concatenate([weights.layers[0].kernel, weights.direct]).T  # (inputs, units + outputs)
        n_plain_inputs = len(kernel) - len(self._number_of_bin)
        units = self.hidden[0]
        return FirstLayer(
            terms=lambda blocks: weights.encoding(self._inputs(blocks)).T,
            inputs=np.concatenate([self._number_of_bin, np.arange(n_plain_inputs)]),
            kernel=kernel,
            rest=lambda product: self._from_products(weights, product.T[:units], product.T[units:], None),
        )

    # The forward pass.

    def _inputs(self, blocks: Blocks) -> Array:
        """(inputs, rows), before the encoding: a copy of each number for each of its bins, and then all blocks."""
        parts = [block.mT for block in blocks.deep_blocks()]
        xp = namespace(parts[0])
        if len(self._number_of_bin):
            numbers = parts[0]
            parts.insert(0, xp.take(numbers, xp.asarray(self._number_of_bin), axis=0))
        return xp.concat(parts, axis=0)

    def _from_products(self, weights: Weights, first: Array, direct: Array, training: Training | None) -> Array:
        """Logits (rows, outputs), from the inputs' products with the first kernel and with `weights.direct`."""
        hidden = self._activate(first + weights.layers[0].bias, 0, training)  # (units, rows)
        for index, layer in enumerate(weights.layers[1:], start=1):
            hidden = self._activate(layer.kernel @ hidden + layer.bias, index, training)
        logits = (weights.head.kernel @ hidden + direct + weights.head.bias).mT

        if weights.level is not None:
            logits = _exponentiated(logits, weights.level, is_training=training is not None)
        if weights.low is not None and training is None:
            xp = namespace(logits)
            logits = xp.minimum(xp.maximum(logits, weights.low), weights.high)
        return logits

    def _activate(self, x: Array, layer_index: int, training: Training | None) -> Array:
        x = ACTIVATIONS[self.activation](x)
        if training and "dropout" in training.hyperparameters:
            x = training.within(str(layer_index)).dropout(x, training.hyperparameters["dropout"])
        return x

    @cached_property
    def _number_of_bin(self) -> np.ndarray:
        """For each bin, the position of its number in `Blocks.numbers`."""
        return np.repeat(np.arange(len(self.n_bins)), self.n_bins)

    # The first weights.

    def _fit_encoding(self, sample: Blocks, rng: np.random.Generator, min_count: int) -> ClippedAffine:
        parts = [
            piecewise_linear.encode_bins(sample.numbers[:, number], n_bins, rng, min_count)
            for number, n_bins in enumerate(self.n_bins)
            if n_bins
        ]
        # Only the fixed block is not yet of a size that suits a network.
        n_scaled = sum(block.shape[1] for block in sample.deep_blocks(with_fixed=False))
        parts.append(piecewise_linear.bound(n_scaled, _INPUT_LIMIT))
        if sample.fixed is not None:
            parts.append(piecewise_linear.standardize(sample.fixed.T, _FIXED_INPUT_LIMIT))
        return piecewise_linear.concatenate(parts)

    def _draw_layers(self, x: np.ndarray, rng: np.random.Generator) -> list[Affine]:
        """Random layers, each scaled and centred on what reaches it of the encoded sample x (inputs, rows)."""
        layers = []
        for units in self.hidden:
            kernel = rng.standard_normal((units, len(x)), np.float32)
            product = kernel @ x
            factor = _FIRST_DEVIATION / max(math.sqrt(product.var(axis=1).mean()), _LEAST_DEVIATION)
            jitter = rng.standard_normal((units, 1), np.float32) * _FIRST_BIAS_DEVIATION * _FIRST_DEVIATION
            bias = jitter - product.mean(axis=1, keepdims=True) * factor
            layers.append(Affine(kernel * factor, bias))
            x = ACTIVATIONS[self.activation](product * factor + bias)
        return layers


def _exponentiated(logits: Array, level: Array, is_training: bool) -> Array:
    """Makes effects multiply. The curve passes through 0 with a slope of 1, and never falls below `-level`."""
    xp = namespace(logits)
    curved = (xp.exp(xp.minimum(logits / level, _LARGEST_EXPONENT)) - 1) * level
    if is_training:
        # A slope of 1 gives the gradient of a Poisson likelihood. That of exp lets the largest amounts drown the rest.
        return without_gradient(curved - logits) + logits
    return curved
