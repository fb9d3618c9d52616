"""A search: trials within a budget, of which the best on the validation rows is kept."""

import hashlib
import math
import statistics
import time
from dataclasses import replace
from pathlib import Path
from typing import Any

from broadloom import metrics, tables
from broadloom.api.training import run_training
from broadloom.errors import BroadloomError, DivergedError, notice, progress
from broadloom.host import signals
from broadloom.model import Model, load
from broadloom.options import Options
from broadloom.runtime import user_code
from broadloom.training.fingerprint import OWN_CODE, run_fingerprint
from broadloom.tuning import spaces
from broadloom.tuning.sampling import Proposal
from broadloom.tuning.trials import Point, Trial, as_json_values, describe_options


class Search:
    """Runs trials one after another. Its checkpoint is one file: the best model so far, with the trials in its extras.

    Args:
        table: The training rows.
        options: Those that hold for every trial.
        space: The user's space, or None for the default one.
        metric: What to choose by, or None for the task's main metric.
        deadline: When to stop, by `time.time()`.
    """

    def __init__(self, table: tables.Table, options: Options, space: Any, metric: str | None, deadline: float) -> None:
        self._table = table
        self._metric = metric
        self._deadline = deadline
        self._space = spaces.default_space(options) if space is None else spaces.parse(space)
        self._starts_with_defaults = space is None
        """So that tuning the default space never ends worse than training does."""
        # A time limit would change a trial's schedule, and the spec would then train another model.
        self._options = replace(options, time_limit=None, checkpoint_dir=None)

        self._trials: list[Trial] = []
        self._best_model: Model | None = None
        self._best_index = 0

        self._checkpoint: Path | None = None
        self._fingerprint = ""
        """Of the data, the options and the space."""
        self._code_fingerprint = ""
        """Of the user's own code among those."""
        if options.checkpoint_dir is not None:
            self._open_checkpoint(Path(options.checkpoint_dir).expanduser())

    @property
    def best_options(self) -> Options:
        return self._options_at(self._trials[self._best_index]["point"])

    def run(self, most_trials: float) -> Model:
        """Search until there are so many trials, or time or the space runs out, and return the best model."""
        while len(self._trials) < most_trials and not _stop_signal() and self._has_time():
            proposal = Proposal(self._space, self._trials, self._options.seed, self._sign)
            if proposal.point is None:
                break
            uses_defaults = self._starts_with_defaults and not self._trials
            self._record(*self._train({} if uses_defaults else proposal.point, proposal))

        signal = _stop_signal()
        if self._best_model is None and signal:
            raise signals.exception_for(signal)
        if self._best_model is None:
            raise BroadloomError("Training diverged in every trial. Search lower learning rates.")
        return replace(self._with_trials(self._best_model), record=replace(self._best_model.record, signal=signal))

    def _has_time(self) -> bool:
        """Whether a typical trial would still end in time. Without a model yet, any time left is worth a try."""
        if not self._trials:
            return True
        if self._best_model is None:
            return time.time() <= self._deadline
        typical_seconds = statistics.median(trial["seconds"] for trial in self._trials)
        return time.time() + typical_seconds < self._deadline

    def _options_at(self, point: Point) -> Options:
        return replace(self._options, **spaces.values_at(self._space, point))

    @property
    def _sign(self) -> int:
        """What a score is multiplied by, so that lower is better."""
        return -1 if self._metric and metrics.NAMED[self._metric].higher_is_better else 1

    # One trial.

    def _train(self, point: Point, proposal: Proposal) -> tuple[Trial, Model | None]:
        """Train at a point, unless the trial is pruned or time runs out first. One that diverges has no model."""
        started = time.time()
        searched = as_json_values(spaces.values_at(self._space, point))
        trial = Trial(point=point, state="complete", score=None, options=searched, curve=[], seconds=0)

        def should_stop(entry: dict[str, Any]) -> bool:
            if entry.get("valid_loss") is not None:
                trial["curve"].append(entry["valid_loss"])
                if proposal.should_prune(trial["curve"]):
                    trial["state"] = "pruned"
            if time.time() > self._deadline:
                trial["state"] = "cut short"
            return trial["state"] != "complete"

        options = replace(self._options_at(point), callbacks=(*self._options.callbacks, should_stop))
        try:
            model = run_training(self._table, options, started).model
        except DivergedError:
            model = None
            trial["state"] = "diverged"
        if model and model.record.signal:
            trial["state"] = "cut short"
        trial["seconds"] = time.time() - started
        return trial, model

    def _record(self, trial: Trial, model: Model | None) -> None:
        """Score a trial, keep its model if that is the best so far, and save the checkpoint."""
        if model is not None:
            if model.record.signal and model.validation is None:  # it was stopped before it had a score
                return
            score = trial["score"] = self._score(model)
            if trial["state"] == "cut short":
                self._keep_as_last_resort(trial, model)
                return
            if trial["state"] == "complete" and self._beats_best(score):
                self._best_model = model
                self._best_index = len(self._trials)

        self._trials.append(trial)
        if self._options.progress:
            result = f"{self._metric} {trial['score']:.5g}" if trial["state"] == "complete" else trial["state"]
            progress(f"Trial {len(self._trials)}: {result}, with {describe_options(trial)}.")
        if self._checkpoint and self._best_model:
            self._with_trials(self._best_model).save(self._checkpoint)

    def _keep_as_last_resort(self, trial: Trial, model: Model) -> None:
        """An unfinished trial counts only if there is no other model. No checkpoint has it, so resuming repeats it."""
        if self._best_model is not None:
            return
        notice("The first trial was cut short, so the spec would train further than this model did.")
        self._best_model = model
        self._best_index = len(self._trials)
        self._trials.append(trial)
        self._checkpoint = None

    def _score(self, model: Model) -> float:
        if model.validation is None:
            raise BroadloomError("Tuning chooses on validation rows, and there are none. Give more rows, or `valid`.")
        self._metric = self._metric or model.predictor.task.main_metric
        scores = {name: score for name, score in model.validation.metrics.items() if math.isfinite(score)}
        if self._metric not in scores:
            raise BroadloomError(
                f"These validation rows have no {self._metric}. Choose a `metric` from {', '.join(scores)}."
            )
        return scores[self._metric]

    def _beats_best(self, score: float) -> bool:
        if self._best_model is None:
            return True
        best_score = self._trials[self._best_index]["score"]
        assert best_score is not None
        return self._sign * score < self._sign * best_score

    # The checkpoint.

    def _with_trials(self, model: Model) -> Model:
        search = {
            "metric": self._metric,
            "best": self._best_index,
            "trials": self._trials,
            "identity": self._fingerprint,
            "code": self._code_fingerprint,
        }
        return replace(model, extras={**model.extras, "tuning": search})

    def _open_checkpoint(self, folder: Path) -> None:
        """Make the folder, or resume the search that it holds."""
        run = run_fingerprint(self._table, self._table, replace(self._options, checkpoint_dir=str(folder)), "")
        self._code_fingerprint = run.pop(OWN_CODE, "") + user_code.fingerprint(self._space)
        description = user_code.stable_repr((run, self._space, self._metric))
        self._fingerprint = hashlib.sha256(description.encode()).hexdigest()
        try:
            folder.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BroadloomError(f"Cannot make the folder {folder}: {error.strerror}. Choose another.") from error
        self._checkpoint = folder / "tuning.blm"
        if self._checkpoint.exists():
            self._resume(load(self._checkpoint), folder)

    def _resume(self, best_model: Model, folder: Path) -> None:
        saved = best_model.extras.get("tuning", {})
        saved_code = saved.get("code", self._code_fingerprint)  # a file of format version 1 has none
        if saved.get("identity") != self._fingerprint or saved_code != self._code_fingerprint:
            raise BroadloomError(
                f"{folder} holds a search with other data, options or space. Choose another folder, or empty it."
            )
        self._best_model = best_model
        self._best_index = saved["best"]
        self._trials = list(saved["trials"])
        self._metric = saved["metric"]
        notice(f"Resuming after trial {len(self._trials)}.")


def _stop_signal() -> int | None:
    """The signal that asks the command line to make do with the trials so far, if one has come."""
    stop = signals.current_graceful_stop()
    return stop.received[0] if stop and stop.received else None
