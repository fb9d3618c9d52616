"""Which options a search varies, and over which values."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from broadloom.api.training import model_settings
from broadloom.auto.architecture import Auto
from broadloom.errors import BroadloomError, suggest
from broadloom.options import OPTIONS, Options, Trait, options_with
from broadloom.tuning.trials import Point


@dataclass(frozen=True)
class Range:
    """The numbers from `low` to `high`, which are whole if the option takes whole numbers."""

    low: float
    high: float
    log: bool = False
    """Whether they are drawn evenly on a logarithmic scale."""


Space: TypeAlias = dict[str, Range | tuple[Any, ...]]
"""For each option, a range or its choices. Its `repr` enters the fingerprint of a search."""

# Each shape of network or batch costs a compilation, so those have few choices. Rates cost none.
_STEPS: Space = {
    "learning_rate": Range(3e-4, 3e-2, log=True),
    "batch_size": (64, 256),
}
_LAYERS: Space = {
    "hidden": ((64, 32), (128, 64), (256, 128, 64)),
    "dropout": (0.0, 0.1, 0.3),
    "weight_decay": Range(1e-3, 1.0, log=True),
}
_SPACE_BY_MODEL: dict[str, Space] = {
    "auto": {
        "hidden": ((32, 32), (64, 64), (128, 128), (128, 128, 128), (256, 128)),
        "dropout": Range(0.0, 0.4),
        "activation": ("relu", "silu", "selu"),
    },
    "linear": _STEPS | {"learning_rate": Range(0.01, 1.0, log=True), "l2": Range(1e-4, 10.0, log=True)},
    "dnn": _STEPS | _LAYERS,
    "wide-deep": _STEPS | _LAYERS | {"wide_learning_rate": Range(0.003, 0.3, log=True)},
}


def values_at(space: Space, point: Point) -> dict[str, Any]:
    """The options at a point of a space."""
    options = {}
    for name, coordinate in point.items():
        values = space[name]
        options[name] = coordinate if isinstance(values, Range) else values[coordinate]
    return options


def default_space(options: Options) -> Space:
    """The space for the chosen model, without what the user has settled or ruled out."""
    model = model_settings(options.model)
    set_on_model = {
        name
        for name in options_with(Trait.ARCHITECTURE)
        if getattr(model, name, None) != getattr(type(model), name, None)
    }
    fixed = options.given().keys() | set_on_model | _inapplicable(options)
    space = {name: values for name, values in _SPACE_BY_MODEL.get(model.name, _STEPS).items() if name not in fixed}
    if not space:
        raise BroadloomError("The given options leave nothing to search. Drop some, or give a `space` of your own.")
    return space


def _inapplicable(options: Options) -> set[str]:
    """The options that training would refuse beside the given ones."""
    names = set()
    if options.warm_start is not None:
        names.update(options_with(Trait.ARCHITECTURE))
    if options.optimizer not in (None, "adamw"):
        names.add("weight_decay")
    if options.optimizer not in (None, "ftrl") or options.wide_optimizer not in (None, "ftrl"):
        names.add("l2")
    # An optimizer that is an object brings its own rate.
    if not isinstance(options.optimizer, str | None):
        names.add("learning_rate")
    if not isinstance(options.wide_optimizer, str | None):
        names.add("wide_learning_rate")
    return names


def parse(given: Any) -> Space:
    """A user's space, from a mapping or a TOML file."""
    if isinstance(given, str | os.PathLike):
        given = _read_toml(given)
    if not isinstance(given, Mapping) or not given:
        raise BroadloomError("`space` takes values by option, such as {'dropout': [0, 0.2]}, or a TOML file of them.")
    searchable = options_with(Trait.SEARCHABLE)
    others = [name for name in given if name not in searchable]
    if others:
        raise BroadloomError(f"The space has {others[0]!r}, which cannot be searched. {suggest(others[0], searchable)}")

    space = {name: _range_or_choices(name, values) for name, values in given.items()}
    models = space.get("model", ())
    if isinstance(models, tuple):
        are_auto = [isinstance(model_settings(model), Auto) for model in models]
        if any(are_auto) and not all(are_auto):
            raise BroadloomError(
                "The auto model validates on other rows than the rest. Tune it in a search of its own."
            )
    return space


def _read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        return tomllib.loads(Path(path).expanduser().read_text("utf-8-sig"))
    except (OSError, ValueError) as error:
        raise BroadloomError(f"Cannot read the space {path}: {error}. Give a TOML file.") from error


def _range_or_choices(name: str, given: Any) -> Range | tuple[Any, ...]:
    def checked(value: Any) -> Any:
        return OPTIONS[name].parser(f"In the space, {name}", value)

    if isinstance(given, Mapping) and given.keys() - {"log"} == {"low", "high"}:
        span = Range(checked(given["low"]), checked(given["high"]), given.get("log", False))
        if _can_be_drawn_from(span):
            return span
    elif isinstance(given, Sequence) and not isinstance(given, str) and given:
        return tuple(map(checked, given))
    raise BroadloomError(
        f"The space gives {name} as {given!r:.80}. Give a list of choices, or a range with `low` below `high`, "
        "and `log` only if both are positive."
    )


def _can_be_drawn_from(span: Range) -> bool:
    if type(span.low) not in (int, float) or not isinstance(span.log, bool):
        return False
    return span.low < span.high and (span.low > 0 or not span.log)
