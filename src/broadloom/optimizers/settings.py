"""The settings of an optimizer. `training.rules` turns them into updates."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from broadloom.errors import check_choice, check_number
from broadloom.options import OPTIMIZERS
from broadloom.storage import stored


@stored("Optimizer")
@dataclass(frozen=True)
class Optimizer:
    """One of "adamw", "adam", "adagrad", "ftrl" and "sgd". None leaves a setting to Broadloom."""

    name: str = "adamw"
    learning_rate: float | None = None
    weight_decay: float | None = None
    """For adamw: each step shrinks kernels and touched embeddings by this times the learning rate."""
    l1: float = 0.0
    l2: float = 0.0
    initial_accumulator: float | None = None
    """For adagrad and ftrl. The default, 1 / batch_size², is the gradient of one row; TensorFlow's is 0.1."""
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def __post_init__(self) -> None:
        check_choice("optimizer", self.name, OPTIMIZERS)
        for name, value in self.settings.items():
            zero = name in ("weight_decay", "l1", "l2", "beta1")
            check_number(name, value, zero=zero, below=1 if name.startswith("beta") else float("inf"))

    @property
    def settings(self) -> dict[str, float]:
        return {name: value for name, value in dataclasses.asdict(self).items() if name != "name" and value is not None}

    def describe(self) -> dict[str, Any]:
        uses = {"adamw": ("weight_decay",), "ftrl": ("l1", "l2")}.get(self.name, ())
        return {name: getattr(self, name) for name in ("name", "learning_rate", *uses)}


@dataclass(frozen=True)
class OptaxOptimizer:
    """An Optax transformation, which sees its part's whole tree of parameters.

    `rule` may instead be a function that builds one from `settings` plus `rate`, the schedule's factor.
    Those arrive as traced values, so members share a compilation. Such a rule's state starts at zero.
    """

    rule: Any
    settings: Mapping[str, float] = dataclasses.field(default_factory=dict)
    name: str = "optax"

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, **self.settings}
