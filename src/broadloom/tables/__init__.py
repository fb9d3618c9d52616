"""Turn any source into batches of typed columns, and infer what each column means.

`io` reads files and frames as raw cells, `inference` decides what the columns of a training table mean, and `parse`
replays those decisions on any cells.
"""

from broadloom.tables.describing import describe
from broadloom.tables.inference.schema import infer_schema_streaming, load
from broadloom.tables.io.frames import columns_of
from broadloom.tables.opening import Source, open_table
from broadloom.tables.parse import cells
from broadloom.tables.parse.rows import read_rows
from broadloom.tables.reading import read
from broadloom.tables.request import Hint, Request
from broadloom.tables.reservoir import Reservoir
from broadloom.tables.schema import LABEL, UNSEEN_CLASS, WEIGHT, Field, Kind, Layout, Schema, Target, Task
from broadloom.tables.table import Table
from broadloom.tables.writing import check_output, write_table

__all__ = [
    "LABEL",
    "UNSEEN_CLASS",
    "WEIGHT",
    "Field",
    "Hint",
    "Kind",
    "Layout",
    "Request",
    "Reservoir",
    "Schema",
    "Source",
    "Table",
    "Target",
    "Task",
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
