"""Shapley values of the table's own columns: how much each adds to a row's output.

The row is compared with *reference* rows. A coalition of columns is worth the mean output for the references after they
have been given the row's values in those columns, and a column's Shapley value is its mean gain on joining a coalition.

Few columns get exact values, from every coalition. More get an estimate from random permutations, in which the columns
join one at a time. Each permutation is also used in reverse (antithetic sampling: Mitchell et al., arXiv 2104.12199),
which makes the estimate exact for the effects of single columns and of pairs. Either way, the values add up to the
row's output less the references' mean.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from broadloom import tables
from broadloom.errors import BroadloomError, check_count
from broadloom.explain.explanation import Explanation
from broadloom.explain.incremental import IncrementalShapley
from broadloom.explain.mixtures import column_positions, explained_columns, mixtures
from broadloom.explain.sample import sample
from broadloom.host.threads import one_blas_thread, prediction_threads, prefetch_map
from broadloom.prediction.batches import open_rows, outputs_of_frames, predict_batches
from broadloom.profile.training_profile import REFERENCE_ROWS, reference_rows

if TYPE_CHECKING:
    from broadloom.model import Model

_MAX_EXACT_COLUMNS = 6
"""Their 64 coalitions cost about five times as much as a permutation and its reverse."""
_MAX_BACKGROUND_ROWS = 100
"""A larger background is sampled, since the time grows in proportion."""
_MAX_REPEATS = 10_000
"""The permutations are held in memory."""
_OUTPUTS_AT_ONCE = 1 << 20
"""Rows are explained a few at a time, so that their mixtures' outputs take about 8 MB."""
_INCREMENTAL_MIXTURES_AT_ONCE = 2048
"""The mixtures of one incremental step: few enough for their activations to stay in the processor's cache."""


