"""Adapting the batch size, and a preset's steps and rates, to the size of a table."""

import math
from dataclasses import replace

import numpy as np

from broadloom.auto.config import SCALING
from broadloom.auto.presets import Preset


def default_batch_size(distinct_rows: int) -> int:
    """A power of two."""
    largest = SCALING.large_table_batch if distinct_rows > SCALING.large_table_rows else SCALING.usual_batch
    power_of_two = 2 ** math.floor(math.log2(distinct_rows / SCALING.min_steps_per_epoch))
    return int(np.clip(power_of_two, SCALING.min_batch, largest))


def scaled_to_table(preset: Preset, distinct_rows: int, rows: int, batch_size: int) -> Preset:
    """The preset for a table of this size. It takes at least one pass over the `rows`, which include copies."""
    growth = max((distinct_rows / SCALING.reference_rows) ** SCALING.step_exponent, SCALING.min_step_fraction)
    rows_to_visit = preset.steps * growth * min(default_batch_size(distinct_rows), SCALING.usual_batch)
    steps = max(rows_to_visit, rows) / batch_size
    rate_factor = math.sqrt(min(1, max(SCALING.long_run_steps, preset.steps) / steps))
    return _with_steps(preset, math.ceil(steps), rate_factor, decay_factor=rate_factor**2)


def stretched(preset: Preset, steps: int) -> Preset:
    """The preset spread over more steps, with lower rates so that it fits the rows no closer, or cut to fewer."""
    ratio = min(1, preset.steps / steps)
    return _with_steps(preset, steps, ratio**SCALING.stretch_rate_exponent, ratio**SCALING.stretch_decay_exponent)


def _with_steps(preset: Preset, steps: int, rate_factor: float, decay_factor: float) -> Preset:
    return replace(
        preset,
        steps=steps,
        learning_rate=preset.learning_rate * rate_factor,
        weight_decay=preset.weight_decay * decay_factor,
        scale_decay=preset.scale_decay * decay_factor,
    )
