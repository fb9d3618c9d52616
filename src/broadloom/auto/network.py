"""One member of the automatic ensemble: ramps, a learnt scale for each input, and a few small layers."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from broadloom.architectures.base import FirstLayer, Network
from broadloom.arrays import Array, Params, map_params, namespace, without_gradient
from broadloom.columns import Blocks
from broadloom.nn import Training, piecewise_linear
from broadloom.nn.activations import ACTIVATIONS
from broadloom.storage import stored
from broadloom.tasks import Task

_SPREAD = 0.35
"""Of a hidden unit's input at the start."""
_LIMIT, _STATISTIC_LIMIT = 1e4, 6.0
_BELOW_ZERO = 1.01
"""Multiplied outputs reach a little below 0, or labels of 0 would pull the logits down without end."""


@stored("RampNetwork")
@dataclass(frozen=True)
class PiecewiseLinearNetwork(Network):
    """Its parameters are `scale`, `kernels`, `biases`, `head` and `direct`, and the untrained `lines` and `output`.

    Inside, each row of the table is a column: XLA then finds the kernels' gradients in half the time.
    """

    ramps: tuple[int, ...]
    """How many each number has."""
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
        emphasis: np.ndarray | None = None,
        bounds: np.ndarray | None = None,
        min_count: int = 1,
    ) -> Params:
        """`emphasis` has a factor for each input, the ramps first. Predicted logits stay within `bounds`.

        No corner of a ramp is a value that fewer than `min_count` rows of the sample hold.
        """
        x = self._inputs(sample)
        parts = [piecewise_linear.ramps(sample.numbers.T, self.ramps, rng, min_count)] if len(self._owners) else []
        statistics = [] if sample.fixed is None else [piecewise_linear.standardised(sample.fixed.T, _STATISTIC_LIMIT)]
        plain = sum(block.shape[1] for block in sample[:4] if block is not None)
        lines = map_params(
            lambda *each: np.concatenate(each), *parts, piecewise_linear.unchanged(plain, _LIMIT), *statistics
        )
        lines = piecewise_linear.centred(map_params(lambda values: values.astype(np.float32)[:, None], lines), x)
        if emphasis is not None:
            lines = map_params(lambda values: values * emphasis[:, None].astype(np.float32), lines)
        x = piecewise_linear.line(lines, x)
        params: Params = {"lines": lines, "scale": np.ones(len(x)), "kernels": {}, "biases": {}, "output": {}}
        params["direct"] = np.zeros((task.n_outputs, len(x)))
        if bounds is not None:
            params["output"] = {"low": bounds[:1], "high": bounds[1:]}
        if self.multiplies:
            params["output"]["level"] = np.array([-_BELOW_ZERO * task.encode_labels(np.array(0.0))])
        for i, units in enumerate(self.hidden):
            kernel = rng.standard_normal((units, len(x)), np.float32)
            x = kernel @ x
            factor = _SPREAD / max(math.sqrt(x.var(axis=1).mean()), 0.1)
            bias = rng.standard_normal((units, 1), np.float32) * 0.4 * _SPREAD - x.mean(axis=1, keepdims=True) * factor
            params["kernels"][str(i)], params["biases"][str(i)] = kernel * factor, bias
            x = ACTIVATIONS[self.activation](x * factor + bias)
        params["head"] = {"kernel": np.zeros((task.n_outputs, len(x))), "bias": task.baseline_logits}
        return {"deep": map_params(lambda values: values.astype(np.float32), params)}

    def __call__(self, params: Params, blocks: Blocks, training: Training | None = None) -> Array:
        own = (self.folded(params) if "scale" in params["deep"] else params)["deep"]
        x = piecewise_linear.line(own["lines"], self._inputs(blocks))
        return self._rest(own, own["kernels"]["0"] @ x, own["direct"] @ x, training)

    def widened(self, params: Params, bounds: np.ndarray) -> Params:
        output = dict(params["deep"]["output"])
        if "low" in output:
            low, high = bounds.astype(np.float32)
            output |= {"low": np.minimum(output["low"], low), "high": np.maximum(output["high"], high)}
        return params | {"deep": params["deep"] | {"output": output}}

    def first_layer(self, params: Params) -> FirstLayer:
        own, units = params["deep"], self.hidden[0]
        kernel = np.concatenate([own["kernels"]["0"], own["direct"]]).T
        return FirstLayer(
            lambda blocks: piecewise_linear.line(own["lines"], self._inputs(blocks)).T,
            np.concatenate([self._owners, np.arange(len(kernel) - len(self._owners))]),
            kernel,
            lambda product: self._rest(own, product.T[:units], product.T[units:], None),
        )

    def _rest(self, own: Params, x: Array, direct: Array, training: Training | None) -> Array:
        """From the products of the inputs with the first kernel and with `direct`."""
        for name in map(str, range(len(self.hidden))):
            x = ACTIVATIONS[self.activation]((x if name == "0" else own["kernels"][name] @ x) + own["biases"][name])
            if training and "dropout" in training.hyperparameters:
                x = training.within(name).dropout(x, training.hyperparameters["dropout"])
        bias = own["head"]["bias"]  # a vector; of stacked members, a row for each
        logits = own["head"]["kernel"] @ x + direct + (bias[:, None] if bias.ndim == 1 else bias.mT)
        return self._output(own["output"], logits.mT, training)

    @staticmethod
    def folded(params: Params) -> Params:
        """With the scale multiplied into the kernels that read the inputs, which spares the inputs' gradient."""
        own = dict(params["deep"])
        scale = own.pop("scale")
        own["kernels"] = own["kernels"] | {"0": own["kernels"]["0"] * scale}
        return {"deep": own | {"direct": own["direct"] * scale}}

    @cached_property
    def _owners(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.ramps)), self.ramps)

    def _inputs(self, blocks: Blocks) -> Array:
        """(inputs, rows): a copy of each number for each of its ramps, then all the blocks."""
        parts = [block.mT for block in blocks[:5] if block is not None]
        xp = namespace(parts[0])
        copies = [xp.take(parts[0], xp.asarray(self._owners), axis=0)] if len(self._owners) else []
        return xp.concat(copies + parts, axis=0)

    def _output(self, own: Params, logits: Array, training: Training | None) -> Array:
        xp = namespace(logits)
        if self.multiplies:
            ratio = xp.exp(xp.minimum(logits / own["level"], 20.0))
            outputs = (ratio - 1) * own["level"]
            if training:
                # The gradient of a Poisson likelihood: that of exp itself lets the largest amounts drown the rest.
                return without_gradient(outputs - logits) + logits
            logits = outputs
        if "low" in own and not training:
            return xp.minimum(xp.maximum(logits, own["low"]), own["high"])
        return logits
