"""Parquet files. Polars reads them, except for a few types that only PyArrow has."""

import base64
import dataclasses
import importlib.util
import io
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import polars as pl

from broadloom.errors import BroadloomError, needs_extra
from broadloom.tables.io import nested
from broadloom.tables.io.byte_source import ByteSource, EmptyFileError, damaged, first_line_of
from broadloom.tables.io.fragment import Batch, Fragment, even_ranges, numbered
from broadloom.tables.io.pandas_metadata import pandas_annotations
from broadloom.tables.io.read_options import ReadOptions
from broadloom.tables.io.to_polars import annotation_of, simplified, to_series
from broadloom.tables.names import check_names

_HEAD_ROWS = 1000
"""The size of a row is estimated from this many."""
_MIN_CELL_BYTES = 8
"""Even a boolean becomes a float once it is cast."""
_MAX_DECIMAL_DIGITS = 38
"""Polars has no wider decimal."""
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")
_ODD_OFFSET = re.compile(rb"\x06\x00\x00\x00[+-]\d\d:(?!00)\d\d")
"""A time zone that is no whole number of hours, such as +05:30, as Arrow's schema stores it."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ParquetFragment(Fragment):
    """A range of the rows of a Parquet file."""

    source: ByteSource
    positions: Mapping[str, int]
    """For each name, the position of the stored column that it is, or is a field of."""
    stored_names: Sequence[str]
    """The columns as the file has them, with each struct as one."""
    start: int = 0
    stop: int
    row_bytes: int
    """Roughly the memory that a row takes."""

    @property
    def size(self) -> int:
        return (self.stop - self.start) * self.row_bytes

    def content(self) -> Iterator[bytes]:
        yield repr((self.start, self.stop, 0)).encode()  # CSV's three numbers, which checkpoints' fingerprints include
        yield from self.source.stored_chunks()

    def batches(self, names: Sequence[str], numbers: Collection[str], batch_bytes: int) -> Iterator[Batch]:
        positions = sorted({self.positions[name] for name in names})
        start = self.start
        for height, stored in self._read(positions, max(1, batch_bytes // self.row_bytes)):
            flat: dict[str, pl.Series] = {}
            for position, column in zip(positions, stored, strict=True):
                flat.update(nested.flatten_column(self.stored_names[position], column))
            columns = {name: simplified(flat[name]) if name in flat else to_series([None] * height) for name in names}
            yield Batch(columns, height, numbered(self.origin, "row", range(start + 1, start + height + 1)))
            start += height

    def _read(self, positions: list[int], step: int) -> Iterator[tuple[int, list[pl.Series]]]:
        """The number of rows and the stored columns at `positions`, for `step` rows at a time."""
        for start in range(self.start, self.stop, step):
            height = min(step, self.stop - start)
            with _scan(self.source) as scan:  # a scan for each batch, so that no mapped pages pile up
                scan = scan.slice(start, height).select(pl.nth(positions))
                _refuse_wide_decimals(scan.collect_schema(), self.origin)
                frame = scan.collect()
            yield height, frame.get_columns()

    def split(self, count: int) -> Sequence[Self]:
        ranges = even_ranges(self.start, self.stop, count)
        return [dataclasses.replace(self, start=start, stop=stop) for start, stop in ranges]


@dataclass(frozen=True, eq=False, kw_only=True)
class _ArrowParquetFragment(ParquetFragment):
    """A whole file, which PyArrow reads."""

    def _read(self, positions: list[int], step: int) -> Iterator[tuple[int, list[pl.Series]]]:
        names = [self.stored_names[position] for position in positions]
        with _arrow_file(self.source) as file:
            for batch in file.iter_batches(step, columns=names):
                yield batch.num_rows, [to_series(batch.column(name)) for name in names]

    def split(self, count: int) -> Sequence[Self]:
        return [self]


def open_parquet(source: ByteSource, options: ReadOptions) -> ParquetFragment:
    """Read a file's footer and its first rows."""
    if source.compression:
        source = ByteSource(source.path, source.read())
    origin = str(source.path)
    with _polars_errors(source):
        metadata = pl.read_parquet_metadata(_location(source))
    if _needs_arrow(source, metadata):
        fragment_class: type[ParquetFragment] = _ArrowParquetFragment
        head = _head_by_arrow(source)
    else:
        fragment_class = ParquetFragment
        head = _head_by_polars(source)
    if not head.columns:
        raise EmptyFileError(origin)

    flat = list(_flat_names(head, options.needed))
    names = check_names([name for name, _ in flat], origin)
    parents = {name for name, column in head.columns if column.dtype in (pl.Struct, pl.Null)}
    categories = {name: annotation for name, column in head.columns if (annotation := annotation_of(column))}
    return fragment_class(
        origin=origin,
        names=names,
        constants=nested.omitted(options.needed, parents, names),
        annotations=categories | pandas_annotations(metadata.get("pandas")),
        source=source,
        positions=dict(flat),
        stored_names=[name for name, _ in head.columns],
        stop=head.file_height,
        row_bytes=head.row_bytes(),
    )


