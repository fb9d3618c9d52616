"""The server's OpenAPI document, with JSON schemas for one model's requests and replies."""

from typing import TYPE_CHECKING, Any
from urllib.parse import quote

import numpy as np

from broadloom.tasks import Task
from broadloom.tasks.base import OutputSpec

if TYPE_CHECKING:
    from broadloom.model import Model

Json = dict[str, Any]

_JSON_TYPES: dict[type, str] = {bool: "boolean", int: "integer", float: "number", str: "string"}
_ANY_SCALAR = {"type": ["string", "number", "boolean", "null"]}
_ANY_OBJECT = {"type": "object"}
_CELLS_BY_KIND: dict[str, Json] = {
    "number": {"type": ["number", "null"]},
    "category": _ANY_SCALAR,
    "date": {"type": ["string", "null"], "examples": ["2024-12-31"]},
    "text": {"type": ["string", "null"]},
    "list": {"type": ["array", "string", "null"], "items": _ANY_SCALAR},
}


def document(model: "Model", name: str, version: int, needs_token: bool) -> Json:
    """The document for the model called `name`. It names the columns and the classes, but none of the categories."""
    task = model.predictor.task
    cells = _cell_schemas(model)
    model_path = f"/v1/models/{quote(name)}"
    paths = {
        f"{model_path}:predict": {"post": _predict_operation(task, cells)},
        f"{model_path}:{task.serving_method}": {"post": _examples_operation(task, cells)},
        model_path: {"get": _operation("The version that is being served", reply=_ANY_OBJECT)},
        f"{model_path}/metadata": {"get": _operation("The model's inputs and outputs", reply=_ANY_OBJECT)},
        "/metrics": {"get": _metrics_operation()},
        "/health": {"get": _operation("The server is up", reply=_ANY_OBJECT) | {"security": []}},
    }
    components: Json = {"schemas": {"Row": _object(cells)}}
    if needs_token:
        components["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
    return {
        "openapi": "3.1.0",
        "info": {"title": name, "version": str(version)},
        "paths": paths,
        "components": components,
        "security": [{"token": []}] if needs_token else [],
    }


# Operations.


def _predict_operation(task: Task, cells: dict[str, Json]) -> Json:
    outputs = {spec.name: _output_schema(spec) for spec in task.output_specs}
    if len(outputs) == 1:  # the protocol sends a single output without its name
        (of_row,) = outputs.values()
        by_column = _array(of_row)
    else:
        of_row = _object(outputs)
        by_column = _object_of_arrays(outputs)
    requests = [
        _object({"instances": _array({"$ref": "#/components/schemas/Row"})}),
        _object({"inputs": _object_of_arrays(cells)}),
    ]
    replies = [_object({"predictions": _array(of_row)}), _object({"outputs": by_column})]
    return _operation("Predictions", reply={"oneOf": replies}, request={"oneOf": requests})


def _examples_operation(task: Task, cells: dict[str, Json]) -> Json:
    partial_row = _object(cells, required=[])
    request = _object({"examples": _array(partial_row), "context": partial_row}, required=["examples"])
    sample_results = task.served_results(np.zeros((1, *task.output_shape)).tolist())
    return _operation("Results for examples", reply=_object({"results": _schema_like(sample_results)}), request=request)


def _metrics_operation() -> Json:
    reply = {"description": "In Prometheus's text format.", "content": {"text/plain": {}}}
    return {"summary": "Counts of rows and unseen values", "responses": {"200": reply}}


def _operation(summary: str, reply: Json, request: Json | None = None) -> Json:
    error = _object({"error": {"type": "string"}})
    responses = {
        "200": {"description": summary, "content": _json_content(reply)},
        "default": {"description": "The request was refused.", "content": _json_content(error)},
    }
    operation = {"summary": summary, "responses": responses}
    if request is not None:
        return operation | {"requestBody": {"required": True, "content": _json_content(request)}}
    return operation


def _json_content(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}


# Schemas.


def _cell_schemas(model: "Model") -> dict[str, Json]:
    """What a row may hold in each of the model's columns."""
    schemas = {}
    for column in model.schema.fields_by_column:
        kind = model.schema.field(column).kind
        schemas[column] = _CELLS_BY_KIND[kind] | {"description": kind}
    return schemas


def _output_schema(spec: OutputSpec) -> Json:
    """Of one row's value."""
    value: Json = {"type": _JSON_TYPES[spec.type]}
    if spec.choices:
        value["enum"] = list(spec.choices)
    return value if spec.size is None else _array(value)


def _schema_like(sample: object) -> Json:
    """The schema of values like this one. A list's items are all alike, and a tuple has a type for each position."""
    if isinstance(sample, list):
        return _array(_schema_like(sample[0]))
    if isinstance(sample, tuple):
        return {"type": "array", "prefixItems": [_schema_like(item) for item in sample]}
    if isinstance(sample, dict):
        return _object({name: _schema_like(value) for name, value in sample.items()})
    return {"type": _JSON_TYPES[type(sample)]}


def _object(properties: dict[str, Json], required: list[str] | None = None) -> Json:
    """By default, every property is required."""
    return {"type": "object", "properties": properties, "required": list(properties) if required is None else required}


def _array(items: Json) -> Json:
    return {"type": "array", "items": items}


def _object_of_arrays(items_by_name: dict[str, Json]) -> Json:
    return _object({name: _array(items) for name, items in items_by_name.items()})
