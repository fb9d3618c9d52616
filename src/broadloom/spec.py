"""The TOML spec: options by name, how to read columns, and feature columns."""

import dataclasses
import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from broadloom import columns, tables
from broadloom.architectures import DNN, Linear, WideDeep
from broadloom.errors import BroadloomError, suggest
from broadloom.host.files import replacing
from broadloom.options import Options
from broadloom.tasks import requested_task

VERSION = 1
_MAKERS = (
    "numeric", "date", "date_part", "bucketized", "vocabulary", "hashed", "identity", "crossed", "weighted",
    "indicator", "embedding", "shared_embedding",
)  # fmt: skip
_PATHS = ("valid", "warm_start", "checkpoint_dir", "log_dir")


def options_from(given: Mapping[str, Any]) -> Options:
    """Options from keyword arguments. Those override the ones in the file that `spec` names."""
    given = {name: value for name, value in given.items() if value is not None}
    if (path := given.pop("spec", None)) is None:
        return Options.parse(given)
    try:
        found = tomllib.loads(Path(path).expanduser().read_text("utf-8-sig"))
    except OSError as error:
        raise BroadloomError(f"Cannot read the spec {path}: {error.strerror}. Check the path.") from error
    except (ValueError, TypeError, RecursionError) as error:
        raise BroadloomError(f"The spec {path} is not valid TOML: {error}. Correct it there.") from error
    try:
        found = _interpreted(found, Path(path).parent, given.get("model"))
        hints_of(Options.parse(found))
    except BroadloomError as error:
        raise BroadloomError(f"In the spec {path}: {error}") from error
    if isinstance(given.get("model"), str) and not isinstance(found.get("model", ""), str):
        del given["model"]
    return Options.parse(found | given)


def _interpreted(found: dict[str, Any], folder: Path, model: Any) -> dict[str, Any]:
    if (version := found.pop("version", VERSION)) != VERSION:
        raise BroadloomError(
            f"It has version {version!r}, and this Broadloom reads version {VERSION}. Upgrade Broadloom."
        )
    for name in _PATHS:
        if isinstance(found.get(name), str):
            found[name] = str(folder / Path(found[name]).expanduser())
    wide, deep = (_made(found.pop(part, None), folder) for part in ("wide", "deep"))
    if wide is None and deep is None:
        return found
    named = model if isinstance(model, str) else found.get("model")
    name = named or ("linear" if deep is None else "dnn" if wide is None else "wide-deep")
    if name not in ("linear", "dnn", "wide-deep"):
        raise BroadloomError(f"The model {name!r} takes no wide or deep columns. Choose linear, dnn or wide-deep.")
    return found | {"model": Linear(wide) if name == "linear" else DNN(deep) if name == "dnn" else WideDeep(wide, deep)}


def _made(value: Any, folder: Path) -> Any:
    """A table such as {hashed = "city", buckets = 1000} is the call hashed("city", buckets=1000)."""
    if isinstance(value, list):
        return [_made(item, folder) for item in value]
    if not isinstance(value, dict):
        return value
    maker = next((name for name in value if name in _MAKERS), None)
    if maker is None:
        raise BroadloomError(
            f"{value!r:.80} names no kind of feature column. {suggest(next(iter(value), ''), _MAKERS)}"
        )
    settings = {name: item for name, item in value.items() if name != maker}
    try:
        if "file" in settings:
            settings["file"] = folder / settings["file"]
        return getattr(columns, maker)(_made(value[maker], folder), **settings)
    except TypeError as error:
        raise BroadloomError(f"The feature column {value!r:.80} is wrong: {error}.") from error


def hints_of(options: Options) -> dict[str, tables.Hint]:
    """What `columns`, `categorical` and `ignore` say about the table's columns."""
    if not isinstance(options.columns, Mapping | None):
        raise BroadloomError("columns takes settings by column name, such as {'zip': {'kind': 'category'}}.")
    hints, known = {}, [field.name for field in dataclasses.fields(tables.Hint)]
    for name, given in (options.columns or {}).items():
        settings = dict(given) if isinstance(given, Mapping) else {"kind": given}
        for setting in settings.keys() - known:
            raise BroadloomError(f"Column {name!r} has no setting {setting!r}. {suggest(setting, known)}")
        hints[name] = tables.Hint(**settings | ({"kind": None} if settings.get("kind") == "auto" else {}))
    for kind, names in (("category", options.categorical), ("ignore", options.ignore)):
        hints |= {name: dataclasses.replace(hints.get(name, tables.Hint()), kind=kind) for name in names}  # type: ignore[arg-type]
    return hints


def request_of(options: Options) -> tables.Request:
    task: Any = requested_task(options)
    return tables.Request(
        options.target, task, options.weight, options.class_names, options.positive_class, hints_of(options)
    )


def write_spec(path: str | os.PathLike[str], options: Options, schema: tables.Schema | None = None) -> None:
    """Write options, and each column's meaning if there is a schema, as a spec to edit.

    Columns that inference left out or read in two ways are written as `auto`, so that they are decided again.
    """
    import tomli_w

    skipped = ("sample", "categorical", "ignore") if schema else ()
    settings = {name: value for name, value in options.plain().items() if name not in skipped}
    if schema and schema.target:
        settings |= {"target": schema.target.name, "task": schema.target.task}
    parts = [
        "# A Broadloom spec. Any option of `broadloom train` may stand here.\n"
        + tomli_w.dumps({"version": VERSION} | settings)
    ]
    hints = {name.strip().lower(): hint for name, hint in hints_of(options).items()}
    if schema is None:
        parts += [tomli_w.dumps({"columns": dict(options.columns)})] if options.columns else []
    for name in schema.layout.names if schema else ():
        assert schema is not None
        fields = schema.fields_by_column.get(name, ())
        if fields or name in schema.left_out:
            hint = hints.get(name.lower(), tables.Hint())
            given = {key: value for key, value in dataclasses.asdict(hint).items() if value is not None}
            reason = fields[0].reason if fields else f"left out: {schema.left_out[name]}"
            column = {"kind": fields[0].kind if len(fields) == 1 else "auto"} | given
            comment = "".join(letter if letter.isprintable() else " " for letter in reason)
            parts.append(f"# {comment}\n" + tomli_w.dumps({"columns": {name: column}}))
    with replacing(path) as scratch:
        scratch.write_text("\n".join(parts), "utf-8")
