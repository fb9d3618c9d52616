"""Files of records that name their values, and may omit some: JSON and TFRecord."""

import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import polars as pl

from broadloom import limits
from broadloom.tables.io import nested
from broadloom.tables.io.byte_source import ByteSource
from broadloom.tables.io.fragment import Batch, Fragment, numbered
from broadloom.tables.io.read_options import ReadOptions
from broadloom.tables.io.to_polars import to_series
from broadloom.tables.names import check_names

_OBJECT_OVERHEAD = 4
"""As Python objects, values take about this many times their size on disk."""


class Record(NamedTuple):
    """One row, as its file holds it."""

    number: int
    """Its place in the file, counted from 1."""
    size: int
    """Its bytes in the file."""
    values: Mapping[str, Any]


@dataclass(frozen=True, eq=False, kw_only=True)
class RecordFragment(Fragment):
    """A whole file of records."""

    source: ByteSource
    records: Callable[[], Iterator[Record]]
    """Reads the file from its start."""
    unit: str
    """What messages call a record."""
    float32: bool = False
    """The format has no wider float."""

    @classmethod
    def open(cls, source: ByteSource, records: Callable[[], Iterator[Record]], unit: str, options: ReadOptions) -> Self:
        """Read all the records, since a name may first appear in the last."""
        collector = nested.NameCollector()
        for record in records():
            collector.add(record.values)
            if len(collector) > limits.MAX_COLUMNS:
                break  # `check_names` refuses the file
        origin = str(source.path)
        names = check_names(collector.names, origin)
        omitted = nested.omitted(options.needed, collector.parents, names)
        return cls(origin=origin, names=names, constants=omitted, source=source, records=records, unit=unit)

    def omitting(self, names: Collection[str]) -> Self:
        """This file with missing values for columns that none of its records names."""
        return dataclasses.replace(self, constants={**dict.fromkeys(names), **self.constants})

    @property
    def size(self) -> int:
        return self.source.size

    def content(self) -> Iterator[bytes]:
        yield repr((0, 0, 0)).encode()  # where other formats give their range
        yield from self.source.stored_chunks()

    def batches(self, names: Sequence[str], numbers: Collection[str], batch_bytes: int) -> Iterator[Batch]:
        pending: list[Record] = []
        size = 0
        for record in self.records():
            pending.append(record)
            size += _OBJECT_OVERHEAD * record.size
            if size >= batch_bytes:
                yield self._batch(pending, names)
                pending = []
                size = 0
        if pending:
            yield self._batch(pending, names)

    def _batch(self, records: list[Record], names: Sequence[str]) -> Batch:
        rows = [nested.flatten_row(record.values, set()) for record in records]
        columns = {name: to_series([row.get(name) for row in rows]) for name in names}
        if self.float32:
            columns |= {name: column.cast(pl.Float32) for name, column in columns.items() if column.dtype == pl.Float64}
        return Batch(columns, len(rows), numbered(self.origin, self.unit, [record.number for record in records]))
