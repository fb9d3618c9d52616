"""Feature columns: declared, then fitted on training rows, then replayed into floats and ids."""

from broadloom.columns.base import Categorical, Cell, Column, Fitter, flatten
from broadloom.columns.calendar import DAY, PARTS
from broadloom.columns.categorical import Hashed, Vocabulary, bucketized, date_part, hashed, identity, vocabulary
from broadloom.columns.combined import crossed, weighted
from broadloom.columns.dense import embedding, indicator, shared_embedding
from broadloom.columns.encoder import Blocks, Encoder
from broadloom.columns.inputs import FrameInputs, Inputs, RowInputs
from broadloom.columns.numbers import date, numeric
from broadloom.columns.scores import LinearScore
from broadloom.columns.summary import Summary
from broadloom.columns.transformer import Features, feature_keys, fit_columns, request_for

__all__ = [
    "DAY", "PARTS", "Blocks", "Categorical", "Cell", "Column", "Encoder", "Features", "Fitter", "FrameInputs", "Hashed",
    "Inputs", "LinearScore", "RowInputs", "Summary", "Vocabulary", "bucketized", "crossed", "date", "date_part",
    "embedding", "feature_keys", "fit_columns", "flatten", "hashed", "identity", "indicator", "numeric", "request_for",
    "shared_embedding", "vocabulary", "weighted",
]  # fmt: skip
