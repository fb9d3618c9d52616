"""What a command does with the model that it has when a signal stops its training."""

from pathlib import Path
from typing import TYPE_CHECKING

from broadloom.errors import notice
from broadloom.host.signals import Hold

if TYPE_CHECKING:
    from broadloom.model import Model

SIGNALLED = 128
"""Shells report a process that a signal ended as this plus the signal's number."""


def destination(path: str, model: "Model") -> str:
    """Where to write a model or its report: to `path`, unless an unfinished one would replace a file there.

    It then goes beside `model.blm` as `model.interrupted.blm`, or else as `model.interrupted-2.blm`, and so on.
    """
    named = Path(path).expanduser()
    if model.record.signal is None or not named.is_file():
        return path
    beside = named.with_stem(f"{named.stem}.interrupted")
    number = 1
    while beside.exists():
        number += 1
        beside = named.with_stem(f"{named.stem}.interrupted-{number}")
    notice(f"{path} stays as it was, since this run is unfinished. Writing {beside} instead.")
    return str(beside)


def exit_status(stop: Hold) -> int:
    """0, or what a shell reports for the signal that stopped training."""
    return SIGNALLED + stop.received[0] if stop.received else 0
