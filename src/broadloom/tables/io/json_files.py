"""JSON Lines, an array of objects, and the objects that pandas' `to_json` writes."""

import json
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

from broadloom.errors import BroadloomError
from broadloom.tables.io import decoding, nested
from broadloom.tables.io.decoding import TextFile
from broadloom.tables.io.fragment import BATCH_BYTES
from broadloom.tables.io.read_options import ReadOptions
from broadloom.tables.io.record_files import Record, RecordFragment

LINES_SUFFIXES = (".jsonl", ".ndjson")
_ROW_LIST_KEYS = ("data", "instances", "records", "rows")
"""What an object may call its list of rows."""
_BLOCK_BYTES = BATCH_BYTES // 4
"""Less than a batch, since text takes several times the room as Python objects."""


def open_json(file: TextFile, head: str, options: ReadOptions) -> RecordFragment:
    """Open a file of JSON, whose text begins with `head`."""
    has_suffix = any(suffix.lower() in LINES_SUFFIXES for suffix in file.source.path.suffixes[-2:])
    if not head.lstrip().startswith("[") and (has_suffix or _has_several_objects(file)):
        return RecordFragment.open(file.source, partial(_lines, file), "line", options)
    return RecordFragment.open(file.source, partial(_document, file, options.needed), "record", options)


def _has_several_objects(file: TextFile) -> bool:
    """Whether a file's first line closes an object, and more text follows."""
    chunks = file.transcoded(_BLOCK_BYTES)
    last_letter = b""
    for chunk in chunks:  # the first line may be the whole file, so it is never held at once
        if not last_letter:
            chunk = chunk.lstrip()
        line, line_feed, below = chunk.partition(b"\n")
        last_letter = line.rstrip()[-1:] or last_letter
        if line_feed:
            return last_letter == b"}" and any(text.strip() for text in chain([below], chunks))
    return False


def _lines(file: TextFile) -> Iterator[Record]:
    """The records of JSON Lines."""
    origin = file.origin
    number = 1
    for block in file.blocks(_BLOCK_BYTES):
        for line in decoding.decode_lines(block, origin, number):
            if line.strip():
                row = _parse(line.rstrip(), origin, number)
                yield Record(number, len(line), _checked(row, origin, "line", number))
            number += 1


def _document(file: TextFile, needed: Sequence[str]) -> Iterator[Record]:
    """The records of a file that is one JSON document. An object that has the `needed` nested columns is one row."""
    origin = file.origin
    content = "".join(decoding.decode_lines(b"".join(file.transcoded(_BLOCK_BYTES)), origin, 1))
    document = _parse(content, origin, 1)
    is_nested_row = isinstance(document, dict) and nested.inside(needed, set(document))
    rows = [document] if is_nested_row else _rows_of(document)
    for number, row in enumerate(rows, 1):
        yield Record(number, len(content) // len(rows), _checked(row, origin, "record", number))


def _parse(content: str, origin: str, first_line: int) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise BroadloomError(
            f"{origin}, line {line} is not valid JSON ({getattr(error, 'msg', error)}). "
            "Write one object per line, and check whether the file is cut off."
        ) from error


def _checked(row: object, origin: str, unit: str, number: int) -> dict[str, Any]:
    if not isinstance(row, dict):
        raise BroadloomError(f'{origin}, {unit} {number} is not a JSON object. Write each row as {{"name": value}}.')
    return row


def _rows_of(document: Any) -> list[Any]:
    """The rows in a whole document. The comments give pandas' name for each `orient`."""
    if not isinstance(document, dict):  # "records"
        return document
    if isinstance(document.get("columns"), list) and _is_list_of(list, document.get("data")):  # "split"
        names = list(map(str, document["columns"]))
        # A row of another length stays a list, which `_checked` refuses by its number.
        return [dict(zip(names, row, strict=True)) if len(row) == len(names) else row for row in document["data"]]
    for key in _ROW_LIST_KEYS:
        if _is_list_of(dict, document.get(key)):  # "table"
            return document[key]
    values = list(document.values())
    if _is_list_of(list, values) and len({len(value) for value in values}) == 1:  # a list for each column
        return [dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)]
    if not _are_alike_objects(values):
        return [document]
    if _are_row_numbers(document) and not _are_row_numbers(values[0]):  # "index"
        return values
    return [{name: column[label] for name, column in document.items()} for label in values[0]]  # "columns"


def _are_alike_objects(values: list[Any]) -> bool:
    """Whether all are objects with the same keys, and have some."""
    return _is_list_of(dict, values) and bool(values[0]) and all(value.keys() == values[0].keys() for value in values)


def _is_list_of(kind: type, values: object) -> bool:
    return isinstance(values, list) and bool(values) and all(isinstance(value, kind) for value in values)


def _are_row_numbers(keys: dict[str, Any]) -> bool:
    return all(map(str.isdigit, keys))
