"""A preset is one way to train a member, and a plan says which presets to try. Their values are in `config`.

A checkpoint holds its run's plan, so that a later release continues the run as it began.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from broadloom.storage import stored

EFFORT_NAMES = ("fast", "normal", "best")
DEFAULT_KIND = "piecewise-linear"
"""The kind of member of a preset that names no other."""


@stored("Emphasis", bins="ramps", screens_numbers="screened")
@dataclass(frozen=True)
class InputScales:
    """The factors by which some inputs are multiplied at the start. Smaller inputs are slower to be overfitted."""

    bins: float
    """For the piecewise-linear encodings of numbers."""
    categories: float
    """For the target encodings of categories."""
    crosses: float
    """For the target encodings that the cross search found."""
    screens_numbers: bool = False
    """Among very many numbers, those that do not correlate with the target start at almost 0."""


@stored("Recipe", weight_decay="decay", input_scales="emphasis")
@dataclass(frozen=True)
class Preset:
    """The hyperparameters of a member. They are for a table of the reference size, until `scaling` adapts them."""

    name: str
    """For people to read. Nothing depends on it."""
    steps: int
    learning_rate: float
    weight_decay: float
    """The fraction that a step at the full rate takes off the kernels."""
    scale_decay: float
    """The same for the learnt scales of the inputs."""
    dropout: float
    input_scales: InputScales
    hidden: tuple[int, ...] = (64, 64)
    seed_key: str = ""
    """Its members' seeds are derived from this, so changing it changes models."""
    kind: str = DEFAULT_KIND
    """What its members are: a key of `kinds.KINDS`."""
    relative_cost: int = 1
    """One of its members takes as long as this many usual ones, and so stands for as many picks in the ensemble."""


@stored("Round", presets="recipes", min_lead="lead", min_gain="gap")
@dataclass(frozen=True)
class Round:
    """Presets that are tried side by side, ordered from the most regularised to the least.

    The first round always takes place. A later one does if either of its thresholds is passed.
    """

    presets: tuple[Preset, ...]
    min_lead: float = 0.0
    """The newest presets so far must beat the older ones by this fraction of the loss. If negative, they may trail."""
    min_gain: float = math.inf
    """Or the best preset must beat the very first by this fraction. The table then has little noise."""

    def is_due(self, older: Sequence[float], newest: Sequence[float]) -> bool:
        """Whether it should take place, by the validation losses of the presets so far."""
        best_older = min(older)
        best_newest = min(newest)
        first = older[0]
        newest_leads = best_older - best_newest > self.min_lead * abs(best_older)
        has_little_noise = first - min(best_older, best_newest) > self.min_gain * abs(first)
        return newest_leads or has_little_noise


@stored("Effort", n_members="members")
@dataclass(frozen=True)
class SearchPlan:
    """What the search over presets may try, and how large an ensemble it builds."""

    rounds: tuple[Round, ...]
    n_members: int
    """How many are trained on all rows."""
    unvalidated: tuple[Preset, ...]
    """The presets to train where no rows can validate."""
