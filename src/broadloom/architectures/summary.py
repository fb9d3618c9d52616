"""A network's layers as plain values, for the report and its diagram."""

from dataclasses import dataclass

from broadloom import formatting
from broadloom.arrays import Params, count_weights, leaves
from broadloom.nn import Activation, Dense, Sequential


@dataclass(frozen=True)
class LayerSummary:
    """One box of the diagram."""

    name: str
    detail: str = ""
    width: int | None = None
    """Of its output, where that is known."""
    parameters: int = 0


def describe_sequential(stack: Sequential, params: Params) -> list[LayerSummary]:
    layers = []
    for index, layer in enumerate(stack.layers):
        own = params.get(str(index), {})
        if isinstance(layer, Dense):
            layers.append(LayerSummary("Dense", layer.activation, layer.units, count_weights(own)))
        elif layer != Activation("linear"):
            shapes = [" by ".join(map(str, array.shape)) for array in leaves(own).values() if array.ndim > 1]
            detail = f"matrices of {formatting.listed(shapes)}" if shapes else ""
            layers.append(LayerSummary(layer.label, detail, parameters=count_weights(own)))
    return layers
