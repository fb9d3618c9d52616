"""A trained model's validation scores, and what they say."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from broadloom.columns.dataset_stats import FOLD
from broadloom.errors import notice
from broadloom.evaluation import Evaluation, RunningEvaluation
from broadloom.metrics import NAMED
from broadloom.tables import WEIGHT
from broadloom.tasks import HeldOut, Task
from broadloom.training.data import TrainingData
from broadloom.training.rows.given import GivenRows

_NEGLIGIBLE_GAIN = 0.002
"""A model that takes less than this fraction off the baseline's error has learnt nothing of use."""
_NOTICEABLE_OF_KNOWN = 0.1
_NOTICEABLE_OF_BASELINE = 0.02
"""New entities fare noticeably worse if their error is greater by both these fractions: of the known entities' error,
and of the baseline's."""


class Validation(NamedTuple):
    evaluation: Evaluation | None
    """None if no rows validated."""
    gain: float
    """The fraction that the model takes off the baseline's error: 0 if chance could explain it, and 1 without rows."""


def validate(
    held_out: HeldOut | None, data: TrainingData, given: GivenRows | None, threshold: float | None, description: str
) -> Validation:
    """Score the held-out rows. `description` says which rows those are."""
    if held_out is None:
        return Validation(None, 1.0)
    task = _with_baseline_of_training_folds(data)
    running = RunningEvaluation(task, threshold)
    running.update(held_out.outputs, held_out.labels, held_out.weights)
    if given and data.given_rows is not None:
        # These rows are weighted as the held-out ones are, which may be a sample.
        weight_unit = data.row_encoder.mean_weight if WEIGHT in given.frame.columns else 1.0
        scored_fraction = len(data.given_rows) / given.frame.height
        running.count_as_wrong(given.unseen_class_weights / weight_unit * scored_fraction)
    return Validation(running.result(description, data.stats.schema.weight), _gain(task, held_out))


def no_gain_message(evaluation: Evaluation, metric: str) -> str:
    """For a model whose validation does not clearly beat the baseline."""
    own, baseline = evaluation.metrics[metric], evaluation.baseline[metric]
    by_how_much = " by more than chance" if own < baseline else ""
    return (
        f"The model does not beat its baseline on validation{by_how_much}: its {NAMED[metric].title} is {own:.4g}, "
        f"and always predicting {evaluation.baseline_name} gets {baseline:.4g}."
    )


def with_new_entities(on_known: Evaluation, on_new: Evaluation, column: str, metric: str) -> Evaluation:
    """The validation with the scores for new values of a column, and a notice, if those are noticeably worse."""

    def relative_error(evaluation: Evaluation) -> float:
        """As a fraction of the baseline's, since some entities are simply harder than others."""
        return evaluation.metrics[metric] / (evaluation.baseline[metric] or 1.0)

    known, new = relative_error(on_known), relative_error(on_new)
    if new - known < max(_NOTICEABLE_OF_KNOWN * known, _NOTICEABLE_OF_BASELINE):
        return on_known
    evaluation = replace(on_known, new_entities=on_new, entity_column=column)
    notice(evaluation.entity_advice(metric))
    return evaluation


def _with_baseline_of_training_folds(data: TrainingData) -> Task:
    """The task with a baseline that, like the model, was not fitted on the validation rows."""
    stats = data.stats
    is_training_row = ~np.isin(stats.sample[FOLD].to_numpy(), stats.validating)
    if is_training_row.all() or not is_training_row.any():
        return data.task
    return data.task.with_baseline_of(stats.labels[is_training_row], stats.weights[is_training_row])


def _gain(task: Task, held_out: HeldOut) -> float:
    labels, weights = held_out.labels, held_out.weights
    baseline_errors = task.row_errors(task.baseline_outputs(len(labels)), labels)
    gains = baseline_errors - task.row_errors(held_out.outputs, labels)
    gain = float(np.average(gains, weights=weights))
    baseline_error = float(np.average(baseline_errors, weights=weights))
    is_clear = gain > max(held_out.groups.standard_error(gains, weights), _NEGLIGIBLE_GAIN * baseline_error)
    return gain / baseline_error if is_clear else 0.0
