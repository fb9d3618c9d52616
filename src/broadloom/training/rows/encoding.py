"""Encoded rows as one int32 matrix (rows, width), so that shuffling, caching and sending them is one copy."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import polars as pl

from broadloom.arrays import Array, namespace
from broadloom.columns import Blocks, DatasetStats, Encoder, FrameInputs
from broadloom.columns.copies import COPY_ID
from broadloom.columns.dataset_stats import FOLD, POSITION
from broadloom.columns.inputs import bounded_slices
from broadloom.columns.lookups import Encoded, LookupSpec
from broadloom.columns.row_groups import GROUP
from broadloom.tables import LABEL, WEIGHT
from broadloom.tasks import Labels, Task
from broadloom.tasks.offsets import encode_with_offsets

ROW_ID = "row id"
"""The column that says which row of the table an encoded row is."""
SHARD_STRIDE = 1 << 40
"""A row's POSITION is this times the number of its shard, plus its place in the shard."""


class Segment(NamedTuple):
    """Some neighbouring columns of the matrix. Floats are stored by their bits."""

    name: str
    width: int
    dtype: str


_BOOKKEEPING = (
    Segment(WEIGHT, 1, "float32"),
    Segment(FOLD, 1, "int32"),
    Segment(COPY_ID, 1, "int32"),
    Segment(ROW_ID, 1, "int32"),
    Segment(GROUP, 1, "float32"),
)
"""What every row starts with. Its labels follow, and then its features."""
WEIGHT_AT = 0
FOLD_AT = 1
COPY_ID_AT = 2
_FIRST_LABEL_AT = len(_BOOKKEEPING)

_LARGEST_FLOAT = 1e30
"""Safely within float32."""
_SLICE_VALUES = 2_000_000
"""How many values are encoded at a time. The intermediate arrays then take some tens of megabytes."""
_SHORT_BAG = 64
"""A bag, the ids of a list or a text, gets a slot for each id up to this length."""
_LONG_BAG_QUANTILE = 0.99
"""A longer one gets room for the distinct ids of this fraction of the rows, so that one long text pads no others."""
_MEASURED_ROWS = 1024
"""Enough to find that quantile."""
_BAG_MULTIPLE = 8
"""The room is rounded up to a multiple, so that similar tables share a compilation."""


def row_ids(positions: np.ndarray, shard_count: int) -> np.ndarray:
    """The int32 ROW_ID of rows with these positions. Without a cluster it is the row's place in the table, from 0."""
    shards, places = np.divmod(positions.astype(np.int64), SHARD_STRIDE)
    return (places * shard_count + shards).astype(np.int32)


@dataclass(frozen=True)
class RowLayout:
    """Where each array lies in the matrix."""

    segments: tuple[Segment, ...]

    @classmethod
    def of(cls, encoder: Encoder, task: Task, *all_stats: DatasetStats) -> "RowLayout":
        """A layout for the rows behind these statistics, of which the first are the training rows'."""
        first_row = all_stats[0].sample.head(1)
        labels = Segment(LABEL, len(task.label_columns), "float32")
        bag_widths = _bag_widths(encoder, all_stats)
        features = [
            Segment(name, bag_widths.get(name, array.shape[1]), array.dtype.name)
            for name, array in encode_with_offsets(encoder, task, FrameInputs(first_row)).items()
        ]
        return cls((*_BOOKKEEPING, labels, *features))

    @cached_property
    def width(self) -> int:
        return sum(segment.width for segment in self.segments)

    def unpack(self, rows: Array) -> Encoded:
        """The arrays (rows, width) of a NumPy or JAX matrix, by name. Those of NumPy's are views."""
        arrays = {}
        start = 0
        for name, width, dtype in self.segments:
            arrays[name] = rows[:, start : start + width].view(dtype)
            start += width
        return arrays

    def labels(self, rows: np.ndarray) -> Labels:
        """The labels of a NumPy matrix, in float64."""
        arrays = self.unpack(rows)
        return labels_of({name: arrays[name].astype(np.float64) for name in (LABEL, WEIGHT, GROUP)})


def labels_of(arrays: Encoded) -> Labels:
    """The labels among unpacked rows. A row with several may lack some, which are NaN."""
    values = arrays[LABEL]
    mask = ~namespace(values).isnan(values) if values.shape[1] > 1 else None
    return Labels(values, arrays[WEIGHT][:, 0], mask, arrays[GROUP][:, 0])


def observations(rows: np.ndarray) -> np.ndarray:
    """An int64 for each encoded row, which only its copies share: its copy id together with its first label."""
    return np.ascontiguousarray(rows[:, [COPY_ID_AT, _FIRST_LABEL_AT]]).view(np.int64)[:, 0]


