"""What the server says about its model: TensorFlow Serving's metadata, and an OpenAPI schema."""

from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from broadloom.tables import Field

if TYPE_CHECKING:
    from broadloom.model import Model

_SCALAR = {"type": ["string", "number", "boolean", "null"]}
_CELLS: dict[str, dict[str, Any]] = {
    "number": {"type": ["number", "null"]},
    "category": _SCALAR,
    "date": {"type": ["string", "null"], "examples": ["2024-12-31"]},
    "text": {"type": ["string", "null"]},
    "list": {"type": ["array", "string", "null"], "items": _SCALAR},
}
_PROMETHEUS = {"description": "In Prometheus's text format.", "content": {"text/plain": {}}}
_LABEL_TYPES = {bool: ("DT_BOOL", "boolean"), int: ("DT_INT64", "integer"), float: ("DT_DOUBLE", "number")}


def _readings(model: "Model") -> dict[str, Field]:
    """The first reading of each column."""
    return {field.name: model.schema.field(field.name) for field in model.schema.fields}


def _label_type(model: "Model") -> tuple[str, str]:
    return _LABEL_TYPES.get(type(model.classes[0]) if model.classes else float, ("DT_STRING", "string"))


def status(version: int, problem: str) -> dict[str, Any]:
    """TensorFlow Serving's model status. The version is in order even if there is a `problem` with its successor."""
    health = {"error_code": "OK", "error_message": problem}
    return {"model_version_status": [{"version": str(version), "state": "AVAILABLE", "status": health}]}


def metadata(model: "Model", name: str, version: int) -> dict[str, Any]:
    """TensorFlow Serving's signature of the model, with its target and classes."""

    def tensor(name: str, dtype: str, *widths: int) -> dict[str, Any]:
        shape = {"dim": [{"size": str(size), "name": ""} for size in (-1, *widths)], "unknown_rank": False}
        return {"dtype": dtype, "tensor_shape": shape, "name": name}

    inputs = {
        column: tensor(column, "DT_DOUBLE" if field.kind == "number" else "DT_STRING", *[-1] * (field.kind == "list"))
        for column, field in _readings(model).items()
    }
    outputs = {"prediction": tensor("prediction", _label_type(model)[0])}
    if model.classes:
        outputs["probabilities"] = tensor("probabilities", "DT_DOUBLE", len(model.classes))
    signature = {"inputs": inputs, "outputs": outputs, "method_name": "tensorflow/serving/predict"}
    return {
        "model_spec": {"name": name, "signature_name": "", "version": str(version)},
        "metadata": {
            "signature_def": {"signature_def": {"serving_default": signature}},
            "target": {"name": model.target.name, "task": model.task, "classes": model.classes},
        },
    }


def _object(properties: dict[str, Any], required: bool = True) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties) if required else []}


def _array(items: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": items}


def _json(schema: dict[str, Any]) -> dict[str, Any]:
    return {"content": {"application/json": {"schema": schema}}}


def _operation(summary: str, reply: dict[str, Any], request: dict[str, Any] | None = None) -> dict[str, Any]:
    error = {"description": "The request was refused."} | _json(_object({"error": {"type": "string"}}))
    operation = {"summary": summary, "responses": {"200": {"description": summary} | _json(reply), "default": error}}
    return {"post": operation | {"requestBody": {"required": True} | _json(request)}} if request else {"get": operation}


def openapi(model: "Model", name: str, version: int, guarded: bool) -> dict[str, Any]:
    """It names the columns and the classes, and holds none of the categories."""
    columns = {column: _CELLS[field.kind] | {"description": field.kind} for column, field in _readings(model).items()}
    number: dict[str, Any] = {"type": "number"}
    row, result, by_column = number, number, _array(number)
    if model.classes:
        outputs = {"prediction": {"type": _label_type(model)[1], "enum": model.classes}, "probabilities": by_column}
        row, by_column = _object(outputs), _object({key: _array(value) for key, value in outputs.items()})
        result = _array({"type": "array", "prefixItems": [{"type": "string"}, number]})
    requests = [
        _object({"instances": _array({"$ref": "#/components/schemas/Row"})}),
        _object({"inputs": _object({column: _array(cell) for column, cell in columns.items()})}),
    ]
    replies = [_object({"predictions": _array(row)}), _object({"outputs": by_column})]
    part = _object(columns, required=False)
    examples = _object({"examples": _array(part), "context": part}) | {"required": ["examples"]}
    base, verb = f"/v1/models/{quote(name)}", "classify" if model.classes else "regress"
    paths = {
        f"{base}:predict": _operation("Predictions", {"oneOf": replies}, {"oneOf": requests}),
        f"{base}:{verb}": _operation("Results for examples", _object({"results": _array(result)}), examples),
        base: _operation("The version that is being served", {"type": "object"}),
        f"{base}/metadata": _operation("The model's inputs and outputs", {"type": "object"}),
        "/metrics": {"get": {"summary": "Counts of rows and unseen values", "responses": {"200": _PROMETHEUS}}},
        "/health": {"get": _operation("The server is up", {"type": "object"})["get"] | {"security": []}},
    }
    schemes = {"securitySchemes": {"token": {"type": "http", "scheme": "bearer"}}} if guarded else {}
    return {
        "openapi": "3.1.0",
        "info": {"title": name, "version": str(version)},
        "paths": paths,
        "components": {"schemas": {"Row": _object(columns)}, **schemes},
        "security": [{"token": []}] if guarded else [],
    }
