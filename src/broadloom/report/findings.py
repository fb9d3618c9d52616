"""What a reader must know before trusting the scores."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from broadloom import formatting, metrics, tables
from broadloom.explain import sample as sampling
from broadloom.explain.sample import Rows
from broadloom.profile.bins import Bins, amounts, pooled
from broadloom.profile.leaks import leak_remedy, leaks
from broadloom.tables import LABEL, Field
from broadloom.training.rows.split import FOLDS

if TYPE_CHECKING:
    from broadloom.model import Model

_MOVED, _SURE = 0.15, 4.0
"""Drift moves this share of the rows to other bins, and is this many deviations beyond chance."""
_DRIFTS_TOLD, _ROWS_TO_JUDGE = 3, 40


@dataclass(frozen=True)
class Finding:
    kind: str
    """leak, entities, drift, overlap, baseline or overfitting."""
    title: str
    message: str
    columns: tuple[str, ...] = ()


def leaking(model: "Model", labelled: Rows) -> list[Finding]:
    """The leaks that training found; for a model without that record, those in these rows."""
    found = model.leaks
    if found is None:
        found = leaks(model.schema, labelled.frame) if labelled.frame.height else []
    return [Finding("leak", "Possible leak", f"{text}. {leak_remedy(names)}", tuple(names)) for names, text in found]


def entities(model: "Model") -> list[Finding]:
    """Whether training found that the model does worse on new entities."""
    if not model.validation or not model.validation.entity_column:
        return []
    message = model.validation.entity_advice(model.predictor.task.main_metric)
    return [Finding("entities", "Related rows", message, (model.validation.entity_column,))]


def drift(model: "Model", rows: Rows) -> list[Finding]:
    """The columns whose distribution here is clearly not that of training."""
    saved, found = model.profile["bins"], []
    columns = [(field, rows.frame[field.key], field.key) for field, *_ in model.schema.fields_by_column.values()]
    if (known := ~np.isnan(rows.labels)).any():
        columns.append((Field(model.target.name, "number"), rows.frame[LABEL].filter(known), LABEL))
    for field, column, key in (each for each in columns if each[2] in saved):
        bins = Bins(tuple(saved[key]["edges"]), tuple(saved[key]["values"]))
        before, now = np.array(saved[key]["counts"]), np.bincount(bins(column), minlength=bins.size)
        change = now / now.sum() - before / before.sum()
        if (moved := np.abs(change).sum() / 2) >= _MOVED and _surprise(before, now) >= _SURE:
            names = model.classes if key == LABEL else bins.values
            found.append((-moved, field.name, _change(field, column, saved[key], now, names, model.record.min_count)))
    if not found:
        return []
    _, drifted, changes = zip(*sorted(found), strict=True)
    message = f"These rows differ from the training rows in {formatting.count(len(drifted), 'column')}. "
    message += " ".join(changes[:_DRIFTS_TOLD])
    if others := drifted[_DRIFTS_TOLD:]:
        message += f" The {'others are' if others[1:] else 'other is'} {formatting.listed([repr(name) for name in others], 8)}."
    return [Finding("drift", "Drift", message, drifted)]


def _surprise(before: np.ndarray, now: np.ndarray) -> float:
    """Pearson's test of two samples, in normal deviations (by Wilson and Hilferty's cube root)."""
    counts = np.array([before, now], float)[:, before + now > 0]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    # Yates's correction and the floor keep one row in a rare bin from looking like a change.
    squares = ((np.abs(counts - expected) - 0.5).clip(0) ** 2 / np.maximum(expected, 1)).sum()
    freedom = counts.shape[1] - 1
    return float(((squares / freedom) ** (1 / 3) - 1 + 2 / (9 * freedom)) / math.sqrt(2 / (9 * freedom)))


def _change(
    field: Field, column: pl.Series, saved: Mapping[str, Any], now: np.ndarray, names: Any, min_count: int
) -> str:
    shares, before = now / now.sum(), np.array(saved["counts"]) / sum(saved["counts"])
    group = int(np.argmax(shares - before if field.kind == "category" else np.abs(shares - before)))
    if group and not names and field.kind != "category" and saved["median"] is not None and now[0] < now.sum():
        x = np.sort(pooled(amounts(column), min_count))
        ends = [formatting.cell(float(each), field.kind) for each in (x[(len(x) - now[0]) // 2], saved["median"])]
        if ends[0] != ends[1]:
            what = "median length" if field.kind in ("list", "text") else "median"
            return f"The {what} of {field.name!r} is {ends[0]} here, against {ends[1]} in training."
    if not group:
        what = "blank"
    elif names or field.kind == "category":
        what = repr(formatting.short(names[group - 1])) if group <= len(names) else "a rare or new value"
    else:
        low, high = (None, *saved["edges"], None, None)[group - 1 : group + 1]
        ends = [
            f"{w} {formatting.cell(e, field.kind)}" for w, e in (("at least", low), ("below", high)) if e is not None
        ]
        what = " and ".join(ends) or "filled"
    here, there = formatting.percent(shares[group]), formatting.percent(before[group])
    return f"{field.name!r} is {what} in {here} of these rows, against {there} in training."


def overlap(model: "Model", rows: Rows, train: tables.Table) -> list[Finding]:
    """Whether more of these rows are training rows than chance explains.

    A fresh row has a twin among the training rows as often as a training row has one among the others.
    """
    labelled = LABEL in rows.frame.columns and train.has(model.target.name)
    keys = [field.key for field in model.schema.fields] + [LABEL] * labelled
    frames = sampling.typed(model, train, labelled, note_new_missing=False)
    marks = np.concatenate([np.empty(0, np.uint64), *(frame[keys].hash_rows().to_numpy() for frame in frames)])
    marks, counts = np.unique(marks, return_counts=True)
    shared, size = np.isin(rows.frame[keys].hash_rows().to_numpy(), marks), max(1, counts.sum())
    share, chance = shared.mean(), counts[counts > 1].sum() / size
    noise = math.sqrt((chance + 1 / size) * (1 - chance) * (1 / len(shared) + 2 / size))
    if share - chance < max(0.005, _SURE * noise) or shared.sum() < 2:
        return []
    message = (
        f"{shared.sum():,} of these {len(shared):,} rows ({formatting.percent(share)}) are also in {train.origin}, where "
        f"chance explains {formatting.percent(chance)}. The scores flatter the model: test it on rows that it has not seen."
    )
    return [Finding("overlap", "Training rows", message)]


def overfitting(model: "Model") -> tuple[str, bool]:
    """A verdict from the history, and whether the kept weights suffer."""
    history = [entry for entry in model.history if entry.get("valid_loss") is not None]
    if not history:
        return "No rows were held out in training, so its curves cannot show overfitting.", False
    kept = min(history, key=lambda entry: abs(entry["epoch"] - model.record.epoch))
    best, last = min(history, key=lambda entry: entry["valid_loss"]), history[-1]

    def excess(entry: Mapping[str, Any]) -> float:
        return (entry["valid_loss"] - best["valid_loss"]) / (abs(best["valid_loss"]) or 1.0)

    name = "log_loss" if model.classes else "rmse"
    seen, unseen = kept.get(name), kept.get(f"valid_{name}")
    gap = ""
    if seen is not None and unseen is not None:
        title = metrics.NAMED[name].title
        gap = f" {title[0].upper()}{title[1:]} at the kept epoch is {formatting.figure(seen)}"
        gap += f" on training rows and {formatting.figure(unseen)} on validation rows."
    # An ensemble's curves come from one of its folds.
    rows = min(model.validation.rows, model.record.rows // FOLDS) if model.validation else math.inf
    if rows < _ROWS_TO_JUDGE:
        return (
            f"The curves come from too few validation rows to show overfitting.{gap}",
            False,
        )
    if excess(kept) > 0.05 + 2 / math.sqrt(rows) and kept["epoch"] > best["epoch"]:
        return (
            f"It overfits: the validation loss was lowest at epoch {best['epoch']:g}, and is {excess(kept):.0%} higher "
            f"at the kept epoch {kept['epoch']:g}.{gap}"
        ), True
    if excess(last) > 0.02 and last is not kept:
        return f"Overfitting set in after epoch {best['epoch']:g}, and the later weights were discarded.{gap}", False
    if seen is not None and unseen is not None and unseen > 1.25 * seen:
        return f"It fits training rows more closely than new ones, but the validation loss had not risen.{gap}", False
    return f"No sign of overfitting: the validation loss at the kept epoch is at or near its lowest.{gap}", False
