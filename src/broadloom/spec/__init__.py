"""The spec: a TOML file that holds options by name, how to read columns, and feature columns.

- `reader`: from a spec and keyword arguments to `Options`.
- `writer`: from `Options` to a spec, for `inspect --out` and for `tune`.
- `table_request`: what the options say about the table's columns, in the terms of `tables`.
- `input_files`: the files that a run reads, those that its spec names included.
"""

from broadloom.spec.input_files import files_read
from broadloom.spec.reader import options_from
from broadloom.spec.table_request import request_of
from broadloom.spec.writer import write_spec

__all__ = ["files_read", "options_from", "request_of", "write_spec"]
