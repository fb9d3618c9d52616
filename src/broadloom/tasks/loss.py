"""What a loss is to the training step: an object that sums over a batch of labels."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, NamedTuple

import numpy as np

from broadloom.arrays import Array, namespace
from broadloom.errors import BroadloomError
from broadloom.options import Options

_EXPLODED = 1e6
"""The losses of encoded labels start near 1, so one of this size means that training diverged."""
_OPTIONS_OF_A_LOSS = {"huber_delta": "huber", "quantile": "quantile"}


class Labels(NamedTuple):
    """What a batch of rows is trained towards, or scored on."""

    values: Array
    """(rows, labels), as `Task.encode_labels` gives them."""
    weights: Array
    """(rows,)"""
    mask: Array | None = None
    """(rows, labels): which labels are known. None if all are."""
    groups: Array | None = None
    """(rows,): equal for rows that belong together, for a loss that compares them."""

    @property
    def squeezed(self) -> Array:
        """The values as typed rows and metrics have them: (rows,) if a row has one label."""
        return self.values[:, 0] if self.values.shape[1] == 1 else self.values

    def take(self, rows: Array | slice) -> "Labels":
        """The labels of some of the rows."""
        return Labels(*(None if array is None else array[rows] for array in self))


class LossArguments(NamedTuple):
    """The numbers that a loss depends on. Compiled code takes them as arguments, so that tables share a program."""

    center: Array = np.float32(0)
    spread: Array = np.float32(1)
    """A label is `center + spread * encoded label`."""
    parameter: Array = np.float32(0)
    """Such as Huber's delta, in the scale of encoded labels."""
    class_weights: Array | None = None


class Loss(ABC):
    """A frozen, hashable dataclass. Its methods work on NumPy and JAX arrays."""

    name: ClassVar[str]
    main_metric: ClassVar[str]
    """The name of the metric that is closest to it."""
    is_user_function: ClassVar[bool] = False

    @abstractmethod
    def per_label(self, logits: Array, labels: Array, arguments: LossArguments) -> Array:
        """The loss (rows, labels) of logits (rows, outputs) for encoded labels (rows, labels)."""

    def total(self, logits: Array, labels: Labels, arguments: LossArguments) -> Array:
        """The weighted sum over a batch's rows and their known labels. A loss over whole groups overrides this."""
        xp = namespace(logits)
        if labels.mask is None:
            losses = self.per_label(logits, labels.values, arguments)
        else:
            # An unknown label is replaced first, since its NaN would reach the gradient through `where`.
            losses = self.per_label(logits, xp.where(labels.mask, labels.values, 0.0), arguments)
            losses = xp.where(labels.mask, losses, 0.0)
        return (losses * labels.weights[:, None]).sum()

    def for_training(self, given: Any) -> "Loss":
        """This loss as part of a compiled program: with the user's function, and without its own numbers.

        Args:
            given: The `loss` option. A model cannot store a function, so training is handed it again.
        """
        return self

    def for_transposed_logits(self) -> "Loss":
        """An equal loss that is quicker on logits that were computed as (outputs, rows) and then transposed."""
        return self

    def comparable(self, mean_loss: float) -> float:
        """A mean loss on a scale on which a relative gain means about as much as for any other loss."""
        return mean_loss

    def has_exploded(self, mean_loss: float) -> bool:
        """Whether this mean loss of encoded labels shows that training diverged."""
        return not self.is_user_function and mean_loss > _EXPLODED


def apply_by_row(function: Callable[[Array, Array], Array], outputs: Array, labels: Array) -> Array:
    """A user's loss of each row, (rows, 1). It is called on batches of one, so it may return a mean or a sum."""
    import jax

    def of_one_row(output: Array, label: Array) -> Array:
        return jax.numpy.sum(function(output[None], label[None]))

    return jax.vmap(of_one_row)(outputs, labels)[:, None]


def check_loss_options(loss: Loss, options: Options) -> None:
    """Refuse the options that belong to another loss."""
    for option, owner in _OPTIONS_OF_A_LOSS.items():
        if getattr(options, option) is not None and loss.name != owner:
            raise BroadloomError(f'`{option}` only applies with `loss="{owner}"`. Choose that loss, or drop it.')
