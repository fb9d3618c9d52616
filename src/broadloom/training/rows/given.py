"""The validation rows that the user gives, as the `valid` option."""

import math
from dataclasses import dataclass

import numpy as np
import polars as pl

from broadloom import tables
from broadloom.columns.copies import COPY_ID
from broadloom.columns.dataset_stats import FOLD
from broadloom.columns.row_groups import GROUP
from broadloom.errors import BroadloomError
from broadloom.evaluation import unseen_class_weights
from broadloom.options import Options
from broadloom.training.rows.encoding import RowEncoder
from broadloom.training.rows.shards import usable_rows, with_positions
from broadloom.training.rows.split import ENOUGH_VALIDATION_ROWS, Split

_FIRST_POSITION = 1 << 58
"""Beyond the position of every training row, so that rows which repeat naturally never get a training row's copy id."""
_MOST_BYTES = 64 << 20
"""Of a larger table, only a sample is typed."""
_SAMPLED_ROWS = 4 * ENOUGH_VALIDATION_ROWS
"""The user chose these rows, so more of them are scored than of a fold."""


@dataclass(frozen=True)
class GivenRows:
    table: tables.Table
    frame: pl.DataFrame
    """Its usable rows, typed and ready to be encoded."""
    unseen_class_weights: np.ndarray
    """Of its other rows, whose class training lacks."""

    @classmethod
    def read(cls, options: Options, schema: tables.Schema, used: tables.Schema, split: Split) -> "GivenRows":
        """`used` is the part of the training rows' `schema` that the model reads."""
        table = tables.open_table(options.valid, like=used)
        origin = table.origin
        keys = {*(field.key for field in used.fields), *split.copies.keys}
        lacks_times = split.field is not None and not table.has(split.field.name)
        if split.field and not lacks_times:
            keys.add(split.field.key)
        if table.estimated_bytes > _MOST_BYTES:
            table = table.sample(_SAMPLED_ROWS, options.seed)

        batches = list(tables.read(table, schema.only(keys), labels=True))
        frame = usable_rows(with_positions(pl.concat(batches), 0)).frame if batches else pl.DataFrame()
        if not frame.height:
            raise BroadloomError(
                f"No row of {origin} has a value of {options.target!r}. Give labelled rows to validate on."
            )
        frame = frame.with_columns(pl.Series(COPY_ID, split.copies.copy_ids(frame, _FIRST_POSITION)))
        # Without their times, the order of the rows has to stand for them.
        groups = pl.Series(GROUP, np.arange(frame.height), pl.Float64) if lacks_times else split.group_column(frame)
        frame = frame.with_columns(groups, pl.lit(float(split.given_fold)).alias(FOLD))
        return cls(table, frame, np.concatenate([unseen_class_weights(batch) for batch in batches]))

    def encoded(self, row_encoder: RowEncoder, most: int) -> np.ndarray:
        """A matrix of at most so many of the rows, evenly spread."""
        rows = self.frame.gather_every(math.ceil(self.frame.height / most))
        return np.concatenate([row_encoder(piece) for piece in row_encoder.slices(rows)])
