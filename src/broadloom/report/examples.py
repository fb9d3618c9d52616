"""Single predictions to look at, each with its reasons."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from broadloom.explain.importance import MAX_COLUMNS
from broadloom.explain.sample import ROW_NUMBER, RowSample
from broadloom.explain.shapley import Explainer
from broadloom.profile.bins import some
from broadloom.report.residuals import prediction_intervals

if TYPE_CHECKING:
    from broadloom.model import Model

_REASONS = 4
"""The columns that a card names. The others are summed."""


@dataclass(frozen=True)
class Example:
    row: int
    """Its place in its table, from 1."""
    prediction: Any
    actual: Any
    """None if the row has no label."""
    probabilities: list[tuple[Any, float]]
    """Of the likeliest classes, and of the actual one."""
    interval: list[float] | None
    """The ends of its 90% prediction interval."""
    explained: Any
    """The class whose probability `baseline` and `reasons` are about, if the outputs are probabilities."""
    baseline: float | None
    """The mean output for typical rows. None if the model has too many columns to explain."""
    reasons: list[tuple[str, float]]
    """Shapley values, which lead from `baseline` to this row's output."""


def choose_examples(model: "Model", rows: RowSample, new: RowSample | None, count: int) -> dict[str, list[Example]]:
    """All the "new" rows, the `count` "worst" misses, and as many "random" rows. A kind without rows is left out."""
    labelled = rows.labelled()
    severity = model.predictor.task.presentation.severity(labelled.outputs, labelled.labels, model.threshold)
    n_worst = min(count, np.count_nonzero(severity))
    chosen = {
        "new": new,
        "worst": _take(labelled, np.argsort(-severity, kind="stable")[:n_worst]),
        "random": _take(rows, some(rows.frame.height, count)),
    }
    explainer = Explainer(model) if len(model.schema.fields_by_column) <= MAX_COLUMNS else None
    return {kind: _examples(model, own, explainer) for kind, own in chosen.items() if own and own.frame.height}


def _take(rows: RowSample, positions: np.ndarray) -> RowSample:
    return RowSample(rows.frame[positions], rows.outputs[positions], len(positions), rows.origin)


def _examples(model: "Model", rows: RowSample, explainer: Explainer | None) -> list[Example]:
    task = model.predictor.task
    predictions = task.predictions(rows.outputs, model.threshold).tolist()
    intervals = prediction_intervals(model, rows)
    explanation = explainer(rows.frame) if explainer else None
    return [
        Example(
            row=rows.frame[ROW_NUMBER][i],
            prediction=predictions[i],
            actual=None if math.isnan(label) else task.presentation.shown_label(label),
            probabilities=task.presentation.probabilities(rows.outputs[i], label),
            interval=None if intervals is None else intervals[i].tolist(),
            explained=explanation.classes[i] if explanation and explanation.classes else None,
            baseline=float(explanation.baseline[i]) if explanation else None,
            reasons=explanation.reasons(i, _REASONS) if explanation else [],
        )
        for i, label in enumerate(rows.labels.tolist())
    ]
