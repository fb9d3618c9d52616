"""The bodies of TensorFlow Serving's REST protocol: requests as rows, and answers as replies."""

import base64
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from broadloom import limits
from broadloom.errors import BroadloomError
from broadloom.tables import cells
from broadloom.tables.names import Names

if TYPE_CHECKING:
    from broadloom.model import Model

VERBS = ("predict", "classify", "regress")
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_USUAL_HEADERS = {
    401: {b"www-authenticate": b"Bearer"},
    408: {b"connection": b"close"},
    415: {b"accept-encoding": b"gzip"},
    503: {b"retry-after": b"1"},
}


class RefusalError(Exception):
    """A request that gets another status than 200, or than the 400 of a `BroadloomError`."""

    def __init__(self, status: int, message: str, headers: Mapping[bytes, bytes] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.headers = headers or _USUAL_HEADERS.get(status, {})


@dataclass(slots=True)
class Question:
    verb: str
    key: str
    """Where the request had its rows: instances, inputs or examples."""
    rows: list[dict[str, Any]]


def question(model: "Model", verb: str, body: bytes) -> Question:
    """The rows that a request's body asks about."""
    if verb != "predict" and verb != ("classify" if model.classes else "regress"):
        right = "classify" if model.classes else "regress"
        raise BroadloomError(f"This is a {model.task} model, which cannot {verb}. Use :{right} or :predict.")
    try:
        text = body.decode(json.detect_encoding(body))  # `loads` would let through bytes that are no characters
        request = json.loads(text, object_hook=_decoded) if '"b64"' in text else json.loads(text)
    except (ValueError, RecursionError) as error:
        raise BroadloomError(f"The body is not valid JSON: {error!s:.200}. Correct it there.") from error
    asked = _question_in(model, verb, request)
    if "\\ud" in text or "\\uD" in text:  # only such an escape can spell a surrogate
        _refuse_lone_surrogates(model, asked)
    return asked


def _question_in(model: "Model", verb: str, request: Any) -> Question:
    allowed = ("instances", "inputs") if verb == "predict" else ("examples",)
    keys = [key for key in allowed if key in request] if type(request) is dict else []
    if len(keys) != 1:
        wanted = "either 'instances' or 'inputs'" if verb == "predict" else "'examples'"
        raise BroadloomError(f"The body of :{verb} must be a JSON object with {wanted}.")
    key, given = keys[0], request[keys[0]]
    if key == "inputs" and type(given) is dict:
        return Question(verb, key, _rows_of_columns(model, given))
    if type(given) is not list:
        raise BroadloomError(f"{key!r} is {json_text(given)}. Give a list with an object for each row.")
    _check_count(model, len(given))
    rows = [row if type(row) is dict else _unnamed(model, row, f"{key}[{i}]") for i, row in enumerate(given)]
    return Question(verb, key, _with_context(model, rows, request.get("context")) if key == "examples" else rows)


def json_text(value: Any) -> str:
    """A value for a message."""
    if type(value) in (list, dict):
        return "a list" if type(value) is list else "an object"
    return json.dumps(value, ensure_ascii=False)[:60]


def _decoded(value: dict[str, Any]) -> Any:
    if len(value) == 1 and type(text := value.get("b64")) is str:
        return cells.spell(base64.b64decode(text, validate=True))
    return value


def _used(model: "Model", names: Iterable[str]) -> list[str]:
    """Those of a request's field names that stand for the model's columns."""
    given = Names(names)
    found = (given.find(field.name) for field in model.schema.fields)
    return [name for name in found if name is not None]


def _refuse_lone_surrogates(model: "Model", asked: Question) -> None:
    """JSON can spell half of a character, such as an emoji that was cut in two. That is no text."""
    for i, row in enumerate(asked.rows):
        for name in _used(model, row):
            items = row[name] if type(row[name]) is list else [row[name]]
            if any(type(item) is str and _SURROGATE.search(item) for item in items):
                raise BroadloomError(
                    f"Field {name!r} of {asked.key}[{i}] holds a lone surrogate, half of a character. Send valid text."
                )


def _check_count(model: "Model", rows: int) -> None:
    if rows > (most := limits.MAX_REQUEST_CELLS // (len(model.schema.fields) + len(model.target.classes))):
        raise RefusalError(413, f"The request has {rows:,} rows, past this model's limit of {most:,}. Split it.")


def _unnamed(model: "Model", value: Any, place: str) -> dict[str, Any]:
    """The protocol lets a model with one input go without its name."""
    first, *others = model.schema.fields
    if any(field.name != first.name for field in others):
        raise BroadloomError(f"{place} is {json_text(value)}. Give an object with a value for each column, by name.")
    return {first.name: value}


def _rows_of_columns(model: "Model", given: dict[str, Any]) -> list[dict[str, Any]]:
    columns = {name: values if type(values) is list else [values] for name, values in given.items()}
    used = _used(model, columns) or list(columns)
    count = len(columns[used[0]]) if used else 1
    _check_count(model, count)
    for name in used:
        if len(columns[name]) != count:
            raise BroadloomError(
                f"Field {name!r:.80} has {len(columns[name])} values but {used[0]!r:.80} has {count}. "
                "Give every field a list with one value per row."
            )
    # The model ignores other fields. Those that fit stay, for a message to suggest them in place of a missing one.
    fitting = {name: values for name, values in columns.items() if len(values) == count}
    return [{name: values[i] for name, values in fitting.items()} for i in range(count)]


def _with_context(model: "Model", rows: list[dict[str, Any]], context: Any) -> list[dict[str, Any]]:
    if context is None:
        return rows
    if type(context) is not dict:
        raise BroadloomError(f"'context' is {json_text(context)}. Give an object with the values that all rows share.")
    for name in (name for row in rows for name in row if name in context):
        raise BroadloomError(f"Field {name!r:.80} is in both 'context' and 'examples'. Give it in one of them.")
    # Each row takes a copy, so a context costs as much as if every row had spelt it out.
    if len(rows) * len(context) > limits.MAX_REQUEST_CELLS or len(rows) * _size(context) > 4 * limits.MAX_REQUEST_BYTES:
        raise RefusalError(413, "'context' is too large to repeat for this many examples. Split the request.")
    return [context | row for row in rows]


def _size(context: dict[str, Any]) -> int:
    items = (item for value in context.values() for item in (value if type(value) is list else [value]))
    return sum(8 + (len(item) if type(item) is str else 0) for item in items)


def outputs(model: "Model", answers: np.ndarray) -> tuple[list[Any], list[Any]]:
    """Each row's prediction, and its answer: the probabilities, or the prediction again."""
    return model.predictor.task.predictions(answers, model.threshold).tolist(), answers.tolist()


def reply(model: "Model", asked: Question, predictions: Sequence[Any], answers: Sequence[Any]) -> dict[str, Any]:
    if asked.verb != "predict":
        labels = list(map(cells.spell, model.classes))
        results = [list(zip(labels, row, strict=True)) for row in answers] if labels else predictions
        # The protocol's documentation specifies `result`, and TensorFlow Serving itself sends `results`.
        return {"results": results, "result": results}
    if model.task == "regression":  # a single output goes without its name
        return {"predictions" if asked.key == "instances" else "outputs": predictions}
    if asked.key == "inputs":
        return {"outputs": {"prediction": predictions, "probabilities": answers}}
    return {"predictions": [{"prediction": a, "probabilities": b} for a, b in zip(predictions, answers, strict=True)]}
