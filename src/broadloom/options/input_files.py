"""The files that a training run reads, which none of its outputs may replace."""

import os
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from broadloom.options import Options

_SAVED_PROGRESS = ("checkpoint.blc", "tuning.blm")


def files_read(data: Any, options: Options, spec: str | os.PathLike[str] | None) -> list[Any]:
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
        path = Path(spec).expanduser()
        settings = tomllib.loads(path.read_text("utf-8-sig"))
        found += [path.parent / name for name in _vocabulary_files([settings.get("wide"), settings.get("deep")])]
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
