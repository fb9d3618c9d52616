"""Metrics with their uncertainty, and the slices of rows where a model does worst."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from broadloom import formatting
from broadloom.columns.copies import first_copies
from broadloom.columns.row_groups import RowGroups
from broadloom.evaluation import RunningEvaluation
from broadloom.explain.sample import Rows
from broadloom.profile.bins import Bins, amounts, pooled
from broadloom.tables import Field

if TYPE_CHECKING:
    from broadloom.model import Model

_Z, _RESAMPLES = 1.96, 1000
_SLICES, _SLICE_ROWS = 6, 20


@dataclass(frozen=True)
class Score:
    """A metric, its 95% confidence interval, and the baseline's value."""

    value: float
    low: float
    high: float
    baseline: float


@dataclass(frozen=True)
class Slice:
    name: str
    rows: int
    error: float
    """The mean absolute error, or the share of rows with the wrong class."""
    actual: float | None
    predicted: float | None
    """Means of the target, or shares of the positive class."""


def scores(model: "Model", rows: Rows) -> tuple[dict[str, Score], str, int]:
    """The scores, the baseline's name, and 1 or -1 if the model is better or worse than that beyond chance, else 0.

    Rows of a class that the model lacks count as wrong. The intervals treat related rows as one draw.
    """
    task, known, unseen = model.predictor.task, rows.labelled(), rows.of_unseen_classes()
    tally = RunningEvaluation(task, model.threshold)
    tally.update(known.answers, known.labels, known.weights)
    tally.count_as_wrong(unseen.weights)
    evaluation = tally.result(rows.origin, None)
    own, baseline, baseline_name = evaluation.metrics, evaluation.baseline, evaluation.baseline_name

    terms = _terms(model, known)
    wrong = {"log_loss": -np.log(np.finfo(float).eps)}
    terms = {name: np.append(term, np.full(len(unseen.weights), wrong.get(name, 0.0))) for name, term in terms.items()}
    weights = np.append(known.weights, unseen.weights)
    blocks = RowGroups(np.append(known.blocks.values, unseen.blocks.values), rows.by_time)
    means = _resampled(terms, weights, blocks)
    with np.errstate(all="ignore"):
        if model.task == "regression":
            means["r2"] = 1 - means["rmse"] / (means["square"] - means["centred"] ** 2)
            means["rmse"] = np.sqrt(means["rmse"])
        elif model.task == "binary":
            sides = means["above"] / means["positive"] + means["below"] / means["negative"]
            means["auc"] = (sides - own["auc"]).clip(0, 1)
    found, can_vary = {}, blocks.independent().max() > 0
    for name, value in own.items():
        low, high = math.nan, math.nan
        if name == "accuracy":
            low, high = _wilson(value, weights.sum() ** 2 / (weights**2).sum() / blocks.design_effect(terms["right"]))
        elif name in means and can_vary and math.isfinite(value) and np.isfinite(means[name]).any():
            low, high = np.quantile(means[name][np.isfinite(means[name])], [0.025, 0.975]).tolist()
        found[name] = Score(value, low, high, baseline[name])
    low, high = np.quantile(means["gain"], [0.025, 0.975]).tolist()
    # One confident miss can hide a small sample's gain in log-loss, but not in accuracy.
    better = low > 0 or (high >= 0 and "accuracy" in found and found["accuracy"].low > found["accuracy"].baseline)
    return found, baseline_name, int(better) - (high < 0) if can_vary else 0


def _terms(model: "Model", rows: Rows) -> dict[str, np.ndarray]:
    """Figures for each row, of whose means the metrics are functions."""
    task, labels, answers = model.predictor.task, rows.labels, rows.answers
    errors = task.row_errors(answers, labels)
    constant = np.broadcast_to(np.array(task.baseline), answers.shape)
    found = {task.main_metric: errors, "gain": task.row_errors(constant, labels) - errors}
    if model.task == "regression":
        centred = labels - labels.mean()
        found |= {"rmse": (answers - labels) ** 2, "mae": np.abs(answers - labels)}
        return found | {"centred": centred, "square": centred**2}
    found["right"] = 1 - errors_of(model, rows)
    if model.task == "binary":
        # DeLong's placements: the share of the other class that a row is rightly ordered with.
        places = np.unique(answers[:, 1], return_inverse=True)[1]
        for name, side in (("above", labels), ("below", 1 - labels)):
            other = np.bincount(places, rows.weights * (1 - side))
            lower = ((np.cumsum(other) - other / 2) / (other.sum() or 1))[places]
            found[name] = side * (lower if name == "above" else 1 - lower)
        found |= {"positive": labels, "negative": 1 - labels}
    return found


