"""Why a row got its prediction: Shapley values of the table's own columns.

A coalition of columns is worth the mean answer for reference rows that have been given the row's values in those
columns. Few columns get exact values. More get a random order and its reverse for each reference row (Mitchell et
al., arXiv 2104.12199), which is exact for effects of single columns and of pairs. Either way they add up exactly.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from broadloom import formatting, tables
from broadloom.errors import BroadloomError, check_count, suggest
from broadloom.explain import sample
from broadloom.explain.incremental import IncrementalShapley
from broadloom.host.threads import one_blas_thread, prediction_threads, prefetch_map
from broadloom.prediction.batches import open_rows, predict_batches
from broadloom.profile import training_profile
from broadloom.profile.bins import movable

if TYPE_CHECKING:
    from broadloom.model import Model

_EXACT_COLUMNS = 6
_BACKGROUND_ROWS = 100
_ANSWERS_HELD, _WALKS_AT_ONCE = 1 << 20, 2048


@dataclass(frozen=True, eq=False)
class Explanation:
    """For each row, `baseline + contributions.sum(axis=1) == prediction`: a number, or the probability of a class."""

    columns: list[str]
    contributions: np.ndarray
    """(rows, columns)."""
    baseline: np.ndarray
    """The mean answer for the reference rows."""
    prediction: np.ndarray
    classes: list[Any] | None
    """The class whose probability each row's figures are about; None for regression."""
    cells: pl.DataFrame
    """The typed rows, by `kind:name`, with the main reading of each of `columns` first."""

    def to_frame(self) -> pl.DataFrame:
        """`prediction` (for classifiers `class` and `probability`), `baseline`, and each `contribution_<column>`."""
        first = [pl.Series("prediction", self.prediction)]
        if self.classes is not None:
            first = [pl.Series("class", self.classes), pl.Series("probability", self.prediction)]
        parts = map(pl.Series, (f"contribution_{name}" for name in self.columns), self.contributions.T)
        return pl.DataFrame([*first, pl.Series("baseline", self.baseline), *parts])

    def reasons(self, row: int, top: int = 5) -> list[tuple[str, float]]:
        """A row's `top` largest contributions as (`column = value`, amount), then the sum of the others."""
        amounts = self.contributions[row]
        order = np.argsort(-np.abs(amounts), kind="stable")
        order, rest = (order, order[:0]) if len(order) <= top + 1 else (order[:top], order[top:])
        found = []
        for i in order.tolist():
            column = self.cells.to_series(i)
            value = formatting.cell(column[row : row + 1].to_list()[0], column.name.partition(":")[0])
            found.append((f"{formatting.short(self.columns[i])} = {formatting.short(value)}", float(amounts[i])))
        return found + (
            [(formatting.count(len(rest), "other column"), float(amounts[rest].sum()))] if len(rest) else []
        )

    def text(self, top: int = 5, first: int = 1) -> str:
        """Each row's `top` largest contributions in lines for people, with the rows numbered from `first`."""
        lines = []
        for row, (prediction, baseline) in enumerate(zip(self.prediction, self.baseline, strict=True)):
            what = "prediction" if self.classes is None else f"probability of {formatting.short(self.classes[row])}"
            size = 1.0 if self.classes else max(abs(prediction), abs(baseline)) or 1.0
            digits = max(0, 3 - math.floor(math.log10(size)))
            lines.append(f"Row {first + row}: {what} {prediction:,.{digits}f}, baseline {baseline:,.{digits}f}")
            lines += [f"{amount:>+z14,.{digits}f}  {reason}" for reason, amount in self.reasons(row, top)]
        return "\n".join(lines)

    def __str__(self) -> str:
        return self.text()

    def __repr__(self) -> str:
        return f"<Explanation of {formatting.count(len(self.prediction), 'row')} by {len(self.columns)} columns>"


