"""Refusing what a figure cannot be drawn from."""

from typing import TypeVar

from broadloom.errors import BroadloomError

_Section = TypeVar("_Section")


def check_report(given: object) -> None:
    # The report's page imports this package, so `isinstance` would make a cycle of imports.
    if not hasattr(given, "diagnostics"):
        raise BroadloomError(f"This figure is drawn from a report, not from {given!r:.60}. Give model.report(data).")


def required(section: _Section | None, predicted: str) -> _Section:
    """A section of a report, which only a model that predicts `predicted` has."""
    if section is None:
        raise BroadloomError(f"This figure needs a report on labelled rows, from a model that predicts {predicted}.")
    return section
