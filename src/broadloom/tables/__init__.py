"""Turn files and frames into typed columns, and infer what each column means.

A table goes through three packages:

    io/          reads files and frames as raw cells                 `open_table` gives a `Table`
    inference/   type inference: decides what each column means      `load` gives a `Schema` of `Field`s
    parse/       replays those decisions on any cells                `read` gives typed frames

Inference runs once, in training. The model keeps the schema, and every later row is parsed by it. So each kind of
column has a module in `inference` that decides, and one of the same name in `parse` that replays. A number column, for
example, is recognised by `ColumnStats.holds_numbers` and `inference.kinds.infer_kind`; its decimal mark, unit and
sentinels are settled by `inference.numbers.number_field`; and its cells are read by `parse.numbers.read_number`.

The package's names are listed in `__init__.pyi` and imported on first use, so prediction never imports inference.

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

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
