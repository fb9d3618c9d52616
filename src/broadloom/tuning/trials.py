"""The record of one trial, as a tuned model keeps it under `extras["tuning"]["trials"]`."""

from collections.abc import Mapping
from typing import Any, Literal, TypeAlias, TypedDict

Point: TypeAlias = dict[str, Any]
"""A place in a space: by option, the number in its range or the position among its choices. Empty means defaults."""
State: TypeAlias = Literal["complete", "pruned", "diverged", "cut short"]
_MOST_REPR_CHARACTERS = 200
"""An object among the choices, such as a network, may have a `repr` of many pages."""


class Trial(TypedDict):
    point: Point
    state: State
    score: float | None
    """Its validation metric, unless it diverged."""
    options: dict[str, Any]
    """The searched options, as JSON values."""
    curve: list[float]
    """Its validation loss at each check."""
    seconds: float


def as_json_values(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options with each Python object replaced by its `repr`."""
    return {name: value if _is_json(value) else repr(value)[:_MOST_REPR_CHARACTERS] for name, value in options.items()}


def _is_json(value: Any) -> bool:
    is_named_tuple = hasattr(value, "_fields")  # such as an Optax optimizer
    return isinstance(value, str | int | float | tuple) and not is_named_tuple


def describe_options(trial: Trial) -> str:
    """Such as "hidden 64-32, dropout 0.1"."""
    return ", ".join(f"{name} {_brief(value)}" for name, value in trial["options"].items()) or "the defaults"


def _brief(value: Any) -> str:
    if isinstance(value, tuple | list):
        return "-".join(map(str, value))
    return f"{value:.3g}" if isinstance(value, float) else str(value)
