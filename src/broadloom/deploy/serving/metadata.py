"""The replies to TensorFlow Serving's requests for a model's status and for its metadata."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from broadloom.deploy.serving.reloading import LoadedModel
from broadloom.tables import Field
from broadloom.tasks.base import OutputSpec

if TYPE_CHECKING:
    from broadloom.model import Model

_DTYPES: dict[type, str] = {bool: "DT_BOOL", int: "DT_INT64", float: "DT_DOUBLE", str: "DT_STRING"}
_ANY_SIZE = -1
"""How TensorFlow writes an axis whose size is not fixed."""


def model_status(loaded: LoadedModel) -> dict[str, Any]:
    """The version that is being served. Its code is OK even if a newer file was refused; the message says why."""
    status = {"error_code": "OK", "error_message": loaded.reload_error}
    return {"model_version_status": [{"version": str(loaded.version), "state": "AVAILABLE", "status": status}]}


def model_metadata(model: "Model", name: str, version: int) -> dict[str, Any]:
    """The model's inputs and outputs as a TensorFlow signature, with its target and classes beside that."""
    schema = model.schema
    signature = {
        "inputs": {column: _input_tensor(schema.field(column)) for column in schema.fields_by_column},
        "outputs": {spec.name: _output_tensor(spec) for spec in model.predictor.task.output_specs},
        "method_name": "tensorflow/serving/predict",
    }
    return {
        "model_spec": {"name": name, "signature_name": "", "version": str(version)},
        "metadata": {
            "signature_def": {"signature_def": {"serving_default": signature}},
            "target": {"name": model.target.name, "task": model.task, "classes": model.classes},
        },
    }


def _input_tensor(field: Field) -> dict[str, Any]:
    value_type = float if field.kind == "number" else str
    return _tensor(field.name, value_type, row_shape=[_ANY_SIZE] if field.kind == "list" else [])


def _output_tensor(spec: OutputSpec) -> dict[str, Any]:
    return _tensor(spec.name, spec.type, row_shape=[] if spec.size is None else [spec.size])


def _tensor(name: str, value_type: type, row_shape: Sequence[int]) -> dict[str, Any]:
    axes = [{"size": str(size), "name": ""} for size in (_ANY_SIZE, *row_shape)]
    return {"dtype": _DTYPES[value_type], "tensor_shape": {"dim": axes, "unknown_rank": False}, "name": name}
