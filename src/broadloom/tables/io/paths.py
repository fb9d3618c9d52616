"""The files that a path, a folder or a glob names, and the columns that their folders hold."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from itertools import chain, takewhile
from pathlib import Path
from urllib.parse import unquote

from broadloom.errors import BroadloomError
from broadloom.tables.io.fragment import Constant
from broadloom.tables.names import Names

Pattern = str | os.PathLike[str]

_JOB_MARKER = re.compile(r"_(?:SUCCESS|metadata|common_metadata|started_.*|committed_.*)")
"""Files that Spark and Dask leave beside their output."""
_OWN_SUFFIXES = (".blm", ".blc")
"""Models and checkpoints, which are often kept beside their data."""
_PARTITION = re.compile(r"(?P<name>[^=]+)=(?P<value>.*)")
_NULL_PARTITIONS = ("", "__HIVE_DEFAULT_PARTITION__")
_WHOLE_NUMBER = re.compile(r"0|-?[1-9][0-9]{0,14}")
"""Without leading zeros, and with few enough digits for a float."""
_SORTED_DIGITS = 20
"""Numbers in paths are padded to this length to be sorted, which covers 64 bits."""
_SHOWN_LETTERS = 300
"""What is given as a path may be a whole file's text."""


def matching_paths(pattern: Pattern) -> list[Path]:
    """The files that a path, folder or glob names, with those in subfolders, and with `part-2` before `part-10`."""
    path = Path(pattern).expanduser()
    if os.path.isdir(path):
        return sorted(_files_in(path), key=_natural_order)
    if os.path.exists(path):
        return [path]
    found: set[Path] = set()
    for match in map(Path, glob.glob(str(path), recursive=True)):
        if match.is_dir() and not _is_hidden(match.name):
            found.update(_files_in(match))
        elif match.is_file() and not _JOB_MARKER.fullmatch(match.name):
            found.add(match)
    return sorted(found, key=_natural_order)


def _natural_order(path: Path) -> tuple[str, Path]:
    padded = re.sub(r"\d+", lambda digits: digits[0].zfill(_SORTED_DIGITS), str(path))
    return padded, path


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
    if os.path.isdir(os.path.expanduser(pattern)):
        raise BroadloomError(f"{pattern} is a folder without files. Name a file or a glob.")
    shown = str(pattern)[:_SHOWN_LETTERS]
    raise BroadloomError(f"There is no file {shown}. Check the path (the current folder is {Path.cwd()}).")


def partition_values(
    paths: Sequence[Path], patterns: Sequence[Pattern], needed: Sequence[str]
) -> list[dict[str, Constant]]:
    """For each file, the columns that Hive-style partition folders such as `region=north` give it.

    A folder that the user spelt out, such as `runs/seed=1`, is no column, unless its value differs between the files or
    a model needs it.
    """
    by_file = [_partitions_in(path.parent) for path in paths]
    spelt_out = {name for pattern in patterns for name in _partitions_in(_fixed_folder(pattern))}
    needed_names = Names(needed)
    columns: dict[str, Sequence[Constant]] = {}
    for name in dict.fromkeys(chain.from_iterable(by_file)):
        values = [partitions.get(name) for partitions in by_file]
        if name not in spelt_out or len(set(values)) > 1 or needed_names.find(name):
            columns[name] = _typed(values)
    return [{name: values[index] for name, values in columns.items()} for index in range(len(paths))]


def _typed(values: list[str | None]) -> Sequence[Constant]:
    """The values as whole numbers, if they all are."""
    if all(value is None or _WHOLE_NUMBER.fullmatch(value) for value in values):
        return [None if value is None else int(value) for value in values]
    return values


def _fixed_folder(pattern: Pattern) -> Path:
    """The last folder that a pattern names without a wildcard."""
    path = Path(pattern).expanduser()
    if os.path.isdir(path):
        return path
    if os.path.exists(path):
        return path.parent
    return Path(*takewhile(lambda part: glob.escape(part) == part, path.parts))


def _partitions_in(folder: Path) -> dict[str, str | None]:
    partitions = {}
    for part in folder.parts:
        if match := _PARTITION.fullmatch(part):
            value = match["value"]
            partitions[unquote(match["name"])] = None if value in _NULL_PARTITIONS else unquote(value)
    return partitions
