"""A model's parts and layers, as plain values."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from broadloom import formatting
from broadloom.arrays import Params, leaves
from broadloom.auto.network import PiecewiseLinearNetwork
from broadloom.columns import Column, Encoder, LinearScore
from broadloom.columns.embeddings import Lookup
from broadloom.nn import Activation, Dense, Sequential
from broadloom.prediction.members import Member

if TYPE_CHECKING:
    from broadloom.model import Model

_NOUNS = {"indicator": "one-hot column", "deep": "embedding", "fixed": "target statistic", "wide": "categorical column"}


@dataclass(frozen=True)
class Step:
    name: str
    detail: str
    width: int | None
    """Of its output, where that is known."""
    parameters: int


@dataclass(frozen=True)
class Structure:
    """Of an ensemble, `wide` and `deep` describe the member with the most weight."""

    wide: list[Step]
    deep: list[Step]
    output: Step
    members: int
    parameters: int
    """"Model", in all members."""
    crosses: list[str]


def structure(model: "Model") -> Structure:
    predictor, encoder = model.predictor, model.predictor.encoder
    task, member = predictor.task, max(predictor.members, key=lambda member: member.weight)
    wide: list[Step] = []
    deep: list[Step] = []
    if encoder.wide:
        inputs = len(encoder.inputs_of("wide")) + sum(
            g.rows for g in encoder.lookup_tables.values() if g.role == "wide"
        )
        weights = _size(member.params.get("wide", {})) + _table_size(encoder, "wide")
        wide = [
            Step("Inputs", _inputs(encoder.wide), inputs, 0),
            Step("Linear", "a weight for each input", task.n_outputs, weights),
        ]
    if encoder.deep:
        inputs = len(encoder.inputs_of("deep"))
        inputs = len(getattr(member.network, "order", ())) or inputs
        deep = [Step("Inputs", _inputs(encoder.deep), inputs, _table_size(encoder, "deep"))]
        deep += _layers(member, inputs, task.n_outputs)
    ending = {"binary": "sigmoid: a probability", "multiclass": "softmax: probabilities"}.get(model.task)
    logarithm = task.loss.name == "poisson" or bool(getattr(member.network, "multiplies", False))
    ending = ending or ("exponential, in the target's units" if logarithm else "in the target's units")
    output = Step("Sum" if wide and deep else "Output", ending, task.n_outputs, 0)
    trained = sum(_size(m.params) - _untrained(m) for m in predictor.members)
    trained += len(predictor.members) * (_table_size(encoder, "wide") + _table_size(encoder, "deep"))
    sources = (column.source for column in encoder.wide + encoder.deep if isinstance(column, Lookup))
    crosses = dict.fromkeys(source.label for source in sources if hasattr(source, "sources"))
    return Structure(wide, deep, output, len(predictor.members), trained, list(crosses))


def _size(params: Params) -> int:
    return sum(int(leaf.size) for leaf in leaves(params).values())


def _untrained(member: Member) -> int:
    return sum(_size(member.params["deep"][name]) for name in member.network.frozen)


def _table_size(encoder: Encoder, role: str) -> int:
    return sum(group.rows * group.dim for group in encoder.lookup_tables.values() if group.role == role)


def _inputs(columns: Sequence[Column]) -> str:
    counts = Counter(_noun(column) for column in columns if not getattr(column, "is_padding", False))
    return ", ".join(formatting.count(number, noun) for noun, number in counts.items())


def _noun(column: Column) -> str:
    if isinstance(column, LinearScore):
        return "linear score"
    return _NOUNS[column.role] if isinstance(column, Lookup) else "number"


def _layers(member: Member, width: int, outputs: int) -> Iterator[Step]:
    network, params = member.network, member.params.get("deep", {})
    if isinstance(network, PiecewiseLinearNetwork):
        if any(network.ramps):
            yield Step("Ramps", "each number also as linear pieces", width := width + sum(network.ramps), 0)
        for units, activation in [*((units, network.activation) for units in network.hidden), (outputs, "linear")]:
            yield Step("Dense", activation, units, (width + 1) * units)
            width = units
        if "direct" in params:
            yield Step("Shortcut", "adds a linear function of the inputs", outputs, params["direct"].size)
        return
    layers = getattr(network, "layers", None) or getattr(network, "deep", None)
    for i, layer in enumerate(layers.layers) if isinstance(layers, Sequential) else ():
        own = params.get(str(i), {})
        if isinstance(layer, Dense):
            yield Step("Dense", layer.activation, layer.units, _size(own))
        elif layer != Activation("linear"):
            shapes = [" by ".join(map(str, array.shape)) for array in leaves(own).values() if array.ndim > 1]
            yield Step(layer.label, f"matrices of {formatting.listed(shapes)}" if shapes else "", None, _size(own))
