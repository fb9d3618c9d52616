"""Predicting one of two classes, or one of many. A typed row's label is the index of its class."""

import contextlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import polars as pl

from broadloom.arrays import Array, namespace, sigmoid, softmax
from broadloom.columns import DatasetStats
from broadloom.columns.target_encoding import TargetTransform
from broadloom.errors import BroadloomError, suggest
from broadloom.metrics import AUC, Accuracy, LogLoss, Metric
from broadloom.options import Options
from broadloom.storage import stored
from broadloom.tables import Target, cells
from broadloom.tasks import temperature as temperature_scaling
from broadloom.tasks.base import Effect, Head, OutputRange, OutputSpec, Task, wrong_width
from broadloom.tasks.classification_losses import (
    BinaryCrossEntropy,
    ClassificationLoss,
    SoftmaxCrossEntropy,
    UserClassificationLoss,
    logits_of_proportions,
)
from broadloom.tasks.leak_check import ClassLeakCheck
from broadloom.tasks.linear_fit import LinearModel, linear_discriminant
from broadloom.tasks.loss import LossArguments, check_loss_options
from broadloom.tasks.presentation import BinaryPresentation, MulticlassPresentation
from broadloom.tasks.user_loss import check_user_loss

_DEFAULT_THRESHOLD = 0.5
_ROWS_OF_AN_ABSENT_CLASS = 0.5
"""A class that some rows lack counts as half a row among them, so that it is not ruled out."""


