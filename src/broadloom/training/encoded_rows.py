"""Encoded rows as one int32 matrix, so that shuffling, caching and sending them is one copy."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from broadloom.arrays import Array
from broadloom.columns import DatasetStats, Encoder, FrameInputs
from broadloom.columns.copies import COPY_ID
from broadloom.columns.dataset_stats import FOLD
from broadloom.columns.inputs import bounded_slices
from broadloom.columns.lookups import Encoded, LookupSpec
from broadloom.columns.row_groups import GROUP, RowGroups
from broadloom.objective import Objective
from broadloom.tables import LABEL, WEIGHT

_HEAD = ((LABEL, "float32"), (WEIGHT, "float32"), (FOLD, "int32"), (COPY_ID, "int32"), (GROUP, "float32"))
"""What every row starts with, before its features."""
LABEL_AT, WEIGHT_AT, FOLD_AT, COPY_ID_AT, GROUP_AT = range(len(_HEAD))
_ALWAYS_WHOLE, _MEASURED_ROWS, _SLICE_VALUES = 64, 1024, 2_000_000


@dataclass(frozen=True)
class RowLayout:
    """The name, width and type of each array in a row. Floats are stored by their bits."""

    parts: tuple[tuple[str, int, str], ...]

    @classmethod
    def of(cls, encoder: Encoder, *summaries: DatasetStats) -> "RowLayout":
        """A layout for these rows. A long bag has room for the distinct ids of 99 rows in 100."""
        sample = summaries[0].sample
        example = encoder.encode(FrameInputs(sample.head(1)))
        widths = {name: array.shape[1] for name, array in example.items()}
        bags = {name: (group.spec, column) for group in encoder.lookups.values() for name, column in group.bags.items()}
        rooms = {name: max(map(column.source.longest, summaries)) for name, (_, column) in bags.items()}
        distinct: dict[str, list[int]] = {name: [] for name, room in rooms.items() if room > _ALWAYS_WHOLE}
        some = sample.gather_every(-(-sample.height // _MEASURED_ROWS))
        for piece in bounded_slices(some, _SLICE_VALUES, some.width) if distinct else ():
            encoded = encoder.encode(FrameInputs(piece))
            for name, lengths in distinct.items():
                lengths += np.bincount(bags[name][0].merged(encoded, name)[0], minlength=piece.height).tolist()
        for name, room in rooms.items():
            usual = 8 * math.ceil(np.quantile(distinct.get(name, 0), 0.99) / 8)
            widths[name] = widths[f"{name}/weights"] = min(room, max(_ALWAYS_WHOLE, usual))
        features = ((name, widths[name], array.dtype.name) for name, array in example.items())
        return cls((*((name, 1, dtype) for name, dtype in _HEAD), *features))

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
class RowEncoder:
    """Turns typed frames that have the columns FOLD, COPY_ID and GROUP into matrices."""

    encoder: Encoder
    layout: RowLayout
    objective: Objective
    mean_weight: float

    def __call__(self, frame: pl.DataFrame) -> np.ndarray:
        labels = frame[LABEL].to_numpy()
        weights = frame[WEIGHT].to_numpy() / self.mean_weight if WEIGHT in frame.columns else np.ones(len(labels))
        extra = {
            LABEL: self.objective.scale(labels).clip(-1e30, 1e30),
            WEIGHT: weights,
            FOLD: frame[FOLD].to_numpy(),
            COPY_ID: frame[COPY_ID].to_numpy().astype(np.int32),
            GROUP: frame[GROUP].to_numpy().clip(-1e30, 1e30),
        }
        encoded = self.encoder.encode(FrameInputs(frame)) | {name: values[:, None] for name, values in extra.items()}
        rows = np.zeros((frame.height, self.layout.width), np.int32)
        views = self.layout.unpack(rows)
        for shape in self.encoder.specs:
            for name in (name for name in shape.bags if encoded[name].shape[1] > views[name].shape[1]):
                encoded |= _squeezed(shape, name, encoded, views[name].shape[1])
        for name, view in views.items():
            view[:, : encoded[name].shape[1]] = encoded[name]
        return rows

    def slices(self, frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Pieces small enough that encoding one takes little memory."""
        return bounded_slices(frame, _SLICE_VALUES, self.layout.width)


def labels_and_weights(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The scaled labels and the weights of encoded rows."""
    labels, weights = (rows[:, at].view(np.float32).astype(np.float64) for at in (LABEL_AT, WEIGHT_AT))
    return labels, weights


def blocks_of(rows: np.ndarray, by_time: bool) -> RowGroups:
    return RowGroups(rows[:, GROUP_AT].view(np.float32), by_time)


def observations(rows: np.ndarray) -> np.ndarray:
    """An int64 for each encoded row, which only its copies share: its row id together with its label."""
    return np.ascontiguousarray(rows[:, [COPY_ID_AT, LABEL_AT]]).view(np.int64)[:, 0]


def _squeezed(shape: LookupSpec, name: str, encoded: Encoded, room: int) -> Encoded:
    """A bag in `room` slots. Repeated ids merge; if a row still has too many, its heaviest stand for all."""
    height, (rows, ids, weights) = len(encoded[name]), shape.merged(encoded, name)
    lengths = np.bincount(rows, minlength=height)
    slots = np.arange(len(rows)) - (np.cumsum(lengths) - lengths)[rows]
    for row in np.flatnonzero(lengths > room):
        own = slice(start := np.searchsorted(rows, row), start + lengths[row])
        sizes = np.abs(weights[own])
        slots[own] = np.argsort(np.argsort(-sizes, kind="stable"))
        weights[own] *= sizes.sum() / sizes[slots[own] < room].sum()
    squeezed, kept = np.zeros((2, height, room)), slots < room
    squeezed[:, rows[kept], slots[kept]] = ids[kept], weights[kept]
    return {name: squeezed[0], f"{name}/weights": squeezed[1]}