class Explainer:
    """Fixed reference rows and orders, so that a row's explanation does not depend on the rows beside it."""

    def __init__(self, model: "Model", background: tables.Source = None, label: Any = None, repeats: int = 1) -> None:
        check_count("repeats", repeats, 1, 10_000)
        self._model, self._class, self._fields = model, _class_of(model, label), movable(model)
        self._owners = {field.key: i for i, fields in enumerate(self._fields.values()) for field in fields}
        mains = [fields[0].key for fields in self._fields.values()]
        self._keys = list(dict.fromkeys([*mains, *self._owners]))
        given = (
            None if background is None else sample.sample(model, open_rows(model, background), _BACKGROUND_ROWS).frame
        )
        self._references = (training_profile.references(model) if given is None else given)[self._keys]
        self._at_references = sample.answers_of(model, self._references)
        width, count = len(self._fields), self._references.height
        self._exact = width <= _EXACT_COLUMNS or 2**width <= 2 * width * repeats
        if not self._exact:
            # Few references get more orders each, to be no noisier than the usual number.
            orders = repeats * count * math.ceil(training_profile.REFERENCES / count)
            turns = np.random.default_rng(0).permuted(np.tile(np.arange(width), (orders, 1)), axis=1)
            self._turns = np.concatenate([turns, width - 1 - turns])  # when each column joins, in each order
        self._walks = None if self._exact else IncrementalShapley.of(model, self._references, self._owners, self._turns)
        self.answers_per_row = count * 2**width if self._exact else len(self._turns) * (width + 1)

    def __call__(self, frame: pl.DataFrame) -> Explanation:
        """Explain typed rows."""
        model, frame = self._model, frame[self._keys]
        contributions, baseline = np.empty((frame.height, len(self._fields))), np.empty(frame.height)
        prediction, outputs = np.empty(frame.height), np.zeros(frame.height, np.intp)
        step = self._rows_at_once()

        def explain_from(start: int) -> None:
            piece, place = frame.slice(start, step), slice(start, start + step)
            answers = sample.answers_of(model, piece).reshape(piece.height, -1)
            if model.classes:
                outputs[place] = model.predictor.task.decisions(answers, None) if self._class is None else self._class
            at_references = self._at_references.reshape(self._references.height, -1).T[outputs[place]]
            prediction[place] = answers[np.arange(piece.height), outputs[place]]
            baseline[place] = at_references.mean(axis=1)
            contributions[place] = self._shapley(piece, outputs[place], at_references, prediction[place])

        with one_blas_thread():
            list(prefetch_map(explain_from, range(0, frame.height, step), prediction_threads() if self._walks else 1))
        classes = [model.classes[i] for i in outputs] if model.classes else None
        return Explanation(list(self._fields), contributions, baseline, prediction, classes, frame)

    def _rows_at_once(self) -> int:
        """Mixtures hold the answers of every class; walks only those of the explained one."""
        if self._walks is None:
            return max(1, _ANSWERS_HELD // (self.answers_per_row * max(1, len(self._model.classes))))
        return min(max(1, _ANSWERS_HELD // self.answers_per_row), math.ceil(_WALKS_AT_ONCE / len(self._turns)))

    def _shapley(self, piece: pl.DataFrame, outputs: np.ndarray, none: np.ndarray, every: np.ndarray) -> np.ndarray:
        """`none` (rows, references) and `every` (rows,) are the answers with none and with all of a row's values."""
        width, references = len(self._fields), none.shape[1]
        if width == 1:
            return (every - none.mean(axis=1))[:, None]
        if self._exact:
            members = (np.arange(2**width) >> np.arange(width)[:, None] & 1).astype(bool)  # (columns, coalitions)
            between = self._mixed(piece, outputs, lambda _: members[:, 1:-1], references)
        elif self._walks:
            between = self._walks(piece, outputs)
        else:
            between = self._mixed(piece, outputs, lambda i: self._turns[i, :, None] < range(1, width), len(self._turns))
        none = np.tile(none, between.shape[1] // references)
        worth = np.concatenate([none[..., None], between, np.broadcast_to(every[:, None, None], (*none.shape, 1))], 2)
        if not self._exact:
            return np.take_along_axis(np.diff(worth, axis=2), self._turns[None], axis=2).mean(axis=1)
        others = members.sum(axis=0) - members
        shares = np.array([1 / (width * math.comb(width - 1, size)) for size in range(width)])[others]
        return worth.mean(axis=1) @ np.where(members, shares, -shares).T

    def _mixed(self, piece: pl.DataFrame, outputs: np.ndarray, own: Callable[[int], Any], times: int) -> np.ndarray:
        """Answers (rows, times, mixtures). `own(i)` marks the row's own cells in the i-th: (columns, mixtures)."""
        references, places = self._references.height, range(piece.height)
        picks = (np.where(own(i), references + r, i % references) for r in places for i in range(times))
        frames = sample.mixed(pl.concat([self._references, piece]), picks, self._owners)
        answers = sample.answer_each(self._model, frames, piece.height * self.answers_per_row)
        return answers.reshape(piece.height, times, -1, max(1, len(self._model.classes)))[places, ..., outputs]

    def batches(self, table: tables.Table, keep: Sequence[str] = ()) -> Iterator[tuple[pl.DataFrame, Explanation]]:
        """Typed rows with their explanations, in order and in bounded memory. There is always a first batch."""
        empty = True
        for frame, _ in predict_batches(self._model, table, keep=keep):
            for piece in frame.iter_slices(max(1, _ANSWERS_HELD // self.answers_per_row)):
                empty = False
                yield piece, self(piece)
        if empty:
            none = self._references.clear()
            yield none.hstack([pl.Series(f"keep:{name}", dtype=pl.String) for name in keep]), self(none)

    def frames(self, table: tables.Table, keep: Sequence[str] = ()) -> Iterator[pl.DataFrame]:
        """What `broadloom explain` writes: the kept columns, then those of `Explanation.to_frame`."""
        for frame, explanation in self.batches(table, keep := list(dict.fromkeys(keep))):
            own = explanation.to_frame()
            for name in set(keep) & set(own.columns):
                raise BroadloomError(f"Cannot keep {name!r}: the output has a column of that name. Rename it.")
            yield pl.DataFrame([*(frame[f"keep:{name}"].alias(name) for name in keep), *own])


def explain(model: "Model", table: tables.Table, **settings: Any) -> Explanation:
    parts = [explanation for _, explanation in Explainer(model, **settings).batches(table)]
    names = ("contributions", "baseline", "prediction")
    contributions, baseline, prediction = (np.concatenate([getattr(part, name) for part in parts]) for name in names)
    classes = [label for part in parts for label in part.classes or ()] if model.classes else None
    cells = pl.concat([part.cells for part in parts])
    return Explanation(parts[0].columns, contributions, baseline, prediction, classes, cells)


def _class_of(model: "Model", label: Any) -> int | None:
    """The position of the class to explain; None for each row's likeliest one."""
    if label is None:
        return 1 if model.task == "binary" else None
    if not model.classes:
        raise BroadloomError(f"label names a class, but {model.target.name!r} is a number to predict. Drop it.")
    for spell in (str, lambda name: str(name).lower()):
        for names in (model.classes, model.target.labels):
            if spell(label) in (known := [spell(name) for name in names]):
                return known.index(spell(label))
    raise BroadloomError(f"{label!r} is no class of {model.target.name!r}. {suggest(label, map(str, model.classes))}")
