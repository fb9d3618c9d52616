"""Architectures. Adding one takes a file here and its class in `NAMED`."""

from typing import Any

from broadloom.errors import BroadloomError, check_choice
from broadloom.models.base import Architecture, Design, Network
from broadloom.models.custom import Custom
from broadloom.models.wide_deep import DNN, Linear, WideDeep
from broadloom.nn import Sequential

__all__ = ["DNN", "Architecture", "Design", "Linear", "Network", "WideDeep", "architecture_of"]

NAMED: dict[str, type[Architecture]] = {kind.name: kind for kind in (Linear, DNN, WideDeep)}


def architecture_of(model: Any) -> Architecture:
    """What the `model` option stands for."""
    from broadloom.auto.architecture import Auto

    if model == "auto":
        return Auto()
    if isinstance(model, str):
        check_choice("model", model, NAMED)
        return NAMED[model]()
    if isinstance(model, tuple) or (callable(model) and model not in NAMED.values()):
        return Custom(Sequential(model))
    if not isinstance(model, Architecture):
        raise BroadloomError(f"model is {model!r:.60}. Give a name, or an object such as bl.DNN(hidden=[64, 32]).")
    return model
