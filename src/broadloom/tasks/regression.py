"""Predicting a number."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from broadloom.arrays import Array, namespace
from broadloom.columns import DatasetStats, Encoder
from broadloom.columns.target_encoding import TargetTransform
from broadloom.errors import BroadloomError, suggest
from broadloom.metrics import MAE, R2, RMSE, Metric
from broadloom.options import Options
from broadloom.storage import stored
from broadloom.tables import LABEL, Target
from broadloom.tasks.base import Effect, Head, OutputRange, OutputSpec, Task, wrong_width
from broadloom.tasks.conformal import ConformalIntervals
from broadloom.tasks.held_out import HeldOut
from broadloom.tasks.leak_check import NumberLeakCheck
from broadloom.tasks.linear_fit import LinearModel
from broadloom.tasks.loss import LossArguments, check_loss_options
from broadloom.tasks.presentation import RegressionPresentation
from broadloom.tasks.regression_losses import REGRESSION_LOSSES, RegressionLoss, SquaredError, UserRegressionLoss

_LARGEST_LABEL = 1e37
"""Compiled code holds the scaling in float32, which ends at 3.4e38."""
_LARGEST_ENCODED_LABEL = 1e30
"""A label far outside the rows that fitted the scaling must still be finite in float32."""
_SKEWED = 1.0
"""From this skewness, an amount is better described by ratios than by differences."""
_MOST_NEGATIVE_FRACTION = 0.01
"""An amount may have a few negative labels, such as refunds."""
_LEAST_TYPICAL_FRACTION = 0.05
"""Ratios to the typical label mean little if that is under this fraction of the mean."""


@stored("Regression")
@dataclass(frozen=True)
class Regression(Task):
    """Networks learn `link((label - center) / spread)`, and the loss decides the link and the scaling."""

    loss: RegressionLoss
    center: float = 0.0
    spread: float = 1.0

    name = "regression"
    metric_types: ClassVar[tuple[type[Metric], ...]] = (RMSE, MAE, R2)
    serving_method = "regress"
    presentation_type = RegressionPresentation
    leak_check_type = NumberLeakCheck
    label_dtype = np.float32

    @classmethod
    def fit(cls, target: Target, stats: DatasetStats, options: Options) -> Self:
        loss_type = _loss_type(target, options.loss)
        if options.class_weights is not None:
            raise BroadloomError(f"`class_weights` needs classes, but {target.name!r} is a number to predict.")
        farthest = max(map(abs, stats.ranges[LABEL]))
        if farthest > _LARGEST_LABEL:
            raise BroadloomError(
                f"{target.name!r} reaches {farthest:.3g}, past the limit of {_LARGEST_LABEL:g}. Rescale it."
            )
        loss = loss_type.fit(stats, options)
        check_loss_options(loss, options)
        scaling = loss.scaling(stats.labels, stats.weights)
        baseline = loss.best_constant(stats.labels, stats.weights)
        return cls(target.name, loss, (baseline,), scaling.center, scaling.spread)

    def with_baseline_of(self, labels: np.ndarray, weights: np.ndarray) -> Self:
        return replace(self, baseline=(self.loss.best_constant(labels, weights),))

    def continuing(self, earlier: Self) -> Self:
        if self.loss.has_log_link != earlier.loss.has_log_link:
            raise BroadloomError("A warm start cannot change to or from the Poisson loss. Keep the model's loss.")
        return replace(self, center=earlier.center, spread=earlier.spread)

    def unscaled(self) -> Self:
        return replace(self, center=0.0, spread=1.0)

    # Labels.

    def encode_labels(self, labels: np.ndarray) -> np.ndarray:
        return np.clip((labels - self.center) / self.spread, -_LARGEST_ENCODED_LABEL, _LARGEST_ENCODED_LABEL)

    def decode_labels(self, encoded: Array) -> Array:
        return encoded * self.spread + self.center

    def target_transform(self, max_signals: int) -> TargetTransform:
        return TargetTransform()

    def transform_for_target_encoding(self, stats: DatasetStats, max_signals: int) -> TargetTransform:
        (typical,) = self.baseline
        level = typical / self.spread if self._is_skewed_amount(stats) else 0.0
        return TargetTransform(level=float(level), offset=float(self.encode_labels(np.array(typical))))

    def effects_multiply(self, stats: DatasetStats) -> bool:
        return self._is_skewed_amount(stats) and not self.loss.has_log_link

    def _is_skewed_amount(self, stats: DatasetStats) -> bool:
        """Whether the labels are like sales or claims: hardly ever negative, and with a long upper tail."""
        (typical,) = self.baseline
        lowest, _ = stats.ranges[LABEL]
        labels = stats.labels
        is_amount = typical > 0 and lowest > -typical and np.mean(labels < 0) < _MOST_NEGATIVE_FRACTION
        if not is_amount or typical <= _LEAST_TYPICAL_FRACTION * labels.mean():
            return False
        scaled = self.encode_labels(labels)
        third_moment = np.mean((scaled - scaled.mean()) ** 3)
        return bool(third_moment > _SKEWED * scaled.std() ** 3)

    def logit_bounds(self, stats: DatasetStats) -> np.ndarray | None:
        # The best prediction under a user's loss may lie outside the labels.
        if self.loss.has_log_link or self.loss.is_user_function:
            return None
        return self.encode_labels(np.array(stats.ranges[LABEL]))

    # Logits and outputs.

    @property
    def n_outputs(self) -> int:
        return 1

    @property
    def output_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def baseline_logits(self) -> np.ndarray:
        return np.zeros(1, np.float32)

    def outputs(self, logits: Array) -> Array:
        xp = namespace(logits)
        return self.decode_labels(self.loss.inverse_link(xp.astype(logits, xp.float64)[..., 0]))

    def logits(self, outputs: np.ndarray) -> np.ndarray:
        return self.loss.link(self.encode_labels(outputs))[:, None]

    def metric_inputs(self, logits: Array) -> Array:
        return self.decode_labels(self.loss.inverse_link(logits))

    def head(self, width: int, output_range: OutputRange, activation: str | None, layer: str) -> Head:
        if width != 1:
            raise wrong_width(layer, width, "a number", 1)
        if output_range == "any":
            return Head()
        # A limit on the last layer is meant for the predictions, so it must not move with the scaling of the labels.
        factor = 1.0 if output_range == "positive" else 1 / self.spread
        if self.loss.has_log_link:
            return Head("log", offset=float(np.log(factor)))
        return Head(factor=factor, offset=-self.center / self.spread)

    def fit_linear(self, x: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> LinearModel:
        coefficients = self.loss.fit_linear(np.column_stack([x, np.ones(len(x))]), labels, weights)
        return LinearModel(kernel=coefficients[:-1, None], bias=coefficients[-1:])

    # The loss and the metrics.

    @property
    def loss_arguments(self) -> LossArguments:
        parameter = self.loss.parameter(self.spread)
        return LossArguments(np.float32(self.center), np.float32(self.spread), np.float32(parameter))

    def loss_in_label_units(self, mean_loss: float) -> float:
        return self.loss.in_label_units(mean_loss, self.spread)

    def metrics(self) -> dict[str, Metric]:
        return super().metrics() | self.loss.own_metrics()

    def row_errors(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return self.loss.row_errors(outputs, labels)

    @property
    def baseline_name(self) -> str:
        return f"the training rows' {self.loss.baseline_statistic}"

    # Calibration.

    def fit_intervals(self, held_out: HeldOut, encoder: Encoder, stats: DatasetStats) -> ConformalIntervals | None:
        never_negative = bool(stats.labels.min() >= 0)
        return ConformalIntervals.fit(held_out, encoder, stats.min_count, never_negative)

    # Explanations.

    @property
    def output_names(self) -> tuple[Any, ...]:
        return (self.target,)

    def explained_output(self, target: Target, label: Any = None) -> int | None:
        if label is not None:
            raise BroadloomError(f"`label` names a class, but {target.name!r} is a number to predict. Drop it.")
        return 0

    def sort_keys(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    def output_distances(self, outputs: np.ndarray, others: np.ndarray) -> np.ndarray:
        return np.abs(outputs - others)

    def effect_of_weight(self, weight: float, logit: int) -> Effect:
        # Under a log link the scaling is a constant term of the logits, so it leaves their differences alone.
        return Effect(weight if self.loss.has_log_link else weight * self.spread)

    # What users get.

    def check_intervals(self) -> None:
        """A number has intervals."""

    def decisions(self, outputs: Array, threshold: float | None = None) -> Array:
        return outputs

    def predictions(self, outputs: np.ndarray, threshold: float | None = None) -> np.ndarray:
        return outputs

    def output_columns(self, outputs: np.ndarray, threshold: float | None = None) -> list[pl.Series]:
        return [pl.Series("prediction", outputs)]

    @property
    def output_specs(self) -> tuple[OutputSpec, ...]:
        return (OutputSpec("prediction", float),)

    def named_outputs(
        self, outputs: Array, threshold: float | None = None, name_classes: Callable[[Array], Array] | None = None
    ) -> dict[str, Array]:
        return {"prediction": outputs}

    def served_results(self, outputs: list[Any]) -> list[Any]:
        return outputs

    def rounding_scale(self, outputs: np.ndarray) -> np.ndarray | float:
        return np.maximum(self.spread, np.abs(outputs - self.center))


def _loss_type(target: Target, given: Any) -> type[RegressionLoss]:
    """The loss that the `loss` option stands for."""
    if given is None:
        return SquaredError
    if callable(given):
        return UserRegressionLoss
    if given not in REGRESSION_LOSSES:
        raise BroadloomError(
            f"Loss {given!r} does not fit the regression target {target.name!r}. {suggest(given, REGRESSION_LOSSES)}"
        )
    return REGRESSION_LOSSES[given]
