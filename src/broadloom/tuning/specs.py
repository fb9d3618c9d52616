"""The spec that trains a tuned model again."""

import os
import tomllib
from pathlib import Path
from typing import Any

import tomli_w

from broadloom import spec
from broadloom.errors import notice
from broadloom.host.files import replacing
from broadloom.options import FIELDS, Options


def path_beside(model: str | os.PathLike[str]) -> Path:
    return Path(model).parent / f"{Path(model).stem}.best.toml"


def write(path: Path, options: Options, source: Any) -> None:
    """`source` is the spec that the search began with, if any: its feature columns carry over as they were written."""
    settings = {"version": spec.VERSION} | options.plain()
    for name in ("valid", "warm_start"):
        if isinstance(value := getattr(options, name), str | os.PathLike):
            settings[name] = str(Path(value).expanduser().absolute())
    if options.columns:
        settings["columns"] = dict(options.columns)
    if source is not None:
        source = Path(source).expanduser().absolute()
        found = tomllib.loads(source.read_text("utf-8-sig"))
        if parts := {part: _anchored(found[part], source.parent) for part in ("wide", "deep") if part in found}:
            settings |= parts | {"model": getattr(options.model, "name", options.model)}
    objects = [
        name
        for name, field in FIELDS.items()
        if field.metadata["group"] not in (None, "running")
        and name not in settings
        and getattr(options, name) is not None
        and not isinstance(getattr(options, name), str | int | tuple)
    ]
    heading = "# The best options that `broadloom tune` found.\n"
    if objects:
        heading += f"# Give these again in Python, for a spec cannot hold them: {', '.join(objects)}.\n"
        notice(f"{path} cannot hold {', '.join(objects)}. Give the same to `train`, together with the spec.")
    with replacing(path) as scratch:
        scratch.write_text(heading + tomli_w.dumps(settings), "utf-8")


def _anchored(value: Any, folder: Path) -> Any:
    """Feature columns with their vocabulary files named in full, since the new spec may lie elsewhere."""
    if isinstance(value, dict):
        return {key: str(folder / item) if key == "file" else _anchored(item, folder) for key, item in value.items()}
    return [_anchored(item, folder) for item in value] if isinstance(value, list) else value