@dataclass(frozen=True, eq=False)
class RowEncoder:
    """Turns typed rows that have the columns POSITION, COPY_ID, FOLD and GROUP into a matrix."""

    encoder: Encoder
    layout: RowLayout
    task: Task
    mean_weight: float = 1.0
    """Weights are divided by it, so that learning rates need not depend on their unit."""
    shard_count: int = 1

    def __call__(self, frame: pl.DataFrame) -> np.ndarray:
        arrays = encode_with_offsets(self.encoder, self.task, FrameInputs(frame))
        arrays |= self._labels_and_bookkeeping(frame)
        rows = np.zeros((frame.height, self.layout.width), np.int32)
        views = self.layout.unpack(rows)
        for spec in self.encoder.specs:
            for bag in spec.bags:
                room = views[bag].shape[1]
                if arrays[bag].shape[1] > room:
                    arrays |= _shortened_bag(spec, bag, arrays, room)
        for name, view in views.items():
            view[:, : arrays[name].shape[1]] = arrays[name]
        return rows

    def slices(self, frame: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Pieces small enough that encoding one takes little memory."""
        return bounded_slices(frame, _SLICE_VALUES, self.layout.width)

    def blocks(self, rows: np.ndarray, lookup_tables: Mapping[str, np.ndarray]) -> Blocks:
        """A network's inputs for a NumPy matrix. A table (ids, folds + 1, dim) is read at each row's fold."""
        arrays = self.layout.unpack(rows)

        def take(table: np.ndarray, ids: np.ndarray) -> np.ndarray:
            return table[ids, arrays[FOLD]] if table.ndim == 3 else table[ids]

        return self.encoder.blocks(arrays, lookup_tables, take)

    def _labels_and_bookkeeping(self, frame: pl.DataFrame) -> Encoded:
        weights = frame[WEIGHT].to_numpy() / self.mean_weight if WEIGHT in frame.columns else np.ones(frame.height)
        vectors = {
            WEIGHT: weights,
            FOLD: frame[FOLD].to_numpy(),
            COPY_ID: frame[COPY_ID].to_numpy().astype(np.int32),
            ROW_ID: row_ids(frame[POSITION].to_numpy(), self.shard_count),
            GROUP: frame[GROUP].to_numpy().clip(-_LARGEST_FLOAT, _LARGEST_FLOAT),
        }
        labels = np.column_stack([frame[name].to_numpy() for name in self.task.label_columns])
        arrays = {name: vector[:, None] for name, vector in vectors.items()}
        return arrays | {LABEL: self.task.encode_labels(labels)}


def _bag_widths(encoder: Encoder, all_stats: tuple[DatasetStats, ...]) -> dict[str, int]:
    """How many slots the ids of each bag get, and their weights."""
    longest = {
        bag: max(column.source.longest(stats) for stats in all_stats)
        for lookup in encoder.lookups.values()
        for bag, column in lookup.bags.items()
    }
    long_bags = [bag for bag, length in longest.items() if length > _SHORT_BAG]
    widths = dict(longest)
    for bag, counts in _distinct_ids(encoder, all_stats[0].sample, long_bags).items():
        usual = _BAG_MULTIPLE * math.ceil(np.quantile(counts, _LONG_BAG_QUANTILE) / _BAG_MULTIPLE)
        widths[bag] = min(longest[bag], max(_SHORT_BAG, usual))
    return widths | {f"{bag}/weights": width for bag, width in widths.items()}


def _distinct_ids(encoder: Encoder, sample: pl.DataFrame, bags: list[str]) -> dict[str, list[int]]:
    """For each of these bags, how many distinct ids it has in each of some typed rows."""
    counts: dict[str, list[int]] = {bag: [] for bag in bags}
    if not bags:
        return counts
    specs = {bag: spec for spec in encoder.specs for bag in spec.bags}
    measured = sample.gather_every(math.ceil(sample.height / _MEASURED_ROWS))
    for piece in bounded_slices(measured, _SLICE_VALUES, measured.width):
        arrays = encoder.encode(FrameInputs(piece))
        for bag in bags:
            rows = specs[bag].merged(arrays, bag).rows
            counts[bag] += np.bincount(rows, minlength=piece.height).tolist()
    return counts


def _shortened_bag(spec: LookupSpec, bag: str, arrays: Encoded, room: int) -> Encoded:
    """A bag in `room` slots. Repeated ids merge. A row that still has too many keeps those with the largest weights,
    which are scaled up to the total of all."""
    height = len(arrays[bag])
    rows, ids, weights = spec.merged(arrays, bag)  # an entry for each distinct id of each row, in order of the rows
    lengths = np.bincount(rows, minlength=height)
    starts = np.cumsum(lengths) - lengths
    slots = np.arange(len(rows)) - starts[rows]
    for row in np.flatnonzero(lengths > room):
        entries = slice(starts[row], starts[row] + lengths[row])
        sizes = np.abs(weights[entries])
        slots[entries] = np.argsort(np.argsort(-sizes, kind="stable"))  # each entry's rank by size
        weights[entries] *= sizes.sum() / sizes[slots[entries] < room].sum()

    is_kept = slots < room
    short_ids, short_weights = np.zeros((2, height, room))
    short_ids[rows[is_kept], slots[is_kept]] = ids[is_kept]
    short_weights[rows[is_kept], slots[is_kept]] = weights[is_kept]
    return {bag: short_ids, f"{bag}/weights": short_weights}
