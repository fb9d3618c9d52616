"""Turn files and frames into typed columns, and infer what each column means.

A table goes through three packages:

    io/          reads files and frames as raw cells                 `open_table` gives a `Table`
    inference/   type inference: decides what each column means      `load` gives a `Schema` of `Field`s
    parse/       replays those decisions on any cells                `read` gives typed frames

Inference runs once, in training. The model keeps the schema, and every later row is parsed by it. So each kind of
column has a module in `inference` that decides, and one of the same name in `parse` that replays. A number column, for
example, is recognised by `ColumnStats.holds_numbers` and `inference.kinds.infer_kind`; its decimal mark, unit and
sentinels are settled by `inference.numbers.number_field`; and its cells are read by `parse.numbers.read_number`.

Example:
    >>> from broadloom import tables
    >>> training = tables.open_table({"Price": ["$1,200", "$950.50", "n/a"], "City": ["Lyon", "lyon", "Nice"]})
    >>> schema, frame = tables.load(training, tables.Request())
    >>> frame.to_dict(as_series=False)
    {'number:Price': [1200.0, 950.5, nan], 'category:City': ['Lyon', 'Lyon', 'Nice']}
    >>> later = tables.open_table({"Price": ["$2,000"], "City": ["NICE"]}, like=schema)
    >>> [frame.row(0) for frame in tables.read(later, schema)]
    [(2000.0, 'Nice')]
"""

from broadloom.tables.describing import describe
from broadloom.tables.inference.pipeline import infer_schema_streaming, load
from broadloom.tables.io.frames import columns_of
from broadloom.tables.opening import Source, open_table
from broadloom.tables.parse import cells
from broadloom.tables.parse.few_rows import read_rows
from broadloom.tables.reading import read
from broadloom.tables.request import Hint, Request
from broadloom.tables.reservoir import Reservoir
from broadloom.tables.schema import LABEL, UNSEEN_CLASS, WEIGHT, Field, FileLayout, Kind, Schema, Target, TaskName
from broadloom.tables.table import Table
from broadloom.tables.writing import check_output, write_table

__all__ = [
    "LABEL",
    "UNSEEN_CLASS",
    "WEIGHT",
    "Field",
    "FileLayout",
    "Hint",
    "Kind",
    "Request",
    "Reservoir",
    "Schema",
    "Source",
    "Table",
    "Target",
    "TaskName",
    "cells",
    "check_output",
    "columns_of",
    "describe",
    "infer_schema_streaming",
    "load",
    "open_table",
    "read",
    "read_rows",
    "write_table",
]
