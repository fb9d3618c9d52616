"""Encoded rows as one int32 matrix, so that shuffling, caching and sending them is one copy."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from broadloom.arrays import Array
from broadloom.columns import Encoder, FrameInputs, Summary
from broadloom.columns.combined import Weighted
from broadloom.columns.groups import Encoded
from broadloom.columns.inputs import bounded_slices
from broadloom.objective import Objective
from broadloom.tables import LABEL, WEIGHT

FOLD = "fold"
LABEL_AT, WEIGHT_AT, FOLD_AT = 0, 1, 2
_ALWAYS_WHOLE = 64


@dataclass(frozen=True)
class RowLayout:
    """The name, width and type of each array in a row. Floats are stored by their bits."""

    parts: tuple[tuple[str, int, str], ...]

    @classmethod
    def of(cls, encoder: Encoder, *summaries: Summary) -> "RowLayout":
        """A layout for these rows. A bag has room for its longest cell, unless a few cells are far the longest."""
        sample = summaries[0].sample
        example = encoder.encode(FrameInputs(sample.head(1)))
        widths = {name: array.shape[1] for name, array in example.items()}
        for name, column in (bag for group in encoder.groups.values() for bag in group.bags.items()):
            longest = max(map(column.source.longest, summaries))
            if longest > _ALWAYS_WHOLE:
                lists = [
                    sample[cell.key].list.len().to_numpy()
                    for cell in column.source.cells()
                    if cell.kind in ("list", "text")
                ]
                lengths = lists[0] if isinstance(column.source, Weighted) else np.prod(lists, axis=0)
                longest = min(longest, max(_ALWAYS_WHOLE, 8 * math.ceil(np.quantile(lengths, 0.99) / 8)))
            widths[name] = widths[f"{name}/weights"] = longest
        features = ((name, widths[name], array.dtype.name) for name, array in example.items())
        return cls(((LABEL, 1, "float32"), (WEIGHT, 1, "float32"), (FOLD, 1, "int32"), *features))

    @cached_property
    def width(self) -> int:
        return sum(width for _, width, _ in self.parts)

    def unpack(self, rows: Array) -> Encoded:
        """The arrays of a NumPy or JAX matrix (rows, width); of NumPy's, as views."""
        encoded, start = {}, 0
        for name, width, dtype in self.parts:
            encoded[name] = rows[:, start : start + width].view(dtype)
            start += width
        return encoded


@dataclass(frozen=True, eq=False)
class Packer:
    """Turns typed frames that have a FOLD column into matrices."""

    encoder: Encoder
    layout: RowLayout
    objective: Objective
    mean_weight: float

    def __call__(self, frame: pl.DataFrame) -> np.ndarray:
        labels = frame[LABEL].to_numpy()
        weights = frame[WEIGHT].to_numpy() / self.mean_weight if WEIGHT in frame.columns else np.ones(len(labels))
        extra = {LABEL: self.objective.scale(labels).clip(-1e30, 1e30), WEIGHT: weights, FOLD: frame[FOLD].to_numpy()}
        encoded = self.encoder.encode(FrameInputs(frame)) | {name: values[:, None] for name, values in extra.items()}
        rows = np.zeros((frame.height, self.layout.width), np.int32)
        for name, view in self.layout.unpack(rows).items():
            if encoded[name].shape[1] > view.shape[1]:
                encoded[name], encoded[f"{name}/weights"] = _thinned(
                    encoded[name], encoded[f"{name}/weights"], view.shape[1]
                )
            view[:, : encoded[name].shape[1]] = encoded[name]
        return rows

    def slices(self, frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Pieces small enough that encoding one takes little memory."""
        return bounded_slices(frame, 2_000_000, self.layout.width)


def _thinned(ids: np.ndarray, weights: np.ndarray, room: int) -> tuple[np.ndarray, np.ndarray]:
    """Of each bag that is too long, values at even distances, with the weight of all of them between them."""
    used = np.argsort(weights == 0, axis=1, kind="stable")
    stretch = np.maximum(np.count_nonzero(weights, axis=1) / room, 1)[:, None]
    chosen = np.take_along_axis(used, (np.arange(room) * stretch).astype(int), axis=1)
    return np.take_along_axis(ids, chosen, axis=1), np.take_along_axis(weights, chosen, axis=1) * stretch
