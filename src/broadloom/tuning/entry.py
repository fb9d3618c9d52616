"""`tune`: check the arguments, run the search, and save the best model with a spec that trains it again."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from broadloom import metrics, tables
from broadloom.errors import BroadloomError, check_choice, check_count, each_notice_once
from broadloom.host import forks
from broadloom.model import Model
from broadloom.options import OPTIONS, Options, Trait
from broadloom.options.signatures import shows_options
from broadloom.spec import files_read, options_from, write_spec
from broadloom.tables import Source
from broadloom.tuning.search import Search
from broadloom.tuning.trials import Trial, describe_options

_DEFAULT_TRIALS = 20
"""Six are drawn at random, which leaves the sampler enough to improve on them."""


@shows_options([name for name in OPTIONS if name != "log_dir"])
def tune(
    data: Source,
    target: str | None = None,
    *,
    trials: int | None = None,
    space: Mapping[str, Any] | str | os.PathLike[str] | None = None,
    metric: str | None = None,
    out: str | os.PathLike[str] | None = None,
    spec: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Model:
    """Train models with different options, and return the best on the validation rows.

    An option of `train` that is given holds for every trial. `time_limit` bounds the whole search, and with
    `checkpoint_dir` it resumes after the last finished trial. It needs the extra `broadloom[tune]`.

    Args:
        data: The training rows, from any source that `train` takes.
        target: The column to predict.
        trials: How many models to try. Default: 20, or as many as fit into `time_limit`.
        space: What to search, as a mapping or a TOML file. It gives each option a list of choices, or a range such as
            {"low": 1e-4, "high": 1e-2, "log": True}. Default: a few options that suit the model, unless they are given.
        metric: The validation metric to choose by, such as "auc" or "mae". Default: the one that suits the loss.
        out: Where to save the best model. A spec that trains it again goes beside it, as NAME.best.toml.
        spec: A TOML file of fixed options and feature columns. The options that are given here override it.
        **options: Those of `train`, except `log_dir`.

    Returns:
        The best model. Its `extras["tuning"]["trials"]` lists each trial's `options`, `state` and `score`.

    Example:
        >>> rows = {"x": np.arange(200.0), "y": np.arange(200.0) * 2.5}
        >>> space = {"learning_rate": [0.0001, 0.3]}
        >>> model = bl.tune(rows, "y", model="linear", epochs=5, space=space, progress=False)
        >>> model.record.options["learning_rate"]
        0.3
    """
    arguments = {"target": target, "spec": spec, **options}
    if out is not None:
        check_outputs(out, data, space, arguments)
    best = find_best(data, trials, space, metric, arguments)
    if out is not None:
        best.save(out)
    return best.model


@dataclass(frozen=True)
class BestTrial:
    """The model that a search chose, with the options that train it again."""

    model: Model
    options: Options
    source_spec: str | os.PathLike[str] | None
    """The spec that the search began with, if any."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, and its spec beside it."""
        self.model.save(path)
        heading = "The best options that `broadloom tune` found."
        write_spec(spec_beside(path), self.options, heading=heading, source=self.source_spec)

    def summary(self) -> str:
        """Two sentences on the search."""
        search = self.model.extras["tuning"]
        trials: list[Trial] = search["trials"]
        pruned = [trial for trial in trials if trial["state"] == "pruned"]
        return (
            f"The best of {len(trials)} trials ({len(pruned)} pruned) is trial {search['best'] + 1}, with "
            f"{describe_options(trials[search['best']])}. Its validation scores chose it, so they are optimistic."
        )


def spec_beside(model_path: str | os.PathLike[str]) -> Path:
    path = Path(model_path)
    return path.parent / f"{path.stem}.best.toml"


def check_outputs(out: str | os.PathLike[str], data: Source, space: Any, arguments: Mapping[str, Any]) -> None:
    """Refuse, before any work, a place for the model or its spec that cannot be written or is an input."""
    inputs = [*files_read(data, options_from(arguments), arguments.get("spec")), space]
    tables.check_output(out, inputs)
    tables.check_output(spec_beside(out), inputs)


def find_best(
    data: Source, trials: int | None, space: Any, metric: str | None, arguments: Mapping[str, Any]
) -> BestTrial:
    """Run a search. `arguments` has the target, the spec and the options; the others are as for `tune`."""
    started = time.time()
    options = options_from(arguments)
    _check_search(trials, metric, options)
    forks.require("polars")
    table = tables.open_table(data, **options.given(Trait.FILE_LAYOUT))

    if options.time_limit:
        deadline = started + options.time_limit
        most_trials = trials or math.inf
    else:
        deadline = math.inf
        most_trials = trials or _DEFAULT_TRIALS
    search = Search(table, options, space, metric, deadline)
    with each_notice_once():
        model = search.run(most_trials)
    return BestTrial(model, search.best_options, arguments.get("spec"))


def _check_search(trials: int | None, metric: str | None, options: Options) -> None:
    if trials is not None:
        check_count("`trials`", trials)
    if metric is not None:
        check_choice("`metric`", metric, metrics.NAMED)
    if options.split == "none":
        raise BroadloomError('Tuning chooses on validation rows, and `split="none"` leaves none. Drop that option.')
    if options.log_dir is not None:
        raise BroadloomError("`log_dir` would mix the curves of all trials. Drop it, and train from the tuned spec.")
