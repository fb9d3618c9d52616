"""Layers in a row."""

import numbers
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from broadloom.arrays import Array, Params, leaves
from broadloom.errors import BroadloomError
from broadloom.nn.layers import Activation, Dense, Dropout, Input, Layer
from broadloom.nn.training import Training
from broadloom.nn.user_modules import UserModule
from broadloom.storage import stored


@stored("Sequential")
@dataclass(frozen=True, init=False)
class Sequential(Layer):
    """Layers applied one after another. Each layer's parameters lie under its position.

    >>> from broadloom.nn import Dense
    >>> network = Sequential([Dense(10, "relu"), Dense(3)])
    >>> network(network.init(4), np.ones((32, 4))).shape
    (32, 3)
    """

    layers: tuple[Layer, ...]

    def __init__(self, *given: Any, layers: Any = ()) -> None:
        object.__setattr__(self, "layers", tuple(_layers([*given, *layers])))
        if not self.layers:
            raise BroadloomError(
                "Sequential has no layers. Give some, such as Sequential([Dense(8, 'relu'), Dense(1)])."
            )
        for position, layer in enumerate(self.layers):
            if position and isinstance(layer, Input):
                raise self._at(position, "It turns columns into numbers, so it must come first. Move it there.")

    @property
    def columns(self) -> Any:
        """Those of the `Input` layer, or None if there is none."""
        return self.layers[0].columns if isinstance(self.layers[0], Input) else None

    @property
    def final_activation(self) -> str | None:
        """None if a user's own code comes last."""
        position = self._last_position
        return None if isinstance(last := self.layers[position], UserModule) else getattr(last, "activation", "linear")

    @property
    def _last_position(self) -> int:
        """Of the last layer that changes values in prediction."""
        changing = [i for i, layer in enumerate(self.layers) if not isinstance(layer, Dropout)]
        return changing[-1] if changing else 0

    def until_logits(self) -> "Sequential":
        """This network without its final sigmoid or softmax, for the same parameters."""
        if self.final_activation not in ("sigmoid", "softmax"):
            return self
        layers: list[Any] = list(self.layers)
        layers[self._last_position] = replace(layers[self._last_position], activation="linear")
        return Sequential(layers)

    def logits(self, params: Params, x: Array, training: Training | None = None) -> Array:
        """The output before a final sigmoid or softmax, as the cross-entropy losses take it."""
        return self.until_logits()(params, x, training)

    def init(self, inputs: Any, seed: int = 0) -> Params:
        """Initial parameters. `inputs` is the number of inputs, an array (rows, inputs), or a `Dataset`."""
        width, tables = self._inputs(inputs, rng := np.random.default_rng(seed))
        return self.build(width, rng)[0] | ({"0": tables} if tables else {})

    def summary(self, inputs: Any) -> None:
        """Print each layer's output shape and number of parameters, for `inputs` as `init` takes them."""
        width, tables = self._inputs(inputs, rng := np.random.default_rng(0))
        rows, total, moving = [("layer", "output", "parameters")], 0, 0
        for position, (params, outputs) in enumerate(self._built(width, rng)):
            sizes = {name: value.size for name, value in leaves(params | ({} if position else tables)).items()}
            rows.append((f"{position} {self.layers[position].label}", f"(rows, {outputs})", f"{sum(sizes.values()):,}"))
            total += sum(sizes.values())
            moving += sum(size for name, size in sizes.items() if name.startswith("moving_"))
        first, second, third = (max(map(len, column)) for column in zip(*rows, strict=True))
        for name, shape, count in rows:
            print(f"{name:{first}}  {shape:{second}}  {count:>{third}}")
        print(f"{width:,} inputs, {total:,} parameters" + (f" ({total - moving:,} trainable)" if moving else ""))

    def build(self, width: int, rng: np.random.Generator) -> tuple[Params, int]:
        built = list(self._built(width, rng))
        return {str(position): params for position, (params, _) in enumerate(built)}, built[-1][1]

    def __call__(self, params: Params, x: Array = None, training: Training | None = None) -> Array:
        if x is None or isinstance(x, dict) or not isinstance(training, Training | None):
            raise BroadloomError(
                "A Sequential is called as network(params, x), with params from network.init and x as one array "
                "(see Dataset.pack). In training, add bl.nn.Training(step) as the third argument."
            )
        if hasattr(x, "look_up") and self.columns is None:
            raise BroadloomError("These rows were packed for a network with an Input layer. Pack them for this one.")
        for position, layer in enumerate(self.layers):
            try:
                x = layer(params[str(position)], x, training and training.within(str(position)))
            except BroadloomError as error:
                raise self._at(position, error) from error.__cause__
        return x

    def penalty(self, params: Params) -> Array:
        return sum(layer.penalty(params[str(position)]) for position, layer in enumerate(self.layers))

    def after_kernel(self, params: Params) -> tuple[Array, Callable[[Array], Array]] | None:
        """If a `Dense` layer comes first: its kernel, and all that follows the product with that."""
        at = next((i for i, layer in enumerate(self.layers) if layer != Activation("linear")), 0)
        if not isinstance(first := self.layers[at], Dense):
            return None
        rest, own = Sequential(self.layers[:at], Activation(first.activation), self.layers[at + 1 :]), params[str(at)]
        return own["kernel"], lambda product: rest(params, product + own["bias"])

    def _built(self, width: int, rng: np.random.Generator) -> Iterator[tuple[Params, int]]:
        for position, layer in enumerate(self.layers):
            try:
                params, width = layer.build(width, rng)
            except BroadloomError as error:
                raise self._at(position, error) from error.__cause__
            yield params, width

    def _inputs(self, inputs: Any, rng: np.random.Generator) -> tuple[int, Params]:
        """The width, and the embedding tables of the `Input` layer."""
        if hasattr(inputs, "packing_for"):
            inputs = inputs.packing_for(self) if not inputs.is_mapped else inputs.take(1).arrays()
            inputs = inputs[0] if isinstance(inputs, tuple) else inputs
        if hasattr(packing := getattr(inputs, "packing", inputs), "initial_tables"):
            return packing.width, packing.initial_tables(rng)
        if isinstance(inputs, numbers.Integral) and int(inputs) > 0:
            return int(inputs), {}
        if len(getattr(inputs, "shape", ())) != 2:
            raise BroadloomError(
                f"Sequential cannot tell its inputs from {inputs!r:.60}. "
                "Give their number, an array of shape (rows, inputs), or a bl.Dataset."
            )
        return inputs.shape[1], {}

    def _at(self, position: int, problem: object) -> BroadloomError:
        return BroadloomError(f"Layer {position}, {self.layers[position].label}: {problem}")


def _layers(given: Any) -> Iterator[Layer]:
    """Lists and inner `Sequential`s are spread out, and users' own code is wrapped."""
    if isinstance(given, Sequential):
        yield from given.layers
    elif isinstance(given, list | tuple) and not UserModule.is_module_with_state(given):
        for item in given:
            yield from _layers(item)
    elif isinstance(given, Layer) and type(given).__module__.startswith("broadloom."):
        yield given
    else:
        yield UserModule.of(given)
