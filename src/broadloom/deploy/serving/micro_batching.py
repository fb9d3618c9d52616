"""From a request's body to its reply. Small requests that arrive together share one pass through the model."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from broadloom import tables
from broadloom.deploy.serving import protocol
from broadloom.errors import BroadloomError, suggest
from broadloom.prediction.batches import predict_batches
from broadloom.tables import cells
from broadloom.tables.io import nested
from broadloom.tables.names import Names
from broadloom.tables.parse.dates import read_date
from broadloom.tables.parse.numbers import read_number

if TYPE_CHECKING:
    from broadloom.model import Model

_SMALL_BYTES, _SMALL_ROWS, _SMALL_LIST = 32 << 10, 64, 64
_NESTED = (list, dict)
_encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode


def encoded(content: Any) -> bytes:
    return _encode(content).encode()


@dataclass(slots=True)
class _Waiting:
    asked: protocol.Question
    typed: dict[str, list[Any]]
    done: asyncio.Future[bytes]


class Answerer:
    """Small requests are answered in the event loop. The others take turns in one thread, which bounds memory."""

    def __init__(self) -> None:
        self._waiting: dict[Model, list[_Waiting]] = {}
        self._thread = ThreadPoolExecutor(1)

    def __call__(self, model: "Model", verb: str, body: bytes) -> asyncio.Future[bytes]:
        loop = asyncio.get_running_loop()
        if len(body) <= _SMALL_BYTES:
            asked = protocol.question(model, verb, body)
            typed = tables.read_rows(asked.rows, model.schema) if 0 < len(asked.rows) <= _SMALL_ROWS else None
            if typed is not None and not _has_long_lists(model, typed):
                if not self._waiting:
                    loop.call_soon(self._flush)  # it runs after every request that is ready now, so nobody waits
                self._waiting.setdefault(model, []).append(waiting := _Waiting(asked, typed, loop.create_future()))
                return waiting.done
        return loop.run_in_executor(self._thread, _answer_alone, model, verb, body)

    def _flush(self) -> None:
        by_model, self._waiting = self._waiting, {}
        for model, waiting in by_model.items():
            for start in range(0, len(waiting), _SMALL_ROWS):
                _answer_together(model, waiting[start : start + _SMALL_ROWS])


def _has_long_lists(model: "Model", typed: dict[str, list[Any]]) -> bool:
    """Rows that share a pass are all padded to the longest."""
    return any(max(map(len, column)) > _SMALL_LIST for column in typed.values() if type(column[0]) is list)


def _answer_together(model: "Model", batch: list[_Waiting]) -> None:
    typed = {key: [cell for each in batch for cell in each.typed[key]] for key in batch[0].typed}
    try:
        predictions, answers = protocol.outputs(model, model.predictor(model.predictor.inputs(typed)))
    except Exception as error:  # it belongs to the request that caused it, and to no other
        for each in batch:
            if len(batch) > 1:
                _answer_together(model, [each])
            elif not each.done.cancelled():
                each.done.set_exception(error)
        return
    start = 0
    for each in batch:
        own = slice(start, start := start + len(each.asked.rows))
        if not each.done.cancelled():
            each.done.set_result(encoded(protocol.reply(model, each.asked, predictions[own], answers[own])))


def _answer_alone(model: "Model", verb: str, body: bytes) -> bytes:
    asked = protocol.question(model, verb, body)
    answers = np.empty((0, len(model.classes)) if model.classes else 0)
    if asked.rows:
        columns = _columns(model, asked)
        found = list(predict_batches(model, _as_table(columns)))
        start = 0
        for frame, _ in found:
            _refuse_strays(model, asked, columns, frame, start)
            start += frame.height
        answers = np.concatenate([each for _, each in found])
    return encoded(protocol.reply(model, asked, *protocol.outputs(model, answers)))


def _as_table(columns: dict[str, list[Any]]) -> tables.Table:
    table = tables.open_table(columns)
    return replace(table, parts=(replace(table.parts[0], origin="the request"),), independent_rows=True)


def _columns(model: "Model", asked: protocol.Question) -> dict[str, list[Any]]:
    """The cells of the model's columns. Every row must name each of them, or a null object that would hold it."""
    lists = {field.name for field in model.schema.fields if field.kind == "list"}
    columns: dict[str, list[Any]] = {field.name: [] for field in model.schema.fields}
    for i, given in enumerate(asked.rows):
        row = given if columns.keys() <= given.keys() else _completed(given, list(columns), asked, i)
        for name, column in columns.items():
            value = row[name]
            column.append(_nested(value, name in lists, _place(asked, name, i)) if type(value) in _NESTED else value)
    return columns


def _completed(given: dict[str, Any], names: list[str], asked: protocol.Question, index: int) -> dict[str, Any]:
    """A row under the model's spelling of each name, with the values of nested objects under names like `home.city`."""
    row = given | dict(nested.flatten_row(given, set()))
    known = Names(row)
    blanks = nested.inside(names, {name for name, value in row.items() if value is None})
    found = {}
    for name in names:
        spelt = known.find(name)
        if spelt is None and name not in blanks:
            advice = suggest(name, [other[:80] for other in row if other not in names][:100])
            advice = advice if advice.startswith("Did") else "Add it; null stands for a blank."
            raise BroadloomError(f"{_place(asked, name, index)} is missing. {advice}")
        found[name] = None if spelt is None else row[spelt]
    return found


def _nested(value: Any, multi: bool, place: str) -> Any:
    if type(value) is list and not any(type(item) in _NESTED for item in value):
        if multi:
            return value
        if len(value) < 2:  # as a feature of an Example is written
            return value[0] if value else None
    wanted = "a list of texts or numbers" if multi else "one text or number"
    raise BroadloomError(f"{place} is {protocol.json_text(value)}. Give {wanted}.")


def _refuse_strays(
    model: "Model", asked: protocol.Question, columns: dict[str, list[Any]], frame: Any, start: int
) -> None:
    """In a file, a few words among numbers are read as blanks with a notice. A client would never see that."""
    for field in (field for field in model.schema.fields if field.kind in ("number", "date")):
        for i in (start + np.flatnonzero(np.isnan(frame[field.key].to_numpy()))).tolist():
            value = columns[field.name][i]
            text = cells.spell(value)
            is_readable = (read_number if field.kind == "number" else read_date)(text, field) is not None
            if not is_readable and not field.is_known_unparsable(text):
                raise BroadloomError(
                    f"{_place(asked, field.name, i)} is {protocol.json_text(value)}, which is not a {field.kind}. "
                    "Correct it, or give null for a blank."
                )


def _place(asked: protocol.Question, name: str, row: int) -> str:
    return f"Field {name!r} of {asked.key}[{row}]"
