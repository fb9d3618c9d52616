"""The time limit: when training must end, whether that cut it short, and the refusal of a limit that is too tight.

All times are by `time.time()`, which a cluster's workers can read too.
"""

import math
import time
from dataclasses import dataclass

from broadloom.errors import BroadloomError

_FRACTION_FOR_TRAINING = 0.94
"""The rest of a time limit is for the last validation and for saving."""
_SECONDS_PER_COLUMN = 0.0007
"""As measured on two cores, for the profile, the search for leaks and the file."""
_GRACE_SECONDS = 1.0
"""A refusal would come no sooner than a quick model, until reading has overrun by this much."""
_BARELY_TRAINED = 0.25
"""A network that had under this fraction of a sound training is refused."""
_USEFUL_GAIN = 0.2
"""One that had more, but not all, must take this fraction off the baseline's error."""
_MARGIN = 1.5
"""Estimates are rough, and a limit that a refusal recommends should be enough."""


@dataclass(frozen=True)
class Clock:
    """The time that one run of the loop may take."""

    start: float
    deadline: float = math.inf

    def progress(self) -> float:
        """The fraction of it that has passed."""
        return (time.time() - self.start) / max(self.deadline - self.start, 1e-9)


@dataclass
class TimeLimit:
    started: float
    seconds: float | None = None
    columns: int = 0
    """Of the table. Profiling and saving each one takes time after training."""
    seconds_lacking: float = 0.0
    """About how much longer the shortest sound training would have taken."""
    fraction_trained: float | None = None
    """If the clock stopped the model's network before a sound training: the fraction of one that it had."""

    @property
    def deadline(self) -> float:
        """When training must end."""
        if not self.seconds:
            return math.inf
        return self.started + _FRACTION_FOR_TRAINING * self.seconds - _SECONDS_PER_COLUMN * self.columns

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.time()

    @property
    def allows_a_repeat(self) -> bool:
        """Whether all that was done so far could be done again in time."""
        return self.seconds_left > (self.seconds or 0) / 2

    def check_reading(self) -> None:
        """Between the batches of a table: refuse if reading alone has used up the time."""
        if self.seconds_left < -_GRACE_SECONDS:
            raise self._refusal("to read this table", "at least", time.time() - self.started)

    def check_model(self, gain: float) -> None:
        """Refuse a model that the clock has left useless. `gain` is as `Validation` has it."""
        trained = self.fraction_trained
        is_unfinished = trained is not None and (trained < _BARELY_TRAINED or gain < _USEFUL_GAIN)
        if is_unfinished or (self.seconds_lacking and gain <= 0):
            needed = time.time() - self.started + self.seconds_lacking
            raise self._refusal("for a useful model of this table", "about", needed)

    def _refusal(self, purpose: str, roughly: str, needed: float) -> BroadloomError:
        return BroadloomError(
            f"The time limit of {self.seconds:g} s is too short {purpose}, which needs {roughly} "
            f"{math.ceil(_MARGIN * needed):,} s. Raise `time_limit`, or train on fewer rows with `sample`."
        )
