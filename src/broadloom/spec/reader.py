"""Reading a spec, and combining it with the options that the caller gave."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from broadloom import columns
from broadloom.architectures import DNN, Architecture, Linear, WideDeep
from broadloom.errors import BroadloomError, suggest
from broadloom.options import Options, Trait, options_with
from broadloom.spec.table_request import hints_of

SpecPath: TypeAlias = str | os.PathLike[str]
VERSION = 1
FEATURE_COLUMN_KEYS = ("wide", "deep")
"""The keys of a spec that list feature columns. They are no options."""
_COLUMN_FUNCTIONS = (
    "numeric",
    "date",
    "date_part",
    "bucketized",
    "vocabulary",
    "hashed",
    "identity",
    "crossed",
    "weighted",
    "indicator",
    "embedding",
    "shared_embedding",
)
"""The functions of `columns` that a spec may call."""


def options_from(given: Mapping[str, Any]) -> Options:
    """Options from keyword arguments, which override those in the file that the argument `spec` names."""
    given = {name: value for name, value in given.items() if value is not None}
    path = given.pop("spec", None)
    if path is None:
        return Options.parse(given)

    document = load_document(path)
    if isinstance(given.get("model"), str) and document.keys() & FEATURE_COLUMN_KEYS:
        document["model"] = given.pop("model")  # the name says what to build from the spec's feature columns
    try:
        in_spec = _as_arguments(document, Path(path).parent)
        hints_of(Options.parse(in_spec, quote=""))  # checked on their own, so that an error can name the file
    except BroadloomError as error:
        raise BroadloomError(f"In the spec {path}: {error}") from error
    return Options.parse(in_spec | given)


def load_document(path: SpecPath) -> dict[str, Any]:
    """A spec's TOML as it is written."""
    try:
        return tomllib.loads(Path(path).expanduser().read_text("utf-8-sig"))
    except OSError as error:
        raise BroadloomError(f"Cannot read the spec {path}: {error.strerror}. Check the path.") from error
    except (ValueError, TypeError, RecursionError) as error:
        raise BroadloomError(f"The spec {path} is not valid TOML: {error}. Correct it there.") from error


def _as_arguments(document: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The keyword arguments of `train` that a spec in this folder stands for."""
    arguments = dict(document)
    version = arguments.pop("version", VERSION)
    if version != VERSION:
        raise BroadloomError(
            f"It has version {version!r}, and this Broadloom reads version {VERSION}. Upgrade Broadloom."
        )
    for name in options_with(Trait.PATH):
        if isinstance(arguments.get(name), str):
            arguments[name] = str(folder / Path(arguments[name]).expanduser())

    wide = _feature_columns(arguments.pop("wide", None), folder)
    deep = _feature_columns(arguments.pop("deep", None), folder)
    if wide is not None or deep is not None:
        arguments["model"] = _architecture(arguments.get("model"), wide, deep)
    return arguments


def _architecture(name: str | None, wide: Any, deep: Any) -> Architecture:
    """The named model with these feature columns. Without a name, the model that has just the parts that are given."""
    if name == Linear.name or (not name and deep is None):
        return Linear(wide)
    if name == DNN.name or (not name and wide is None):
        return DNN(deep)
    if name == WideDeep.name or not name:
        return WideDeep(wide, deep)
    raise BroadloomError(f"The model {name!r} takes no wide or deep columns. Choose linear, dnn or wide-deep.")


def _feature_columns(value: Any, folder: Path) -> Any:
    """Build what a TOML value describes: {hashed = "city", buckets = 1000} is the call hashed("city", buckets=1000)."""
    if isinstance(value, list):
        return [_feature_columns(item, folder) for item in value]
    if not isinstance(value, dict):
        return value

    function = next((key for key in value if key in _COLUMN_FUNCTIONS), None)
    if function is None:
        first_key = next(iter(value), "")
        raise BroadloomError(f"{value!r:.80} names no kind of feature column. {suggest(first_key, _COLUMN_FUNCTIONS)}")
    keywords = dict(value)
    first_argument = keywords.pop(function)
    try:
        if "file" in keywords:
            keywords["file"] = folder / keywords["file"]
        return getattr(columns, function)(_feature_columns(first_argument, folder), **keywords)
    except TypeError as error:
        raise BroadloomError(f"The feature column {value!r:.80} is wrong: {error}.") from error
