"""Training data that holds nothing but labels, for tests of what is chosen on validation rows."""

import numpy as np
import polars as pl

from broadloom.columns import DatasetStats, Encoder
from broadloom.columns.copies import CopyFinder
from broadloom.tables import LABEL, Schema
from broadloom.training.data import TrainingData
from broadloom.training.rows.encoding import RowEncoder, RowLayout
from broadloom.training.rows.shards import with_positions
from broadloom.training.rows.split import Split


def labelled_rows(task, labels):
    """The training data, and its encoded rows, each of which is a group of its own."""
    split = Split(CopyFinder())
    frame = with_positions(pl.DataFrame({LABEL: np.asarray(labels, float)}), 0)
    frame = split.with_folds(split.with_copy_ids(frame, 0), np.random.default_rng(0))
    stats = DatasetStats.of(Schema(()), frame)
    row_encoder = RowEncoder(Encoder(), RowLayout.of(Encoder(), task, stats), task)
    data = TrainingData(None, row_encoder, task.loss, stats, frame.height, split, refits=False, memory=10**9)
    return data, row_encoder(frame)