class Explainer:
    """Explains rows with fixed references and permutations, so that no explanation depends on the rows beside it.

    The arguments are those of `Model.explain`.
    """

    def __init__(self, model: "Model", background: tables.Source = None, label: Any = None, repeats: int = 1) -> None:
        check_count("`repeats`", repeats, 1, _MAX_REPEATS)
        self._model = model
        self._task = model.predictor.task
        self._explained_output = self._task.explained_output(model.target, label)

        columns = explained_columns(model)
        self._columns = list(columns)
        self._positions = column_positions(columns)
        main_keys = [fields[0].key for fields in columns.values()]
        self._keys = list(dict.fromkeys([*main_keys, *self._positions]))  # in the order of `Explanation.cells`

        self._references = _references(model, background)[self._keys]
        self._reference_outputs = self._output_vectors(self._references)

        n_columns, n_references = len(columns), self._references.height
        self._join_steps: np.ndarray | None = None
        """(permutations, columns): the step at which each column joins. None if the values are exact."""
        self._incremental: IncrementalShapley | None = None
        sampling_is_cheaper = 2 * n_columns * repeats < 2**n_columns
        if n_columns > _MAX_EXACT_COLUMNS and sampling_is_cheaper:
            self._join_steps = _antithetic_permutations(n_columns, n_references, repeats)
            self._incremental = IncrementalShapley.of(
                model.predictor, self._references, self._positions, self._join_steps
            )
            self._mixtures_per_row = len(self._join_steps) * (n_columns + 1)
        else:
            self._mixtures_per_row = n_references * 2**n_columns

    def __call__(self, frame: pl.DataFrame) -> Explanation:
        """Explain typed rows."""
        frame = frame[self._keys]
        size = self._rows_at_once()
        pieces = (frame.slice(start, size) for start in range(0, frame.height, size))
        # Whole mixtures are predicted on all cores anyway.
        threads = prediction_threads() if self._incremental else 1
        with one_blas_thread():
            parts = list(prefetch_map(self._explain_piece, pieces, threads))
        return _concatenate(parts) if parts else self._explain_no_rows()

    def batches(self, table: tables.Table, keep: Sequence[str] = ()) -> Iterator[tuple[pl.DataFrame, Explanation]]:
        """Typed rows with their explanations, in order and in bounded memory. There is always a first batch."""
        is_empty = True
        for batch in predict_batches(self._model, table, keep=keep):
            for piece in batch.frame.iter_slices(max(1, _OUTPUTS_AT_ONCE // self._mixtures_per_row)):
                is_empty = False
                yield piece, self(piece)
        if is_empty:
            kept = [pl.Series(f"keep:{name}", dtype=pl.String) for name in keep]
            yield self._references.clear().hstack(kept), self._explain_no_rows()

    def frames(self, table: tables.Table, keep: Sequence[str] = ()) -> Iterator[pl.DataFrame]:
        """What `broadloom explain` writes: the kept columns, then those of `Explanation.to_frame`."""
        keep = list(dict.fromkeys(keep))
        for frame, explanation in self.batches(table, keep):
            explained = explanation.to_frame()
            clashing = [name for name in keep if name in explained.columns]
            if clashing:
                raise BroadloomError(f"Cannot keep {clashing[0]!r}: the output has a column of that name. Rename it.")
            yield pl.DataFrame([*(frame[f"keep:{name}"].alias(name) for name in keep), *explained])

    def _rows_at_once(self) -> int:
        rows = _OUTPUTS_AT_ONCE // self._mixtures_per_row
        if self._incremental is None:  # whole mixtures keep every output, and not just the explained one
            return max(1, rows // len(self._task.output_names))
        return max(1, min(rows, math.ceil(_INCREMENTAL_MIXTURES_AT_ONCE / self._incremental.n_permutations)))

    def _output_vectors(self, frame: pl.DataFrame) -> np.ndarray:
        """(rows, outputs), also for a number."""
        return self._model.predictor.outputs_of_frame(frame).reshape(frame.height, -1)

    def _explain_no_rows(self) -> Explanation:
        contributions = np.empty((0, len(self._columns)))
        classes = self._task.explained_classes(np.empty(0, np.intp))
        return Explanation(self._columns, contributions, np.empty(0), np.empty(0), classes, self._references.clear())

    def _explain_piece(self, piece: pl.DataFrame) -> Explanation:
        outputs = self._output_vectors(piece)
        if self._explained_output is None:
            explained = self._task.decisions(outputs)
        else:
            explained = np.full(piece.height, self._explained_output)
        prediction = outputs[np.arange(piece.height), explained]
        at_references = self._reference_outputs.T[explained]  # (rows, references)
        baseline = at_references.mean(axis=1)

        if len(self._columns) == 1:
            contributions = (prediction - baseline)[:, None]
        elif self._join_steps is None:
            worths = self._worths_of_all_coalitions(piece, explained)
            contributions = _exact_values(_with_both_ends(worths, at_references, prediction), len(self._columns))
        else:
            worths = self._worths_along_permutations(piece, explained, self._join_steps)
            contributions = _sampled_values(_with_both_ends(worths, at_references, prediction), self._join_steps)
        classes = self._task.explained_classes(explained)
        return Explanation(self._columns, contributions, baseline, prediction, classes, piece)

    def _worths_of_all_coalitions(self, piece: pl.DataFrame, explained: np.ndarray) -> np.ndarray:
        """(rows, references, coalitions), without the empty and the full coalition."""
        coalitions = _all_coalitions(len(self._columns))[:, 1:-1]
        return self._predict_mixtures(piece, explained, self._references.height, lambda _: coalitions)

    def _worths_along_permutations(
        self, piece: pl.DataFrame, explained: np.ndarray, join_steps: np.ndarray
    ) -> np.ndarray:
        """(rows, permutations, columns - 1): the output after each step but the last."""
        if self._incremental:
            return self._incremental(piece, explained)
        sizes = np.arange(1, len(self._columns))
        return self._predict_mixtures(piece, explained, len(join_steps), lambda run: join_steps[run, :, None] < sizes)

    def _predict_mixtures(
        self, piece: pl.DataFrame, explained: np.ndarray, runs: int, coalitions_of: Callable[[int], np.ndarray]
    ) -> np.ndarray:
        """Mix each row with the references, and predict the mixtures.

        Args:
            piece: Typed rows.
            explained: (rows,): the position of each row's explained output.
            runs: How often to take a reference. They are taken in turn.
            coalitions_of: For the number of a run, (columns, coalitions): whether a column has the row's value.

        Returns:
            The explained outputs (rows, runs, coalitions).
        """
        n_references = self._references.height
        source = pl.concat([self._references, piece])
        picks = (
            np.where(coalitions_of(run), n_references + row, run % n_references)
            for row in range(piece.height)
            for run in range(runs)
        )
        frames = mixtures(source, picks, self._positions)
        outputs = outputs_of_frames(self._model.predictor, frames, piece.height * self._mixtures_per_row)
        outputs = outputs.reshape(piece.height, runs, -1, len(self._task.output_names))
        return outputs[np.arange(piece.height), ..., explained]


def explain(model: "Model", table: tables.Table, background: tables.Source, label: Any, repeats: int) -> Explanation:
    """Explain all the rows of a table. The arguments are those of `Model.explain`."""
    explainer = Explainer(model, background, label, repeats)
    return _concatenate([explanation for _, explanation in explainer.batches(table)])


def _references(model: "Model", background: tables.Source) -> pl.DataFrame:
    if background is None:
        return reference_rows(model.schema, model.profile)
    return sample(model, open_rows(model, background), _MAX_BACKGROUND_ROWS).frame


def _antithetic_permutations(n_columns: int, n_references: int, repeats: int) -> np.ndarray:
    """(permutations, columns): the step, from 0, at which each column joins. The second half reverses the first."""
    # Few references get more permutations each, to be no noisier than the usual number.
    per_reference = repeats * math.ceil(REFERENCE_ROWS / n_references)
    in_order = np.tile(np.arange(n_columns), (per_reference * n_references, 1))
    join_steps = np.random.default_rng(0).permuted(in_order, axis=1)
    return np.concatenate([join_steps, n_columns - 1 - join_steps])


def _all_coalitions(n_columns: int) -> np.ndarray:
    """(columns, 2 ** columns): coalition `j` holds column `i` if bit `i` of `j` is set."""
    bits = (np.arange(2**n_columns) >> np.arange(n_columns)[:, None]) & 1
    return bits.astype(bool)


def _with_both_ends(worths: np.ndarray, at_references: np.ndarray, prediction: np.ndarray) -> np.ndarray:
    """Worths (rows, runs, coalitions) with the two that are known: the empty coalition first, and the full last."""
    rows, runs, _ = worths.shape
    of_empty = np.tile(at_references, runs // at_references.shape[1])[..., None]
    of_full = np.broadcast_to(prediction[:, None, None], (rows, runs, 1))
    return np.concatenate([of_empty, worths, of_full], axis=2)


def _exact_values(worths: np.ndarray, n_columns: int) -> np.ndarray:
    """Shapley values (rows, columns) from the worths (rows, references, coalitions) of `_all_coalitions`.

    That of column i is the sum of (v(S + i) - v(S)) / (n * C(n - 1, |S|)) over the coalitions S without i.
    """
    is_in = _all_coalitions(n_columns)
    n_others = is_in.sum(axis=0) - is_in.astype(np.intp)  # |S|, for each column and coalition
    weight_by_size = np.array([1 / (n_columns * math.comb(n_columns - 1, size)) for size in range(n_columns)])
    weights = weight_by_size[n_others]
    return worths.mean(axis=1) @ np.where(is_in, weights, -weights).T


def _sampled_values(worths: np.ndarray, join_steps: np.ndarray) -> np.ndarray:
    """Each column's mean gain on joining (rows, columns), from worths (rows, permutations, columns + 1)."""
    gains_by_step = np.diff(worths, axis=2)
    return np.take_along_axis(gains_by_step, join_steps[None], axis=2).mean(axis=1)


def _concatenate(parts: Sequence[Explanation]) -> Explanation:
    first = parts[0]
    return Explanation(
        columns=first.columns,
        contributions=np.concatenate([part.contributions for part in parts]),
        baseline=np.concatenate([part.baseline for part in parts]),
        prediction=np.concatenate([part.prediction for part in parts]),
        classes=None if first.classes is None else [label for part in parts for label in part.classes or ()],
        cells=pl.concat([part.cells for part in parts]),
    )