@dataclass(frozen=True)
class Classification(Task):
    """Its outputs are probabilities (rows, classes)."""

    classes: tuple[Any, ...]
    """Their names, in the order of the outputs."""
    class_weights: tuple[float, ...] = ()
    """Scaled so that the mean row has weight 1. Empty if all are equal."""

    default_loss: ClassVar[ClassificationLoss]
    serving_method = "classify"
    leak_check_type = ClassLeakCheck
    label_dtype = np.int32

    @classmethod
    def fit(cls, target: Target, stats: DatasetStats, options: Options) -> Self:
        loss = cls._loss_for(target, stats, options.loss)
        check_loss_options(loss, options)
        proportions = _class_proportions(stats.labels, stats.weights, len(target.classes))
        class_weights = _class_weights(target, options.class_weights, proportions)
        return cls(target.name, loss, tuple(proportions.tolist()), target.classes, class_weights)

    @classmethod
    def _loss_for(cls, target: Target, stats: DatasetStats, given: Any) -> ClassificationLoss:
        """The loss that the `loss` option stands for."""
        if callable(given):
            check_user_loss(given, len(target.classes), stats.labels)
            return UserClassificationLoss()
        name = cls.default_loss.name
        if given not in (None, "cross_entropy", name):
            raise BroadloomError(
                f"Loss {given!r} does not fit the {cls.name} target {target.name!r}. {suggest(given, [name])}"
            )
        return cls.default_loss

    def with_baseline_of(self, labels: np.ndarray, weights: np.ndarray) -> Self:
        return replace(self, baseline=tuple(_class_proportions(labels, weights, len(self.classes)).tolist()))

    def target_transform(self, max_signals: int) -> TargetTransform:
        return TargetTransform(self.baseline, max_signals)

    @property
    def label_bin_edges(self) -> tuple[float, ...] | None:
        """A bin for each class."""
        return tuple(float(index) for index in range(1, len(self.classes)))

    # Logits and outputs.

    @property
    def output_shape(self) -> tuple[int, ...]:
        return (len(self.classes),)

    @property
    def baseline_logits(self) -> np.ndarray:
        return logits_of_proportions(np.array(self.baseline, np.float32), self.n_outputs)

    def logits(self, outputs: np.ndarray) -> np.ndarray:
        return self._from_class_logits(temperature_scaling.log_probabilities(outputs))

    def _from_class_logits(self, logits: np.ndarray) -> np.ndarray:
        """(..., n_outputs) from a logit for each class (..., classes)."""
        return logits

    def head(self, width: int, output_range: OutputRange, activation: str | None, layer: str) -> Head:
        if width not in (self.n_outputs, len(self.classes)):
            raise wrong_width(layer, width, f"{len(self.classes)} classes", self.n_outputs)
        hides_its_activation = activation is None and output_range == "probabilities"
        link: Any = "logit" if hides_its_activation else "none"
        return Head(link, subtracts_first=self.n_outputs == 1, drops_activation=True)

    def fit_linear(self, x: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> LinearModel:
        kernel, bias = linear_discriminant(x, labels.astype(np.intp), weights, np.array(self.baseline))
        return LinearModel(self._from_class_logits(kernel), self._from_class_logits(bias))

    # The loss and the metrics.

    @property
    def loss_arguments(self) -> LossArguments:
        class_weights = np.array(self.class_weights, np.float32) if self.class_weights else None
        return LossArguments(class_weights=class_weights)

    def update_metrics(
        self,
        metrics: Mapping[str, Metric],
        outputs: np.ndarray,
        labels: np.ndarray,
        weights: np.ndarray | None,
        threshold: float | None = None,
    ) -> None:
        for metric in metrics.values():
            scored = self.decisions(outputs, threshold) if isinstance(metric, Accuracy) else outputs
            metric.update(scored, labels, weights)

    def count_as_wrong(self, metrics: Mapping[str, Metric], weights: np.ndarray) -> None:
        # Each row stands in as one of class 1 that got no probability. A ranking such as AUC has no place for it.
        labels = np.ones(len(weights))
        metrics[Accuracy.name].update(np.zeros(len(weights), np.int64), labels, weights)
        metrics[LogLoss.name].update(np.zeros(len(weights)), labels, weights)

    def row_errors(self, outputs: np.ndarray, labels: np.ndarray) -> np.ndarray:
        return -np.log(np.maximum(likelihoods(outputs, labels), np.finfo(float).eps))

    @property
    def baseline_name(self) -> str:
        return "the training rows' class proportions"

    # Calibration.

    def fit_temperature(self, mean_loss_at: Callable[[float], float], rows: int) -> float:
        if self.loss.is_user_function:  # it need not be a log-likelihood, so its gains say nothing
            return 1.0
        return temperature_scaling.fit_temperature(mean_loss_at, rows)

    def prior_weight(self, rows: int) -> float:
        """As if one more row had been seen: few rows cannot rule a class out."""
        return 1 / (rows + 1)

    def calibrated(self, outputs: Array, temperature: float, prior_weight: float = 0.0) -> Array:
        outputs = temperature_scaling.tempered(outputs, temperature)
        if not prior_weight:
            return outputs
        return outputs * (1 - prior_weight) + namespace(outputs).asarray(prior_weight * np.array(self.baseline))

    # Explanations.

    @property
    def output_names(self) -> tuple[Any, ...]:
        return self.classes

    def explained_output(self, target: Target, label: Any = None) -> int | None:
        return None if label is None else _explained_class(target, label)

    def explained_classes(self, positions: np.ndarray) -> list[Any] | None:
        return [self.classes[position] for position in positions]

    def sort_keys(self, outputs: np.ndarray) -> np.ndarray:
        """The expected index of the class."""
        return outputs @ np.arange(len(self.classes))

    def output_distances(self, outputs: np.ndarray, others: np.ndarray) -> np.ndarray:
        """The total variation distance: how much probability went to other classes."""
        return np.abs(outputs - others).sum(axis=-1) / 2

    def effect_of_weight(self, weight: float, logit: int) -> Effect:
        return Effect(weight, self.classes[logit])

    # What users get.

    def check_probabilities(self) -> None:
        """The outputs are probabilities."""

    def decisions(self, outputs: Array, threshold: float | None = None) -> Array:
        return namespace(outputs).argmax(outputs, axis=-1)

    def predictions(self, outputs: np.ndarray, threshold: float | None = None) -> np.ndarray:
        return self._class_names[self.decisions(outputs, threshold)]

    @cached_property
    def _class_names(self) -> np.ndarray:
        return np.array(self.classes, object if isinstance(self.classes[0], str) else None)

    def output_columns(self, outputs: np.ndarray, threshold: float | None = None) -> list[pl.Series]:
        prediction = pl.Series("prediction", self.classes).gather(self.decisions(outputs, threshold))
        probabilities = [pl.Series(f"probability_{name}", outputs[:, i]) for i, name in enumerate(self.classes)]
        return [prediction, *probabilities]

    @property
    def output_specs(self) -> tuple[OutputSpec, ...]:
        return (
            OutputSpec("prediction", type(self.classes[0]), choices=self.classes),
            OutputSpec("probabilities", float, size=len(self.classes)),
        )

    def named_outputs(
        self, outputs: Array, threshold: float | None = None, name_classes: Callable[[Array], Array] | None = None
    ) -> dict[str, Array]:
        indices = self.decisions(outputs, threshold)
        names = name_classes(indices) if name_classes else self._class_names[indices]
        return {"prediction": names, "probabilities": outputs}

    def served_results(self, outputs: list[Any]) -> list[Any]:
        names = [cells.spell(name) for name in self.classes]
        return [list(zip(names, probabilities, strict=True)) for probabilities in outputs]

    def rounding_scale(self, outputs: np.ndarray) -> np.ndarray | float:
        return 1.0


@stored("Binary")
@dataclass(frozen=True)
class Binary(Classification):
    """One logit: the log-odds of the positive class, which is the second."""

    name = "binary"
    presentation_type = BinaryPresentation
    default_loss = BinaryCrossEntropy()
    metric_types: ClassVar[tuple[type[Metric], ...]] = (Accuracy, LogLoss, AUC)

    @property
    def n_outputs(self) -> int:
        return 1

    def outputs(self, logits: Array) -> Array:
        xp = namespace(logits)
        logits = xp.astype(logits, xp.float64)
        return sigmoid(xp.concat([-logits, logits], axis=-1))

    def _from_class_logits(self, logits: np.ndarray) -> np.ndarray:
        return logits[..., 1:] - logits[..., :1]

    def metric_inputs(self, logits: Array) -> Array:
        return sigmoid(logits)

    def explained_output(self, target: Target, label: Any = None) -> int | None:
        return super().explained_output(target, self.positive_class if label is None else label)

    def effect_of_weight(self, weight: float, logit: int) -> Effect:
        return Effect(weight, self.positive_class)

    @classmethod
    def check_threshold(cls, target: str) -> None:
        """Two classes take a threshold."""

    @property
    def positive_class(self) -> Any:
        return self.classes[1]

    def threshold_in_use(self, threshold: float | None) -> float | None:
        return threshold or _DEFAULT_THRESHOLD

    def decisions(self, outputs: Array, threshold: float | None = None) -> Array:
        if threshold is None:
            return super().decisions(outputs)
        xp = namespace(outputs)
        return xp.astype(outputs[:, 1] >= threshold, xp.int64)


@stored("Multiclass")
@dataclass(frozen=True)
class Multiclass(Classification):
    """A logit for each class, and a softmax."""

    name = "multiclass"
    presentation_type = MulticlassPresentation
    default_loss = SoftmaxCrossEntropy()
    metric_types: ClassVar[tuple[type[Metric], ...]] = (Accuracy, LogLoss)

    @property
    def n_outputs(self) -> int:
        return len(self.classes)

    def outputs(self, logits: Array) -> Array:
        xp = namespace(logits)
        return softmax(xp.astype(logits, xp.float64))

    def metric_inputs(self, logits: Array) -> Array:
        return softmax(logits)


def likelihoods(probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """The probability that each row gave to its own class."""
    return probabilities[np.arange(len(labels)), labels.astype(np.intp)]


def _class_proportions(labels: np.ndarray, weights: np.ndarray, n_classes: int) -> np.ndarray:
    rows = np.bincount(labels.astype(int), weights / weights.mean(), n_classes)
    rows = np.maximum(rows, _ROWS_OF_AN_ABSENT_CLASS)
    return rows / rows.sum()


def _class_weights(
    target: Target, given: str | Mapping[str, float] | None, proportions: np.ndarray
) -> tuple[float, ...]:
    """What the `class_weights` option means for each class."""
    if given is None:
        return ()
    if isinstance(given, str):  # "balanced"
        weights = 1 / proportions
    else:
        weights = np.ones(len(proportions))
        for name, weight in given.items():
            weights[_weighted_class(target, name)] = weight
    return tuple((weights / (weights @ proportions)).tolist())


def _weighted_class(target: Target, name: str) -> int:
    """The index of the class with this name or label, whatever its case. As numbers, 1 and 1.0 are one class."""
    for spellings in (target.classes, target.labels):
        for normalised in (str, str.lower, _as_number):
            known = [normalised(str(spelling)) for spelling in spellings]
            if normalised(name) in known:
                return known.index(normalised(name))
    raise BroadloomError(
        f"`class_weights` names {name!r}, which is no class. {suggest(name, map(str, target.classes))}"
    )


def _explained_class(target: Target, label: Any) -> int:
    """The index of the class with this name or label. Its case only matters between classes that differ in no more."""
    for normalised in (str, str.lower):
        for spellings in (target.classes, target.labels):
            known = [normalised(str(spelling)) for spelling in spellings]
            if normalised(str(label)) in known:
                return known.index(normalised(str(label)))
    raise BroadloomError(f"{label!r} is no class of {target.name!r}. {suggest(label, map(str, target.classes))}")


def _as_number(text: str) -> float | str:
    with contextlib.suppress(ValueError):
        return float(text)
    return text
