"""What a plan asks of the training loop, and what it gets back."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from broadloom.arrays import Params
from broadloom.columns import Blocks
from broadloom.optimizers.settings import OptaxOptimizer, Optimizer
from broadloom.storage import stored

SHAPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "constant": np.ones_like,
    "cosine": lambda progress: (1 + np.cos(np.pi * progress)) / 2,
    "linear": lambda progress: 1 - progress,
    "plateau": lambda progress: np.minimum(1, (1 - progress) / 0.3),  # and it drops whenever validation stalls
}


@stored("Course")
@dataclass(frozen=True)
class Course:
    """How one member trains: for `steps` if given, else for `epochs`, unless patience or time runs out first."""

    epochs: float = 1
    steps: int | None = None
    schedule: str = "cosine"
    warmup: float = 0.0
    """The share of training in which the rate rises from 0."""
    patience: int | None = None
    """Checks without improvement before a plateau schedule drops the rate, or any other schedule stops."""
    check_every: int = 1
    """Epochs between validations. The end is always validated."""
    keeps_last: bool = False
    """Keep the weights and scores of the end, instead of the best."""
    shown: bool = True
    """Its checks reach the progress bar and the callbacks."""
    forget_rare: bool = False
    """Between epochs, shrink what rare ids have learnt, unless validation says that they are still of use."""
    least_steps: int = 0
    """Until this step, a member that follows another keeps its latest weights."""

    def rates(self, progress: np.ndarray) -> np.ndarray:
        rates = SHAPES[self.schedule](np.clip((progress - self.warmup) / (1 - self.warmup), 0, 1))
        return rates * np.minimum(1, progress / self.warmup) if self.warmup else rates


@dataclass(frozen=True)
class Job:
    """One member to train. Jobs that run together share a compilation, so they differ only in numbers."""

    course: Course
    optimizers: Mapping[str, Optimizer | OptaxOptimizer]
    """For the parts `deep` and `wide`, with every setting given. `embeddings`, if there, replaces `deep` for tables."""
    valid: int | None = None
    """The fold that it validates on and never trains on."""
    seed: int = 0
    hyperparameters: Mapping[str, float] = field(default_factory=dict)
    """Passed to the network in training, as `Training.knobs`."""
    init: Callable[[Blocks, np.random.Generator], Params] | None = None
    """Replaces the network's own `init`."""
    tables: Mapping[str, np.ndarray] = field(default_factory=dict)
    """By group: tables to start from, (ids, dim); for every fixed group, (ids, folds + 1, dim)."""
    follows: int | None = None
    """The index of a job whose validation decides this one's schedule, best epoch and end."""
    trains_unknown: bool = True
    tables_only: bool = False
    """Leave the network's own parameters as they are."""


@stored("Result")
@dataclass
class Result:
    """A member's progress, and its best weights so far."""

    params: Params = field(default_factory=dict)
    tables: dict[str, np.ndarray] = field(default_factory=dict)
    """The trained tables, by group."""
    logits: np.ndarray | None = None
    """For the rows of `Session.validation(job.valid)`, from an epoch that they did not choose."""
    loss: float = math.inf
    """Of the kept weights on those rows, in the network's scale."""
    half_losses: tuple[float, float] = (math.inf, math.inf)
    """For each half of those rows, the least loss so far of the other half."""
    epoch: float = 0
    """Where the weights are from."""
    history: tuple[dict[str, Any], ...] = ()
    steps: int = 0
    slab_steps: int = 0
    """Those of the steps that were taken in a slab that is not finished."""
    diverged: bool = False
    done: bool = False
    mark: float = math.inf
    """The loss at the last improvement that counted, `stale` checks ago."""
    stale: int = 0
    drops: int = 0
    worsened: bool = False
    """Some check was worse than the best before it."""
    totals: tuple[float, float] = (0.0, 0.0)
    """Training loss and weight since the last check."""
