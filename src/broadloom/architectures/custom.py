"""A user's own network as an architecture: which inputs it gets, and what its outputs mean."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from broadloom import columns, losses, storage
from broadloom.architectures import default_columns
from broadloom.architectures.base import Architecture, Design, FirstLayer, Network
from broadloom.arrays import Array, Params, leaves, namespace
from broadloom.columns import Blocks, Column, DatasetStats, Encoder
from broadloom.columns.numbers import Numeric
from broadloom.errors import BroadloomError
from broadloom.host import forks
from broadloom.nn import Activation, Embedding, Input, Layer, Sequential, Training
from broadloom.nn.module_spec import Missing
from broadloom.nn.user_modules import UserModule
from broadloom.storage import stored
from broadloom.tables.schema import ALL_MISSING, CONSTANT
from broadloom.tasks import Task
from broadloom.tasks.base import OutputRange

_RANGES: dict[str, OutputRange] = {
    "linear": "any",
    "sigmoid": "probabilities",
    "softmax": "probabilities",
    "tanh": "bounded",
}
"""What the outputs after an activation are. After the others they are "positive", or nearly so."""
_OWN_UNITS = 30.0
"""An untrained module with outputs this large must scale them to the target itself."""


@stored("OwnNetwork")
@dataclass(frozen=True)
class CustomNetwork(Network):
    """logits = link(layers(inputs)) * factor + offset."""

    layers: Sequential
    order: tuple[int, ...] = ()
    """The positions in `Blocks.deep()` of the inputs, unless those are all of them in their order. -1 is a zero."""
    link: str = "none"
    """ "logit" turns probabilities into logits, and "log" a rate into its logarithm."""
    factor: float = 1.0
    offset: float = 0.0
    binary: bool = False
    """Two outputs stand for one logit."""

    @classmethod
    def around(cls, layers: Sequential, width: int, task: Task) -> "CustomNetwork":
        """Work out how the outputs for `width` inputs become the objective's logits."""
        params, outputs = layers.build(width, np.random.default_rng(0))
        activation, last = layers.final_activation, layers.layers[-1].label
        output_range = _probe(layers, params, width) if activation is None else _RANGES.get(activation, "positive")
        head = task.head(outputs, output_range, activation, last)
        if outputs == 1 and activation == "softmax":
            raise BroadloomError(
                f"The last layer, {last}, always gives 1, as the softmax of one output. Use sigmoid, or no activation."
            )
        layers = layers.until_logits() if head.drops_activation else layers
        return cls(layers, link=head.link, factor=head.factor, offset=head.offset, binary=head.subtracts_first)

    def init(self, sample: Blocks, task: Task, rng: np.random.Generator) -> Params:
        return {"deep": self.layers.build(len(self.order) or sample.deep().shape[1], rng)[0]}

    def __call__(self, params: Params, blocks: Blocks, training: Training | None = None) -> Array:
        x = blocks.deep()
        if self.order:
            xp, order = namespace(x), np.array(self.order)
            x = xp.take(x, xp.asarray(order.clip(0)), axis=1)
            x = xp.where(xp.asarray(order < 0), 0.0, x) if order.min() < 0 else x
        return self.logits(self.layers(params["deep"], x, training and training.within("deep")))

    def logits(self, outputs: Array) -> Array:
        if self.link == "logit":
            outputs = losses.logits_of(outputs)
        elif self.link == "log":
            outputs = namespace(outputs).log(namespace(outputs).maximum(outputs, 1e-15))
        if self.binary and outputs.shape[1] == 2:
            outputs = outputs[:, 1:] - outputs[:, :1]
        return outputs if (self.factor, self.offset) == (1, 0) else outputs * self.factor + self.offset

    def penalty(self, params: Params) -> Array:
        return self.layers.penalty(params["deep"])

    def first_layer(self, params: Params) -> FirstLayer | None:
        if (cut := self.layers.after_kernel(params["deep"])) is None:
            return None
        (kernel, rest), inputs = cut, np.array(self.order or range(len(cut[0])))
        kernel, inputs = kernel[inputs >= 0], inputs[inputs >= 0]
        return FirstLayer(lambda blocks: blocks.deep()[:, inputs], inputs, kernel, lambda x: self.logits(rest(x)))

    def fed(self, order: Iterable[int], width: int) -> "CustomNetwork":
        """For an encoder that gives `width` inputs, and does the work of the `Input` layer."""
        layers = [Activation("linear") if isinstance(layer, Input) else layer for layer in self.layers.layers]
        order = tuple(map(int, order))
        return replace(self, layers=Sequential(layers), order=() if order == tuple(range(width)) else order)


