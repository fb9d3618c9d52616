"""`Sequential`: layers applied one after another."""

import numbers
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from broadloom.arrays import Array, Params, leaves
from broadloom.errors import BroadloomError
from broadloom.nn.layers import Activation, Dense, Dropout, Input, Layer
from broadloom.nn.protocols import FittedInputs, InputDataset, RowsWithIds, holds_ids
from broadloom.nn.training import MOVING_PREFIX, Training
from broadloom.nn.user_modules import UserModule, is_module_with_state
from broadloom.storage import stored

if TYPE_CHECKING:
    from broadloom.columns import Column

InputsLike = int | np.ndarray | InputDataset | FittedInputs | RowsWithIds
"""Anything that shows how many inputs a row has."""

INPUT_KEY = "0"
"""An `Input` layer comes first, so the lookup tables of its embeddings lie under this key of the parameters."""


class KernelSplit(NamedTuple):
    """A network as `rest(x @ kernel)`."""

    kernel: Array
    """(inputs, units)"""
    rest: Callable[[Array], Array]
    """From (rows, units) to the network's outputs."""


class _BuiltLayer(NamedTuple):
    params: Params
    width: int
    """Of its output."""


@stored("Sequential")
@dataclass(frozen=True, init=False)
class Sequential(Layer):
    """A network of layers that are applied one after another. Each works out its input size from the one before.

    The parameters are a dictionary with an entry for each layer, under its position: `params["0"]["kernel"]`.

    Args:
        given: The layers, one by one or in lists. Besides those of `bl.nn`, a layer can be another `Sequential`, an
            Equinox module, a JAX function of one row, or an object of your own subclass of `Layer`.
        layers: The same, by keyword.

    Example:
        >>> network = bl.nn.Sequential([bl.nn.Dense(10, "relu"), bl.nn.Dense(3)])
        >>> params = network.init(4)
        >>> network(params, np.ones((32, 4))).shape
        (32, 3)
    """

    layers: tuple[Layer, ...]

    def __init__(self, *given: Any, layers: Sequence[Any] = ()) -> None:
        object.__setattr__(self, "layers", tuple(_as_layers([*given, *layers])))
        if not self.layers:
            raise BroadloomError(
                "Sequential has no layers. Give some, such as Sequential([Dense(8, 'relu'), Dense(1)])."
            )
        for position, layer in enumerate(self.layers):
            if position > 0 and isinstance(layer, Input):
                raise self._error_at(position, "It turns columns into numbers, so it must come first. Move it there.")

    def init(self, inputs: InputsLike, seed: int = 0) -> Params:
        """Draw the first parameters.

        Args:
            inputs: The number of inputs a row, an array (rows, inputs), or a `bl.Dataset`. A network with embedding
                columns needs the dataset, whose vocabularies decide the size of their lookup tables.
            seed: Equal seeds give equal parameters.

        Returns:
            For each layer, under its position, float32 NumPy arrays by name.

        Example:
            >>> bl.nn.Sequential(bl.nn.Dense(3)).init(4)["0"]["kernel"].shape
            (4, 3)
        """
        rng = np.random.default_rng(seed)
        width, lookup_tables = self._width_and_lookup_tables(inputs, rng)
        params, _ = self.build(width, rng)
        if lookup_tables:
            params[INPUT_KEY] = lookup_tables
        return params

    def build(self, width: int, rng: np.random.Generator) -> tuple[Params, int]:
        built = self._build_each(width, rng)
        params = {str(position): layer.params for position, layer in enumerate(built)}
        return params, built[-1].width

    def __call__(self, params: Params, x: Array = None, training: Training | None = None) -> Array:
        """The forward pass, which JAX can differentiate and compile.

        Args:
            params: As `init` gives them.
            x: Inputs (rows, inputs), or the features of a batch from `dataset.pack(network)`.
            training: `bl.nn.Training(step)` in training, and None in prediction.

        Returns:
            The last layer's result, (rows, outputs).
        """
        # `x` has a default only so that `network(x)`, as Keras has it, gets this message.
        if x is None or isinstance(x, dict) or not isinstance(training, Training | None):
            raise BroadloomError(
                "A Sequential is called as network(params, x), with params from network.init and x as one array "
                "(see Dataset.pack). In training, add bl.nn.Training(step) as the third argument."
            )
        if holds_ids(x) and self.columns is None:
            raise BroadloomError("These rows were packed for a network with an Input layer. Pack them for this one.")
        for position, layer in enumerate(self.layers):
            key = str(position)
            try:
                x = layer(params[key], x, training.within(key) if training else None)
            except BroadloomError as error:
                raise self._error_at(position, error) from error.__cause__
        return x

    def logits(self, params: Params, x: Array, training: Training | None = None) -> Array:
        """The forward pass without a final sigmoid or softmax, as the cross-entropy losses take it.

        Args:
            params: As `init` gives them.
            x: Inputs (rows, inputs), or the features of a batch from `dataset.pack(network)`.
            training: `bl.nn.Training(step)` in training, and None in prediction.

        Returns:
            Logits (rows, outputs).

        Example:
            >>> network = bl.nn.Sequential(bl.nn.Dense(1, "sigmoid"))
            >>> params, x = network.init(2), np.zeros((1, 2))
            >>> network(params, x), network.logits(params, x)
            (array([[0.5]]), array([[0.]]))
        """
        return self.until_logits()(params, x, training)

    def penalty(self, params: Params) -> Array:
        """The sum of the layers' L1 and L2 penalties, to add to the loss.

        Args:
            params: As `init` gives them.

        Returns:
            A scalar.

        Example:
            >>> network = bl.nn.Sequential(bl.nn.Dense(1, kernel_initializer="ones", l2=0.5))
            >>> float(network.penalty(network.init(4)))
            2.0
        """
        return sum(layer.penalty(params[str(position)]) for position, layer in enumerate(self.layers))

    def summary(self, inputs: InputsLike) -> None:
        """Print each layer's output shape and number of parameters.

        Args:
            inputs: As for `init`.

        Example:
            >>> bl.nn.Sequential([bl.nn.Dense(10, "relu"), bl.nn.Dense(3)]).summary(4)
            layer              output      parameters
            0 Dense(10, relu)  (rows, 10)          50
            1 Dense(3)         (rows, 3)           33
            4 inputs, 83 parameters
        """
        rng = np.random.default_rng(0)
        width, lookup_tables = self._width_and_lookup_tables(inputs, rng)
        lines = [("layer", "output", "parameters")]
        n_total = 0
        n_moving = 0
        for position, built in enumerate(self._build_each(width, rng)):
            arrays = leaves(built.params | lookup_tables if position == 0 else built.params)
            n_params = sum(array.size for array in arrays.values())
            n_total += n_params
            n_moving += sum(array.size for name, array in arrays.items() if name.startswith(MOVING_PREFIX))
            lines.append((f"{position} {self.layers[position].label}", f"(rows, {built.width})", f"{n_params:,}"))
        _print_aligned(lines)
        trainable = f" ({n_total - n_moving:,} trainable)" if n_moving else ""
        print(f"{width:,} inputs, {n_total:,} parameters{trainable}")

    @property
    def columns(self) -> "tuple[Column, ...] | None":
        """The feature columns of the `Input` layer, or None if there is no such layer."""
        first = self.layers[0]
        return first.columns if isinstance(first, Input) else None

    @property
    def final_activation(self) -> str | None:
        """The name of the activation that ends the network, or None if your own code ends it."""
        last = self.layers[self._last_position()]
        if isinstance(last, UserModule):
            return None
        return last.activation if isinstance(last, Dense | Activation) else "linear"

    def until_logits(self) -> "Sequential":
        """This network without its final sigmoid or softmax. It takes the same parameters."""
        if self.final_activation not in ("sigmoid", "softmax"):
            return self
        layers: list[Any] = list(self.layers)
        position = self._last_position()
        layers[position] = replace(layers[position], activation="linear")
        return Sequential(layers)

    def split_at_first_kernel(self, params: Params) -> KernelSplit | None:
        """The network as a matrix product and all that follows it, or None unless a `Dense` layer comes first.

        Args:
            params: As `init` gives them.
        """
        identity = Activation("linear")  # which stands in a trained model where its `Input` layer was
        position = next((position for position, layer in enumerate(self.layers) if layer != identity), 0)
        dense = self.layers[position]
        if not isinstance(dense, Dense):
            return None
        dense_params = params[str(position)]
        # The activation takes the dense layer's place, so that the later layers keep their positions.
        rest = Sequential(self.layers[:position], Activation(dense.activation), self.layers[position + 1 :])
        return KernelSplit(dense_params["kernel"], lambda product: rest(params, product + dense_params["bias"]))

    def _last_position(self) -> int:
        """Of the last layer that changes values in prediction."""
        positions = [position for position, layer in enumerate(self.layers) if not isinstance(layer, Dropout)]
        return max(positions, default=0)

    def _build_each(self, width: int, rng: np.random.Generator) -> list[_BuiltLayer]:
        built = []
        for position, layer in enumerate(self.layers):
            try:
                params, width = layer.build(width, rng)
            except BroadloomError as error:
                raise self._error_at(position, error) from error.__cause__
            built.append(_BuiltLayer(params, width))
        return built

    def _width_and_lookup_tables(self, inputs: Any, rng: np.random.Generator) -> tuple[int, Params]:
        """The number of inputs a row, and the first values of the `Input` layer's lookup tables."""
        if isinstance(inputs, InputDataset):
            inputs = _first_features(inputs) if inputs.is_mapped else inputs.packing_for(self)
        if holds_ids(inputs):
            inputs = inputs.packing
        if isinstance(inputs, FittedInputs):
            return inputs.width, inputs.initial_tables(rng)
        if isinstance(inputs, numbers.Integral) and int(inputs) > 0:
            return int(inputs), {}
        if len(getattr(inputs, "shape", ())) == 2:
            return inputs.shape[1], {}
        raise BroadloomError(
            f"Sequential cannot tell its inputs from {inputs!r:.60}. "
            "Give their number, an array of shape (rows, inputs), or a bl.Dataset."
        )

    def _error_at(self, position: int, problem: object) -> BroadloomError:
        return BroadloomError(f"Layer {position}, {self.layers[position].label}: {problem}")


def _as_layers(given: Any) -> Iterator[Layer]:
    """Flatten lists and inner `Sequential`s, and wrap users' own code."""
    if isinstance(given, Sequential):
        yield from given.layers
    elif isinstance(given, list | tuple) and not is_module_with_state(given):
        for item in given:
            yield from _as_layers(item)
    elif isinstance(given, Layer) and type(given).__module__.startswith("broadloom."):
        yield given
    else:
        yield UserModule.of(given)


def _first_features(dataset: InputDataset) -> Any:
    batch = dataset.take(1).arrays()
    return batch[0] if isinstance(batch, tuple) else batch


def _print_aligned(lines: list[tuple[str, str, str]]) -> None:
    name_width, shape_width, count_width = (max(map(len, column)) for column in zip(*lines, strict=True))
    for name, shape, count in lines:
        print(f"{name:{name_width}}  {shape:{shape_width}}  {count:>{count_width}}")
