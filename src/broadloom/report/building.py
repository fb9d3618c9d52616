"""Putting a report together, and its opening sentences."""

import math
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from broadloom import formatting, tables
from broadloom.errors import check_count
from broadloom.explain import importance, partial_dependence, sample, weights
from broadloom.explain.sample import Rows
from broadloom.explain.structure import structure
from broadloom.report import curves, findings, scores
from broadloom.report.distributions import distributions
from broadloom.report.examples import examples as examples_of
from broadloom.report.findings import Finding
from broadloom.report.report import Report
from broadloom.tasks import HeldOut
from broadloom.training.rows.shards import ShardedTable

if TYPE_CHECKING:
    from broadloom.model import Model

EXAMPLES, _NEW_ROWS = 4, 20


def report(
    model: "Model",
    table: tables.Table,
    train: tables.Table | None = None,
    new: tables.Table | None = None,
    examples: int | None = None,
) -> Report:
    check_count("examples", examples := EXAMPLES if examples is None else examples, 0, 100)
    own = replace(sample.sample(model, table), origin=_name(table))
    found = findings.drift(model, own) + (findings.overlap(model, own, train) if train else [])
    checked = ["drift"] + ["overlap"] * bool(train)
    return _report(model, own, found, checked, sample.sample(model, new, _NEW_ROWS) if new else None, examples, False)


def training_report(model: "Model", table: ShardedTable, held_out: HeldOut | None) -> Report:
    """A report on the validation rows of a training run, which are among the rows of `table`."""
    if held_out:
        return _report(model, sample.validation(model, table, held_out), [], [], None, EXAMPLES, True)
    message = "No rows were held out, so these are the rows that the model learnt from. The scores flatter it."
    own = replace(sample.sample(model, table.table.quiet), origin=_name(table.table))
    return _report(model, own, [Finding("overlap", "Training rows", message)], ["overlap"], None, EXAMPLES, False)


def _name(table: tables.Table) -> str:
    """Without folders, which mean nothing to the page's readers."""
    return formatting.listed([Path(path).name for path in table.paths], 2) or "the given table"


def _report(
    model: "Model", own: Rows, found: list[Finding], checked: list[str], new: Rows | None, count: int, held_out: bool
) -> Report:
    labelled = own.labelled()
    scored = labelled.frame.height
    metrics, baseline_name, gain = scores.scores(model, own) if scored else ({}, "", 1)
    verdict, overfits = findings.overfitting(model)
    found = [*findings.leaking(model, labelled), *findings.entities(model), *found]
    if gain < 1:
        how = "worse" if gain else "not clearly better"
        message = f"On these rows the model is {how} than the baseline, which always answers {baseline_name}."
        found.append(Finding("baseline", "No clear gain", message))
    if overfits:
        found.append(Finding("overfitting", "Overfitting", verdict))
    checked = ["leak"] + checked + ["overfitting"] * bool(model.validation)
    by_column = importance.importance(model, own)
    made = Report(
        target=model.target.name,
        task=model.task,
        classes=model.classes,
        threshold=(model.threshold or 0.5) if model.task == "binary" else None,
        loss=model.predictor.task.loss.name,
        record=model.record,
        data=own.origin,
        rows=own.frame.height,
        total_rows=own.total,
        scored_rows=scored + own.of_unseen_classes().frame.height,
        held_out=held_out,
        summary=[],
        findings=found,
        checked=checked,
        columns=distributions(model, own),
        left_out=dict(model.schema.left_out),
        structure=structure(model),
        overfitting=verdict,
        scores=metrics,
        baseline_name=baseline_name,
        classification=curves.classification(model, labelled) if scored and model.classes else None,
        regression=curves.regression(model, labelled) if scored and not model.classes else None,
        slices=scores.slices(model, labelled) if scored else [],
        importance=by_column,
        dependence=partial_dependence.dependences(model, own, by_column),
        weights=weights.strongest(model, own.distinct),
        examples=examples_of(model, own, new, count),
        new_rows=new.total if new else 0,
    )
    if held_out and made.regression:  # the intervals were calibrated on these rows, so they cannot be tested on them
        made = replace(made, regression=replace(made.regression, coverage=None))
    return replace(made, summary=[_purpose(model), *_performance(model, made), *_drivers(by_column)])


def _purpose(model: "Model") -> str:
    target, classes = formatting.short(model.target.name, 80), [formatting.short(label) for label in model.classes]
    what = target
    if model.task == "binary":
        what = f"whether {target} is {classes[1]} rather than {classes[0]}"
    elif classes:
        what = f"{target}, one of {len(classes):,} classes: {formatting.listed(classes, 4)}"
    elif model.predictor.task.loss.name == "quantile":
        what = f"the {model.predictor.task.loss_arguments.parameter:g} quantile of {target}"
    learnt = f" and learnt from {formatting.count(model.record.rows, 'row')}" if model.record.rows else ""
    return (
        f"This model predicts {what}. It uses {formatting.count(len(model.schema.fields_by_column), 'column')}{learnt}."
    )


def _performance(model: "Model", made: Report) -> list[str]:
    where = f"{formatting.count(made.scored_rows or made.rows, 'row')} of {made.data}"
    where = formatting.count(made.scored_rows, "validation row") if made.held_out else where
    where = f"a random sample of {where} (out of {made.total_rows:,})" if made.total_rows > made.rows else where
    if not made.scores:
        return [f"There is no value of {formatting.short(made.target)} in {where}, so nothing here scores the model."]

    def told(name: str) -> tuple[str, str, str]:
        score = made.scores[name]
        value, low, high, baseline = (
            formatting.score(name, v) for v in (score.value, score.low, score.high, score.baseline)
        )
        return value, "" if math.isnan(score.low) else f" (95% confidence interval: {low} to {high})", baseline

    constant = np.array([model.predictor.task.baseline])
    if not model.classes:
        value, interval, baseline = told("mae")
        sentences = [
            f"On {where} it is off by {value} on average{interval}; always answering "
            f"{formatting.figure(constant.item())}, {made.baseline_name}, is off by {baseline}."
        ]
        if made.regression and made.regression.coverage is not None:
            sentences.append(
                f"Its 90% prediction intervals hold {formatting.percent(made.regression.coverage)} of them."
            )
        return sentences
    value, interval, baseline = told("accuracy")
    answer = formatting.short(model.predictor.task.predictions(constant, model.threshold)[0])
    sentences = [f"On {where} it is right for {value}{interval}; always answering {answer} is right for {baseline}."]
    if "auc" in made.scores and math.isfinite(auc := made.scores["auc"].value):
        positive = formatting.short(model.classes[1])
        sentences.append(
            f"It ranks a row that is {positive} above one that is not {formatting.percent(auc)} of the time (AUC); "
            "guessing gets 50%."
        )
    return sentences


def _drivers(importance: dict[str, float]) -> list[str]:
    largest = max(importance.values())
    names = [formatting.short(name) for name, move in importance.items() if move > 0.1 * largest][:3]
    return [f"Its predictions depend most on {formatting.listed(names)}."] if names and len(importance) > 1 else []
