"""The ways in which a member of the automatic ensemble may train, and how many are tried at each effort."""

import math
from dataclasses import dataclass, replace

import numpy as np

_USUAL_ROWS, _USUAL_BATCH = 20_000, 512
_GROWTH = 0.6
"""Steps grow with this power of the rows, so a larger table is passed over fewer times."""
_FEWEST_STEPS = 0.15
"""However small the table, a member takes this share of its usual steps."""
_LONG_RUN = 1000


@dataclass(frozen=True)
class Recipe:
    """As for a table of 20,000 rows, until it is `sized`."""

    name: str
    steps: int
    learning_rate: float = 0.04
    decay: float = 0.015
    scale_decay: float = 0.004
    dropout: float = 0.0
    hidden: tuple[int, ...] = (64, 64)

    def sized(self, rows: int, batch: int) -> "Recipe":
        growth = max((rows / _USUAL_ROWS) ** _GROWTH, _FEWEST_STEPS) * _USUAL_BATCH / max(batch, batch_for(rows))
        if rows < _USUAL_BATCH * 4:
            growth *= batch_for(rows) / _USUAL_BATCH
        steps = max(self.steps * growth * max(1, batch_for(rows) / batch), rows / batch)
        # Over a long run the same rates would only add noise, and forget the start.
        calm = math.sqrt(min(1, max(_LONG_RUN, self.steps) / steps))
        return self._slowed(math.ceil(steps), calm, calm**2)

    def lasting(self, steps: int) -> "Recipe":
        """Spread over more steps, or squeezed into fewer, with about the same readiness to fit the rows."""
        share = min(1, self.steps / steps)
        return self._slowed(steps, share**0.75, share**0.5)

    def _slowed(self, steps: int, rate: float, decay: float) -> "Recipe":
        return replace(
            self,
            steps=steps,
            learning_rate=self.learning_rate * rate,
            decay=self.decay * decay,
            scale_decay=self.scale_decay * decay,
        )


@dataclass(frozen=True)
class Round:
    """Recipes that are tried side by side, if the last round's boldest led by this share of the loss."""

    recipes: tuple[Recipe, ...]
    lead: float = 0.0


@dataclass(frozen=True)
class Effort:
    rounds: tuple[Round, ...]
    members: int
    valid_rows: int
    """Each recipe is tried on as many folds as hold this many rows, up to `folds`."""
    folds: int


CAREFUL = Recipe("careful", 160, 0.016, scale_decay=0.008, dropout=0.2)
SHORT = Recipe("short", 160)
MEDIUM = Recipe("medium", 340)
LONG = Recipe("long", 800)
DAMPED = Recipe("long and damped", 800, 0.025, 0.025)
WIDE = Recipe("wide", 700, 0.04, 0.015, hidden=(128, 128, 128))
WIDE_DAMPED = Recipe("wide and damped", 700, 0.035, 0.03, hidden=(128, 128, 128))

_FIRST = Round((CAREFUL, SHORT, MEDIUM))
EFFORTS = {
    "fast": Effort((_FIRST,), 4, 1000, 2),
    "normal": Effort((_FIRST, Round((DAMPED, LONG), 0.01), Round((WIDE_DAMPED, WIDE), 0.05)), 6, 3000, 4),
    "best": Effort((_FIRST, Round((DAMPED, LONG), -1), Round((WIDE_DAMPED, WIDE), -0.02)), 16, 12_000, 8),
}


def batch_for(rows: int) -> int:
    return int(np.clip(2 ** math.floor(math.log2(rows / 4)), 32, _USUAL_BATCH << (rows > 200_000)))
