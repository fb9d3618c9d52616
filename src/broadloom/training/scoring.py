"""The check after an epoch: scoring a member, adding to its history, and keeping its best weights."""

import math

import jax
import numpy as np

from broadloom.tasks import Labels, Task
from broadloom.training.data import TrainingData
from broadloom.training.executor import Executor
from broadloom.training.member import MemberResult
from broadloom.training.running_member import RunningMember


def check_member(member: RunningMember, executor: Executor, data: TrainingData, epoch: float) -> None:
    """Score a member on a sample of its training rows and on its validation rows, and act on the latter."""
    result, task = member.result, data.task
    training_rows = data.training_sample(member.valid_fold)
    valid_rows = data.validation_rows(member.valid_fold)
    logits = executor.logits(
        member, training_rows if valid_rows is None else np.concatenate([training_rows, valid_rows])
    )
    training_logits, valid_logits = np.split(logits, [len(training_rows)])

    total_loss, total_weight = result.loss_and_weight
    result.loss_and_weight = (0.0, 0.0)
    training_loss = total_loss / max(total_weight, 1e-30)
    if not (math.isfinite(training_loss) and np.isfinite(logits).all()):
        result.diverged = result.done = True
        return

    entry = {"epoch": epoch, "loss": task.loss_in_label_units(training_loss)}
    entry |= _metrics(task, training_logits, data.layout.labels(training_rows), prefix="")
    result.done = member.is_finished
    if valid_rows is not None:
        labels = data.layout.labels(valid_rows)
        valid_loss = data.mean_loss(valid_logits, labels)
        entry["valid_loss"] = task.loss_in_label_units(valid_loss)
        entry |= _metrics(task, valid_logits, labels, prefix="valid_")
        _keep_if_best(member, executor, valid_loss, epoch)
        _keep_logits(member, data, valid_logits, valid_rows, labels)
        _stop_early(member, valid_loss)
    elif result.done:
        keep_weights(member, executor, epoch)

    if result.done and data.loss.has_exploded(min(training_loss, result.loss)):
        result.diverged = True
        result.params = {}
    result.history += (entry,)


def keep_weights(member: RunningMember, executor: Executor, epoch: float) -> bool:
    """Copy the present weights as the best ones. If any is not finite, the member has diverged and this is False."""
    params, lookup_tables = jax.tree.map(np.array, (member.state.params, member.state.lookup_tables))
    result = member.result
    if not all(math.isfinite(leaf.sum()) for leaf in jax.tree.leaves((params, lookup_tables))):
        result.diverged = result.done = True
        return False
    result.params = executor.program.unpacked(params)
    result.lookup_tables = lookup_tables
    result.epoch = epoch
    return True


def follow(member: RunningMember, leader: MemberResult, executor: Executor, epoch: float) -> None:
    """Apply to a member that trains on all rows what validation decided for its leader."""
    result = member.result
    if leader.params and (leader.epoch == epoch or result.steps <= member.schedule.least_steps):
        keep_weights(member, executor, epoch)
    result.worsened = leader.worsened
    result.early_stopping = leader.early_stopping
    result.done |= leader.done
    result.loss_and_weight = (0.0, 0.0)


def _metrics(task: Task, logits: np.ndarray, labels: Labels, prefix: str) -> dict[str, float]:
    """The task's metrics, with None for one that is undefined on these rows."""
    metrics = task.metrics()
    task.update_metrics(metrics, task.outputs(logits), task.decode_labels(labels.squeezed), labels.weights)
    values = {prefix + name: metric.result() for name, metric in metrics.items()}
    return {name: None if math.isnan(value) else value for name, value in values.items()}  # type: ignore[misc]


def _keep_if_best(member: RunningMember, executor: Executor, valid_loss: float, epoch: float) -> None:
    result = member.result
    result.worsened |= valid_loss > result.loss
    if (valid_loss < result.loss or member.schedule.keeps_last) and keep_weights(member, executor, epoch):
        result.loss = valid_loss


def _keep_logits(
    member: RunningMember, data: TrainingData, logits: np.ndarray, rows: np.ndarray, labels: Labels
) -> None:
    """Give each half of the validation rows its logits from the epoch that is best on the other half.

    The best of many epochs flatters the rows that picked it. A half with nothing to pick for it gets the last epoch.
    """
    result = member.result
    if member.schedule.keeps_last:
        result.logits = logits
        return
    kept = np.array(logits if result.logits is None else result.logits)
    best_losses = list(result.half_losses)
    for half, (scored, choosing) in enumerate(data.groups(rows).halves()):
        loss = data.mean_loss(logits[choosing], labels.take(choosing)) if choosing.any() else math.inf
        if loss <= best_losses[half]:
            kept[scored] = logits[scored]
            best_losses[half] = loss
    result.logits = kept
    result.half_losses = best_losses[0], best_losses[1]


def _stop_early(member: RunningMember, valid_loss: float) -> None:
    result, schedule = member.result, member.schedule
    if schedule.patience is not None:
        result.early_stopping = result.early_stopping.update(valid_loss, schedule.patience)
        result.done |= result.early_stopping.should_stop(lowers_rate_first=schedule.shape == "plateau")
