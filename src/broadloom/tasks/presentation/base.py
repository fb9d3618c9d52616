"""`Presentation`: what a report needs to know of a task."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import polars as pl

from broadloom import formatting
from broadloom.metrics import NAMED

if TYPE_CHECKING:
    from broadloom.report.report import Report
    from broadloom.report.scores import MetricEstimate
    from broadloom.tasks.base import Task

_LOSS_TITLES = {"mse": "mean squared error", "mae": "mean absolute error"}


class Tile(NamedTuple):
    """One of the large figures that head the page's evaluation."""

    title: str
    value: str
    context: str
    """Its confidence interval and its baseline."""
    meaning: str


@dataclass(frozen=True)
class Presentation(ABC):
    """The words, formats and diagnostics of a task. Outputs and labels are as `Task` describes them."""

    task: Task

    diagnostics: ClassVar[tuple[str, ...]]
    """The sections that analyse its labelled rows, by their names in `report.building.DIAGNOSTICS`."""
    history_metric: ClassVar[str]
    """The metric that is drawn by epoch, beside the loss."""
    overfitting_metric: ClassVar[str]
    """The metric by which training and validation rows are compared."""
    mistake_title: ClassVar[str]
    """What a mean of `mistakes` is called."""
    outputs_are_fractions: ClassVar[bool] = False
    """Axes show them as percentages."""
    weights_differ_by_class: ClassVar[bool] = False
    """A table of wide weights must say which class each is for."""

    # The model.

    @property
    @abstractmethod
    def subject(self) -> str:
        """What follows "This model predicts"."""

    @property
    def loss_title(self) -> str:
        name = self.task.loss.name
        return _LOSS_TITLES.get(name, name.replace("_", " "))

    @property
    @abstractmethod
    def logit_meaning(self) -> str:
        """What a wide weight adds to."""

    @abstractmethod
    def output_layer(self, network_multiplies: bool) -> str:
        """How the network's sum becomes the outputs. A network that multiplies effects has its own exponential."""

    # The scores.

    @abstractmethod
    def performance(self, report: Report, where: str) -> list[str]:
        """The summary's sentences on how well the model does. `where` names the rows, as in "200 rows of a.csv"."""

    def tiles(self, report: Report) -> list[Tile]:
        """The scores, the most telling first."""
        return [metric_tile(name, estimate) for name, estimate in report.scores.items()]

    @abstractmethod
    def mistakes(self, outputs: np.ndarray, labels: np.ndarray, threshold: float | None) -> np.ndarray:
        """(rows,): how wrong each prediction is, in terms that anyone understands. 0 is right."""

    @abstractmethod
    def mean_mistake(self, report: Report) -> float:
        """The mean of `mistakes` over a report's rows, from its scores."""

    def severity(self, outputs: np.ndarray, labels: np.ndarray, threshold: float | None) -> np.ndarray:
        """(rows,): the order of the worst misses, which have the greatest values. 0 is no miss."""
        return self.mistakes(outputs, labels, threshold)

    def expected_labels(self, outputs: np.ndarray) -> np.ndarray | None:
        """(rows,): what an unbiased model's labels would average to. None if labels cannot be averaged."""
        return None

    @property
    def mean_titles(self) -> tuple[str, ...]:
        """What the means of the labels and of `expected_labels` are called, if there are any."""
        return ()

    # Single values.

    @property
    def label_names(self) -> tuple[Any, ...]:
        """What the labels 0, 1, ... stand for. Empty if they are amounts."""
        return ()

    def shown_labels(self, labels: pl.Series) -> pl.Series:
        """The label column of typed rows, as users know it."""
        return labels

    def shown_label(self, label: float) -> Any:
        """One label, as users know it."""
        return label

    def probabilities(self, output: np.ndarray, label: float) -> list[tuple[Any, float]]:
        """The classes worth quoting for one row, with their probabilities. The label is NaN if it is unknown."""
        return []

    @abstractmethod
    def format_prediction(self, value: Any) -> str:
        """A prediction, or a `shown_label`."""

    @abstractmethod
    def format_output(self, value: float) -> str:
        """An output, or a mean of outputs, labels or `mistakes`."""

    @abstractmethod
    def format_contribution(self, amount: float, baseline: float) -> str:
        """A Shapley value, with its sign, which is added to `baseline`."""

    @abstractmethod
    def format_importance(self, importance: float, largest: float) -> str:
        """A column's importance in `change_unit`, among others of which this is the largest."""

    @property
    @abstractmethod
    def change_unit(self) -> str:
        """What a change of the outputs is measured in."""

    @abstractmethod
    def output_title(self, labels: list[Any]) -> str:
        """For an axis that shows the outputs for these classes, or for this target."""


def metric_tile(name: str, estimate: MetricEstimate) -> Tile:
    context = f"baseline {formatting.score(name, estimate.baseline)}"
    if not math.isnan(estimate.low):
        context = f"{_span(name, estimate)} · {context}"
    return Tile(NAMED[name].title, formatting.score(name, estimate.value), context, NAMED[name].meaning)


def with_interval(name: str, estimate: MetricEstimate, suffix: str = "") -> str:
    """A metric's value and `suffix` for a sentence, then its confidence interval if it has one."""
    value = formatting.score(name, estimate.value) + suffix
    if math.isnan(estimate.low):
        return value
    return f"{value} (95% confidence interval: {_span(name, estimate)})"


def _span(name: str, estimate: MetricEstimate) -> str:
    return f"{formatting.score(name, estimate.low)} to {formatting.score(name, estimate.high)}"
