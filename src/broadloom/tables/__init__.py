"""Turn any source into batches of typed columns, and infer what each column means."""

from broadloom.tables.deciding import load, survey
from broadloom.tables.describing import describe
from broadloom.tables.reading import read
from broadloom.tables.rows import read_rows
from broadloom.tables.schema import (
    LABEL,
    UNSEEN_CLASS,
    WEIGHT,
    Field,
    Hint,
    Kind,
    Layout,
    Request,
    Schema,
    Target,
    Task,
)
from broadloom.tables.table import Source, Table, open_table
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
    "Schema",
    "Source",
    "Table",
    "Target",
    "Task",
    "check_output",
    "describe",
    "load",
    "open_table",
    "read",
    "read_rows",
    "survey",
    "write_table",
]
