"""The files that a path, a folder or a glob names, and the columns that their folders hold."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from broadloom.errors import BroadloomError
from broadloom.tables.names import Names

Pattern = str | os.PathLike[str]

_JOB_MARKER = re.compile(r"_(?:SUCCESS|metadata|common_metadata|started_.*|committed_.*)")  # Spark and Dask leave these
_OWN_SUFFIXES = (".blm", ".blc")  # models and checkpoints are often kept beside their data
_PARTITION = re.compile(r"([^=]+)=(.*)")
_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,14}")


def matching_paths(pattern: Pattern) -> list[Path]:
    """The files that a path, folder or glob names, with those in subfolders, and with `part-2` before `part-10`."""
    path = Path(pattern).expanduser()
    if os.path.isdir(path):
        found = set(_files_in(path))
    elif os.path.exists(path):
        return [path]
    else:
        found = set()
        for match in map(Path, glob.glob(str(path), recursive=True)):
            if match.is_dir() and not _is_hidden(match.name):
                found.update(_files_in(match))
            elif match.is_file() and not _JOB_MARKER.fullmatch(match.name):
                found.add(match)
    return sorted(found, key=lambda path: (re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(path)), path))


def _files_in(folder: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """`above` holds the folders that led here, so that a link back to one of them is not followed."""
    if folder.resolve() in above:
        return
    try:
        entries = [entry for entry in folder.iterdir() if not _is_hidden(entry.name)]
    except OSError as error:
        raise BroadloomError(f"Cannot read the folder {folder}: {error.strerror}. Check its permissions.") from error
    for entry in entries:
        if entry.is_dir():
            yield from _files_in(entry, above | {folder.resolve()})
        elif entry.is_file() and entry.suffix not in _OWN_SUFFIXES:
            yield entry


def _is_hidden(name: str) -> bool:
    """As in Hadoop, whose jobs keep their logs and unfinished files under such names."""
    return name.startswith(".") or (name.startswith("_") and "=" not in name)


def existing_paths(pattern: Pattern) -> list[Path]:
    """`matching_paths`, which must find some."""
    if paths := matching_paths(pattern):
        return paths
    if os.path.isdir(pattern):
        raise BroadloomError(f"{pattern} is a folder without files. Name a file or a glob.")
    raise BroadloomError(f"There is no file {str(pattern)[:300]}. Check the path (the current folder is {Path.cwd()}).")


def partition_values(paths: Sequence[Path], patterns: Sequence[Pattern], needed: Sequence[str]) -> list[dict[str, Any]]:
    """For each file, the columns that folders such as `region=north` give it.

    A folder that the user spelt out, such as `runs/seed=1`, is no column, unless its value differs between the files or
    a model needs it.
    """
    found = [_partitions_of(path) for path in paths]
    spelt_out = {key for pattern in patterns for key in _partitions_of(_fixed_part(pattern))}
    known = Names(needed)
    columns: dict[str, list[Any]] = {}
    for key in dict.fromkeys(key for partitions in found for key in partitions):
        values = [partitions.get(key) for partitions in found]
        if key not in spelt_out or len(set(values)) > 1 or known.find(key):
            are_whole = all(value is None or _WHOLE_NUMBER.fullmatch(value) for value in values)
            columns[key] = [int(value) if value and are_whole else value for value in values]
    return [{key: values[index] for key, values in columns.items()} for index in range(len(paths))]


def _fixed_part(pattern: Pattern) -> Path:
    """The path of a file in the last folder that a pattern names without a wildcard."""
    path = Path(pattern).expanduser()
    if os.path.isdir(path):
        return path / "file"
    if os.path.exists(path):
        return path
    wildcard = next((index for index, part in enumerate(path.parts) if glob.escape(part) != part), len(path.parts))
    return Path(*path.parts[:wildcard], "file")


def _partitions_of(file: Path) -> dict[str, str | None]:
    matches = filter(None, map(_PARTITION.fullmatch, file.parts[:-1]))
    return {unquote(match[1]): None if match[2] in ("", _NULL_PARTITION) else unquote(match[2]) for match in matches}
