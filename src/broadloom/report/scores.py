"""The metrics with their confidence intervals, and whether the model beats its baseline."""

import math
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from broadloom.columns.row_groups import RowGroups
from broadloom.evaluation import Evaluation, RunningEvaluation
from broadloom.explain.sample import RowSample
from broadloom.metrics import AUC, MAE, R2, RMSE, Accuracy, LogLoss, QuantileLoss
from broadloom.report import confidence
from broadloom.report.confidence import NO_INTERVAL, GroupBootstrap, Interval

if TYPE_CHECKING:
    from broadloom.model import Model

Comparison = Literal["better", "unclear", "worse"]
"""The model beside its baseline, allowing for chance."""


@dataclass(frozen=True)
class MetricEstimate:
    """A metric's value, the ends of its 95% confidence interval (NaN if it has none), and the baseline's value."""

    value: float
    low: float
    high: float
    baseline: float


class Scores(NamedTuple):
    estimates: dict[str, MetricEstimate]
    comparison: Comparison


def score(model: "Model", rows: RowSample) -> Scores:
    """Score the labelled rows. Those of a class that the model lacks count as wrong."""
    scored = _ScoredRows(model, rows)
    evaluation = scored.evaluate()
    estimates = {}
    for name, value in evaluation.metrics.items():
        interval = _interval(scored, name, value)
        estimates[name] = MetricEstimate(value, interval.low, interval.high, evaluation.baseline[name])
    return Scores(estimates, _compare_with_baseline(scored, estimates))


class _ScoredRows:
    """The labelled rows, followed by those of a class that the model lacks. Related rows count as one draw."""

    def __init__(self, model: "Model", rows: RowSample) -> None:
        self.task = model.predictor.task
        self.threshold = model.threshold
        self.labelled = rows.labelled()
        unseen = rows.of_unseen_classes()
        self._unseen_weights = unseen.weights
        self.weights = np.append(self.labelled.weights, unseen.weights)
        self.groups = RowGroups(np.append(self.labelled.groups.values, unseen.groups.values), rows.by_time)
        self.bootstrap = GroupBootstrap(self.groups.independent(), self.weights)

    def evaluate(self) -> Evaluation:
        running = RunningEvaluation(self.task, self.threshold)
        running.update(self.labelled.outputs, self.labelled.labels, self.labelled.weights)
        running.count_as_wrong(self._unseen_weights)
        return running.result(self.labelled.origin, weight=None)

    def metric_on(self, positions: np.ndarray, name: str) -> float:
        """One of the task's metrics on some of the rows."""
        rows = self.labelled
        is_labelled = positions < len(rows.labels)
        known = positions[is_labelled]
        metrics = self.task.metrics()
        wanted = {name: metrics[name]}
        self.task.update_metrics(wanted, rows.outputs[known], rows.labels[known], rows.weights[known], self.threshold)
        if not is_labelled.all():
            self.task.count_as_wrong(metrics, self.weights[positions[~is_labelled]])
        return metrics[name].result()

    def padded(self, values: np.ndarray) -> np.ndarray:
        """Values of the labelled rows, with 0 for the others."""
        return np.pad(values, (0, len(self.weights) - len(values)))

    def by_group(self, name: str) -> np.ndarray:
        """(groups,): a metric's value on each of the bootstrap's groups."""
        return np.array([self.metric_on(positions, name) for positions in self.bootstrap.rows_of_groups()])

    @cached_property
    def resampled_squared_error(self) -> np.ndarray:
        return self.bootstrap.means_of_groups(self.by_group(RMSE.name) ** 2)


def _interval(scored: _ScoredRows, metric: str, value: float) -> Interval:
    if metric == Accuracy.name:
        return _accuracy_interval(scored, value)
    if not scored.bootstrap.can_vary or not math.isfinite(value):
        return NO_INTERVAL
    with np.errstate(all="ignore"):  # a resample may lack a class, or have one label only
        resampled = _resampled(scored, metric, value)
    if resampled is not None:
        return confidence.percentile_interval(resampled)
    return confidence.jackknife_interval(partial(scored.metric_on, name=metric), value, scored.groups.independent())


def _resampled(scored: _ScoredRows, metric: str, value: float) -> np.ndarray | None:
    """A metric on each resample, if it is a function of means. Any other would need a pass over the rows for each."""
    bootstrap = scored.bootstrap
    match metric:
        case MAE.name | LogLoss.name | QuantileLoss.name:
            return bootstrap.means_of_groups(scored.by_group(metric))
        case RMSE.name:
            return np.sqrt(scored.resampled_squared_error)
        case R2.name:
            centred = scored.labelled.labels - scored.labelled.labels.mean()
            variances = bootstrap.means(centred**2) - bootstrap.means(centred) ** 2
            return 1 - scored.resampled_squared_error / variances
        case AUC.name:
            return _resampled_auc(scored, value)
    return None


def _resampled_auc(scored: _ScoredRows, auc: float) -> np.ndarray:
    """To first order, AUC moves as the mean placements of the two classes do (DeLong et al., 1988).

    A row's placement is the fraction of the other class with which it is in the right order.
    """
    rows = scored.labelled
    ranks = np.unique_inverse(rows.outputs[:, 1]).inverse_indices

    def fraction_below(of_class: np.ndarray) -> np.ndarray:
        at_rank = np.bincount(ranks, rows.weights * of_class)
        return ((np.cumsum(at_rank) - at_rank / 2) / at_rank.sum())[ranks]

    def class_means(placements: np.ndarray, of_class: np.ndarray) -> np.ndarray:
        means = scored.bootstrap.means
        return means(scored.padded(placements * of_class)) / means(scored.padded(of_class))

    positive = rows.labels
    negative = 1 - rows.labels
    of_positives = class_means(fraction_below(negative), positive)
    of_negatives = class_means(1 - fraction_below(positive), negative)
    return np.clip(of_positives + of_negatives - auc, 0, 1)


def _accuracy_interval(scored: _ScoredRows, accuracy: float) -> Interval:
    """Wilson's, for as many independent rows as these weighted and related ones are worth."""
    rows = scored.labelled
    is_right = scored.task.decisions(rows.outputs, scored.threshold) == rows.labels
    design_effect = scored.groups.design_effect(scored.padded(is_right.astype(float)))
    effective_rows = scored.weights.sum() ** 2 / (scored.weights**2).sum() / design_effect
    return confidence.wilson_interval(accuracy, effective_rows)


def _compare_with_baseline(scored: _ScoredRows, estimates: dict[str, MetricEstimate]) -> Comparison:
    """By the confidence interval of the gain in the task's main metric."""
    if not scored.bootstrap.can_vary:
        return "unclear"
    task, rows = scored.task, scored.labelled
    baseline_errors = task.row_errors(task.baseline_outputs(len(rows.labels)), rows.labels)
    gains = baseline_errors - task.row_errors(rows.outputs, rows.labels)
    gain = confidence.percentile_interval(scored.bootstrap.means(scored.padded(gains)))
    if gain.high < 0:
        return "worse"
    # One confident miss can hide a small sample's gain in log loss, but not in accuracy.
    accuracy = estimates.get(Accuracy.name)
    is_more_accurate = accuracy is not None and accuracy.low > accuracy.baseline
    return "better" if gain.low > 0 or is_more_accurate else "unclear"