def _resampled(terms: dict[str, np.ndarray], weights: np.ndarray, blocks: RowGroups) -> dict[str, np.ndarray]:
    """Bootstrap means, in which whole blocks of related rows are drawn."""
    numbers = blocks.independent()
    count = numbers.max() + 1
    draws = np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))
    totals = np.bincount(numbers, weights)[draws].sum(axis=1)
    return {name: np.bincount(numbers, weights * term)[draws].sum(axis=1) / totals for name, term in terms.items()}


def _wilson(share: float, rows: float) -> tuple[float, float]:
    """Unlike the bootstrap, this leaves room for errors where a small sample had none."""
    centre, reach = share * rows + _Z**2 / 2, _Z * math.sqrt(max(0, share * (1 - share)) * rows + _Z**2 / 4)
    return max(0.0, (centre - reach) / (rows + _Z**2)), min(1.0, (centre + reach) / (rows + _Z**2))


def errors_of(model: "Model", rows: Rows) -> np.ndarray:
    if model.task == "regression":
        return np.abs(rows.answers - rows.labels)
    return 1.0 * (model.predictor.task.decisions(rows.answers, model.threshold) != rows.labels)


def slices(model: "Model", rows: Rows) -> list[Slice]:
    """Each column's group of rows with the largest error, where chance does not explain it; the worst first."""
    errors, weights = errors_of(model, rows), rows.weights
    min_count, is_distinct = model.record.min_count, first_copies(rows.frame)
    found: list[tuple[float, int, str, np.ndarray]] = []
    overall, least = np.average(errors, weights=weights), max(_SLICE_ROWS, min_count, is_distinct.sum() // 100)
    for field, *_ in model.schema.fields_by_column.values():
        column = rows.frame[field.key]
        count = 100 if field.kind == "category" else 10 if len(errors) >= 500 else 4
        bins = Bins.of(rows.distinct[field.key], count, min_count)
        groups = bins(column)
        totals = np.maximum(np.bincount(groups, weights), 1e-300)
        means = np.bincount(groups, weights * errors) / totals
        noise = errors.std() * np.sqrt(np.bincount(groups, weights**2)) / totals
        stands_out = (
            (np.bincount(groups, is_distinct) >= least) & (means > 1.2 * overall) & (means > overall + 3.5 * noise)
        )
        if stands_out.any():
            worst = int(np.argmax(np.where(stands_out, means, -1)))
            name = _group_name(field, rows.distinct[field.key], bins, worst, min_count)
            found.append((-means[worst], len(found), name, groups == worst))
    shown: list[tuple[Slice, np.ndarray]] = []
    for error, _, name, inside in sorted(found):
        # Related columns pick nearly the same rows, which one line tells as well as several.
        if len(shown) < _SLICES and all((inside & seen).sum() < 0.6 * (inside | seen).sum() for _, seen in shown):
            pair = rows.labels, rows.answers[:, 1] if model.classes else rows.answers
            actual, predicted = (
                None if model.task == "multiclass" else float(np.average(each[inside], weights=weights[inside]))
                for each in pair
            )
            shown.append((Slice(name, int(inside.sum()), float(-error), actual, predicted), inside))
    return [each for each, _ in shown]


def _group_name(field: Field, column: pl.Series, bins: Bins, group: int, min_count: int) -> str:
    name = formatting.short(field.name)
    if not group:
        return f"{name} is blank"
    if field.kind == "category":
        return (
            f"{name} = {formatting.short(bins.values[group - 1])}"
            if group < bins.size - 1
            else f"{name} is a rare value"
        )
    inside = pooled(amounts(column)[bins(column) == group], min_count)
    low, high = (formatting.cell(float(end), field.kind) for end in (inside.min(), inside.max()))
    span = low if low == high else f"{low} to {high}"
    if field.kind in ("list", "text"):
        return f"{name} has {span} {'word' if field.kind == 'text' else 'value'}{'' if span == '1' else 's'}"
    return f"{name} = {span}" if low == high else f"{name} from {span}"
