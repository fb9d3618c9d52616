"""What Optuna decides: the next trial's options, and when a trial is too weak to finish."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from broadloom.errors import needs_extra
from broadloom.host.shared_settings import SharedSetting
from broadloom.tuning.spaces import Range, Space
from broadloom.tuning.trials import Point, Trial

with needs_extra("tune", "Tuning"):
    import optuna
    from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
    from optuna.trial import FrozenTrial, TrialState

_RANDOM_TRIALS = 6
"""Before the TPE sampler takes over. Optuna's 10 would be half of the default search."""
_UNPRUNED_TRIALS = 3
"""So many finish before any is pruned, since a median of fewer says little."""
_UNPRUNED_CHECKS = 3
"""A low learning rate starts slowly, so a trial's first validation losses do not count against it."""
_LEAST_RIVALS = 2
"""A trial is pruned only at a check that so many finished trials have reached."""
_DRAWS_PER_TRIAL = 50
"""For each earlier trial. If so many draws find no new point, the space is almost surely used up."""
_SEED_LIMIT = 2**32
"""Optuna's samplers take smaller seeds only."""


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


class Proposal:
    """The next trial. It follows from the earlier ones and the seed alone, so a resumed search goes the same way.

    Args:
        space: What to search.
        earlier: The trials so far.
        seed: The search's seed.
        sign: 1 if a lower score is better, and otherwise -1.

    Attributes:
        point: Where to train, or None once every point has been tried.
    """

    def __init__(self, space: Space, earlier: Sequence[Trial], seed: int, sign: int) -> None:
        distributions = {name: _distribution(values) for name, values in space.items()}
        study = _new_study((seed + len(earlier)) % _SEED_LIMIT)
        for trial in earlier:
            study.add_trial(_for_optuna(trial, distributions, sign))

        # Training is repeatable, so a point is never worth a second trial. TPE would keep proposing the same one.
        tried = [trial["point"] for trial in earlier]
        self._trial = study.ask(distributions)
        draws = 1
        if self._trial.params in tried:
            study.sampler = optuna.samplers.RandomSampler(seed=len(earlier))
        while self._trial.params in tried and draws < _DRAWS_PER_TRIAL * (1 + len(earlier)):
            self._trial = study.ask(distributions)
            draws += 1
        self.point: Point | None = None if self._trial.params in tried else self._trial.params

    def should_prune(self, curve: Sequence[float]) -> bool:
        """Whether the validation losses so far are worse than the median of the finished trials at this check."""
        self._trial.report(curve[-1], step=len(curve) - 1)
        return bool(self._trial.should_prune())


def _new_study(seed: int) -> optuna.Study:
    with _QUIET_OPTUNA:
        sampler = optuna.samplers.TPESampler(n_startup_trials=_RANDOM_TRIALS, seed=seed)
        pruner = optuna.pruners.MedianPruner(
            n_startup_trials=_UNPRUNED_TRIALS, n_warmup_steps=_UNPRUNED_CHECKS, n_min_trials=_LEAST_RIVALS
        )
        return optuna.create_study(sampler=sampler, pruner=pruner)


def _for_optuna(trial: Trial, distributions: Mapping[str, BaseDistribution], sign: int) -> FrozenTrial:
    """A trial that did not finish, for whatever reason, counts as pruned."""
    score = trial["score"] if trial["state"] == "complete" else None
    return optuna.trial.create_trial(
        state=TrialState.PRUNED if score is None else TrialState.COMPLETE,
        value=None if score is None else sign * score,
        params=dict(trial["point"]),
        distributions={name: distributions[name] for name in trial["point"]},
        intermediate_values=dict(enumerate(trial["curve"])),
    )


def _distribution(values: Range | tuple[Any, ...]) -> BaseDistribution:
    """Choices go by their positions, since Optuna takes only plain values."""
    if not isinstance(values, Range):
        return CategoricalDistribution(list(range(len(values))))
    if isinstance(values.low, int):
        return IntDistribution(values.low, int(values.high), log=values.log)
    return FloatDistribution(values.low, values.high, log=values.log)
