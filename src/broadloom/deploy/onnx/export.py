"""Exporting a model: trace its graph from the code that predicts, verify the graph, and write it."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from broadloom import __version__, limits
from broadloom.arrays import Array, leaves
from broadloom.columns import RowInputs
from broadloom.deploy.onnx.signature import InputSpec, input_specs
from broadloom.deploy.onnx.synthetic_rows import synthetic_rows
from broadloom.errors import BroadloomError, needs_extra
from broadloom.host.files import replacing
from broadloom.host.shared_settings import SharedSetting, native_variable
from broadloom.tables import cells
from broadloom.tables.parse.tokens import TOKEN
from broadloom.tables.schema import ClassName
from broadloom.tasks.base import OutputSpec

if TYPE_CHECKING:
    from broadloom.model import Model

# ONNX Runtime reports its use to Microsoft, unless this is set when it starts: on import, or with its first session.
_NO_TELEMETRY = SharedSetting(lambda: native_variable("ORT_DISABLE_TELEMETRY", "1"))

with _NO_TELEMETRY, needs_extra("onnx", "Export to ONNX"):
    import ndonnx as ndx
    import onnx
    import onnxruntime
    import spox._future

    from broadloom.deploy.onnx import operators
    from broadloom.deploy.onnx.graph_inputs import GraphInputs
    from broadloom.deploy.onnx.simplification import remove_empty_array_guards

_TOLERANCE = 1e-4
"""How far the graph may be from `predict`, in units of `Task.rounding_scale`. Float32 rounding stays well below it."""


def export(model: "Model", path: str | os.PathLike[str]) -> list[InputSpec]:
    """Write a model's graph, once it has agreed with `predict` on synthetic rows.

    Args:
        model: Its threshold goes into the graph too.
        path: The file to write. If the model is refused, the file stays as it was.

    Returns:
        The graph's inputs.
    """
    inputs = input_specs(model)
    _check_names(inputs, model.predictor.task.output_specs)
    _check_size(model)
    with _NO_TELEMETRY:
        # ndonnx evaluates constants as it goes, and by default starts a session of ONNX Runtime for each.
        with spox._future.value_prop_backend(spox._future.ValuePropBackend.REFERENCE):
            serialized = _build(model, inputs).SerializeToString()
        _verify(serialized, model, inputs)
    with replacing(path) as scratch:
        scratch.write_bytes(serialized)
    return inputs


def _check_names(inputs: Sequence[InputSpec], outputs: Sequence[OutputSpec]) -> None:
    names = Counter([spec.name for spec in inputs] + [spec.name for spec in outputs])
    repeated = [name for name, count in names.items() if count > 1]
    if repeated:
        raise BroadloomError(
            f"Cannot export the column {repeated[0]!r}: the graph has an output or another input of that name. "
            "Rename the column and train again."
        )


def _check_size(model: "Model") -> None:
    bytes_by_array = {}  # by identity, since several members may hold the same array
    for member in model.predictor.members:
        for array in [*leaves(member.params).values(), *member.lookup_tables.values()]:
            bytes_by_array[id(array)] = array.nbytes
    size = sum(bytes_by_array.values())
    if size > limits.MAX_ONNX_BYTES:
        raise BroadloomError(
            f"Cannot export {size:,} bytes of weights: the limit for an ONNX file is {limits.MAX_ONNX_BYTES:,}. "
            "Train with fewer buckets or a smaller `dim`, or use `broadloom serve`."
        )


def _build(model: "Model", inputs: Sequence[InputSpec]) -> onnx.ModelProto:
    task = model.predictor.task

    def name_classes(indices: Array) -> Array:
        return ndx.take(_class_names(model.classes), indices)

    graph_inputs = GraphInputs(inputs)
    outputs = _trace_outputs(model, graph_inputs)
    proto = ndx.build(graph_inputs.arguments, task.named_outputs(outputs, model.threshold, name_classes))
    remove_empty_array_guards(proto.graph)
    _declare_output_shapes(proto.graph, task.output_specs)
    _add_metadata(proto, model, inputs)
    # ONNX Runtime refuses a file format that is newer than itself, so the oldest one that will do is named.
    proto.ir_version = onnx.helper.find_min_ir_version_for(proto.opset_import, ignore_unknown=True)
    return proto


def _trace_outputs(model: "Model", graph_inputs: GraphInputs) -> Array:
    """Run the encoder and the networks on symbolic arrays."""
    predictor = model.predictor
    encoded = predictor.encode(graph_inputs)
    try:
        return predictor.outputs_of_encoded(encoded, ndx.asarray, operators.gather)
    except (TypeError, ValueError, AttributeError, NotImplementedError) as error:
        networks = sorted({type(member.network).__name__ for member in predictor.members})
        raise BroadloomError(
            f"Cannot export the network {', '.join(networks)}: it uses operations that ONNX lacks ({error!s:.200}). "
            "Build it from the layers of bl.nn, or predict with Broadloom."
        ) from error


def _class_names(classes: list[ClassName]) -> Array:
    """A constant of booleans, int64 or float64 if that type holds every class, and otherwise of strings."""
    names = np.array(classes)
    if names.dtype not in (np.bool_, np.int64, np.float64) or names.tolist() != classes:
        names = np.array([cells.spell(name) for name in classes])
    return ndx.asarray(names)


def _declare_output_shapes(graph: onnx.GraphProto, specs: Sequence[OutputSpec]) -> None:
    """Tracing loses the sizes of the axes, which tools show to users."""
    sizes = {spec.name: spec.size for spec in specs}
    for output in graph.output:
        row_axis, *value_axes = output.type.tensor_type.shape.dim
        row_axis.dim_param = "rows"
        for axis in value_axes:
            axis.dim_value = sizes[output.name]


def _add_metadata(proto: onnx.ModelProto, model: "Model", inputs: Sequence[InputSpec]) -> None:
    """What a client without Broadloom needs in order to feed the graph and to read its outputs."""
    proto.producer_name = "broadloom"
    proto.producer_version = __version__
    properties = {
        "target": model.target.name,
        "classes": model.classes,
        "inputs": {spec.name: spec.kind for spec in inputs},
        "token_pattern": TOKEN,
    }
    onnx.helper.set_model_props(proto, {name: json.dumps(value) for name, value in properties.items()})


def _verify(serialized: bytes, model: "Model", inputs: Sequence[InputSpec]) -> None:
    """Refuse a graph whose outputs in ONNX Runtime are not those of `predict`."""
    task = model.predictor.task
    rows = synthetic_rows(model, inputs)
    expected = model.predictor(RowInputs(rows.typed))
    session = onnxruntime.InferenceSession(serialized, providers=["CPUExecutionProvider"])
    (actual,) = session.run([task.output_specs[-1].name], rows.feed)

    largest_error = (np.abs(actual - expected) / task.rounding_scale(expected)).max()
    if np.isnan(largest_error) or largest_error > _TOLERANCE:
        raise BroadloomError(
            f"The graph of this {model.record.model} model differs from `predict` by {largest_error:.2g}, more than "
            f"{_TOLERANCE:g}, so nothing was written. If a number column has scale 'none', scale it and train again; "
            "or use `broadloom serve`."
        )
