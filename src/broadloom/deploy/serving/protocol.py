"""The bodies of TensorFlow Serving's REST protocol: a request as rows, and a model's outputs as the reply.

    method                request                                       reply
    :predict              {"instances": [ROW, ...]}                     {"predictions": [...]}
    :predict              {"inputs": {COLUMN: [...], ...}}              {"outputs": ...}
    :classify, :regress   {"examples": [ROW, ...], "context": {...}}    {"results": [...]}

The specification is at https://www.tensorflow.org/tfx/serving/api_rest. A `BroadloomError` becomes a reply with status
400, and an `HTTPException` names its own status.
"""

import base64
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from starlette.exceptions import HTTPException

from broadloom import limits
from broadloom.errors import BroadloomError
from broadloom.tables import cells
from broadloom.tables.names import Names
from broadloom.tasks import TASKS

if TYPE_CHECKING:
    from broadloom.model import Model

Row = dict[str, Any]
"""JSON values by the names that the client gave them."""
NamedOutputs = dict[str, list[Any]]
"""For each of `Task.output_specs`, in their order, a JSON value for each row."""

METHODS = ("predict", *sorted({task.serving_method for task in TASKS.values()}))
"""A model takes `predict` and its own task's method. The others have routes too, to say which one is right."""
RETRY_SOON = {"Retry-After": "1"}
"""The headers of a reply with status 503."""

_MAX_REPEATED_CONTEXT_BYTES = 4 * limits.MAX_REQUEST_BYTES
"""A context may make a request stand for more than a body could hold, but only by this much."""
_BYTES_PER_VALUE = 8
"""What a value takes in a column, beside the characters of a text."""
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_JSON_ENCODER = json.JSONEncoder(separators=(",", ":"), check_circular=False)


@dataclass(slots=True)
class PredictRequest:
    """The parsed body of a request."""

    method: str
    """One of `METHODS`."""
    rows_key: str
    """Where the body had its rows: "instances", "inputs" or "examples". The reply takes the matching form."""
    rows: list[Row]

    def describe_cell(self, name: str, row_index: int) -> str:
        """Where a value stands in the request, to begin a message with."""
        return f"Field {name!r} of {self.rows_key}[{row_index}]"


# Requests.


def parse_request(model: "Model", method: str, body: bytes) -> PredictRequest:
    """The rows in a request's body, in whichever form it has them. Their values are still as JSON gave them."""
    task = model.predictor.task
    if method != "predict" and method != task.serving_method:
        raise BroadloomError(
            f"This is a {task.name} model, which cannot {method}. Use :{task.serving_method} or :predict."
        )
    try:
        text = body.decode(json.detect_encoding(body))  # `loads` would let through bytes that are no characters
        content = json.loads(text, object_hook=_decode_base64) if '"b64"' in text else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BroadloomError(f"The body is not valid JSON: {error!s:.200}. Correct it there.") from error

    rows_key = _find_rows_key(content, method)
    request = PredictRequest(method, rows_key, _read_rows(model, content, rows_key))
    if "\\ud" in text or "\\uD" in text:  # only such an escape can spell a surrogate
        _refuse_lone_surrogates(model, request)
    return request


def describe_value(value: object) -> str:
    """A JSON value in a few words, for a message."""
    if type(value) is list:
        return "a list"
    if type(value) is dict:
        return "an object"
    return f"{json.dumps(value, ensure_ascii=False):.60}"


def _decode_base64(json_object: dict[str, Any]) -> dict[str, Any] | str:
    """The protocol writes bytes as {"b64": TEXT}."""
    if len(json_object) == 1 and type(json_object.get("b64")) is str:
        return cells.spell(base64.b64decode(json_object["b64"], validate=True))
    return json_object


def _find_rows_key(content: object, method: str) -> str:
    allowed = ("instances", "inputs") if method == "predict" else ("examples",)
    present = [key for key in allowed if key in content] if type(content) is dict else []
    if len(present) != 1:
        wanted = "either 'instances' or 'inputs'" if method == "predict" else "'examples'"
        raise BroadloomError(f"The body of :{method} must be a JSON object with {wanted}.")
    return present[0]


def _read_rows(model: "Model", content: dict[str, Any], rows_key: str) -> list[Row]:
    given = content[rows_key]
    if rows_key == "inputs" and type(given) is dict:
        return _columns_to_rows(model, given)
    if type(given) is not list:
        raise BroadloomError(f"{rows_key!r} is {describe_value(given)}. Give a list with an object for each row.")
    _check_row_count(model, len(given))
    rows = [
        row if type(row) is dict else _bare_value_to_row(model, row, f"{rows_key}[{index}]")
        for index, row in enumerate(given)
    ]
    if rows_key == "examples" and content.get("context") is not None:
        return _add_context(rows, content["context"])
    return rows


