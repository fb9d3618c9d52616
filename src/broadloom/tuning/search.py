"""A search: trials within a budget, of which the best on the validation rows is kept."""

import hashlib
import math
import os
import re
import statistics
import time
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from broadloom import metrics, tables
from broadloom.api.training import run_training
from broadloom.errors import (
    BroadloomError,
    DivergedError,
    check_choice,
    check_count,
    each_notice_once,
    notice,
    progress,
)
from broadloom.host import forks, signals
from broadloom.model import Model, load
from broadloom.options import Options
from broadloom.options.input_files import files_read
from broadloom.runtime import user_code
from broadloom.spec import options_from
from broadloom.training.fingerprint import OWN_CODE, run_fingerprint
from broadloom.tuning import sampling, spaces, specs

_TRIALS = 20


def tune(
    data: tables.Source,
    target: str | None = None,
    *,
    trials: int | None = None,
    space: Any = None,
    metric: str | None = None,
    out: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Model:
    """Train models with different options, and return the best on the validation rows.

    The search ends after `trials` or `time_limit` seconds, or else after 20 trials. `space` gives each option's
    choices, or a range such as {"low": 1e-4, "high": 1e-2, "log": True}. With `checkpoint_dir`, it resumes. With
    `out`, the model is saved there, beside a spec that trains it again. The other options are those of `train`.
    """
    options = {"target": target, **options}
    if out is not None:
        check_outputs(out, data, space, options)
    best = find_best(data, trials, space, metric, options)
    if out is not None:
        best.save(out)
    return best.model


@dataclass(frozen=True)
class Best:
    """The model that a search chose, with the options that train it again."""

    model: Model
    options: Options
    spec: Any
    """The path of the spec that the search began with, if any."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model, and its spec beside it."""
        self.model.save(path)
        specs.write(specs.path_beside(path), self.options, self.spec)


def check_outputs(out: str | os.PathLike[str], data: tables.Source, space: Any, options: dict[str, Any]) -> None:
    """Refuse, before any work, a place for the model or its spec that cannot be written or is an input."""
    inputs = [*files_read(data, options_from(options), options.get("spec")), space]
    for path in (out, specs.path_beside(out)):
        tables.check_output(path, inputs)


def find_best(data: tables.Source, trials: int | None, space: Any, metric: str | None, options: dict[str, Any]) -> Best:
    """Run a search. The arguments are those of `tune`, with the target among the options."""
    started, given = time.time(), options_from(options)
    if trials is not None:
        check_count("trials", trials)
    if metric is not None:
        check_choice("metric", metric, metrics.NAMED)
    if given.split == "none":
        raise BroadloomError("Tuning chooses on validation rows, and split is 'none'. Drop that option.")
    if given.log_dir is not None:
        raise BroadloomError("log_dir would mix the curves of all trials. Drop it, and train from the tuned spec.")
    forks.require("polars")
    table = tables.open_table(
        data, names=given.names, skip_rows=given.skip_rows, encoding=given.encoding, sheet=given.sheet
    )
    search = _Search(table, given, space, metric, started + (given.time_limit or math.inf))
    with each_notice_once():
        model = search.run(trials or (math.inf if given.time_limit else _TRIALS))
    return Best(model, search.options_of(search.trials[search.best]["point"]), options.get("spec"))


class _Search:
    """Its checkpoint is one file: the best model so far, with the trials among its extras."""

    def __init__(self, table: tables.Table, options: Options, space: Any, metric: str | None, deadline: float) -> None:
        self.table, self.metric, self.deadline, self.own_space = table, metric, deadline, space is not None
        self.space = spaces.parse(space) if self.own_space else spaces.usual(options)
        # A time limit would bend a trial's schedule, and the spec would then train another model.
        self.options = replace(options, time_limit=None, checkpoint_dir=None)
        self.trials: list[dict[str, Any]] = []
        self.model: Model | None = None
        self.file: Path | None = None
        self.best = 0
        self.identity = self.code = ""
        """Fingerprints of the data and the options, and of the user's own code among those."""
        if options.checkpoint_dir is not None:
            self._resume(Path(options.checkpoint_dir).expanduser())

    def _resume(self, folder: Path) -> None:
        self.file, options = folder / "tuning.blm", replace(self.options, checkpoint_dir=str(folder))
        fixed = run_fingerprint(self.table, self.table, options, "")
        self.code = fixed.pop(OWN_CODE, "") + user_code.fingerprint(self.space)
        described = repr((fixed, self.space, self.metric))
        self.identity = hashlib.sha256(re.sub(r" at 0x[0-9a-f]+", "", described).encode()).hexdigest()
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BroadloomError(f"Cannot make the folder {folder}: {error.strerror}. Choose another.") from error
        if self.file.exists():
            self.model = load(self.file)
            saved = self.model.extras.get("tuning", {})
            if saved.get("identity") != self.identity or saved.get("code", self.code) != self.code:
                raise BroadloomError(
                    f"{folder} holds a search with other data, options or space. Choose another folder, or empty it."
                )
            self.trials, self.best, self.metric = [dict(t) for t in saved["trials"]], saved["best"], saved["metric"]
            notice(f"Resuming after trial {len(self.trials)}.")

    def options_of(self, point: dict[str, Any]) -> Options:
        return replace(self.options, **sampling.values(self.space, point))

    def run(self, most: float) -> Model:
        while len(self.trials) < most and not self.signal and (self.model is None or self._has_time()):
            proposal = sampling.Proposal(self.space, self.trials, self.options.seed, self._sign)
            if proposal.point is None:
                break
            # The usual space starts with the defaults, so that tuning never ends below them.
            self._try(proposal, proposal.point if self.trials or self.own_space else {})
            if self.model is None and time.time() > self.deadline:
                break
        if self.model is None and self.signal:
            raise signals.exception_for(self.signal)
        if self.model is None:
            raise BroadloomError("Training diverged in every trial. Search lower learning rates.")
        return replace(self._described(), record=replace(self.model.record, signal=self.signal))

    @property
    def signal(self) -> int | None:
        """The signal that asks the command line to make do with the trials so far."""
        stop = signals.current_graceful_stop()
        return stop.received[0] if stop and stop.received else None

    @property
    def _sign(self) -> int:
        return -1 if self.metric and metrics.NAMED[self.metric].higher_is_better else 1

    def _has_time(self) -> bool:
        usual = statistics.median(trial["seconds"] for trial in self.trials)
        return time.time() + usual < self.deadline

    def _try(self, proposal: sampling.Proposal, point: dict[str, Any]) -> None:
        options, started, curve = self.options_of(point), time.time(), []
        trial: dict[str, Any] = {"point": point, "state": "complete", "score": None}

        def watch(entry: dict[str, Any]) -> bool:
            if entry.get("valid_loss") is not None:
                curve.append(entry["valid_loss"])
                if proposal.is_weak(curve):
                    trial["state"] = "pruned"
            if time.time() > self.deadline:
                trial["state"] = "cut short"
            return bool(trial["state"] != "complete")

        try:
            model = run_training(self.table, replace(options, callbacks=(*options.callbacks, watch)), started).model
        except DivergedError:
            trial["state"] = "diverged"
        else:
            if model.record.signal and model.validation is None:
                return
            trial["score"] = self._score(model)
            if model.record.signal or trial["state"] == "cut short":
                # It is not recorded, so a resumed search repeats it.
                if self.model is None:
                    notice("The first trial was cut short, so the spec would train further than this model did.")
                    self.model, self.file = model, None
                    self.trials.append(trial | {"state": "cut short", "options": {}, "curve": curve, "seconds": 0})
                    self.best = len(self.trials) - 1
                return
            if trial["state"] == "complete" and (
                self.model is None or self._sign * (trial["score"] - self.trials[self.best]["score"]) < 0
            ):
                self.model, self.best = model, len(self.trials)
        shown = {name: _shown(value) for name, value in sampling.values(self.space, point).items()}
        self.trials.append(trial | {"options": shown, "curve": curve, "seconds": time.time() - started})
        if options.progress:
            result = f"{self.metric} {trial['score']:.5g}" if trial["state"] == "complete" else trial["state"]
            progress(f"Trial {len(self.trials)}: {result}, with {_listed(shown)}.")
        if self.file and self.model:
            self._described().save(self.file)

    def _score(self, model: Model) -> float:
        if model.validation is None:
            raise BroadloomError("Tuning chooses on validation rows, and there are none. Give more rows, or `valid`.")
        scores, self.metric = model.validation.metrics, self.metric or model.predictor.task.main_metric
        if not math.isfinite(scores.get(self.metric, math.nan)):
            defined = ", ".join(name for name, score in scores.items() if math.isfinite(score))
            raise BroadloomError(f"These validation rows have no {self.metric}. Choose a metric from {defined}.")
        return scores[self.metric]

    def _described(self) -> Model:
        assert self.model is not None
        about = {"metric": self.metric, "best": self.best, "trials": self.trials, "identity": self.identity}
        about["code"] = self.code
        return replace(self.model, extras={**self.model.extras, "tuning": about})


def summary(model: Model) -> str:
    """A sentence on the search that a model came from."""
    about = model.extras["tuning"]
    best, pruned = about["trials"][about["best"]], sum(trial["state"] == "pruned" for trial in about["trials"])
    return (
        f"The best of {len(about['trials'])} trials ({pruned} pruned) is trial {about['best'] + 1}, with "
        f"{_listed(best['options'])}. Its validation scores chose it, so they are optimistic."
    )


def _shown(value: Any) -> Any:
    return (
        value if isinstance(value, str | int | float | tuple) and not hasattr(value, "_fields") else repr(value)[:200]
    )


def _listed(options: dict[str, Any]) -> str:
    def word(value: Any) -> str:
        return (
            "-".join(map(str, value)) if isinstance(value, tuple) else f"{value:.3g}" if type(value) is float else value
        )

    return ", ".join(f"{name} {word(value)}" for name, value in options.items()) or "the defaults"
