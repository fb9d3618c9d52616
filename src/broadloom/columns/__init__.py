"""Feature columns: declared, then fitted on training rows, then replayed into floats and ids."""

from broadloom.columns.base import Categorical, Column, ColumnRef, Fitter, flatten
from broadloom.columns.blocks import BlockLayout, Blocks, Span
from broadloom.columns.calendar import DAY, PARTS
from broadloom.columns.categorical import Hashed, Vocabulary, bucketized, date_part, hashed, identity, vocabulary
from broadloom.columns.crosses import crossed, weighted
from broadloom.columns.dataset_stats import DatasetStats
from broadloom.columns.embeddings import embedding, indicator, shared_embedding
from broadloom.columns.encoder import Encoder
from broadloom.columns.fitted import Features, feature_keys, fit_columns, request_for
from broadloom.columns.inputs import FrameInputs, Inputs, RowInputs
from broadloom.columns.linear_scores import LinearScore
from broadloom.columns.numbers import date, numeric

__all__ = [
    "DAY",
    "PARTS",
    "BlockLayout",
    "Blocks",
    "Categorical",
    "Column",
    "ColumnRef",
    "DatasetStats",
    "Encoder",
    "Features",
    "Fitter",
    "FrameInputs",
    "Hashed",
    "Inputs",
    "LinearScore",
    "RowInputs",
    "Span",
    "Vocabulary",
    "bucketized",
    "crossed",
    "date",
    "date_part",
    "embedding",
    "feature_keys",
    "fit_columns",
    "flatten",
    "hashed",
    "identity",
    "indicator",
    "numeric",
    "request_for",
    "shared_embedding",
    "vocabulary",
    "weighted",
]  # fmt: skip
