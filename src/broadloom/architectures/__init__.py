"""Architectures: the models that are one network. Adding one takes a file here and its class in `NAMED`."""

from broadloom.architectures.base import Architecture, Design, Network, with_model_options
from broadloom.architectures.custom import Custom
from broadloom.architectures.wide_deep import DNN, Linear, WideDeep

__all__ = ["DNN", "NAMED", "Architecture", "Custom", "Design", "Linear", "Network", "WideDeep", "with_model_options"]

NAMED: dict[str, type[Architecture]] = {kind.name: kind for kind in (Linear, DNN, WideDeep)}
