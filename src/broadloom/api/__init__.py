"""`train` and `inspect`."""

import time
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from broadloom import tables
from broadloom.host import forks
from broadloom.model import Model
from broadloom.options import Options
from broadloom.spec import options_from, request_of
from broadloom.training import intake

if TYPE_CHECKING:
    from broadloom.report.report import Report
    from broadloom.training.fit import Fitted

_INSPECTED_ROWS = 200_000


def train(data: tables.Source, target: str | None = None, **options: Any) -> Model:
    """Train a model that predicts the column `target`.

    `data` is a path, a glob, or a pandas, Polars or Arrow frame. The options are those of `broadloom train`,
    with underscores, and `spec` names a TOML file of them.
    """
    return train_with(data, options_from({"target": target, **options}), time.time())


def train_with(data: tables.Source, options: Options, started: float) -> Model:
    """`started`, by `time.time()`, is when the time limit began to run."""
    return Model.of(fit_with(data, options, started).model)


def fit_with(data: tables.Source, options: Options, started: float) -> "Fitted":
    """The model together with its validation rows, which a report on them needs."""
    forks.require("polars")
    forks.require("jax")
    from broadloom.profile.remembering import remember
    from broadloom.training.callbacks import resuming
    from broadloom.training.fit import fit
    from broadloom.training.tensorboard import event_log

    with ExitStack() as stack:
        logs = [] if options.log_dir is None else [stack.enter_context(event_log(options.log_dir))]
        options = replace(options, callbacks=(*logs, *options.callbacks))
        fitted = resuming(lambda: fit(data, options, started))
    return replace(fitted, model=remember(fitted.model, fitted.stats.sample, fitted.held_out))


def report_on_training(data: tables.Source, options: Options, fitted: "Fitted") -> "Report":
    """A report on the rows that validated a training run."""
    from broadloom.report.building import training_report
    from broadloom.report.report import Report

    model = fitted.model.using(memory_limit=options.memory_limit)
    table = intake.open_rows(data, options) if fitted.validated_on_own_rows else model.open(options.valid)
    return Report(**vars(training_report(model, table, fitted.held_out)))


def inspect(data: tables.Source, target: str | None = None, **options: Any) -> dict[str, Any]:
    """What `train` would make of a table: its `rows`, `target`, `task`, `classes` and `columns`, as plain values."""
    return inspect_with(data, options_from({"target": target, **options}))[1]


def inspect_with(data: tables.Source, options: Options) -> tuple[tables.Schema, dict[str, Any]]:
    table = intake.open_rows(data, options)
    sampled = not intake.fits_in_memory(table, options)
    schema, frame = tables.load(table.sample(_INSPECTED_ROWS, options.seed) if sampled else table, request_of(options))
    target = schema.target
    return schema, {
        "rows": frame.height,
        "sampled": sampled or options.sample is not None,
        "target": target and target.name,
        "task": target and target.task,
        "classes": list(target.classes) if target else [],
        "columns": tables.describe(schema, frame),
    }
