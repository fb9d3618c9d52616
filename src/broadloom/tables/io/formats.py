"""Choosing a file's reader by its first bytes, since names often mislead."""

import dataclasses
import re
import zlib
from pathlib import Path

from broadloom.errors import BroadloomError
from broadloom.tables.io import decoding
from broadloom.tables.io.byte_source import ByteSource, EmptyFileError
from broadloom.tables.io.csv import CsvFragment
from broadloom.tables.io.decoding import TextFile
from broadloom.tables.io.excel import open_workbook
from broadloom.tables.io.fragment import Fragment
from broadloom.tables.io.json_files import LINES_SUFFIXES, open_json
from broadloom.tables.io.parquet import open_parquet
from broadloom.tables.io.read_options import ReadOptions
from broadloom.tables.io.tfrecord import is_tfrecord, open_tfrecord

_MAGIC_BYTES = 512
"""Enough for the signature that lies furthest in, which is tar's."""
_MAX_NUL_FRACTION = 0.25
"""Text has next to no NULs. Binary files have many, and so has UTF-16 without a byte-order mark."""

_GZIP = b"\x1f\x8b\x08"
_PARQUET = re.compile(rb"PAR1(?:\x15|.*[\x00-\x08])", re.DOTALL)  # a table's first name may begin with PAR1
_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_JSON = re.compile(r'\s*(?:\{\s*["}]|\[\s*[\[{\]])')

_UNSUPPORTED_BINARY = {
    "a Broadloom model or checkpoint, not a table": rb"PK\x03\x04.{26}document\.json",
    "a NumPy file": rb"\x93NUMPY|PK\x03\x04.{26}[\w. -]+\.npy",
    "compressed with bzip2": rb"BZh[1-9]1AY",
    "compressed with xz": rb"\xfd7zXZ",
    "compressed with Zstandard": rb"\x28\xb5\x2f\xfd",
    "a 7-Zip archive": rb"7z\xbc\xaf",
    "a tar archive": rb".{257}ustar[\x00 ]",
    "an Arrow or Feather file": rb"ARROW1\x00|FEA1\x00",
    "an Avro file": rb"Obj\x01",
    "an ORC file": rb"ORC[\x00-\x08\x0b-\x0c\x0e-\x1f\x80-\xff]|ORC\n[\x00-\x1f]",
    "an HDF5 file": rb"\x89HDF",
    "a Python pickle": rb"\x80[\x02-\x05]",
    "an SQLite database": rb"SQLite format 3",
    "a PDF document": rb"%PDF-",
    "an SPSS file": rb"\$FL[23]@",
    "a Stata file": rb"<stata_dta>",
}
_UNSUPPORTED_TEXT = {
    "an ARFF file": r"(?i)(?:\s*+%.*+\n)*+\s*@relation\s",
    "a LIBSVM file": r"(?:#.*\n)*+[+-]?\d[\d.,eE+-]*(?:[ \t]+qid:\d+)?(?:[ \t]+\d+:[\d.eE+-]+)+[ \t]*(?:#.*)?\r?\n",
    "XML or HTML": r"(?i)\s*<(?:\?xml|!doctype|html|table)\b",
}


def open_file(path: Path, options: ReadOptions) -> Fragment:
    """Open one file in any format. Raises `EmptyFileError` if it has neither names nor rows."""
    source = ByteSource(path)
    if not path.is_file():  # a pipe can be read only once
        source = ByteSource(path, content=source.read())
    source = _with_compression(source)
    start = source.read(_MAGIC_BYTES)
    if not start:
        raise EmptyFileError(str(path))
    if is_tfrecord(start):
        return open_tfrecord(source, options)
    for description, pattern in _UNSUPPORTED_BINARY.items():
        if re.match(pattern, start, re.DOTALL):
            raise _unsupported(path, description)
    if _PARQUET.match(start):
        return open_parquet(source, options)
    if start.startswith(_WORKBOOK):
        return open_workbook(source, options)
    return _open_text(TextFile.of(source, options.encoding, options.training.encoding), options)


def _with_compression(source: ByteSource) -> ByteSource:
    """The source with the compression that its first bytes show."""
    start = source.read(_MAGIC_BYTES)
    if start.startswith(_GZIP):
        return dataclasses.replace(source, compression="gzip")
    try:  # zlib's header could be text, such as `x^`, so it counts only around a TFRecord
        is_zlib = is_tfrecord(zlib.decompressobj().decompress(start))
    except zlib.error:
        is_zlib = False
    return dataclasses.replace(source, compression="zlib") if is_zlib else source


def _open_text(file: TextFile, options: ReadOptions) -> Fragment:
    path = file.source.path
    head = file.head()
    if head.count("\x00") > _MAX_NUL_FRACTION * len(head):
        raise decoding.not_text(str(path))
    is_declared_csv = options.skip_rows or options.names or options.training.headerless
    for description, pattern in _UNSUPPORTED_TEXT.items():
        if not is_declared_csv and re.match(pattern, head):
            raise _unsupported(path, description)
    if _JSON.match(head) or (path.suffix.lower() in LINES_SUFFIXES and head.strip()):
        return open_json(file, head, options)
    return CsvFragment.open(file, options)


def _unsupported(path: Path, description: str) -> BroadloomError:
    return BroadloomError(
        f"{path} is {description}. Broadloom reads CSV (gzipped or not), Parquet, JSON, Excel and TFRecord: "
        "give the rows in one of those."
    )
