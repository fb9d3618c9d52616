"""A model's parts and layers as plain values, for the report and for `bl.plots.architecture`."""

from collections import Counter
from collections.abc import Sequence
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

_NOUNS = {"indicator": "one-hot column", "deep": "embedding", "fixed": "target encoding", "wide": "categorical column"}
"""What a lookup is called, by its role."""


@dataclass(frozen=True)
class LayerSummary:
    """One box of the diagram."""

    name: str
    detail: str = ""
    width: int | None = None
    """Of its output, where that is known."""
    parameters: int = 0


@dataclass(frozen=True)
class Structure:
    """Of an ensemble, `wide` and `deep` describe the member with the most weight."""

    wide: list[LayerSummary]
    deep: list[LayerSummary]
    output: LayerSummary
    members: int
    parameters: int
    """Those that were trained, in all members."""
    crosses: list[str]


def structure(model: "Model") -> Structure:
    task = model.predictor.task
    encoder = model.predictor.encoder
    members = model.predictor.members
    heaviest = max(members, key=lambda member: member.weight)
    wide = _wide_part(encoder, heaviest, task.n_outputs) if encoder.wide else []
    deep = _deep_part(encoder, heaviest, task.n_outputs) if encoder.deep else []
    link = task.presentation.output_layer(_multiplies(heaviest))
    output = LayerSummary("Sum" if wide and deep else "Output", link, task.n_outputs)

    in_lookup_tables = _lookup_table_size(encoder, "wide") + _lookup_table_size(encoder, "deep")
    parameters = sum(_trained_size(member) + in_lookup_tables for member in members)
    return Structure(wide, deep, output, len(members), parameters, _crosses(encoder))


def _wide_part(encoder: Encoder, member: Member, n_outputs: int) -> list[LayerSummary]:
    n_ids = sum(lookup.rows for lookup in encoder.lookup_tables.values() if lookup.role == "wide")
    n_weights = _size(member.params.get("wide", {})) + _lookup_table_size(encoder, "wide")
    return [
        LayerSummary("Inputs", _count_by_kind(encoder.wide), len(encoder.inputs_of("wide")) + n_ids),
        LayerSummary("Linear", "a weight for each input", n_outputs, n_weights),
    ]


def _deep_part(encoder: Encoder, member: Member, n_outputs: int) -> list[LayerSummary]:
    n_inputs = _input_width(member) or len(encoder.inputs_of("deep"))
    inputs = LayerSummary("Inputs", _count_by_kind(encoder.deep), n_inputs, _lookup_table_size(encoder, "deep"))
    return [inputs, *_layers(member, n_inputs, n_outputs)]


def _crosses(encoder: Encoder) -> list[str]:
    sources = [column.source for column in encoder.wide + encoder.deep if isinstance(column, Lookup)]
    return list(dict.fromkeys(source.label for source in sources if hasattr(source, "sources")))


def _size(params: Params) -> int:
    return sum(int(leaf.size) for leaf in leaves(params).values())


def _trained_size(member: Member) -> int:
    return _size(member.params) - sum(_size(member.params["deep"][name]) for name in member.network.frozen)


def _lookup_table_size(encoder: Encoder, role: str) -> int:
    return sum(lookup.rows * lookup.dim for lookup in encoder.lookup_tables.values() if lookup.role == role)


def _count_by_kind(columns: Sequence[Column]) -> str:
    """Such as "3 numbers, 2 embeddings"."""
    counts = Counter(_noun(column) for column in columns if not getattr(column, "is_padding", False))
    return ", ".join(formatting.count(number, noun) for noun, number in counts.items())


def _noun(column: Column) -> str:
    if isinstance(column, LinearScore):
        return "linear score"
    return _NOUNS[column.role] if isinstance(column, Lookup) else "number"


# Knowledge of particular networks. All that reports and figures know of network classes stands below this line.
# A network that is not known here is drawn as its inputs and its output.


def _multiplies(member: Member) -> bool:
    """Whether the network ends in an exponential of its own."""
    return isinstance(member.network, PiecewiseLinearNetwork) and member.network.multiplies


def _input_width(member: Member) -> int:
    """Of a user's network, which picks and orders its inputs; otherwise 0."""
    return len(getattr(member.network, "order", ()))


def _layers(member: Member, n_inputs: int, n_outputs: int) -> list[LayerSummary]:
    network = member.network
    params = member.params.get("deep", {})
    if isinstance(network, PiecewiseLinearNetwork):
        return _piecewise_linear_layers(network, params, n_inputs, n_outputs)
    stack = getattr(network, "layers", None) or getattr(network, "deep", None)
    return _sequential_layers(stack, params) if isinstance(stack, Sequential) else []


def _piecewise_linear_layers(
    network: PiecewiseLinearNetwork, params: Params, n_inputs: int, n_outputs: int
) -> list[LayerSummary]:
    width = n_inputs + sum(network.ramps)
    layers = []
    if width > n_inputs:
        layers.append(LayerSummary("Piecewise-linear encoding", "of each number, beside the inputs", width))
    for units in network.hidden:
        layers.append(LayerSummary("Dense", network.activation, units, (width + 1) * units))
        width = units
    layers.append(LayerSummary("Dense", "linear", n_outputs, (width + 1) * n_outputs))
    if "direct" in params:
        detail = "adds a linear function of the inputs"
        layers.append(LayerSummary("Skip connection", detail, n_outputs, params["direct"].size))
    return layers


def _sequential_layers(stack: Sequential, params: Params) -> list[LayerSummary]:
    layers = []
    for index, layer in enumerate(stack.layers):
        own = params.get(str(index), {})
        if isinstance(layer, Dense):
            layers.append(LayerSummary("Dense", layer.activation, layer.units, _size(own)))
        elif layer != Activation("linear"):
            shapes = [" by ".join(map(str, array.shape)) for array in leaves(own).values() if array.ndim > 1]
            detail = f"matrices of {formatting.listed(shapes)}" if shapes else ""
            layers.append(LayerSummary(layer.label, detail, parameters=_size(own)))
    return layers
