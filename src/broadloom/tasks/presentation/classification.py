"""How reports speak of predicting a class. Where a class is rare, accuracy says little, and other scores lead."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from broadloom import formatting
from broadloom.formatting import percent, short
from broadloom.tasks.presentation.base import Presentation, Tile, metric_tile, with_interval

if TYPE_CHECKING:
    from broadloom.report.class_diagnostics import RareClass
    from broadloom.report.report import Report
    from broadloom.tasks.classification import Classification

_QUOTED_CLASSES = 3
"""The likeliest classes of an example row. More would not fit on a line."""


class ClassificationPresentation(Presentation):
    task: Classification

    overfitting_metric = "log_loss"
    mistake_title = "wrong"
    outputs_are_fractions = True

    def performance(self, report: Report, where: str) -> list[str]:
        rare = _rare_class(report)
        if rare:
            return self._performance_on_rare_class(report, rare, where)
        return self._usual_performance(report, where)

    def _usual_performance(self, report: Report, where: str) -> list[str]:
        accuracy = with_interval("accuracy", report.scores["accuracy"])
        return [f"On {where} it is right for {accuracy}; {self._baseline_accuracy(report)}."]

    @abstractmethod
    def _performance_on_rare_class(self, report: Report, rare: RareClass, where: str) -> list[str]: ...

    def _baseline_accuracy(self, report: Report) -> str:
        (constant,) = self.task.predictions(self.task.baseline_outputs(1), report.threshold)
        return f"always predicting {short(constant)} is right for {percent(report.scores['accuracy'].baseline)}"

    def mistakes(self, outputs: np.ndarray, labels: np.ndarray, threshold: float | None) -> np.ndarray:
        return (self.task.decisions(outputs, threshold) != labels).astype(float)

    def mean_mistake(self, report: Report) -> float:
        return 1 - report.scores["accuracy"].value

    def severity(self, outputs: np.ndarray, labels: np.ndarray, threshold: float | None) -> np.ndarray:
        return self.mistakes(outputs, labels, threshold) * self.task.row_errors(outputs, labels)

    @property
    def label_names(self) -> tuple[Any, ...]:
        return self.task.classes

    def shown_labels(self, labels: pl.Series) -> pl.Series:
        names = pl.Series([str(name) for name in self.task.classes])
        return names.gather(labels.fill_nan(None).cast(pl.UInt32))

    def shown_label(self, label: float) -> Any:
        return self.task.classes[int(label)]

    def probabilities(self, output: np.ndarray, label: float) -> list[tuple[Any, float]]:
        quoted = np.argsort(-output, kind="stable")[:_QUOTED_CLASSES].tolist()
        if not math.isnan(label) and label not in quoted:
            quoted.append(int(label))
        return [(self.task.classes[index], float(output[index])) for index in quoted]

    def format_prediction(self, value: Any) -> str:
        return short(value)

    def format_output(self, value: float) -> str:
        return percent(value)

    def format_contribution(self, amount: float, baseline: float) -> str:
        return f"{100 * amount:+z.{_decimals_of_points(baseline)}f}"

    def format_importance(self, importance: float, largest: float) -> str:
        return f"{100 * importance:.{_decimals_of_points(largest)}f}"

    @property
    def change_unit(self) -> str:
        return "points of probability"


class BinaryPresentation(ClassificationPresentation):
    diagnostics = ("two_classes",)
    history_metric = "auc"

    @property
    def subject(self) -> str:
        negative, positive = self.task.classes
        return f"whether {short(self.task.target, 80)} is {short(positive)} rather than {short(negative)}"

    @property
    def logit_meaning(self) -> str:
        return f"the log-odds of {short(self.task.positive_class)}"

    def output_layer(self, network_multiplies: bool) -> str:
        return "sigmoid: a probability"

    def _usual_performance(self, report: Report, where: str) -> list[str]:
        sentences = super()._usual_performance(report, where)
        auc = report.scores["auc"].value
        if math.isfinite(auc):
            sentences.append(
                f"It ranks a row that is {short(self.task.positive_class)} above one that is not {percent(auc)} of the "
                "time (AUC); guessing gets 50%."
            )
        return sentences

    def _performance_on_rare_class(self, report: Report, rare: RareClass, where: str) -> list[str]:
        name = short(rare.label)
        return [
            f"The class {name} is rare: {percent(rare.base_rate)} of {where}.",
            f"The model's AUC is {with_interval('auc', report.scores['auc'])}, and its average precision is "
            f"{_precision_and_lift(rare)}.",
            f"The {rare.budget:.0%} of rows that it finds likeliest to be {name} hold "
            f"{percent(rare.recall_at_budget)} of those that are.",
            _at_own_threshold(rare, report.threshold),
        ]

    def tiles(self, report: Report) -> list[Tile]:
        rare = _rare_class(report)
        if not rare:
            return super().tiles(report)
        recall = Tile(
            f"recall at {rare.budget:.0%}",
            percent(rare.recall_at_budget),
            f"baseline {rare.budget:.0%}",
            f"if the likeliest {rare.budget:.0%} of rows are flagged",
        )
        tiles = {name: metric_tile(name, estimate) for name, estimate in report.scores.items()}
        auc = tiles.pop("auc")
        accuracy = tiles.pop("accuracy")
        return [auc, _average_precision_tile(rare), recall, *tiles.values(), accuracy]

    def expected_labels(self, outputs: np.ndarray) -> np.ndarray:
        return outputs[:, 1]

    @property
    def mean_titles(self) -> tuple[str, ...]:
        return f"actual rate of {short(self.task.positive_class, 16)}", "predicted rate"

    def output_title(self, labels: list[Any]) -> str:
        (label,) = labels
        return f"probability of {short(label, 16)}"


class MulticlassPresentation(ClassificationPresentation):
    diagnostics = ("many_classes",)
    history_metric = "accuracy"
    weights_differ_by_class = True

    @property
    def subject(self) -> str:
        names = [short(name) for name in self.task.classes]
        return f"{short(self.task.target, 80)}, one of {len(names):,} classes: {formatting.listed(names, 4)}"

    @property
    def logit_meaning(self) -> str:
        return "a class's logit"

    def output_layer(self, network_multiplies: bool) -> str:
        return "softmax: probabilities"

    def _performance_on_rare_class(self, report: Report, rare: RareClass, where: str) -> list[str]:
        assert report.classification
        balanced = report.classification.balanced_accuracy
        accuracy = percent(report.scores["accuracy"].value)
        return [
            f"The classes are imbalanced. On {where} its balanced accuracy, the mean recall of the classes, is "
            f"{percent(balanced.value)}; guessing gets {percent(balanced.baseline)}.",
            f"The rare class {short(rare.label)} is {percent(rare.base_rate)} of the rows: the model finds "
            f"{percent(rare.recall)} of those, and its average precision for them is {_precision_and_lift(rare)}.",
            f"It is right for {accuracy} of all rows, and {self._baseline_accuracy(report)}.",
        ]

    def tiles(self, report: Report) -> list[Tile]:
        rare = _rare_class(report)
        if not rare:
            return super().tiles(report)
        assert report.classification
        balanced = report.classification.balanced_accuracy
        context = f"baseline {percent(balanced.baseline)}"
        first = Tile("balanced accuracy", percent(balanced.value), context, "mean recall of the classes")
        return [first, _average_precision_tile(rare), *super().tiles(report)]

    def output_title(self, labels: list[Any]) -> str:
        return "probability"


def _decimals_of_points(typical: float) -> int:
    """For points of probability. A rare class's probability moves by less than one."""
    return 1 if typical >= 0.01 else 2


def _rare_class(report: Report) -> RareClass | None:
    return report.classification.rare_class if report.classification else None


def _precision_and_lift(rare: RareClass) -> str:
    lift = formatting.figure(rare.average_precision / rare.base_rate, 2)
    return f"{rare.average_precision:.3f}, or {lift} times the base rate"


def _average_precision_tile(rare: RareClass) -> Tile:
    meaning = f"of the class {short(rare.label, 16)}; 1 is best"
    return Tile("average precision", f"{rare.average_precision:.3f}", f"baseline {rare.base_rate:.3f}", meaning)


def _at_own_threshold(rare: RareClass, threshold: float | None) -> str:
    if math.isnan(rare.precision):
        return f"At its threshold of {threshold:g} it flags no row, so choose another."
    return (
        f"At its threshold of {threshold:g} it finds {percent(rare.recall)} of them, with a precision of "
        f"{percent(rare.precision)}."
    )
