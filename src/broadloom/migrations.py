"""Bringing the content of an older file up to today's format, so that the rest of the code knows only today's.

A migration edits the content in place, before any class is built. It uses stored names only, and imports nothing else
of Broadloom's, so it stays right when the code changes.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Content = dict[str, Any]
"""JSON values, arrays and instances."""


@dataclass(eq=False)
class Instance:
    """An object of a stored class, by the names that its file gives to the class and the fields."""

    name: str
    fields: dict[str, Any]


def upgrade(kind: str, version: int, content: Content) -> None:
    """Edit the content of a "model" or a "checkpoint" of this format version until it has today's form."""
    for step in _STEPS[kind][version - 1 :]:
        step(content)


def _model_to_2(content: Content) -> None:
    _schema_to_2(content["schema"])


def _schema_to_2(schema: Content) -> None:
    """`schema` is what `Schema.to_dict` gave in version 1."""
    target = schema.get("target") or {}
    fields = [*schema["fields"], *([target["field"]] if target.get("field") else [])]
    for field in fields:
        if strays := field.pop("strays", None):
            field["stray_digests"] = sorted(f"{zlib.crc32(word.encode(errors='surrogatepass')):08x}" for word in strays)
        if field["kind"] == "date":
            field["zone"] = "UTC"
        if field["kind"] == "number":
            field["widens_float32"] = True
        if field.get("decimal") == "," and (field.get("declared") or field["kind"] != "number"):
            field["grouping_points"] = True
    if any(field.get("decimal") == "," for field in fields):  # the likely separator, which version 1 did not keep
        schema["layout"] = {**schema.get("layout", {}), "semicolons": True}


def _checkpoint_to_2(content: Content) -> None:
    content.setdefault("inputs", None)


_STEPS: dict[str, list[Callable[[Content], None]]] = {"model": [_model_to_2], "checkpoint": [_checkpoint_to_2]}
"""For each kind of file, the step from version 1 to 2, then from 2 to 3, and so on."""
