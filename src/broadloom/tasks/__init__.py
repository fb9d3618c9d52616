"""Prediction tasks. Whatever depends on the kind of target or on the loss lives here, and nowhere else.

- `base`: `Task`, the interface that the rest of the code calls.
- `regression`, `classification`: the tasks.
- `loss`, `regression_losses`, `classification_losses`: losses as objects, built on the functions of `bl.losses`.
- `conformal` with `error_scale`, and `temperature`: calibration of intervals and probabilities, from `held_out` rows.
- `user_loss`: the check of a user's own loss function.
- `offsets`: a known part of the logits.
- `linear_fit`: linear models in closed form.
- `leak_check`, `association`: when a column gives the target away, and the statistics that tell.
- `presentation`: how reports speak of a task.

A new task is a subclass of `Task`, listed in `TASKS`.
"""

from broadloom.columns import DatasetStats
from broadloom.errors import BroadloomError
from broadloom.options import Options
from broadloom.tables import Target
from broadloom.tasks.base import Task
from broadloom.tasks.classification import Binary, Multiclass
from broadloom.tasks.held_out import HeldOut
from broadloom.tasks.loss import Labels, Loss, LossArguments
from broadloom.tasks.regression import Regression
from broadloom.tasks.regression_losses import REGRESSION_LOSSES

__all__ = [
    "TASKS",
    "Binary",
    "HeldOut",
    "Labels",
    "Loss",
    "LossArguments",
    "Multiclass",
    "Regression",
    "Task",
    "fit_task",
    "requested_task",
    "task_type",
]

TASKS: dict[str, type[Task]] = {"regression": Regression, "binary": Binary, "multiclass": Multiclass}


def task_type(target: Target) -> type[Task]:
    """The class of the task that a table's target was read for."""
    return TASKS[target.task]


def fit_task(stats: DatasetStats, options: Options) -> Task:
    """The task of the training rows' target, with its loss, its scaling and its baseline."""
    target = stats.schema.target
    assert target is not None
    if not stats.weights.sum() > 0:
        raise BroadloomError(f"Every row has weight 0 in {stats.schema.weight!r}. Give some rows weight.")
    return task_type(target).fit(target, stats, options)


def requested_task(options: Options) -> str | None:
    """The name of the task that the options ask for, directly or through their loss. None leaves it to the table."""
    if not (options.loss is None or isinstance(options.loss, str) or callable(options.loss)):
        raise BroadloomError(f"`loss` is {options.loss!r:.60}. Give a name such as 'mae', or a function.")
    if options.task is None and isinstance(options.loss, str) and options.loss in REGRESSION_LOSSES:
        return Regression.name
    return options.task
