"""The stated limits. Each is far above real use; past one, Broadloom refuses before it allocates."""

MAX_COLUMNS = 20_000
MAX_CELL_BYTES = 1 << 20
MAX_ROW_BYTES = 64 << 20
MAX_VALUES_PER_CELL = 10_000
MAX_CLASSES = 10_000
MAX_WORKBOOK_BYTES = 2 << 30  # unpacked
MAX_EMBEDDING_BYTES = 16 << 30
MAX_MODEL_BYTES = 32 << 30  # unpacked
MAX_INDICATOR_WIDTH = 100_000
MAX_ONNX_BYTES = 2_000_000_000  # of weights; the format ends at 2 GiB
MAX_HEADER_BYTES = 1 << 20
MAX_REQUEST_BYTES = 8 << 20
MAX_REQUEST_CELLS = 2_000_000  # rows times the model's columns and classes
MAX_PENDING_REQUESTS = 1024
MAX_PENDING_BYTES = 64 << 20