class _Head(NamedTuple):
    """The first rows of a file."""

    columns: list[tuple[str, pl.Series]]
    """The name and the first cells of each stored column."""
    file_height: int
    """The number of rows in the whole file."""

    def row_bytes(self) -> int:
        total = sum(int(column.estimated_size()) for _, column in self.columns)
        rows = max(1, min(self.file_height, _HEAD_ROWS))
        return max(_MIN_CELL_BYTES * len(self.columns), total // rows)


def _flat_names(head: _Head, needed: Collection[str]) -> Iterator[tuple[str, int]]:
    """The name of each column once structs are flattened, with the position of the stored column that holds it."""
    for position, (stored_name, column) in enumerate(head.columns):
        for name, _ in nested.flatten_column(stored_name, simplified(column)):
            # An unnamed index is left out, since only some of the files that pandas writes have one.
            if not _UNNAMED_INDEX.fullmatch(name) or name in needed:
                yield name, position


def _needs_arrow(source: ByteSource, metadata: Mapping[str, str]) -> bool:
    """Polars panics on opening a file with an odd offset, whereas a wide decimal fails only if its column is read."""
    if _has_odd_offset(source, metadata):
        return True
    with _scan(source) as scan:
        has_wide_decimals = any(map(_has_wide_decimal, scan.collect_schema().dtypes()))
    return has_wide_decimals and importlib.util.find_spec("pyarrow") is not None


def _head_by_polars(source: ByteSource) -> _Head:
    with _scan(source) as scan:
        schema = scan.collect_schema()
        readable = [position for position, dtype in enumerate(schema.dtypes()) if not _has_wide_decimal(dtype)]
        head = scan.head(_HEAD_ROWS).select(pl.nth(readable)).collect().to_dict()
        height = scan.select(pl.len()).collect().item()
    unreadable = pl.Series(dtype=pl.Float64)
    return _Head([(name, head.get(name, unreadable)) for name in schema], height)


def _head_by_arrow(source: ByteSource) -> _Head:
    with _arrow_file(source) as file:
        head = next(file.iter_batches(_HEAD_ROWS), None) or file.schema_arrow.empty_table()
        columns = list(zip(head.column_names, map(to_series, head.columns), strict=True))
        return _Head(columns, file.metadata.num_rows)


def _has_odd_offset(source: ByteSource, metadata: Mapping[str, str]) -> bool:
    try:
        return bool(_ODD_OFFSET.search(base64.b64decode(metadata.get("ARROW:schema", ""))))
    except ValueError as error:
        raise damaged(source.path, error) from error


def _has_wide_decimal(dtype: pl.DataType) -> bool:
    precisions = re.findall(r"Decimal\(precision=(\d+)", str(dtype))  # its text also shows the types nested in it
    return any(int(digits) > _MAX_DECIMAL_DIGITS for digits in precisions)


def _refuse_wide_decimals(schema: pl.Schema, origin: str) -> None:
    for name, dtype in schema.items():
        if _has_wide_decimal(dtype):
            raise BroadloomError(
                f"Column {name!r} of {origin} holds decimals of over {_MAX_DECIMAL_DIGITS} digits. "
                "Install PyArrow to read them, or ignore the column."
            )


def _location(source: ByteSource) -> Path | bytes:
    return source.path.absolute() if source.content is None else source.content


@contextmanager
def _polars_errors(source: ByteSource) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise damaged(source.path, first_line_of(error)) from error


@contextmanager
def _scan(source: ByteSource) -> Iterator[pl.LazyFrame]:
    with _polars_errors(source):
        yield pl.scan_parquet(_location(source), glob=False, hive_partitioning=False)


@contextmanager
def _arrow_file(source: ByteSource) -> Iterator[Any]:
    with needs_extra("arrow", f"{source.path} has times with an offset such as +05:30. Reading it"):
        import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(source.path if source.content is None else io.BytesIO(source.content)) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise damaged(source.path, first_line_of(error)) from error
