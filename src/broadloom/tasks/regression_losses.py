"""The losses for a number. Each knows how labels are scaled for it, its link, and its best constant prediction."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from broadloom import losses
from broadloom.arrays import Array, namespace
from broadloom.columns import DatasetStats
from broadloom.columns.numbers import without_extreme_outliers
from broadloom.errors import BroadloomError
from broadloom.metrics import Metric, QuantileLoss
from broadloom.options import Options
from broadloom.storage import stored
from broadloom.tables import LABEL
from broadloom.tasks import linear_fit
from broadloom.tasks.loss import Loss, LossArguments, apply_by_row
from broadloom.tasks.user_loss import check_user_loss

_MEDIAN = 0.5
_LARGEST_EXPONENT = 80.0
"""Its exponential is still finite in float32."""
_TINY = 1e-300
"""Keeps the logarithm of 0 finite."""


class Scaling(NamedTuple):
    """Networks learn (label - center) / spread."""

    center: float
    spread: float


class RegressionLoss(Loss):
    """By default the link is the identity, and the best constant is the mean."""

    main_metric = "rmse"
    baseline_statistic: ClassVar[str] = "mean"
    """What `best_constant` is called."""
    unit_power: ClassVar[int] = 1
    """The loss is measured in this power of the target's unit."""
    has_log_link: ClassVar[bool] = False

    @classmethod
    def fit(cls, stats: DatasetStats, options: Options) -> Self:
        """The loss with its parameter, from the options or else from the training rows."""
        return cls()

    def parameter(self, spread: float) -> float:
        """`LossArguments.parameter`, for labels that are divided by `spread`."""
        return 0.0

    def best_constant(self, labels: np.ndarray, weights: np.ndarray) -> float:
        return float(np.average(labels, weights=weights))

    def scaling(self, labels: np.ndarray, weights: np.ndarray) -> Scaling:
        mean = self.best_constant(labels, weights)
        deviation = math.sqrt(np.average((labels - mean) ** 2, weights=weights))
        return Scaling(mean, deviation or 1.0)

    def link(self, predictions: np.ndarray) -> np.ndarray:
        """Logits from scaled predictions."""
        return predictions

    def inverse_link(self, logits: Array) -> Array:
        """Scaled predictions from logits."""
        return logits

    def in_label_units(self, mean_loss: float, spread: float) -> float:
        """What a mean loss of scaled labels would be without the scaling."""
        return mean_loss * spread**self.unit_power

    def row_errors(self, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Each row's term in `main_metric`."""
        return np.abs(predictions - labels) ** 2

    def own_metrics(self) -> dict[str, Metric]:
        """The metrics that apply with this loss alone."""
        return {}

    def describe(self, target: str) -> str:
        """What is predicted of the target, in words."""
        return target

    def fit_linear(self, x: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Coefficients (inputs,) for scaled labels. The last column of x (rows, inputs) is all ones."""
        return linear_fit.least_squares(x, labels, weights)


@stored("SquaredError")
@dataclass(frozen=True)
class SquaredError(RegressionLoss):
    name = "mse"
    unit_power = 2

    def per_label(self, logits: Array, labels: Array, arguments: LossArguments) -> Array:
        return losses.mse(logits, labels, reduce=False)[:, None]

    def comparable(self, mean_loss: float) -> float:
        return math.sqrt(mean_loss)


class _RobustLoss(RegressionLoss):
    """A loss that grows linearly with large errors, so outliers must not decide the scaling either."""

    main_metric = "mae"
    baseline_statistic = "median"

    def best_constant(self, labels: np.ndarray, weights: np.ndarray) -> float:
        return _weighted_quantile(labels, weights, _MEDIAN)

    def scaling(self, labels: np.ndarray, weights: np.ndarray) -> Scaling:
        return Scaling(self.best_constant(labels, weights), _robust_spread(labels, weights))

    def row_errors(self, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return np.abs(predictions - labels)

    def _fit_linear_quantile(self, x: np.ndarray, labels: np.ndarray, weights: np.ndarray, level: float) -> np.ndarray:
        """Least squares, with the intercept moved to a quantile of the residuals."""
        coefficients = linear_fit.least_squares(x, labels, weights)
        coefficients[-1] += _weighted_quantile(labels - x @ coefficients, weights, level)
        return coefficients


@stored("AbsoluteError")
@dataclass(frozen=True)
class AbsoluteError(_RobustLoss):
    name = "mae"

    def per_label(self, logits: Array, labels: Array, arguments: LossArguments) -> Array:
        return losses.mae(logits, labels, reduce=False)[:, None]

    def fit_linear(self, x: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._fit_linear_quantile(x, labels, weights, _MEDIAN)


@stored("Huber")
@dataclass(frozen=True)
class Huber(_RobustLoss):
    delta: float = 1.0
    """The error, in the target's units, at which the loss turns from quadratic to linear."""

    name = "huber"
    unit_power = 2

    @classmethod
    def fit(cls, stats: DatasetStats, options: Options) -> Self:
        return cls(options.huber_delta or _robust_spread(stats.labels, stats.weights))

    def parameter(self, spread: float) -> float:
        return self.delta / spread

    def for_training(self, given: Any) -> Loss:
        return Huber()

    def per_label(self, logits: Array, labels: Array, arguments: LossArguments) -> Array:
        return losses.huber(logits, labels, reduce=False, delta=arguments.parameter)[:, None]


@stored("Pinball")
@dataclass(frozen=True)
class Pinball(_RobustLoss):
    """The loss of quantile regression."""

    quantile: float = _MEDIAN

    name = "quantile"
    main_metric = QuantileLoss.name
    baseline_statistic = "quantile"

    @classmethod
    def fit(cls, stats: DatasetStats, options: Options) -> Self:
        return cls(options.quantile or _MEDIAN)

    def parameter(self, spread: float) -> float:
        return self.quantile

    def for_training(self, given: Any) -> Loss:
        return Pinball()

    def per_label(self, logits: Array, labels: Array, arguments: LossArguments) -> Array:
        return losses.quantile(logits, labels, reduce=False, quantile=arguments.parameter)[:, None]

    def best_constant(self, labels: np.ndarray, weights: np.ndarray) -> float:
        return _weighted_quantile(labels, weights, self.quantile)

    def row_errors(self, predictions: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return losses.quantile(predictions, labels, reduce=False, quantile=self.quantile)

    def own_metrics(self) -> dict[str, Metric]:
        return {QuantileLoss.name: QuantileLoss(self.quantile)}

    def describe(self, target: str) -> str:
        return f"the {self.quantile:g} quantile of {target}"

    def fit_linear(self, x: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return self._fit_linear_quantile(x, labels, weights, self.quantile)


@stored("Poisson")
@dataclass(frozen=True)
class Poisson(RegressionLoss):
    """For counts. Networks learn log(label / mean label)."""

    name = "poisson"
    has_log_link = True

    @classmethod
    def fit(cls, stats: DatasetStats, options: Options) -> Self:
        lowest, _ = stats.ranges[LABEL]
        if lowest < 0 or not np.average(stats.labels, weights=stats.weights) > 0:
            assert stats.schema.target is not None
            name = stats.schema.target.name
            raise BroadloomError(f"Poisson regression needs counts, but {name!r} is negative or always 0.")
        return cls()

    def per_label(self, logits: Array, labels: Array, arguments: LossArguments) -> Array:
        return losses.poisson(logits, labels, reduce=False)[:, None]

    def scaling(self, labels: np.ndarray, weights: np.ndarray) -> Scaling:
        return Scaling(center=0.0, spread=self.best_constant(labels, weights))

    def link(self, predictions: np.ndarray) -> np.ndarray:
        return np.log(predictions + _TINY)

    def inverse_link(self, logits: Array) -> Array:
        xp = namespace(logits)
        return xp.exp(xp.minimum(logits, _LARGEST_EXPONENT))

    def in_label_units(self, mean_loss: float, spread: float) -> float:
        # Scaling subtracts log(spread) from each logit, which the loss multiplies by a scaled count whose mean is 1.
        return spread * (mean_loss - math.log(spread))

    def fit_linear(self, x: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
        return linear_fit.poisson_regression(x, labels, weights)


@stored("UserRegressionLoss")
@dataclass(frozen=True)
class UserRegressionLoss(RegressionLoss):
    """Stands in a model for the user's function of (predictions, labels), both in the target's units."""

    name = "custom"
    is_user_function = True

    @classmethod
    def fit(cls, stats: DatasetStats, options: Options) -> Self:
        check_user_loss(options.loss, 0, stats.labels)
        return cls()

    def for_training(self, given: Any) -> Loss:
        return _BoundRegressionLoss(given)

    def per_label(self, logits: Array, labels: Array, arguments: LossArguments) -> Array:
        raise TypeError("A model does not hold the user's loss function. Call `for_training` first.")


@dataclass(frozen=True)
class _BoundRegressionLoss(UserRegressionLoss):
    function: Callable[[Array, Array], Array]

    def per_label(self, logits: Array, labels: Array, arguments: LossArguments) -> Array:
        predictions = logits[:, 0] * arguments.spread + arguments.center
        actual = labels[:, 0] * arguments.spread + arguments.center
        return apply_by_row(self.function, predictions, actual) / arguments.spread


REGRESSION_LOSSES: dict[str, type[RegressionLoss]] = {
    "mse": SquaredError,
    "mae": AbsoluteError,
    "huber": Huber,
    "quantile": Pinball,
    "poisson": Poisson,
}
"""By the name that the `loss` option gives."""


def _weighted_quantile(values: np.ndarray, weights: np.ndarray, level: float) -> float:
    return float(np.quantile(values, level, weights=weights, method="inverted_cdf"))


def _robust_spread(labels: np.ndarray, weights: np.ndarray) -> float:
    """The standard deviation of the labels without their outliers."""
    return float(without_extreme_outliers(np.sort(labels[weights > 0])).std()) or 1.0
