"""From files and frames to batches of raw cells. What the cells mean is decided elsewhere.

`fragment` defines the two central ideas: a `Fragment` is one file, range of a file or frame, and yields each `Batch`.

- Finding files: `paths` expands folders and globs, and `formats` chooses a reader by a file's first bytes.
- Bytes and text: `byte_source` undoes compression, and `decoding` turns any text encoding into UTF-8.
- CSV: `csv` cuts a file into blocks, `csv_dialect` finds its separator, and `csv_parser` parses a block, with Polars
  wherever `csv_scan` shows that to be safe.
- Excel: `excel` reads a sheet's values, and `xlsx_metadata` its formats and formulas.
- What surrounds the data in CSV and Excel: `header` and `footer`, which compare rows with a `data_pattern`.
- Parquet: `parquet`.
- JSON and TFRecord: `json_files` and `tfrecord`, both built on `record_files`.
- Tables in memory: `frames`, with `to_polars` for each column.
- For several formats: `read_options`, `nested` and `pandas_metadata`.
"""
