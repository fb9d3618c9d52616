"""The files that a training run reads, which none of its outputs may replace."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from broadloom.options import Options
from broadloom.spec.reader import FEATURE_COLUMN_KEYS, SpecPath, load_document

_SAVED_PROGRESS = ("checkpoint.blc", "tuning.blm")
"""What training and tuning keep in `checkpoint_dir`."""


def files_read(data: Any, options: Options, spec: SpecPath | None) -> list[Any]:
    """The sources of a run, for `tables.check_output`. A warm start is not among them: the new model may replace it.

    Args:
        data: The training rows.
        options: The run's options, with those of the spec.
        spec: The path of the spec, which has been read without error, or None.
    """
    found = [data, options.valid, spec]
    if options.checkpoint_dir is not None:
        found += [Path(options.checkpoint_dir, name) for name in _SAVED_PROGRESS]
    if spec is not None:
        document = load_document(spec)
        feature_columns = [document.get(key) for key in FEATURE_COLUMN_KEYS]
        found += [Path(spec).expanduser().parent / name for name in _vocabulary_files(feature_columns)]
    return found


def _vocabulary_files(columns: Any) -> Iterator[str]:
    """The `file` of each feature column in a spec, however deeply crosses and embeddings nest it."""
    if isinstance(columns, dict):
        if "file" in columns:
            yield columns["file"]
        columns = list(columns.values())
    if isinstance(columns, list):
        for column in columns:
            yield from _vocabulary_files(column)
