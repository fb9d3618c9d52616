"""`train`: from the user's options to a learner, and from its networks to a model."""

from __future__ import annotations

import os
import time
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from broadloom import architectures
from broadloom.auto.architecture import Auto
from broadloom.errors import BroadloomError, check_choice
from broadloom.host import forks, garbage
from broadloom.model import Model, load
from broadloom.options import OPTIONS, Options
from broadloom.options.signatures import shows_options
from broadloom.spec import options_from
from broadloom.tables import Source

if TYPE_CHECKING:
    from broadloom.report.report import Report
    from broadloom.training.fit import TrainingResult
    from broadloom.training.learner import Learner


@shows_options(OPTIONS)
def train(
    data: Source, target: str | None = None, *, spec: str | os.PathLike[str] | None = None, **options: Any
) -> Model:
    """Train a model that predicts one column of a table from the others.

    Each option has the same name on the command line (`--time-limit`) and in a spec. None stands for its default. An
    option that does not apply to the chosen model is refused.

    Args:
        data: The training rows: a path, a glob or a list of paths; a pandas, Polars or Arrow frame; or a dict of
            columns.
        target: The column to predict. A spec or a warm start may name it instead.
        spec: A TOML file of options and feature columns. The options that are given here override it.
        **options: About fifty, such as `model`, `effort` and `time_limit`. `help(bl.train)` lists them all.

    Returns:
        The trained model. Its `validation` has its scores on rows that it did not train on.

    Raises:
        BroadloomError: If the table or an option is wrong. The message gives the cause and the remedy.

    Example:
        >>> rows = {"area": np.arange(20.0, 220.0), "price": np.arange(20.0, 220.0) * 2.5}
        >>> model = bl.train(rows, "price", model="linear", seed=1)
        >>> model.predict({"area": 100}).round(-1)
        array([250.])
    """
    checked = options_from({"target": target, "spec": spec, **options})
    return run_training(data, checked, time.time()).model


class TrainingRun(NamedTuple):
    """A model, and what its training knew that its file will not hold."""

    model: Model
    result: TrainingResult

    def report(self, memory_limit: int | None = None) -> Report:
        """A report on the rows that validated the model."""
        from broadloom.report.building import training_report

        model = self.model.using(memory_limit=memory_limit)
        return training_report(model, self.result.held_out_table, self.result.held_out)


def run_training(data: Source, options: Options, started: float) -> TrainingRun:
    """`train` for checked options. `started`, by `time.time()`, is when the time limit began to run."""
    forks.require("polars")
    forks.require("jax")
    with garbage.RARE_COLLECTIONS:
        return _fit_and_assemble(data, options, started)


def _fit_and_assemble(data: Source, options: Options, started: float) -> TrainingRun:
    # Training imports JAX, which `inspect` and `help(bl.train)` should not wait for.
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
        check_choice("`model`", model, [Auto.name, *architectures.NAMED])
        return Auto() if model == Auto.name else architectures.NAMED[model]()
    if isinstance(model, Auto | architectures.Architecture):
        return model
    is_bare_class = model is Auto or model in architectures.NAMED.values()  # bl.DNN in place of bl.DNN()
    is_own_network = isinstance(model, tuple) or (callable(model) and not is_bare_class)
    if is_own_network:
        return architectures.Custom.of(model)
    raise BroadloomError(f"`model` is {model!r:.60}. Give a name, or an object such as bl.DNN(hidden=[64, 32]).")


def _learner(options: Options) -> Learner:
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
