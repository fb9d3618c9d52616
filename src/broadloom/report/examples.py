"""Single predictions to look at, each with its reasons."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from broadloom.explain.importance import MOST_COLUMNS
from broadloom.explain.sample import NUMBER, Rows
from broadloom.explain.shapley import Explainer
from broadloom.profile.bins import some
from broadloom.report.curves import usual_bounds
from broadloom.report.scores import errors_of
from broadloom.tasks.classification import likelihoods

if TYPE_CHECKING:
    from broadloom.model import Model

_CLASSES, _REASONS = 3, 4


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
    explained: Any
    """The class whose probability `baseline` and `reasons` are about."""
    baseline: float | None
    reasons: list[tuple[str, float]]


def examples(model: "Model", rows: Rows, new: Rows | None, count: int) -> dict[str, list[Example]]:
    """`count` rows drawn at `random`, as many of the `worst` misses, and all the `new` rows."""
    labelled = rows.labelled()
    errors = errors_of(model, labelled)
    badness = errors * (1 - likelihoods(labelled.answers, labelled.labels)) if model.classes else errors
    chosen = {
        "new": (new, np.arange(new.frame.height if new else 0)),
        "worst": (labelled, np.argsort(-badness, kind="stable")[: min(count, np.count_nonzero(badness))]),
        "random": (rows, some(rows.frame.height, count)),
    }
    explainer = Explainer(model) if len(model.schema.fields_by_column) <= MOST_COLUMNS else None
    return {name: _examples(model, own, at, explainer) for name, (own, at) in chosen.items() if own and len(at)}


def _examples(model: "Model", source: Rows, places: np.ndarray, explainer: Explainer | None) -> list[Example]:
    rows, found = Rows(source.frame[places], source.answers[places], len(places), source.origin), []
    why, ends = explainer and explainer(rows.frame), usual_bounds(model, rows)
    for i, (prediction, label) in enumerate(
        zip(model.predictor.task.predictions(rows.answers, model.threshold).tolist(), rows.labels, strict=True)
    ):
        actual: Any = None if np.isnan(label) else model.classes[int(label)] if model.classes else float(label)
        likeliest = np.argsort(-rows.answers[i], kind="stable")[:_CLASSES].tolist() if model.classes else []
        likeliest += [int(label)] if model.classes and actual is not None and label not in likeliest else []
        found.append(
            Example(
                rows.frame[NUMBER][i],
                prediction,
                actual,
                [(model.classes[k], float(rows.answers[i, k])) for k in likeliest],
                None if ends is None else ends[i].tolist(),
                why.classes[i] if why and why.classes else None,
                float(why.baseline[i]) if why else None,
                why.reasons(i, _REASONS) if why else [],
            )
        )
    return found
