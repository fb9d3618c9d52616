"""Validation after an epoch, and what follows from it: the best weights, a lower rate, the end."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from broadloom.objective import Objective, row_losses
from broadloom.training.encoded_rows import WEIGHT_AT, blocks_of, labels_and_weights
from broadloom.training.engine import Engine
from broadloom.training.jobs import Result
from broadloom.training.trainee import Trainee

_PLATEAUS = 3
_WORTHWHILE = 5e-4
"""The share by which a loss must fall to count as an improvement."""
_EXPLODED = 1e6
"""Scaled losses start near 1."""


@dataclass(frozen=True)
class Scorer:
    objective: Objective
    loss_function: Any
    by_time: bool = False
    """The rows are split by time."""

    def loss(self, logits: np.ndarray, rows: np.ndarray) -> float:
        """The weighted mean loss of encoded rows, in the network's scale."""
        labels, weights = labels_and_weights(rows)
        with np.errstate(all="ignore"):
            each = row_losses(self.loss_function, self.objective.settings, logits.astype(np.float64), labels)
            return float((np.asarray(each) * weights).sum() / max(weights.sum(), 1e-30))

    def metrics(self, logits: np.ndarray, rows: np.ndarray) -> dict[str, float | None]:
        labels, weights = labels_and_weights(rows)
        answers, truth = self.objective.answer(logits), self.objective.unscale(labels)
        found = {}
        for name, metric in self.objective.metrics().items():
            metric.update(answers, truth, weights)
            found[name] = None if math.isnan(value := metric.result()) else value
        return found


def check(
    trainee: Trainee, engine: Engine, scorer: Scorer, epoch: float, seen: np.ndarray, valid: np.ndarray | None
) -> None:
    """Add an entry to a member's history, from `seen`, a sample of its training rows, and from its validation rows."""
    result, rows = trainee.result, seen if valid is None else np.concatenate([seen, valid])
    loss, logits = result.totals[0] / max(result.totals[1], 1e-30), engine.logits(trainee, rows)
    result.totals = (0.0, 0.0)
    if not (math.isfinite(loss) and np.isfinite(logits).all()):
        result.diverged = result.done = True
        return
    in_units = scorer.objective.in_user_units
    entry = {"epoch": epoch, "loss": in_units(loss), **scorer.metrics(logits[: len(seen)], seen)}
    result.done = trainee.exhausted
    if valid is not None:
        logits = logits[len(seen) :]
        score = scorer.loss(logits, valid)
        entry["valid_loss"] = in_units(score)
        entry |= {f"valid_{name}": value for name, value in scorer.metrics(logits, valid).items()}
        result.worsened |= score > result.loss
        if (score < result.loss or trainee.course.keeps_last) and keep(trainee, engine, epoch):
            result.loss = score
        if trainee.course.keeps_last or result.logits is None:
            result.logits = logits
        if not trainee.course.keeps_last:
            _cross_fit(result, scorer, logits, valid)
        _be_patient(trainee, score)
    elif result.done:
        keep(trainee, engine, epoch)
    if result.done and scorer.objective.loss != "custom" and min(loss, result.loss) > _EXPLODED:
        result.diverged, result.params = True, {}
    result.history += (entry,)


def _cross_fit(result: Result, scorer: Scorer, logits: np.ndarray, valid: np.ndarray) -> None:
    """Give each half of the validation rows its logits from the epoch that is best on the other half.

    The best of many epochs flatters the rows that picked it. A half with nothing to pick for it gets the last epoch.
    """
    assert result.logits is not None
    kept, best = np.array(result.logits), list(result.half_losses)
    for half, (scored, choosing) in enumerate(blocks_of(valid, scorer.by_time).halves()):
        loss = scorer.loss(logits[choosing], valid[choosing, : WEIGHT_AT + 1]) if choosing.any() else math.inf
        if loss <= best[half]:
            kept[scored], best[half] = logits[scored], loss
    result.logits, result.half_losses = kept, (best[0], best[1])


def keep(trainee: Trainee, engine: Engine, epoch: float) -> bool:
    """Copy the present weights as the best ones, unless any is not finite."""
    params, tables = jax.tree.map(np.array, (trainee.state.params, trainee.state.tables))
    if not all(math.isfinite(leaf.sum()) for leaf in jax.tree.leaves((params, tables))):
        trainee.result.diverged = trainee.result.done = True
        return False
    trainee.result.params, trainee.result.tables, trainee.result.epoch = engine.program.params(params), tables, epoch
    return True


def follow(trainee: Trainee, leader: Result, engine: Engine, epoch: float) -> None:
    """Apply to a member that trains on all rows what validation decided for its leader."""
    result = trainee.result
    if leader.params and (leader.epoch == epoch or result.steps <= trainee.course.least_steps):
        keep(trainee, engine, epoch)
    result.worsened = leader.worsened
    result.drops, result.done, result.totals = leader.drops, result.done or leader.done, (0.0, 0.0)


def _be_patient(trainee: Trainee, score: float) -> None:
    result, course = trainee.result, trainee.course
    if course.patience is None:
        return
    # The floor ends a run whose loss keeps creeping towards 0.
    if score + max(_WORTHWHILE * abs(score), 2e-5) < result.mark:
        result.mark, result.stale = score, 0
        return
    result.stale += 1
    if result.stale >= (math.ceil(course.patience / 2) if result.drops else course.patience):
        result.stale, result.drops = 0, result.drops + 1
        result.done |= course.schedule != "plateau" or result.drops >= _PLATEAUS
