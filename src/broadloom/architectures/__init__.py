"""Architectures: the models that are one network.

- `base`: the interfaces `Architecture` and `Network`.
- `wide_deep`: `Linear`, `DNN` and `WideDeep`, with the `default_columns` that they choose when the user gives none.
- `custom`: a user's own network.

A new architecture is a file here, and its class in `NAMED`.
"""

from broadloom.architectures.base import Architecture, Design, Network, with_model_options
from broadloom.architectures.custom import Custom
from broadloom.architectures.wide_deep import DNN, Linear, WideDeep

__all__ = ["DNN", "NAMED", "Architecture", "Custom", "Design", "Linear", "Network", "WideDeep", "with_model_options"]

NAMED: dict[str, type[Architecture]] = {kind.name: kind for kind in (Linear, DNN, WideDeep)}
"""By the name that the `model` option gives."""
