"""Writing options as a spec that trains the same model."""

import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from broadloom import tables
from broadloom.errors import notice
from broadloom.host.files import replacing
from broadloom.options import Options, Trait
from broadloom.spec.reader import FEATURE_COLUMN_KEYS, VERSION, SpecPath, load_document
from broadloom.spec.table_request import INFERRED_KIND, hints_of


def write_spec(
    path: SpecPath, options: Options, *, heading: str, source: SpecPath | None, schema: tables.Schema | None = None
) -> None:
    """Write a spec. It cannot hold Python objects, so a comment and a notice name the options that it lacks.

    Args:
        path: Where to write it. Paths within it are absolute, so it may lie anywhere.
        options: What it is to hold. The `RUNTIME` options are left out.
        heading: The comment on its first line.
        source: The spec that the options came from, if any. Its feature columns carry over as they were written.
        schema: With one, the spec lists the target and each column's meaning, with the reason, for the user to edit.
    """
    import tomli_w

    settings = {"version": VERSION, **options.plain(), **_input_paths(options), **_feature_columns(options, source)}
    if options.columns:
        settings["columns"] = dict(options.columns)
    comments = f"# {heading}\n"
    lost = ", ".join(_lost_options(options, settings))
    if lost:
        comments += f"# Give these again in Python, for a spec cannot hold them: {lost}.\n"
        notice(f"{path} cannot hold {lost}. Give the same to `bl.train`, together with the spec.")

    if schema is None:
        sections = [tomli_w.dumps(settings)]
    else:
        sections = [tomli_w.dumps(_beside_schema(settings, schema)), *_column_sections(schema, options)]
    with replacing(path) as scratch:
        scratch.write_text(comments + "\n".join(sections), "utf-8")


def _input_paths(options: Options) -> dict[str, str]:
    """The tables and models that the options give as paths."""
    runtime = options.given(Trait.RUNTIME)
    return {
        name: str(_absolute(value))
        for name, value in options.given(Trait.PATH).items()
        if name not in runtime and isinstance(value, str | os.PathLike)
    }


def _feature_columns(options: Options, source: SpecPath | None) -> dict[str, Any]:
    """The source's `wide` and `deep`, with the name of the model that was built from them."""
    if source is None:
        return {}
    document = load_document(source)
    folder = _absolute(source).parent
    parts = {key: _with_absolute_files(document[key], folder) for key in FEATURE_COLUMN_KEYS if key in document}
    if not parts:
        return {}
    return parts | {"model": getattr(options.model, "name", options.model)}


def _with_absolute_files(value: Any, folder: Path) -> Any:
    """Feature columns as TOML values, with each vocabulary file named in full."""
    if isinstance(value, list):
        return [_with_absolute_files(item, folder) for item in value]
    if not isinstance(value, dict):
        return value
    column = {key: _with_absolute_files(item, folder) for key, item in value.items()}
    if "file" in column:
        column["file"] = str(folder / column["file"])
    return column


def _lost_options(options: Options, settings: dict[str, Any]) -> list[str]:
    """The given options that shape the model, but are not among the settings."""
    runtime = options.given(Trait.RUNTIME)
    lost = [name for name in options.given() if name not in settings and name not in runtime]
    return [name for name in lost if name != "columns"]  # it is absent only if it is empty


def _beside_schema(settings: dict[str, Any], schema: tables.Schema) -> dict[str, Any]:
    """The settings without what the columns' own sections say, and without `sample`, which only sped up inspection."""
    dropped = ("sample", "categorical", "ignore", "columns")
    kept = {name: value for name, value in settings.items() if name not in dropped}
    if schema.target:
        kept |= {"target": schema.target.name, "task": schema.target.task}
    return kept


def _column_sections(schema: tables.Schema, options: Options) -> Iterator[str]:
    """A `[columns.NAME]` section for each feature and each column that was left out, under a comment that says why.

    A column that inference left out or read in two ways gets no kind of its own, so that it is decided again.
    """
    import tomli_w

    hints = {name.strip().lower(): hint for name, hint in hints_of(options).items()}
    for name in schema.layout.names:
        fields = schema.fields_by_column.get(name, ())
        if not fields and name not in schema.left_out:  # the target or the weight
            continue
        hint = hints.get(name.lower(), tables.Hint())
        declared = {setting: value for setting, value in dataclasses.asdict(hint).items() if value is not None}
        kind = fields[0].kind if len(fields) == 1 else INFERRED_KIND
        reason = fields[0].reason if fields else f"left out: {schema.left_out[name]}"
        comment = "".join(letter if letter.isprintable() else " " for letter in reason)
        yield f"# {comment}\n" + tomli_w.dumps({"columns": {name: {"kind": kind, **declared}}})


def _absolute(path: SpecPath) -> Path:
    return Path(path).expanduser().absolute()
