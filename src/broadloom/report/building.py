"""Putting a report together, and its opening sentences."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from broadloom import formatting, tables
from broadloom.errors import check_count
from broadloom.explain import importance, partial_dependence, sample, weights
from broadloom.explain.sample import RowSample
from broadloom.explain.structure import structure
from broadloom.report import findings
from broadloom.report.class_diagnostics import ManyClassDiagnostics, TwoClassDiagnostics
from broadloom.report.diagnostics import Diagnostics
from broadloom.report.distributions import distributions
from broadloom.report.drift import drift
from broadloom.report.examples import choose_examples
from broadloom.report.findings import Finding
from broadloom.report.overfitting import judge_overfitting
from broadloom.report.report import Report
from broadloom.report.residuals import ResidualDiagnostics
from broadloom.report.scores import score
from broadloom.report.slices import worst_slices
from broadloom.tasks import HeldOut
from broadloom.training.rows.shards import ShardedTable

if TYPE_CHECKING:
    from broadloom.model import Model

_SECTIONS: tuple[type[Diagnostics], ...] = (TwoClassDiagnostics, ManyClassDiagnostics, ResidualDiagnostics)
DIAGNOSTICS = {section.name: section for section in _SECTIONS}

_USUAL_EXAMPLES = 4
"""Of each kind: two lines of cards."""
_MOST_EXAMPLES = 100
"""Each costs its Shapley values."""
_NEW_ROWS = 20
"""More are a job for `Model.explain`."""
_NAMED_DRIVERS = 3
"""As many columns as a sentence can name."""
_LEAST_DRIVER = 0.1
"""A column with a smaller fraction of the largest importance is not worth naming."""


def report(
    model: "Model",
    table: tables.Table,
    train: tables.Table | None = None,
    new: tables.Table | None = None,
    examples: int | None = None,
) -> Report:
    """The work of `Model.report`, on tables that are open."""
    if examples is None:
        examples = _USUAL_EXAMPLES
    check_count("`examples`", examples, 0, _MOST_EXAMPLES)
    rows = _sample(model, table)
    checks = {"drift": drift(model, rows)}
    if train:
        checks["overlap"] = findings.overlap(model, rows, train)
    new_rows = sample.sample(model, new, _NEW_ROWS) if new else None
    return _build(model, rows, checks, new=new_rows, examples=examples)


def training_report(model: "Model", table: ShardedTable, held_out: HeldOut | None) -> Report:
    """A report on the validation rows of a training run, which are among the rows of `table`."""
    if held_out:
        return _build(model, sample.validation(model, table, held_out), checks={}, held_out=True)
    return _build(model, _sample(model, table.table.quiet), checks={"overlap": [findings.NOTHING_HELD_OUT]})


def _sample(model: "Model", table: tables.Table) -> RowSample:
    """Rows that are named after their files, without the folders, which mean nothing to the page's readers."""
    files = formatting.listed([Path(path).name for path in table.paths], 2)
    return replace(sample.sample(model, table), origin=files or "the given table")


def _build(
    model: "Model",
    rows: RowSample,
    checks: dict[str, list[Finding]],
    *,
    new: RowSample | None = None,
    examples: int = _USUAL_EXAMPLES,
    held_out: bool = False,
) -> Report:
    """`checks` has the findings that depend on where the rows come from, for each kind that was looked for."""
    task = model.predictor.task
    labelled = rows.labelled()
    overfitting = judge_overfitting(model)
    importances = importance.importance(model, rows)

    found = findings.leaking(model, labelled) + findings.entities(model)
    for of_one_kind in checks.values():
        found += of_one_kind
    checked = ["leak", *checks]

    estimates, diagnostics, slices = {}, [], []
    if labelled.frame.height:
        scores = score(model, rows)
        estimates = scores.estimates
        found += findings.no_gain(scores.comparison, task.baseline_name)
        diagnostics = [DIAGNOSTICS[name].of(model, labelled, held_out) for name in task.presentation.diagnostics]
        slices = worst_slices(model, labelled)

    if model.validation:
        checked.append("overfitting")
    if overfitting.is_harmful:
        found.append(Finding("overfitting", "Overfitting", overfitting.verdict))

    made = Report(
        target=task.target,
        task=task.name,
        classes=model.classes,
        threshold=task.threshold_in_use(model.threshold),
        loss=task.loss.name,
        record=model.record,
        data=rows.origin,
        rows=rows.frame.height,
        total_rows=rows.total,
        scored_rows=labelled.frame.height + rows.of_unseen_classes().frame.height,
        held_out=held_out,
        summary=[],
        findings=found,
        checked=checked,
        columns=distributions(model, rows),
        left_out=dict(model.schema.left_out),
        structure=structure(model),
        overfitting=overfitting.verdict,
        scores=estimates,
        baseline_name=task.baseline_name if estimates else "",
        diagnostics=diagnostics,
        slices=slices,
        importance=importances,
        dependence=partial_dependence.dependences(model, rows, importances),
        weights=weights.strongest(model, rows.distinct),
        examples=choose_examples(model, rows, new, examples),
        new_rows=new.total if new else 0,
        presentation=task.presentation,
    )
    return replace(made, summary=[_purpose(model), *_performance(made), *_drivers(importances)])


def _purpose(model: "Model") -> str:
    uses = formatting.count(len(model.schema.fields_by_column), "column")
    if model.record.rows:
        uses += f" and learnt from {formatting.count(model.record.rows, 'row')}"
    return f"This model predicts {model.predictor.task.presentation.subject}. It uses {uses}."


def _performance(made: Report) -> list[str]:
    if made.held_out:
        where = formatting.count(made.scored_rows, "validation row")
    else:
        where = f"{formatting.count(made.scored_rows or made.rows, 'row')} of {made.data}"
    if made.total_rows > made.rows:
        where = f"a random sample of {where} (out of {made.total_rows:,})"
    if not made.scores:
        return [f"There is no value of {formatting.short(made.target)} in {where}, so nothing here scores the model."]
    return made.presentation.performance(made, where)


def _drivers(importances: dict[str, float]) -> list[str]:
    least = _LEAST_DRIVER * max(importances.values())
    names = [formatting.short(name) for name, value in importances.items() if value > least]
    if not names or len(importances) == 1:
        return []
    return [f"Its predictions depend most on {formatting.listed(names[:_NAMED_DRIVERS])}."]
