"""The default model: an ensemble of small networks whose features and training are chosen for each table."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Self

from broadloom.auto import features
from broadloom.auto.network import PiecewiseLinearNetwork
from broadloom.columns import DatasetStats
from broadloom.errors import BroadloomError, check_choice, check_count, check_number
from broadloom.host.threads import one_blas_thread
from broadloom.models.base import Architecture, Design
from broadloom.nn.activations import ACTIVATIONS
from broadloom.objective import Objective
from broadloom.options import Options

__all__ = ["Auto", "PiecewiseLinearNetwork"]

_CROSSES = {"fast": 8, "normal": 10, "best": 16}
_VALIDATION = {"fast": (600, 2), "normal": (3000, 4), "best": (8000, 4)}
"""Each recipe is tried on as many folds as hold this many rows, up to this many folds."""
_SEARCH_SECONDS = 3.0
"""With less time left, the search for crosses would take it from the networks."""


@dataclass(frozen=True)
class Auto(Architecture):
    """`effort` is "fast", "normal" or "best". Without `hidden` and `dropout`, validation chooses them."""

    _: KW_ONLY
    effort: str = "normal"
    hidden: Sequence[int] | None = None
    activation: str = "relu"
    dropout: float | None = None
    hurried: bool = field(default=False, repr=False)
    """A time limit leaves no room to search for crosses."""
    name = "auto"
    bagged = True

    def __post_init__(self) -> None:
        check_choice("effort", self.effort, _CROSSES)
        check_choice("activation", self.activation, ACTIVATIONS)
        if self.dropout is not None:
            check_number("dropout", self.dropout, zero=True, below=1)
        if self.hidden is not None and (not isinstance(self.hidden, Sequence) or not self.hidden):
            raise BroadloomError(f"hidden is {self.hidden!r}. Give a list of layer sizes, such as [64, 32].")
        for units in self.hidden or ():
            check_count("hidden", units, 1, 100_000)

    def validating_folds(self, rows: int, folds: int, options: Options) -> int:
        wanted_rows, most = _VALIDATION[self.effort]
        most = min(most, max(1, folds // 2))  # the other folds are for finding crosses
        return 1 if options.epochs else min(math.ceil(wanted_rows * folds / rows), most)

    def within(self, seconds: float) -> Self:
        return replace(self, hurried=seconds < _SEARCH_SECONDS)

    def design(self, stats: DatasetStats, objective: Objective) -> Design:
        with one_blas_thread():
            chosen = features.choose(stats, objective, 0 if self.hurried else _CROSSES[self.effort])
        hidden = tuple(self.hidden or PiecewiseLinearNetwork.hidden)
        return Design(PiecewiseLinearNetwork(chosen.ramps, hidden, self.activation, chosen.multiplies), chosen.columns)
