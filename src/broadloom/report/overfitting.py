"""What a model's training history says about overfitting."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from broadloom import formatting, metrics
from broadloom.training.rows.split import FOLDS

if TYPE_CHECKING:
    from broadloom.model import Model

_ROWS_TO_JUDGE = 40
"""The validation loss of fewer rows is mostly noise."""
_HARMFUL_RISE = 0.05
"""Of the validation loss over its lowest, beyond two standard errors."""
_VISIBLE_RISE = 0.02
"""A smaller one hardly shows in the figure."""
_WIDE_GAP = 1.25
"""A ratio of validation error to training error that readers will ask about."""


class OverfittingVerdict(NamedTuple):
    verdict: str
    is_harmful: bool = False
    """The weights that were kept suffer from it."""


def judge_overfitting(model: "Model") -> OverfittingVerdict:
    history = [entry for entry in model.history if entry.get("valid_loss") is not None]
    if not history:
        return OverfittingVerdict("No rows were held out in training, so its curves cannot show overfitting.")
    kept = min(history, key=lambda entry: abs(entry["epoch"] - model.record.epoch))
    best = min(history, key=lambda entry: entry["valid_loss"])
    last = history[-1]

    metric = model.predictor.task.presentation.overfitting_metric
    on_training = kept.get(metric)
    on_validation = kept.get(f"valid_{metric}")
    gap = ""
    gap_is_wide = False
    if on_training is not None and on_validation is not None:
        gap_is_wide = on_validation > _WIDE_GAP * on_training
        gap = (
            f" The {metrics.NAMED[metric].title} at the kept epoch is {formatting.figure(on_training)} on training rows"
            f" and {formatting.figure(on_validation)} on validation rows."
        )

    # An ensemble's curves come from one of its folds.
    n_rows = min(model.validation.rows, model.record.rows // FOLDS) if model.validation else math.inf
    if n_rows < _ROWS_TO_JUDGE:
        return OverfittingVerdict("The curves come from too few validation rows to show overfitting." + gap)
    if _rise(best, kept) > _HARMFUL_RISE + 2 / math.sqrt(n_rows) and kept["epoch"] > best["epoch"]:
        verdict = (
            f"It overfits: the validation loss was lowest at epoch {best['epoch']:g}, and is {_rise(best, kept):.0%} "
            f"higher at the kept epoch {kept['epoch']:g}."
        )
        return OverfittingVerdict(verdict + gap, is_harmful=True)

    if _rise(best, last) > _VISIBLE_RISE and last is not kept:
        verdict = f"Overfitting set in after epoch {best['epoch']:g}, and the later weights were discarded."
    elif gap_is_wide:
        verdict = "It fits training rows more closely than new ones, but the validation loss had not risen."
    else:
        verdict = "No sign of overfitting: the validation loss at the kept epoch is at or near its lowest."
    return OverfittingVerdict(verdict + gap)


def _rise(best: Mapping[str, float], entry: Mapping[str, float]) -> float:
    """Of the validation loss, as a fraction of the best."""
    return (entry["valid_loss"] - best["valid_loss"]) / (abs(best["valid_loss"]) or 1.0)
