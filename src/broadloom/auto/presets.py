"""The ways in which a member of the automatic ensemble may train, and how many are tried at each effort."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from broadloom.storage import stored

_USUAL_ROWS, _USUAL_BATCH = 20_000, 512
_GROWTH = 0.6
"""Steps grow with this power of the rows, so a larger table is passed over fewer times."""
_FEWEST_STEPS = 0.15
"""However small the table, a member takes this share of its usual steps."""
_LONG_RUN = 1000


@stored("Emphasis")
@dataclass(frozen=True)
class InputScales:
    """How loud some inputs start: the ramps, and the target statistics of categories and of crosses."""

    ramps: float
    categories: float
    crosses: float
    screened: bool = False
    """Among very many numbers, those that do not correlate with the target start almost silent."""


@stored("Recipe")
@dataclass(frozen=True)
class Preset:
    """As for a table of 20,000 rows, until it is `sized`."""

    name: str
    steps: int
    learning_rate: float
    decay: float
    scale_decay: float
    dropout: float
    emphasis: InputScales
    hidden: tuple[int, ...] = (64, 64)

    def sized(self, rows: int, batch: int, all_rows: int = 0) -> "Preset":
        """For a table with so many distinct rows. It takes at least one pass over `all_rows`, which counts copies."""
        growth = max((rows / _USUAL_ROWS) ** _GROWTH, _FEWEST_STEPS)
        steps = max(self.steps * growth * min(batch_for(rows), _USUAL_BATCH), all_rows or rows) / batch
        # Over a long run the same rates would only add noise, and forget the start.
        calm = math.sqrt(min(1, max(_LONG_RUN, self.steps) / steps))
        return self._slowed(math.ceil(steps), calm, calm**2)

    def lasting(self, steps: int) -> "Preset":
        """Spread over more steps, or squeezed into fewer, with about the same readiness to fit the rows."""
        share = min(1, self.steps / steps)
        return self._slowed(steps, share**0.75, share**0.5)

    def _slowed(self, steps: int, rate: float, decay: float) -> "Preset":
        return replace(
            self,
            steps=steps,
            learning_rate=self.learning_rate * rate,
            decay=self.decay * decay,
            scale_decay=self.scale_decay * decay,
        )


@stored("Round")
@dataclass(frozen=True)
class Round:
    """Recipes that are tried side by side, from the most cautious to the boldest."""

    recipes: tuple[Preset, ...]
    lead: float = 0.0
    """It takes place if the newest recipes so far beat the others by this share of the loss,"""
    gap: float = math.inf
    """or if the best one beat the very first by this share: the table then has little noise."""

    def is_due(self, older: Sequence[float], newest: Sequence[float]) -> bool:
        """By the losses of the recipes so far. Of the first round, only its boldest counts as newest."""
        old, new, first = min(older), min(newest), older[0]
        return old - new > self.lead * abs(old) or first - min(old, new) > self.gap * abs(first)


@stored("Effort")
@dataclass(frozen=True)
class Effort:
    rounds: tuple[Round, ...]
    members: int
    unvalidated: tuple[Preset, ...]
    """What trains where no rows can validate."""


# fmt: off
#                                      steps   rate  decay  scale  dropout
STRICT = Preset("strict",                180, 0.030, 0.070, 0.040, 0.40, InputScales(0.5, 0.35, 0.20, True))
CAREFUL = Preset("careful",              160, 0.050, 0.050, 0.025, 0.22, InputScales(0.7, 0.70, 0.22, True))
SHORT = Preset("short",                  170, 0.040, 0.033, 0.007, 0.02, InputScales(1.0, 0.70, 0.25))
MEDIUM = Preset("medium",                340, 0.036, 0.024, 0.004, 0.00, InputScales(1.0, 0.75, 0.60))
DAMPED = Preset("long and damped",       750, 0.026, 0.025, 0.004, 0.03, InputScales(1.0, 0.60, 0.25, True))
LONG = Preset("long",                    750, 0.031, 0.012, 0.004, 0.00, InputScales(1.0, 0.70, 0.25))
WIDE_DAMPED = Preset("wide and damped",  700, 0.035, 0.025, 0.002, 0.00, InputScales(0.4, 0.60, 0.05), (128, 128, 128))
WIDE = Preset("wide",                    700, 0.035, 0.014, 0.003, 0.00, InputScales(1.0, 0.70, 0.20), (128, 128, 128))
# fmt: on

_FIRST = Round((STRICT, CAREFUL, SHORT, MEDIUM))
_LONG, _WIDE, _UNVALIDATED = (DAMPED, LONG), (WIDE_DAMPED, WIDE), (CAREFUL, SHORT)
EFFORTS = {
    "fast": Effort((_FIRST,), 2, _UNVALIDATED),
    "normal": Effort((_FIRST, Round(_LONG, 0.01, 0.3), Round(_WIDE, 0.06, 0.4)), 6, _UNVALIDATED),
    "best": Effort((_FIRST, Round(_LONG, -0.01, 0.1), Round(_WIDE, -0.01, 0.3)), 16, _UNVALIDATED),
}


def affordable(picks: Sequence[Preset]) -> list[Preset]:
    """The members to train for a mixture. A wide one costs as much as three others, so it stands for three picks."""
    wide = Counter(preset for preset in picks if preset.name in (WIDE.name, WIDE_DAMPED.name))
    fewer = [preset for preset, count in wide.most_common() for _ in range(math.ceil(count / 3))]
    spare = fewer[: len(fewer) % 2]  # for the core that would be idle
    return [*fewer, *spare, *(preset for preset in picks if preset not in wide)]


def batch_for(rows: int) -> int:
    return int(np.clip(2 ** math.floor(math.log2(rows / 4)), 32, _USUAL_BATCH << (rows > 200_000)))
