"""Files of records with named values: JSON Lines, and TFRecord files of `tf.train.Example`."""

import json
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from broadloom import limits
from broadloom.errors import BroadloomError
from broadloom.tables import text
from broadloom.tables.frames import series
from broadloom.tables.parts import BATCH_BYTES, Batch, Stored, check_names, numbered

Record = tuple[int, int, dict[str, Any]]
"""A record's number, its size in bytes and its values."""


@dataclass(frozen=True)
class RecordsPart:
    stored: Stored
    records: Callable[[Stored], Iterator[Record]]
    unit: str
    names: tuple[str, ...]

    @classmethod
    def open(cls, stored: Stored, records: Callable[[Stored], Iterator[Record]], unit: str) -> "RecordsPart":
        names: dict[str, Any] = {}
        for _, _, values in records(stored):  # a name may first appear in the last record
            names.update(values)
            if len(names) > limits.MAX_COLUMNS:
                break
        return cls(stored, records, unit, check_names(list(names), str(stored.path)))

    @property
    def origin(self) -> str:
        return str(self.stored.path)

    @property
    def size(self) -> int:
        return self.stored.size

    def batches(self, names: Sequence[str], numbers: Collection[str], batch_bytes: int) -> Iterator[Batch]:
        pending: list[Record] = []
        size = 0
        for record in self.records(self.stored):
            pending.append(record)
            size += 4 * record[1]  # as Python objects, values take several times their size on disk
            if size >= batch_bytes:
                yield self._batch(pending, names)
                pending, size = [], 0
        if pending:
            yield self._batch(pending, names)

    def _batch(self, records: list[Record], names: Sequence[str]) -> Batch:
        columns = {name: series([values.get(name) for _, _, values in records]) for name in names}
        return Batch(columns, len(records), numbered(self.origin, self.unit, [number for number, _, _ in records]))

    def split(self, n: int) -> list["RecordsPart"]:
        return [self]


def json_lines(stored: Stored) -> Iterator[Record]:
    lines = (line for block in text.blocks(stored, None, BATCH_BYTES // 4) for line in block.splitlines())
    for number, line in enumerate(lines, 1):
        if line.strip():
            yield number, len(line), _object(_parse(line, stored, number), f"{stored.path}, line {number}")


def json_array(stored: Stored) -> Iterator[Record]:
    content = stored.read()
    rows = _parse(content, stored, 1)
    for number, row in enumerate(rows, 1):
        yield number, len(content) // len(rows), _object(row, f"{stored.path}, record {number}")


def _parse(content: bytes, stored: Stored, line: int) -> Any:
    try:
        return json.loads(content)
    except (ValueError, RecursionError) as error:
        raise BroadloomError(
            f"{stored.path}, line {line + getattr(error, 'lineno', 1) - 1} is not valid JSON "
            f"({getattr(error, 'msg', error)}). Write one object per line, and check whether the file is cut off."
        ) from error


def _object(row: Any, place: str) -> dict[str, Any]:
    """Check a row, and give the values of nested objects names such as `address.city`."""
    if not isinstance(row, dict):
        raise BroadloomError(f'{place} is not a JSON object. Write each row as {{"name": value, ...}}.')
    while dict in map(type, row.values()):
        flat: dict[str, Any] = {}
        for name, value in row.items():
            flat |= {f"{name}.{key}": item for key, item in value.items()} if type(value) is dict else {name: value}
        row = flat
    return row
