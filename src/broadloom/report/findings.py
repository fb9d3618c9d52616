"""Findings: what a reader must know before trusting the scores. `drift` and `overfitting` have their own modules."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from broadloom import formatting, tables
from broadloom.explain import sample
from broadloom.explain.sample import RowSample
from broadloom.profile.leaks import leak_remedy, leaks
from broadloom.report.scores import Comparison
from broadloom.tables import LABEL

if TYPE_CHECKING:
    from broadloom.model import Model

_OVERLAP_STANDARD_ERRORS = 4.0
"""Beyond chance. A false alarm would teach readers to ignore findings."""
_LEAST_OVERLAP = 0.005
"""A smaller fraction of training rows hardly changes a score."""


@dataclass(frozen=True)
class Finding:
    kind: Literal["leak", "entities", "drift", "overlap", "baseline", "overfitting"]
    title: str
    message: str
    columns: tuple[str, ...] = ()
    """Those that it is about."""


NOTHING_HELD_OUT = Finding(
    "overlap",
    "Training rows",
    "No rows were held out, so these are the rows that the model learnt from. The scores flatter it.",
)


def leaking(model: "Model", labelled: RowSample) -> list[Finding]:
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


def no_gain(comparison: Comparison, baseline_name: str) -> list[Finding]:
    """Whether the model fails to beat its baseline."""
    if comparison == "better":
        return []
    how = "worse" if comparison == "worse" else "not clearly better"
    message = f"On these rows the model is {how} than the baseline, which always predicts {baseline_name}."
    return [Finding("baseline", "No clear gain", message)]


def overlap(model: "Model", rows: RowSample, train: tables.Table) -> list[Finding]:
    """Whether more of these rows are training rows than chance explains.

    By chance, a fresh row has a copy among the training rows as often as a training row has one among the others.
    """
    with_labels = LABEL in rows.frame.columns and train.has(model.target.name)
    keys = [field.key for field in model.schema.fields]
    if with_labels:
        keys.append(LABEL)
    frames = sample.typed(model, train, with_labels, note_new_missing=False)
    hashes = [frame[keys].hash_rows().to_numpy() for frame in frames]
    training_hashes, copies = np.unique(np.concatenate([np.empty(0, np.uint64), *hashes]), return_counts=True)
    is_repeated = np.isin(rows.frame[keys].hash_rows().to_numpy(), training_hashes)

    n_rows = len(is_repeated)
    n_training_rows = max(1, copies.sum())
    repeated = is_repeated.mean()
    by_chance = copies[copies > 1].sum() / n_training_rows
    # Training rows are copies in pairs, so they count half. One more copy keeps the variance above 0.
    variance = (by_chance + 1 / n_training_rows) * (1 - by_chance) * (1 / n_rows + 2 / n_training_rows)
    least_excess = max(_LEAST_OVERLAP, _OVERLAP_STANDARD_ERRORS * math.sqrt(variance))
    if repeated - by_chance < least_excess or is_repeated.sum() < 2:
        return []
    message = (
        f"{is_repeated.sum():,} of these {n_rows:,} rows ({formatting.percent(repeated)}) are also in {train.origin}, "
        f"where chance explains {formatting.percent(by_chance)}. The scores flatter the model: test it on rows that it "
        "has not seen."
    )
    return [Finding("overlap", "Training rows", message)]