@dataclass(frozen=True)
class Custom(Architecture):
    layers: Sequential
    name = "own"
    holds_code = True

    @classmethod
    def of(cls, network: Any) -> "Custom":
        """From a `Sequential`, a user's module, or a module with its state."""
        return cls(Sequential(network))

    @property
    def declared(self) -> tuple[Column, ...]:
        return self.layers.columns or ()

    def design(self, stats: DatasetStats, task: Task) -> Design:
        first = next((layer for layer in self.layers.layers if not isinstance(layer, Input)), None)
        deep = self.declared or _automatic(stats, raw=isinstance(first, Embedding))
        encoder = Encoder.fit(stats, deep)
        inputs, order = encoder.inputs_of("deep"), encoder.declared_order().tolist()
        if isinstance(first, Embedding) and any(getattr(c, "scale", "") != "none" for c in encoder.deep):
            raise BroadloomError(
                f"The layer {first.label} takes whole numbers as they are, which not all of its columns give. "
                "Start with bl.nn.Input([...]) instead, and put bl.embedding columns there."
            )
        if not self.declared and isinstance(first, UserModule | Embedding):
            named = _one_for_each_column(stats, [(i, *inputs[i]) for i in order])
        else:
            named = [(i, inputs[i][1]) for i in order]
        order = [i for i, _ in named]
        try:
            network = CustomNetwork.around(self.layers, len(order), task)
        except BroadloomError as error:
            if error.__cause__ is None:
                raise
            names = ", ".join(name for _, name in named[:40]) + (", ..." if len(order) > 40 else "")
            raise BroadloomError(f"{error} The network's {len(order)} inputs are: {names}.") from error.__cause__
        if not leaves(self.layers.build(len(order), np.random.default_rng(0))[0]):
            raise BroadloomError("The network has no weights to train. Give it a layer such as bl.nn.Dense(1).")
        return Design(network.fed(order, len(inputs)), deep=deep)


def attach(content: Any, handed: Any, path: Any) -> None:
    """Give the users' own layers in a file's content the code that the caller of `load` hands over."""
    members = content.get("members") if isinstance(content, dict) else None
    if not isinstance(members, tuple):
        return  # `load` reports the damage
    networks = [member.get("network") for member in members if isinstance(member, dict)]
    given = [] if handed is None else handed if isinstance(handed, list) else [handed]
    given = [
        layer.code if isinstance(layer, UserModule) else layer
        for item in given
        for layer in (item.layers if isinstance(item, Sequential) else [item])
    ]
    for layers in (network.layers.layers for network in networks if isinstance(network, CustomNetwork)):
        for layer in (layer for layer in layers if isinstance(layer, UserModule)):
            try:
                if not given:
                    raise Missing(f"{layer.name:.60}")
                layer.attach(given)
            except Missing as missing:
                raise Missing(
                    f"{path} was trained with {missing!s:.100}, and a file holds no code. Hand that over in Python: "
                    "bl.load(path, network=...) takes the class, a list of classes, or a newly made network."
                ) from None
            except storage.DAMAGE as error:
                raise storage.damaged(path, "model", error) from error
            if not isinstance(layer.code, Layer):  # or `load` would take the refusal for damage
                forks.require("jax")


def _automatic(stats: DatasetStats, raw: bool) -> tuple[Column, ...]:
    """The DNN's columns in the table's order, but a column of numbers is one input and never a category as well."""
    numbers = {field.name for field in stats.schema.fields if field.inferred and field.kind == "number"}
    chosen = [
        columns.numeric(name, "none") if raw and name in numbers else column
        for column in default_columns.deep(stats)
        if (name := column.refs()[0].name) not in numbers or column.refs()[0].kind == "number"
    ]
    position = {field.name: i for i, field in enumerate(stats.schema.fields)}
    return tuple(sorted(chosen, key=lambda column: position[column.refs()[0].name]))


def _one_for_each_column(stats: DatasetStats, inputs: list[tuple[int, Column, str]]) -> list[tuple[int, str]]:
    """For a network of a fixed width: blanks add no input, and a column that never varies still gives one."""
    position = {name: i for i, name in enumerate(stats.schema.layout.names)}
    placed = [
        (position[column.refs()[0].name], i, name)
        for i, column, name in inputs
        if name == column.label or not isinstance(column, Numeric)
    ]
    placed += [
        (position[name], -1, name) for name, why in stats.schema.left_out.items() if why in (CONSTANT, ALL_MISSING)
    ]
    return [(i, name) for _, i, name in sorted(placed, key=lambda item: item[0])]


def _probe(layers: Sequential, params: Params, width: int) -> OutputRange:
    """What a user's final layer can put out, found by trying it on wild inputs and weights."""
    position = max(i for i, layer in enumerate(layers.layers) if isinstance(layer, UserModule))
    last: Layer = layers.layers[position]
    rng, own = np.random.default_rng(0), params[str(position)]
    width = Sequential(layers.layers[:position]).build(width, rng)[1] if position else width

    def outputs(wildness: float) -> np.ndarray:
        def shaken(name: str, value: Any) -> Any:
            if isinstance(value, dict):
                return {key: shaken(key, item) for key, item in value.items()}
            noise = 0 if name.startswith("moving_") else wildness * rng.standard_normal(value.shape, np.float32)
            return np.asarray(value + noise)

        x = rng.standard_normal((16, width), np.float32) * max(wildness, 1)
        with np.errstate(all="ignore"):
            found = np.concatenate([np.ravel(last(shaken("", own), x)) for _ in range(12 if wildness else 1)])
        return found[~np.isnan(found)]

    calm, wild, wilder = outputs(0), outputs(3), outputs(100)
    both = np.concatenate([wild, wilder])
    if not both.any():
        return "any"
    if both.min() >= 0 and both.max() <= 1 + 1e-6:
        return "probabilities"
    if np.abs(wilder).max(initial=0) <= 2 * np.abs(wild).max(initial=0) or np.abs(calm).mean() > _OWN_UNITS:
        return "bounded"
    return "positive" if both.min() >= 0 else "any"
