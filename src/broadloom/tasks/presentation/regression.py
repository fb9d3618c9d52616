"""How reports speak of predicting a number."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from broadloom import formatting
from broadloom.tasks.presentation.base import Presentation, with_interval

if TYPE_CHECKING:
    from broadloom.report.report import Report
    from broadloom.tasks.regression import Regression


class RegressionPresentation(Presentation):
    task: Regression

    diagnostics = ("residuals",)
    history_metric = "mae"
    overfitting_metric = "rmse"
    mistake_title = "mean error"

    @property
    def subject(self) -> str:
        return self.task.loss.describe(formatting.short(self.task.target, 80))

    @property
    def logit_meaning(self) -> str:
        return "the logarithm of the prediction" if self.task.loss.has_log_link else "the prediction"

    def output_layer(self, network_multiplies: bool) -> str:
        if self.task.loss.has_log_link or network_multiplies:
            return "exponential, in the target's units"
        return "in the target's units"

    def performance(self, report: Report, where: str) -> list[str]:
        error = report.scores["mae"]
        (constant,) = self.task.baseline
        sentences = [
            f"On {where} it is off by {with_interval('mae', error, ' on average')}; always predicting "
            f"{formatting.figure(constant)}, {report.baseline_name}, is off by {formatting.figure(error.baseline)}."
        ]
        if report.regression and report.regression.coverage is not None:
            coverage = formatting.percent(report.regression.coverage)
            sentences.append(f"Its 90% prediction intervals hold {coverage} of them.")
        return sentences

    def mistakes(self, outputs: np.ndarray, labels: np.ndarray, threshold: float | None) -> np.ndarray:
        return np.abs(outputs - labels)

    def mean_mistake(self, report: Report) -> float:
        return report.scores["mae"].value

    def expected_labels(self, outputs: np.ndarray) -> np.ndarray:
        return outputs

    @property
    def mean_titles(self) -> tuple[str, ...]:
        return "mean actual", "mean predicted"

    def format_prediction(self, value: Any) -> str:
        return formatting.figure(value)

    def format_output(self, value: float) -> str:
        return formatting.figure(value)

    def format_contribution(self, amount: float, baseline: float) -> str:
        return formatting.beside(amount, baseline)

    def format_importance(self, importance: float, largest: float) -> str:
        return formatting.beside(importance, largest, sign=False)

    @property
    def change_unit(self) -> str:
        return f"units of {formatting.short(self.task.target, 18)}"

    def output_title(self, labels: list[Any]) -> str:
        return "prediction"
