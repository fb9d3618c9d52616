"""The losses for classes, with class weights that leave the predicted probabilities calibrated."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from broadloom import losses
from broadloom.arrays import Array, namespace
from broadloom.storage import stored
from broadloom.tasks.loss import Loss, LossArguments, apply_by_row


def logits_of_proportions(proportions: Array, n_outputs: int) -> Array:
    """The logits (outputs,) whose probabilities are proportional to these (classes,)."""
    xp = namespace(proportions)
    logs = xp.log(proportions)
    if n_outputs == 1:
        return logs[1:] - logs[:1]
    return logs - xp.mean(logs)


class ClassificationLoss(Loss):
    main_metric = "log_loss"

    def per_label(self, logits: Array, labels: Array, arguments: LossArguments) -> Array:
        classes = labels[:, 0]
        if arguments.class_weights is None:
            return self._unweighted(logits, classes)
        # Weights move the best logits by their logarithm. Adding that here leaves the network's own at the true rate.
        xp = namespace(logits)
        class_weights = xp.asarray(arguments.class_weights)
        shifted = logits + logits_of_proportions(class_weights, logits.shape[1])
        row_weights = xp.take(class_weights, xp.astype(classes, xp.int32))
        return row_weights[:, None] * self._unweighted(shifted, classes)

    @abstractmethod
    def _unweighted(self, logits: Array, classes: Array) -> Array:
        """The loss (rows, 1) for class indices (rows,), which are floats."""


@stored("BinaryCrossEntropy")
@dataclass(frozen=True)
class BinaryCrossEntropy(ClassificationLoss):
    name = "binary_cross_entropy"

    def _unweighted(self, logits: Array, classes: Array) -> Array:
        return losses.binary_cross_entropy(logits, classes, reduce=False)[:, None]


@stored("SoftmaxCrossEntropy")
@dataclass(frozen=True)
class SoftmaxCrossEntropy(ClassificationLoss):
    name = "softmax_cross_entropy"

    def for_transposed_logits(self) -> Loss:
        return _TransposedSoftmaxCrossEntropy()

    def _unweighted(self, logits: Array, classes: Array) -> Array:
        return losses.softmax_cross_entropy(logits, classes, reduce=False)[:, None]


@dataclass(frozen=True)
class _TransposedSoftmaxCrossEntropy(SoftmaxCrossEntropy):
    """Reading the logits in the order in which they lie in memory halves the time of a step with many classes."""

    def _unweighted(self, logits: Array, classes: Array) -> Array:
        return losses.cross_entropy_along(0, logits.T, classes)[:, None]


@stored("UserClassificationLoss")
@dataclass(frozen=True)
class UserClassificationLoss(ClassificationLoss):
    """Stands in a model for the user's function of (logits, labels)."""

    name = "custom"
    is_user_function = True

    def for_training(self, given: Any) -> Loss:
        return _BoundClassificationLoss(given)

    def _unweighted(self, logits: Array, classes: Array) -> Array:
        raise TypeError("A model does not hold the user's loss function. Call `for_training` first.")


@dataclass(frozen=True)
class _BoundClassificationLoss(UserClassificationLoss):
    function: Callable[[Array, Array], Array]

    def _unweighted(self, logits: Array, classes: Array) -> Array:
        if logits.shape[1] == 1:
            return apply_by_row(self.function, logits[:, 0], classes)
        xp = namespace(logits)
        return apply_by_row(self.function, logits, xp.astype(classes, xp.int32))
