"""The stated limits. Each is far above real use. Past one, Broadloom refuses before it allocates, and names the limit.

Example:
    >>> from broadloom import limits
    >>> limits.MAX_COLUMNS
    20000
"""

__all__ = [
    "MAX_CELL_BYTES",
    "MAX_CLASSES",
    "MAX_COLUMNS",
    "MAX_EMBEDDING_BYTES",
    "MAX_HEADER_BYTES",
    "MAX_INDICATOR_WIDTH",
    "MAX_MODEL_BYTES",
    "MAX_ONNX_BYTES",
    "MAX_PENDING_BYTES",
    "MAX_PENDING_REQUESTS",
    "MAX_REQUEST_BYTES",
    "MAX_REQUEST_CELLS",
    "MAX_ROW_BYTES",
    "MAX_SPARSE_CELLS",
    "MAX_VALUES_PER_CELL",
    "MAX_WORKBOOK_BYTES",
]

_MIB = 2**20
_GIB = 2**30

# Tables.

MAX_COLUMNS = 20_000
"""Columns in a table. Each is inspected and fitted on its own, and more usually mean a file that was misread."""
MAX_CELL_BYTES = _MIB
"""The length of a cell. Without a limit, one unclosed quote would take in the rest of a file."""
MAX_ROW_BYTES = 64 * _MIB
"""The length of a line or a record. A row must fit in memory whole, even when its file is streamed."""
MAX_VALUES_PER_CELL = 10_000
"""Values in a multi-valued cell, or in a cross of such cells. Each costs a lookup, and a cross multiplies them."""
MAX_SPARSE_CELLS = 100_000_000
"""Rows times columns of a sparse matrix for the scikit-learn estimators. It is made dense, which takes 800 MB."""
MAX_CLASSES = 10_000
"""Classes of a target. Every row gets a logit for each, and a column with more is usually an identifier."""
MAX_WORKBOOK_BYTES = 2 * _GIB
"""An Excel workbook, unpacked. It is read whole, and a small zip file can unpack to almost any size."""

# Models.

MAX_EMBEDDING_BYTES = 16 * _GIB
"""The weights of the embeddings of one size, or of one layer. With its optimizer, training needs several times that."""
MAX_INDICATOR_WIDTH = 100_000
"""Inputs from indicator columns. They are dense in every batch, so an embedding suits a larger vocabulary."""
MAX_MODEL_BYTES = 32 * _GIB
"""A model file, unpacked. It is loaded whole, and this leaves room for the largest embeddings."""
MAX_ONNX_BYTES = 2_000_000_000
"""The weights in an ONNX file. The format ends at 2 GiB, and the graph needs some of that."""

# The server.

MAX_HEADER_BYTES = _MIB
"""The headers of a request. They are held in memory until they end."""
MAX_REQUEST_BYTES = 8 * _MIB
"""The body of a request, packed or unpacked. It is parsed whole, into objects that take several times its size."""
MAX_REQUEST_CELLS = 2_000_000
"""A request's rows times the model's columns and classes. A small body of empty rows could ask for a huge reply."""
MAX_PENDING_REQUESTS = 1024
"""Requests that wait in the server. Further ones are refused at once, so that an overloaded server stays responsive."""
MAX_PENDING_BYTES = 64 * _MIB
"""The bodies of those requests together, apart from small ones. It bounds the memory that slow uploads can hold."""
