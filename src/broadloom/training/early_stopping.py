"""Early stopping, and lowering the learning rate on a plateau."""

import math
from dataclasses import dataclass, replace

from broadloom.storage import stored

SOUND_STEPS = 400
"""After this many steps, a network for a small table is near its best. Patience lasts about as long."""
_LEAST_PATIENCE = 3
"""In epochs. A validation loss rises once or twice by chance."""
_LONG_EPOCH_STEPS = 5 * SOUND_STEPS
"""An epoch of this length that brings nothing is evidence enough."""
_RATE_DROP = 0.25
"""What each plateau multiplies the learning rate by."""
_MOST_PLATEAUS = 3
"""By then the rate is a sixteenth of the first, and a lower one would change little."""
_RELATIVE_GAIN = 5e-4
"""The fraction by which a loss must fall to count as an improvement."""
_ABSOLUTE_GAIN = 2e-5
"""It must also fall by this much, which ends a run whose loss keeps creeping towards 0."""


@stored("EarlyStopping")
@dataclass(frozen=True)
class EarlyStopping:
    """What one member's validation losses have shown so far."""

    best_loss: float = math.inf
    """At the last improvement that counted."""
    checks_without_gain: int = 0
    plateaus: int = 0
    """How often patience has run out."""

    def update(self, loss: float, patience: int) -> "EarlyStopping":
        """The state after one more validation loss. After the first plateau, patience is half as long."""
        if loss + max(_RELATIVE_GAIN * abs(loss), _ABSOLUTE_GAIN) < self.best_loss:
            return replace(self, best_loss=loss, checks_without_gain=0)
        allowed = math.ceil(patience / 2) if self.plateaus else patience
        if self.checks_without_gain + 1 < allowed:
            return replace(self, checks_without_gain=self.checks_without_gain + 1)
        return replace(self, checks_without_gain=0, plateaus=self.plateaus + 1)

    @property
    def rate_factor(self) -> float:
        return _RATE_DROP**self.plateaus

    def should_stop(self, lowers_rate_first: bool) -> bool:
        return self.plateaus >= (_MOST_PLATEAUS if lowers_rate_first else 1)


def default_patience(steps_per_epoch: int) -> int:
    """In epochs."""
    if steps_per_epoch > _LONG_EPOCH_STEPS:
        return 1
    return max(_LEAST_PATIENCE, SOUND_STEPS // steps_per_epoch)
