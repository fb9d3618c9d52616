"""Feature columns: they say how the columns of a table become the inputs of a network.

A user declares them, training fits them on the stats of its rows, and the model applies them ever after:

    typed rows -> Inputs -> Encoder.encode -> floats and ids -> Encoder.blocks -> Blocks -> network

The columns:

- `base`: `Column` and `Categorical`, the interfaces, and `Fitter`.
- `numbers`, `calendar`: scaled numbers, dates, and the parts of a date.
- `categorical`: ids from vocabularies, hashes, whole numbers and buckets of a number.
- `crosses`: hashed crosses and weighted columns.
- `embeddings`: the columns that turn ids into vectors, such as indicators, embeddings and wide weights.
- `target_encoding`, `linear_scores`, `cross_search`: columns that are computed or chosen from the labels.

Applying them:

- `inputs`, `one_row`: cells as arrays, from a frame or from a few Python rows.
- `encoder`: all of a model's columns together.
- `lookups`: lookup tables of one width, fused into one array.
- `blocks`: the named arrays that a network receives, and the column behind each of their inputs.
- `fitted`: `fit_columns`, for columns without a model.

What they learn from:

- `dataset_stats`, `value_counts`: `DatasetStats`, the result of one pass over the rows.
- `copies`, `row_groups`: rows that are copies of each other, or otherwise not independent.
- `privacy`: the minimum count.

A new column subclasses `Categorical` or `Lookup`, is marked `@stored`, and computes with `inputs.xp`, so that the same
code runs in NumPy and builds the ONNX graph.
"""

from broadloom.columns.base import Categorical, Column, ColumnRef, Fitter, flatten
from broadloom.columns.blocks import BlockLayout, Blocks, Span
from broadloom.columns.calendar import DAY, PARTS
from broadloom.columns.categorical import Hashed, Vocabulary, bucketized, date_part, hashed, identity, vocabulary
from broadloom.columns.crosses import crossed, weighted
from broadloom.columns.dataset_stats import DatasetStats
from broadloom.columns.embeddings import embedding, indicator, shared_embedding
from broadloom.columns.encoder import Encoder
from broadloom.columns.fitted import FittedColumns, feature_keys, fit_columns, request_for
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
    "FittedColumns",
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
]
