"""One network to train: what a learner asks of the loop, and what it gets back."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from broadloom.arrays import Params
from broadloom.columns import Blocks
from broadloom.optimizers.settings import AnyOptimizer
from broadloom.storage import stored
from broadloom.training.early_stopping import EarlyStopping

_FINAL_DECAY = 0.3
"""The plateau schedule falls to 0 over this last fraction of its epochs, in case early stopping never ends it."""

RATE_SHAPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "constant": np.ones_like,
    "cosine": lambda progress: (1 + np.cos(np.pi * progress)) / 2,
    "linear": lambda progress: 1 - progress,
    "plateau": lambda progress: np.minimum(1, (1 - progress) / _FINAL_DECAY),
}
"""The factor of the learning rate, for progress from 0 to 1."""


@stored("Course", shape="schedule", forgets_rare_ids="forget_rare")
@dataclass(frozen=True)
class Schedule:
    """How long a member trains and at which rates: for `steps` if given, else for `epochs`, unless it stops early."""

    epochs: float = 1
    steps: int | None = None
    shape: str = "cosine"
    """One of `RATE_SHAPES`."""
    warmup: float = 0.0
    """The fraction of training in which the rate rises from 0."""
    patience: int | None = None
    """Checks without improvement before a plateau schedule lowers the rate, or any other schedule stops."""
    check_every: int = 1
    """Epochs between checks, at which the member is scored. The end is always checked."""
    keeps_last: bool = False
    """Keep the weights and scores of the end, instead of the best."""
    shown: bool = True
    """Its checks reach the progress bar and the callbacks."""
    forgets_rare_ids: bool = False
    """Between epochs, shrink what rare ids have learnt, unless validation says that they are still of use."""
    least_steps: int = 0
    """Until this step, a member that follows another keeps its latest weights."""

    def rates(self, progress: np.ndarray) -> np.ndarray:
        """The factors of the learning rate, for progress from 0 to 1."""
        after_warmup = np.clip((progress - self.warmup) / (1 - self.warmup), 0, 1)
        rates = RATE_SHAPES[self.shape](after_warmup)
        return rates * np.minimum(1, progress / self.warmup) if self.warmup else rates


@dataclass(frozen=True)
class InitialWeights:
    """Where a member starts. What is not given is drawn at random."""

    params: Callable[[Blocks, np.random.Generator], Params] | None = None
    """Replaces the network's own `init`. It gets the inputs of some training rows."""
    lookup_tables: Mapping[str, np.ndarray] = field(default_factory=dict)
    """By name: (ids, dim) for a trained table. Every fixed table must be given, as (ids, folds + 1, dim)."""
    pretrained: bool = False
    """They come from an earlier model, whose unknown ids have already been trained."""


@dataclass(frozen=True)
class MemberSpec:
    """Members that train together share a compilation, so their specs may differ only in numbers."""

    schedule: Schedule
    optimizers: Mapping[str, AnyOptimizer]
    """For the parts "deep" and "wide". One for "embeddings", if given, replaces "deep" for the lookup tables."""
    start: InitialWeights = field(default_factory=InitialWeights)
    valid_fold: int | None = None
    """The fold that it validates on and never trains on."""
    seed: int = 0
    hyperparameters: Mapping[str, float] = field(default_factory=dict)
    """Passed to the network in training, as `Training.hyperparameters`."""
    follows: int | None = None
    """The index of the member whose validation decides this one's rates, best epoch and end."""
    trains_only_lookup_tables: bool = False


@stored("Result", lookup_tables="tables", page_steps="slab_steps", loss_and_weight="totals")
@dataclass
class MemberResult:
    """A member's progress, and its best weights so far."""

    params: Params = field(default_factory=dict)
    """Empty if it diverged before any good epoch."""
    lookup_tables: dict[str, np.ndarray] = field(default_factory=dict)
    """The trained ones, by name."""
    logits: np.ndarray | None = None
    """For its fold's `TrainingData.validation_rows`, from an epoch that those rows did not choose."""
    loss: float = math.inf
    """Of the kept weights on those rows, for encoded labels."""
    half_losses: tuple[float, float] = (math.inf, math.inf)
    """For each half of those rows, the least loss so far of the other half."""
    epoch: float = 0
    """Where the weights are from."""
    history: tuple[dict[str, Any], ...] = ()
    steps: int = 0
    page_steps: int = 0
    """Those of the steps that were taken in a page that is not finished."""
    diverged: bool = False
    done: bool = False
    early_stopping: EarlyStopping = field(default_factory=EarlyStopping)
    worsened: bool = False
    """Some check was worse than the best before it."""
    loss_and_weight: tuple[float, float] = (0.0, 0.0)
    """The sums over the training rows since the last check."""
