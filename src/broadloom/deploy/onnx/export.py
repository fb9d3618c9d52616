"""A model as an ONNX graph from raw columns, traced from the code that trains and predicts."""

import json
import os
from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from broadloom import __version__, limits
from broadloom.arrays import Array, leaves
from broadloom.columns import RowInputs
from broadloom.errors import BroadloomError, needs_extra
from broadloom.host.files import replacing
from broadloom.host.shared_settings import SharedSetting, native_variable
from broadloom.tables import cells
from broadloom.tables.parse.tokens import TOKEN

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
    from broadloom.deploy.onnx.graph_inputs import GraphInputs, Port, ports_of, users_of
    from broadloom.deploy.onnx.probes import probes

_TOLERANCE = 1e-4


def export(model: "Model", path: str | os.PathLike[str]) -> list[Port]:
    """Write the graph, once it has agreed with `predict` on made-up rows. Returns its inputs."""
    ports = ports_of(model)
    _check_names(model, ports)
    _check_size(model)
    with _NO_TELEMETRY:
        # ndonnx evaluates constants as it goes, and would start a session of ONNX Runtime for each.
        with spox._future.value_prop_backend(spox._future.ValuePropBackend.REFERENCE):
            content = _graph(model, ports).SerializeToString()
        _check_answers(model, ports, content)
    with replacing(path) as scratch:
        scratch.write_bytes(content)
    return ports


def _graph(model: "Model", ports: Sequence[Port]) -> onnx.ModelProto:
    predictor = model.predictor
    inputs = GraphInputs(ports)
    encoded = predictor.encoder.encode(inputs)
    try:
        answers = predictor.outputs_of_encoded(encoded, ndx.asarray, operators.gather)
    except (TypeError, ValueError, AttributeError, NotImplementedError) as error:
        names = ", ".join(sorted({type(member.network).__name__ for member in predictor.members}))
        raise BroadloomError(
            f"Cannot export the network {names}: it uses operations that ONNX lacks ({error!s:.200}). "
            "Build it from the layers of bl.nn, or predict with Broadloom."
        ) from error
    outputs = {"prediction": answers}
    if model.classes:
        labels = ndx.take(_labels(model.classes), model.predictor.task.decisions(answers, model.threshold))
        outputs = {"prediction": labels, "probabilities": answers}
    graph = ndx.build(inputs.arguments, outputs)
    operators.straighten(graph.graph)
    for value in graph.graph.output:
        first, *others = value.type.tensor_type.shape.dim
        first.dim_param = "rows"
        for classes in others:
            classes.dim_value = len(model.classes)
    graph.producer_name, graph.producer_version = "broadloom", __version__
    graph.ir_version = onnx.helper.find_min_ir_version_for(graph.opset_import, ignore_unknown=True)
    about = {
        "target": model.target.name,
        "classes": model.classes,
        "inputs": {port.name: port.fields[0].kind if port.textual else port.fields[-1].kind for port in ports},
        "token_pattern": TOKEN,
    }
    onnx.helper.set_model_props(graph, {name: json.dumps(value) for name, value in about.items()})
    return graph


def _labels(classes: list[Any]) -> Array:
    """Booleans, int64 or float64 if that type holds every label, and else text."""
    labels = np.array(classes)
    if labels.dtype not in (np.bool_, np.int64, np.float64) or labels.tolist() != classes:
        labels = np.array(list(map(cells.spell, classes)))
    return ndx.asarray(labels)


def _check_names(model: "Model", ports: Sequence[Port]) -> None:
    names = [port.name for port in ports] + ["prediction"] + (["probabilities"] if model.classes else [])
    for name, count in Counter(names).items():
        if count > 1:
            raise BroadloomError(
                f"Cannot export the column {name!r}: the graph has an output or another input of that name. "
                "Rename the column and train again."
            )


def _check_size(model: "Model") -> None:
    arrays = {
        id(a): a.nbytes
        for m in model.predictor.members
        for a in [*leaves(m.params).values(), *m.lookup_tables.values()]
    }
    if (size := sum(arrays.values())) > limits.MAX_ONNX_BYTES:
        raise BroadloomError(
            f"Cannot export {size:,} bytes of weights: the limit for an ONNX file is {limits.MAX_ONNX_BYTES:,}. "
            "Train with fewer buckets or a smaller dim, or use `broadloom serve`."
        )


def _check_answers(model: "Model", ports: Sequence[Port], content: bytes) -> None:
    feed, typed = probes(ports, users_of(model))
    expected = model.predictor(RowInputs(typed))
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    (found,) = session.run(["probabilities" if model.classes else "prediction"], feed)
    task = model.predictor.task
    # A made-up row can lie far outside the training rows, where rounding grows with the answer.
    scale = task.rounding_scale(expected)
    if not (gap := (np.abs(found - expected) / scale).max()) <= _TOLERANCE:
        raise BroadloomError(
            f"The graph of this {model.record.model} model differs from `predict` by {gap:.2g}, more than "
            f"{_TOLERANCE:g}, so nothing was written. If a number column has scale 'none', scale it and train again; "
            "or use `broadloom serve`."
        )
