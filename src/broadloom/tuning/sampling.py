"""What Optuna decides: the next trial's options, and when a trial is too weak to finish."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from broadloom.errors import needs_extra
from broadloom.host.shared_settings import SharedSetting
from broadloom.tuning.spaces import Range, Space

with needs_extra("tune", "Tuning"):
    import optuna
    from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
    from optuna.trial import TrialState

_RANDOM_TRIALS, _UNPRUNED_TRIALS, _UNPRUNED_CHECKS, _DRAWS = 6, 3, 3, 50


@contextmanager
def _quiet_optuna() -> Iterator[None]:
    """Optuna would announce each study that it makes."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


_QUIET_OPTUNA = SharedSetting(_quiet_optuna)


def values(space: Space, point: Mapping[str, Any]) -> dict[str, Any]:
    """The options at a point, which has a number for each range and a position among each option's choices."""
    return {name: x if isinstance(each := space[name], Range) else each[x] for name, x in point.items()}


class Proposal:
    """The next trial. It follows from the earlier ones and the seed alone, so a resumed search goes the same way."""

    def __init__(self, space: Space, earlier: Sequence[Mapping[str, Any]], seed: int, sign: int) -> None:
        distributions = {name: _distribution(each) for name, each in space.items()}
        with _QUIET_OPTUNA:
            study = optuna.create_study(
                sampler=optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=(seed + len(earlier)) % 2**32),
                pruner=optuna.pruners.MedianPruner(_UNPRUNED_TRIALS, _UNPRUNED_CHECKS, n_min_trials=2),
            )
        for trial in earlier:
            made = optuna.trial.create_trial(
                state=TrialState.COMPLETE if trial["state"] == "complete" else TrialState.PRUNED,
                value=sign * trial["score"] if trial["state"] == "complete" else None,
                params=dict(trial["point"]),
                distributions={name: distributions[name] for name in trial["point"]},
                intermediate_values=dict(enumerate(trial["curve"])),
            )
            study.add_trial(made)
        # Training is repeatable, so a point is never worth a second trial.
        tried = [dict(trial["point"]) for trial in earlier]
        for draw in range(_DRAWS * (1 + len(earlier))):
            self._trial = study.ask(distributions)
            if self._trial.params not in tried:
                break
            if draw == 0:
                study.sampler = optuna.samplers.RandomSampler(seed=len(earlier))
        self.point: dict[str, Any] | None = None if self._trial.params in tried else self._trial.params
        """None once every choice has been tried."""

    def is_weak(self, curve: Sequence[float]) -> bool:
        """Whether the validation losses so far are worse than those of most finished trials at this check."""
        self._trial.report(curve[-1], len(curve) - 1)
        return bool(self._trial.should_prune())


def _distribution(given: Range | tuple[Any, ...]) -> Any:
    if not isinstance(given, Range):
        return CategoricalDistribution(list(range(len(given))))
    if isinstance(given.low, int):
        return IntDistribution(given.low, int(given.high), given.log)
    return FloatDistribution(given.low, given.high, given.log)
