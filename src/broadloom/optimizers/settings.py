"""The settings of an optimizer."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from broadloom.errors import check_choice, check_number
from broadloom.options import OPTIMIZERS
from broadloom.storage import stored

_MAY_BE_ZERO = ("weight_decay", "l1", "l2", "beta1")
_BELOW_ONE = ("beta1", "beta2")
_REGULARISATION = {"adamw": ("weight_decay",), "ftrl": ("l1", "l2")}


@stored("Optimizer")
@dataclass(frozen=True)
class Optimizer:
    """An optimizer with settings of your own, for the options `optimizer` and `wide_optimizer`.

    Args:
        name: "adamw", "adam", "adagrad", "ftrl" or "sgd".
        learning_rate: By default, one that suits the optimizer and the model.
        weight_decay: For adamw. Each step shrinks the kernels, and the embeddings that it uses, by this times the
            learning rate. Biases and scales do not decay. The default is 0.05.
        l1: For ftrl: the strength of the L1 penalty, with TensorFlow's meaning.
        l2: For ftrl: that of the L2 penalty.
        initial_accumulator: For adagrad and ftrl. The default, 1 / batch_size², is the squared gradient of one row.
            TensorFlow's is 0.1.
        beta1: For adam and adamw: the decay of the mean gradient.
        beta2: That of the mean squared gradient.
        epsilon: What they add to the root of the latter.

    Example:
        >>> bl.Optimizer("ftrl", learning_rate=0.1, l1=0.001).describe()
        {'name': 'ftrl', 'learning_rate': 0.1, 'l1': 0.001, 'l2': 0.0}
    """

    name: str = "adamw"
    learning_rate: float | None = None
    weight_decay: float | None = None
    l1: float = 0.0
    l2: float = 0.0
    initial_accumulator: float | None = None
    beta1: float = 0.9
    beta2: float = 0.999
    epsilon: float = 1e-8

    def __post_init__(self) -> None:
        check_choice("optimizer", self.name, OPTIMIZERS)
        for name, value in self.settings.items():
            check_number(name, value, zero=name in _MAY_BE_ZERO, below=1 if name in _BELOW_ONE else math.inf)

    @property
    def settings(self) -> dict[str, float]:
        """The numbers that are set, by name."""
        return {name: value for name, value in dataclasses.asdict(self).items() if name != "name" and value is not None}

    def describe(self) -> dict[str, Any]:
        """The name, the learning rate and the regularisation, as a model records them."""
        shown = ("name", "learning_rate", *_REGULARISATION.get(self.name, ()))
        return {name: getattr(self, name) for name in shown}


@dataclass(frozen=True)
class OptaxOptimizer:
    """An Optax transformation, which sees its part's whole tree of parameters."""

    rule: Any
    """The transformation, or a function that builds one from `settings` plus `rate`, the schedule's factor.

    Those arrive as traced values, so that members share a compilation. Such a transformation's state starts at zero.
    """
    settings: Mapping[str, float] = dataclasses.field(default_factory=dict)
    name: str = "optax"

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, **self.settings}


AnyOptimizer = Optimizer | OptaxOptimizer