def _check_row_count(model: "Model", n_rows: int) -> None:
    cells_per_row = len(model.schema.fields) + sum(model.predictor.task.output_shape)
    max_rows = limits.MAX_REQUEST_CELLS // cells_per_row
    if n_rows > max_rows:
        raise HTTPException(413, f"The request has {n_rows:,} rows, past this model's limit of {max_rows:,}. Split it.")


def _bare_value_to_row(model: "Model", value: object, location: str) -> Row:
    """The protocol lets a model with one input go without its name."""
    name, *other_names = model.schema.fields_by_column
    if other_names:
        raise BroadloomError(
            f"{location} is {describe_value(value)}. Give an object with a value for each column, by name."
        )
    return {name: value}


def _columns_to_rows(model: "Model", given: dict[str, Any]) -> list[Row]:
    columns = {name: _as_list(values) for name, values in given.items()}
    if not columns:
        return [{}]  # which is then refused, with the name of a column that it lacks
    first, *others = _names_in_use(model, columns) or list(columns)
    n_rows = len(columns[first])
    _check_row_count(model, n_rows)
    for name in others:
        if len(columns[name]) != n_rows:
            raise BroadloomError(
                f"Field {name!r:.80} has {len(columns[name])} values but {first!r:.80} has {n_rows}. "
                "Give every field a list with one value per row."
            )
    # The model ignores other fields. Those of the right length stay, so that a message can suggest them.
    kept = {name: values for name, values in columns.items() if len(values) == n_rows}
    return _transpose(kept, n_rows)


def _add_context(rows: list[Row], context: object) -> list[Row]:
    """Give each row the values that all rows have in common."""
    if type(context) is not dict:
        raise BroadloomError(
            f"'context' is {describe_value(context)}. Give an object with the values that all rows share."
        )
    for row in rows:
        repeated = [name for name in row if name in context]
        if repeated:
            raise BroadloomError(
                f"Field {repeated[0]!r:.80} is in both 'context' and 'examples'. Give it in one of them."
            )
    # Each row takes a copy, so a context costs as much as if every row had spelt it out.
    repeated_cells = len(rows) * len(context)
    repeated_bytes = len(rows) * _estimated_bytes(context)
    if repeated_cells > limits.MAX_REQUEST_CELLS or repeated_bytes > _MAX_REPEATED_CONTEXT_BYTES:
        raise HTTPException(413, "'context' is too large to repeat for this many examples. Split the request.")
    return [context | row for row in rows]


def _estimated_bytes(row: Row) -> int:
    size = 0
    for value in row.values():
        items = _as_list(value)
        size += _BYTES_PER_VALUE * len(items)
        size += sum(len(item) for item in items if type(item) is str)
    return size


def _refuse_lone_surrogates(model: "Model", request: PredictRequest) -> None:
    """JSON can spell half of a character, such as an emoji that was cut in two. That is no text."""
    for index, row in enumerate(request.rows):
        for name in _names_in_use(model, row):
            if any(type(item) is str and _SURROGATE.search(item) for item in _as_list(row[name])):
                location = request.describe_cell(name, index)
                raise BroadloomError(f"{location} holds a lone surrogate, half of a character. Send valid text.")


def _names_in_use(model: "Model", names: Iterable[str]) -> list[str]:
    """Those of a request's names that stand for the model's columns."""
    given = Names(names)
    matches = (given.find(column) for column in model.schema.fields_by_column)
    return [name for name in matches if name is not None]


def _as_list(value: object) -> list[Any]:
    return value if type(value) is list else [value]


def _transpose(columns: dict[str, list[Any]], n_rows: int) -> list[Row]:
    rows: list[Row] = [{} for _ in range(n_rows)]
    for name, values in columns.items():
        for index, value in enumerate(values):
            rows[index][name] = value
    return rows


# Replies.


def named_outputs(model: "Model", outputs: np.ndarray) -> NamedOutputs:
    """A model's outputs (rows, *output_shape) as JSON values, from which replies are made."""
    arrays = model.predictor.task.named_outputs(outputs, model.threshold)
    return {name: array.tolist() for name, array in arrays.items()}


def encode_reply(model: "Model", request: PredictRequest, named: NamedOutputs) -> bytes:
    """The body of the reply to a request, from the `named_outputs` of its rows."""
    *_, outputs = named.values()  # the last holds the outputs themselves, and the others follow from it
    if request.method != "predict":
        results = model.predictor.task.served_results(outputs)
        # The protocol's documentation specifies `result`, and TensorFlow Serving itself sends `results`.
        return encode_json({"results": results, "result": results})

    is_single = len(named) == 1  # the protocol sends a single output without its name
    if request.rows_key == "inputs":
        return encode_json({"outputs": outputs if is_single else named})
    return encode_json({"predictions": outputs if is_single else _transpose(named, len(outputs))})


def encode_json(content: object) -> bytes:
    """Compact JSON, in ASCII."""
    return _JSON_ENCODER.encode(content).encode()
