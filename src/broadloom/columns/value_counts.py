"""Counting the values of a categorical field, batch by batch.

A frame of counts has the columns `value` and `count`. Frames are merged by concatenation, so a value may stand in
several rows until `summed` adds those up.

In a stream, the copies of a row may lie in different batches, and each batch then counts it. So that copies cannot
lift a value to `min_count`, a third column has the copy ids of up to `min_count` of the value's rows.
"""

import polars as pl

from broadloom.columns.copies import COPY_ID

_SOME_COPY_IDS = "some copy ids"
_LARGEST_COUNT = 2**32 - 1
"""Counts are uint32, as Polars gives them."""
_SLACK = 2
"""Summing goes through all the values, so it waits until there are this many times as many as may be kept."""


def count_values(cells: pl.Series, copy_ids: pl.Series | None, min_count: int) -> pl.LazyFrame:
    """A query for the number of rows that hold each value. Queries for many columns can be collected in parallel.

    Args:
        cells: Texts, or lists of texts, of distinct rows.
        copy_ids: The rows' column COPY_ID, if other batches may hold their copies.
        min_count: How many of those ids to keep for each value.
    """
    columns = [cells.alias("value")]
    aggregates = [pl.len().alias("count")]
    if copy_ids is not None:
        columns.append(copy_ids)
        aggregates.append(pl.col(COPY_ID).head(min_count).alias(_SOME_COPY_IDS))
    query = pl.LazyFrame(columns)
    if cells.dtype == pl.List:
        query = query.filter(pl.col("value").list.len() > 0)
        query = query.with_columns(pl.col("value").list.unique()).explode("value")
    return query.drop_nulls("value").group_by("value").agg(aggregates)


def merge_counts(earlier: pl.DataFrame, later: pl.DataFrame, capacity: int | None, min_count: int) -> pl.DataFrame:
    """The counts of both. With a `capacity`, all but that many of the commonest values may be forgotten."""
    both = pl.concat([earlier, later])
    if capacity and both.height > _SLACK * capacity:
        return summed(both, min_count).head(capacity)
    return both


def summed(counts: pl.DataFrame, min_count: int) -> pl.DataFrame:
    """The counts with one row for each value, the commonest first."""
    total = pl.col("count").cast(pl.Int64).sum().clip(0, _LARGEST_COUNT).cast(pl.UInt32)
    if _SOME_COPY_IDS in counts.columns:
        copy_ids = pl.col(_SOME_COPY_IDS)
        totals = counts.group_by("value").agg(total, copy_ids.explode())
        totals = totals.with_columns(copy_ids.list.unique().list.head(min_count))
        distinct_rows = copy_ids.list.len()
        totals = totals.with_columns(count=pl.when(distinct_rows < min_count).then(distinct_rows).otherwise("count"))
    else:
        totals = counts.group_by("value").agg(total)
    return totals.sort(["count", "value"], descending=[True, False])
