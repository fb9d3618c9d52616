"""Validation rows with outputs from networks that never trained on them."""

from dataclasses import dataclass

import numpy as np

from broadloom.columns.lookups import Encoded
from broadloom.columns.row_groups import RowGroups


@dataclass(frozen=True, eq=False)
class HeldOut:
    """What scores a model and calibrates it. Every array has one entry for each row."""

    features: Encoded
    """As the model's `Encoder` gives them."""
    outputs: np.ndarray
    labels: np.ndarray
    """In the target's units, or class indices."""
    weights: np.ndarray
    row_ids: np.ndarray
    """Which row of its table each one is."""
    copy_ids: np.ndarray
    """Equal for the copies of a row."""
    groups: RowGroups
