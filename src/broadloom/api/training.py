"""`train`: from the user's options to a learner, and from its networks to a model."""

import os
import time
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from broadloom import architectures, tables
from broadloom.auto.architecture import Auto
from broadloom.errors import BroadloomError, check_choice
from broadloom.host import forks
from broadloom.model import Model, load
from broadloom.options import Options
from broadloom.spec import options_from

if TYPE_CHECKING:
    from broadloom.report.report import Report
    from broadloom.training.fit import TrainingResult
    from broadloom.training.learner import Learner


def train(data: tables.Source, target: str | None = None, **options: Any) -> Model:
    """Train a model that predicts the column `target`.

    `data` is a path, a glob, or a pandas, Polars or Arrow frame. The options are those of `broadloom train`,
    with underscores, and `spec` names a TOML file of them.
    """
    return run_training(data, options_from({"target": target, **options}), time.time()).model


class TrainingRun(NamedTuple):
    """A model, and what its training knew that its file will not hold."""

    model: Model
    result: "TrainingResult"

    def report(self, memory_limit: int | None = None) -> "Report":
        """A report on the rows that validated the model."""
        from broadloom.report.building import training_report

        model = self.model.using(memory_limit=memory_limit)
        return training_report(model, self.result.held_out_table, self.result.held_out)


def run_training(data: tables.Source, options: Options, started: float) -> TrainingRun:
    """`train` for checked options. `started`, by `time.time()`, is when the time limit began to run."""
    forks.require("polars")
    forks.require("jax")
    from broadloom.model.assembly import assemble_model
    from broadloom.training.fit import fit
    from broadloom.training.tensorboard import event_log

    with ExitStack() as stack:
        if options.log_dir is not None:
            options = replace(options, callbacks=(stack.enter_context(event_log(options.log_dir)), *options.callbacks))
        learner = _learner(options)
        result = fit(data, learner, started)
    threshold = learner.options.threshold
    model = assemble_model(result.schema, result.predictor, result.info, result.stats, result.held_out, threshold)
    return TrainingRun(model, result)


def model_settings(model: Any) -> Auto | architectures.Architecture:
    """What the `model` option stands for."""
    if isinstance(model, str):
        check_choice("model", model, [Auto.name, *architectures.NAMED])
        return Auto() if model == Auto.name else architectures.NAMED[model]()
    if isinstance(model, Auto | architectures.Architecture):
        return model
    lacks_its_call = model is Auto or model in architectures.NAMED.values()
    if isinstance(model, tuple) or (callable(model) and not lacks_its_call):
        return architectures.Custom.of(model)
    raise BroadloomError(f"`model` is {model!r:.60}. Give a name, or an object such as bl.DNN(hidden=[64, 32]).")


def _learner(options: Options) -> "Learner":
    from broadloom.auto.learner import AutoLearner
    from broadloom.training.single_network import SingleNetworkLearner
    from broadloom.training.warm_start import WarmStartLearner

    if options.warm_start is not None:
        return WarmStartLearner(_earlier_model(options.warm_start), options)
    settings = architectures.with_model_options(model_settings(options.model), options)
    return AutoLearner(settings, options) if isinstance(settings, Auto) else SingleNetworkLearner(settings, options)


def _earlier_model(given: Any) -> Model:
    if isinstance(given, str | os.PathLike):
        return load(given)
    if not isinstance(given, Model):
        raise BroadloomError(f"`warm_start` is {given!r:.60}. Give a model, or the path of its file.")
    return given
