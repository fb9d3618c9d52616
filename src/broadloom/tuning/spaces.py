"""Which options a search varies, and over which values."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from broadloom.api.training import model_settings
from broadloom.auto.architecture import Auto
from broadloom.errors import BroadloomError, suggest
from broadloom.options import FIELDS, Options


@dataclass(frozen=True)
class Range:
    """Whole numbers if the option takes those."""

    low: float
    high: float
    log: bool = False


Space = dict[str, Range | tuple[Any, ...]]
"""For each option, a range or its choices."""

# Each shape of network or batch costs a compilation, so those have few choices. Rates cost none.
_STEPS: Space = {"learning_rate": Range(3e-4, 3e-2, True), "batch_size": (64, 256)}
_LAYERS: Space = {
    "hidden": ((64, 32), (128, 64), (256, 128, 64)),
    "dropout": (0.0, 0.1, 0.3),
    "weight_decay": Range(1e-3, 1.0, True),
}
_USUAL: dict[str, Space] = {
    "auto": {
        "hidden": ((32, 32), (64, 64), (128, 128), (128, 128, 128), (256, 128)),
        "dropout": Range(0.0, 0.4),
        "activation": ("relu", "silu", "selu"),
    },
    "linear": _STEPS | {"learning_rate": Range(0.01, 1.0, True), "l2": Range(1e-4, 10.0, True)},
    "dnn": _STEPS | _LAYERS,
    "wide-deep": _STEPS | _LAYERS | {"wide_learning_rate": Range(0.003, 0.3, True)},
}
_SEARCHABLE = [
    name
    for name, field in FIELDS.items()
    if field.metadata["group"] in ("model", "training") and name not in ("effort", "seed", "time_limit", "warm_start")
]
"""The others would change the loss or the validation rows, so that trials could not be compared."""


def usual(options: Options) -> Space:
    """The space for the chosen model, without what the user has settled."""
    model = model_settings(options.model)
    settled = {name for name in FIELDS if getattr(options, name) is not None}
    settled |= {name for name in _SEARCHABLE if getattr(model, name, None) != getattr(type(model), name, None)}
    if options.warm_start is not None:
        settled |= {"hidden", "dropout", "activation"}
    if options.optimizer not in (None, "adamw"):
        settled.add("weight_decay")
    if {options.optimizer, options.wide_optimizer} - {None, "ftrl"}:
        settled.add("l2")
    for optimizer, rate in ((options.optimizer, "learning_rate"), (options.wide_optimizer, "wide_learning_rate")):
        if not isinstance(optimizer, str | None):
            settled.add(rate)
    if not (space := {name: each for name, each in _USUAL.get(model.name, _STEPS).items() if name not in settled}):
        raise BroadloomError("The given options leave nothing to search. Drop some, or give a space of your own.")
    return space


def parse(given: Any) -> Space:
    """A user's space, from a mapping or a TOML file."""
    if isinstance(given, str | os.PathLike):
        try:
            given = tomllib.loads(Path(given).expanduser().read_text("utf-8-sig"))
        except (OSError, ValueError) as error:
            raise BroadloomError(f"Cannot read the space {given}: {error}. Give a TOML file.") from error
    if not isinstance(given, Mapping) or not given:
        raise BroadloomError("space takes values by option, such as {'dropout': [0, 0.2]}, or a TOML file of them.")
    for name in given:
        if name not in _SEARCHABLE:
            raise BroadloomError(f"The space has {name!r}, which cannot be searched. {suggest(name, _SEARCHABLE)}")
    space = {name: _values(name, values) for name, values in given.items()}
    models = space.get("model", ())
    if isinstance(models, tuple) and len({isinstance(model_settings(model), Auto) for model in models}) > 1:
        raise BroadloomError("The auto model validates on other rows than the rest. Tune it in a search of its own.")
    return space


def _values(name: str, given: Any) -> Range | tuple[Any, ...]:
    def checked(value: Any) -> Any:
        return FIELDS[name].metadata["parse"](f"In the space, {name}", value)

    if isinstance(given, Mapping) and {"low", "high"} <= given.keys() <= {"low", "high", "log"}:
        low, high, log = checked(given["low"]), checked(given["high"]), given.get("log", False)
        if type(low) in (int, float) and low < high and isinstance(log, bool) and (low > 0 or not log):
            return Range(low, high, log)
    elif isinstance(given, Sequence) and not isinstance(given, str) and given:
        return tuple(map(checked, given))
    raise BroadloomError(
        f"The space gives {name} as {given!r:.80}. Give a list of choices, or a range with `low` below `high`, "
        "and `log` only if both are positive."
    )
