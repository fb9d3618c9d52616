"""Permutation importance: how far the outputs move when one column is shuffled.

scikit-learn's `permutation_importance` measures the loss of score instead, and so needs labels.
"""

from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from broadloom.explain.mixtures import column_positions, explained_columns, mixtures
from broadloom.explain.sample import RowSample
from broadloom.prediction.batches import outputs_of_frames
from broadloom.profile.bins import Bins, some
from broadloom.tables import Field
from broadloom.tasks import Task
from broadloom.tasks.association import explained_variance

if TYPE_CHECKING:
    from broadloom.model import Model

MAX_COLUMNS = 100
"""Only so many columns are shuffled, since the time grows with the square of their number."""
_PREDICTIONS = 20_000
"""The budget for all columns together, within the next two bounds on the rows."""
_MIN_ROWS = 200
"""With fewer, the noise would reorder the columns."""
_MAX_ROWS = 1000
"""More would not change the order that a reader sees."""
_REPEATS_OF_FEW_ROWS = 8
"""The rows of a small sample are used again, each time with another row's values."""

_SCREENING_ROWS = 2000
"""Screening is rough, and looks at every column of a very wide table."""
_SCREENING_BINS = 8
"""Enough to see an effect that is not monotone."""
_SCREENING_OUTPUTS = 3
"""Of many classes, screening looks at those whose probabilities vary most."""


def importance(model: "Model", rows: RowSample) -> dict[str, float]:
    """By column, how far an output moves on average when it takes another row's value. The largest comes first.

    The distance is `Task.output_distances`: in the target's units, or the probability that changes class.
    """
    task = model.predictor.task
    columns = _screened_columns(model, rows)
    originals = _rows_to_shuffle(task, rows, len(columns))
    donors = np.random.default_rng(0).permutation(originals)

    # The fields of the columns that were screened out have one last position, which is never shuffled.
    positions = {field.key: len(columns) for field in model.schema.fields} | column_positions(columns)
    unshuffled = np.tile(originals, (len(columns) + 1, 1))

    def with_shuffled(position: int) -> np.ndarray:
        pick = unshuffled.copy()
        pick[position] = donors
        return pick

    picks = chain([unshuffled], map(with_shuffled, range(len(columns))))
    outputs = outputs_of_frames(model.predictor, mixtures(rows.frame, picks, positions))
    outputs = outputs.reshape(1 + len(columns), len(originals), *task.output_shape)
    distances = task.output_distances(outputs[1:], outputs[0]).mean(axis=1)
    by_column = dict(zip(columns, distances.tolist(), strict=True))
    return {name: by_column[name] for name in sorted(by_column, key=by_column.__getitem__, reverse=True)}


def _rows_to_shuffle(task: Task, rows: RowSample, n_columns: int) -> np.ndarray:
    """Positions in the sample, which repeat if it is small."""
    wanted = int(np.clip(_PREDICTIONS // n_columns, _MIN_ROWS, _MAX_ROWS))
    count = max(_MIN_ROWS, min(wanted, _REPEATS_OF_FEW_ROWS * rows.frame.height))
    return np.resize(rows.representatives(task, wanted), count)


def _screened_columns(model: "Model", rows: RowSample) -> dict[str, tuple[Field, ...]]:
    """All columns, or the `MAX_COLUMNS` that each explain most of the outputs' variance."""
    columns = explained_columns(model)
    if len(columns) <= MAX_COLUMNS:
        return columns
    chosen = some(rows.frame.height, _SCREENING_ROWS)
    frame = rows.frame[chosen]
    outputs = rows.outputs[chosen].reshape(len(chosen), -1)
    outputs = outputs[:, np.argsort(-outputs.var(axis=0))[:_SCREENING_OUTPUTS]]

    def strength(name: str) -> float:
        main = frame[columns[name][0].key]
        bins = Bins.of(main, _SCREENING_BINS)(main)
        return max(explained_variance(bins, output) for output in outputs.T)

    return {name: columns[name] for name in sorted(columns, key=strength, reverse=True)[:MAX_COLUMNS]}
