"""The time limit: when training must end, whether that cut it short, and the refusal of a limit that is too tight."""

import math
import time
from dataclasses import dataclass

from broadloom.errors import BroadloomError

_TIME_FOR_TRAINING = 0.94
"""The share of a time limit; the rest is for the last validation and for saving."""
_SECONDS_PER_COLUMN = 0.0007
"""As measured on two cores, for the profile, the search for leaks and the file."""
_GRACE_SECONDS = 1.0
"""A refusal would come no sooner than a quick model, until reading has overrun by this much."""
_BARELY_TRAINED, _USEFUL_GAIN = 0.25, 0.2
"""A network that had under this share of a sound training, or had not all and saves under this share, is refused."""
_MARGIN = 1.5
"""Estimates are rough, and a limit that a refusal recommends should be enough."""


@dataclass
class TimeLimit:
    """All times are by `time.time()`."""

    started: float
    seconds: float | None = None
    columns: int = 0
    """Of the table. Profiling and saving each one takes time after training."""
    lacking: float = 0.0
    """About how many more seconds the shortest sound training would have taken."""
    cut: float | None = None
    """If the clock stopped the model's network before that, the share of that training that it had."""

    @property
    def deadline(self) -> float:
        if not self.seconds:
            return math.inf
        return self.started + _TIME_FOR_TRAINING * self.seconds - _SECONDS_PER_COLUMN * self.columns

    @property
    def left(self) -> float:
        return self.deadline - time.time()

    def check_reading(self) -> None:
        """Between the batches of a table: refuse if reading alone has used up the time."""
        if self.left < -_GRACE_SECONDS:
            raise self._refusal("to read this table", _MARGIN * (time.time() - self.started), "at least")

    def check_model(self, gain: float) -> None:
        """Refuse a model that the clock has left useless. `gain` is the share of the baseline's error that it saves."""
        is_unfinished = self.cut is not None and (self.cut < _BARELY_TRAINED or gain < _USEFUL_GAIN)
        if is_unfinished or (self.lacking and gain <= 0):
            needed = _MARGIN * (time.time() - self.started + self.lacking)
            raise self._refusal("for a useful model of this table", needed, "about")

    def _refusal(self, purpose: str, needed: float, roughly: str) -> BroadloomError:
        return BroadloomError(
            f"The time limit of {self.seconds:g} s is too short {purpose}, which needs {roughly} "
            f"{math.ceil(needed):,} s. Raise time_limit, or train on fewer rows with `sample`."
        )
