"""Numeric columns and dates, and how they are scaled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from broadloom.arrays import Array, join
from broadloom.columns.base import Column, ColumnRef
from broadloom.columns.calendar import PARTS
from broadloom.columns.dataset_stats import DatasetStats, without_single_values
from broadloom.columns.inputs import FrameInputs, Inputs, holds_lists
from broadloom.errors import BroadloomError, check_choice
from broadloom.storage import stored

SCALES = ("auto", "standard", "robust", "minmax", "log", "none")

_FLOAT32_LIMIT = 1e30
"""No scaled value goes beyond this, which is safely within float32."""
_AUTO_LIMIT = 30.0
"""In standard deviations. Real tails seldom reach it, and an outlier cannot swamp a network."""
_ROBUST_LIMIT = 1e6
"""The soft clipping is flat long before this, and its square cannot overflow."""
_ROBUST_SOFTNESS = 1 / 3
"""It holds robustly scaled values within ±3, as in RealMLP (Holzmüller et al., arXiv 2407.04491)."""
_LARGEST_VALUE = 1e150
"""Values are fitted as if they lay within this, so that their squares stay within float64."""
_LEAST_SPREAD = 1e-150
"""A column with less spread is constant."""
_USUAL_DISTANCES = 4.0
"""Nearly all values of a skewed amount lie within this many of their median distances from the median."""
_OUTLIER_DISTANCES = 1000
"""A value is an extreme outlier if it lies this many times further from the median than three in four others do."""
_COLUMNS_AT_ONCE = 32
"""How many columns are scaled together. With more, the intermediate arrays leave the cache."""


@stored("Numeric", ref="cell")
@dataclass(frozen=True)
class Numeric(Column):
    """A scaled number. Every `scale` is the same formula with other constants, which `fit` finds:

        z = clip((x - center) * factor, low, high)
        result = z / sqrt(1 + (z * softness)²)

    Attributes:
        ref: The column of the table.
        scale: One of `SCALES`. With "log", x is the signed logarithm of the value.
        clip: `low` and `high` are the ends of the training range.
        part: For a date, the part of the calendar that is the value. Without one, the value is the date itself.
        wave: "sin" or "cos", if the value is that function of the part's place in its cycle.
        fill: The z of a missing value.
        flagged: Training met missing values, so a second input flags them.
    """

    ref: ColumnRef
    scale: str = "auto"
    clip: bool = False
    part: str | None = None
    wave: str | None = None
    center: float = 0.0
    factor: float = 1.0
    low: float = -_FLOAT32_LIMIT
    high: float = _FLOAT32_LIMIT
    softness: float = 0.0
    fill: float = 0.0
    flagged: bool = False

    @property
    def label(self) -> str:
        name = f"{self.ref.name} {self.part}" if self.part else self.ref.name
        return f"{self.wave}({name})" if self.wave else name

    def values(self, inputs: Inputs) -> Array:
        """The float64 values in the user's units: (rows,), NaN where missing."""
        values = inputs.numbers(self.ref.key)
        if not self.part:
            return values
        part = PARTS[self.part]
        places = part.compute(values)
        if not self.wave:
            return places
        xp = inputs.xp
        # In float32, for ONNX Runtime has no cosine in float64.
        angles = xp.astype(places * (2 * math.pi / part.count), xp.float32)
        return xp.astype(xp.sin(angles) if self.wave == "sin" else xp.cos(angles), xp.float64)

    def unscaled(self, inputs: Inputs) -> Array:
        """The x of the formula: (rows,)."""
        values = self.values(inputs)
        if self.scale != "log":
            return values
        xp = inputs.xp
        return xp.sign(values) * xp.log(1 + xp.abs(values))

    def fit(self, stats: DatasetStats) -> Self:
        key = self.ref.key
        if holds_lists(key):
            raise BroadloomError(f"Column {self.ref.name!r} holds several values a cell. Use a categorical column.")
        x = self.unscaled(FrameInputs(stats.distinct_sample))
        ordered = np.sort(np.clip(x[~np.isnan(x)], -_LARGEST_VALUE, _LARGEST_VALUE))
        if not len(ordered):
            return replace(self, factor=0.0, flagged=True)

        # The range of all rows is known for the values themselves, but only the sample's for what is derived.
        is_derived = self.part or self.scale == "log"
        least, most = (ordered[0], ordered[-1]) if is_derived else stats.ranges[key]
        if self.scale in ("robust", "none", "minmax"):  # these keep the median, which could be one row's value
            ordered = without_single_values(ordered, stats.min_count)
        center, spread = self._center_and_spread(ordered, max(least, -_LARGEST_VALUE), min(most, _LARGEST_VALUE))
        # A constant teaches the network nothing, so other values must have no effect later.
        factor = 1 / spread if spread > _LEAST_SPREAD else 0.0

        low, high = -self._limit, self._limit
        if self.clip:
            low = max(low, (least - center) * factor)
            high = min(high, (most - center) * factor)
        is_centred = self.scale not in ("none", "minmax")
        fill = 0.0 if is_centred else (_quantile(ordered, 0.5) - center) * factor
        return replace(
            self,
            center=float(center),
            factor=float(factor),
            low=float(low),
            high=float(high),
            softness=_ROBUST_SOFTNESS if self.scale == "robust" else 0.0,
            fill=float(fill),
            flagged=stats.has_missing(key),
        )

    def extend(self, stats: DatasetStats) -> Self:
        """A clipped column widens its bounds to the range of the new rows. The scaling stays."""
        least, most = stats.ranges[self.ref.key]
        is_all_missing = least > most
        if not self.clip or self.part or is_all_missing:
            return self
        ends = np.array([least, most]).clip(-_LARGEST_VALUE, _LARGEST_VALUE)
        if self.scale == "log":
            ends = np.sign(ends) * np.log1p(np.abs(ends))
        low, high = ((ends - self.center) * self.factor).clip(-self._limit, self._limit).tolist()
        return replace(self, low=min(low, self.low), high=max(high, self.high))

    @property
    def _limit(self) -> float:
        """How far a scaled value may lie from 0."""
        return {"auto": _AUTO_LIMIT, "robust": _ROBUST_LIMIT}.get(self.scale, _FLOAT32_LIMIT)

    def _center_and_spread(self, ordered: np.ndarray, least: float, most: float) -> tuple[float, float]:
        """From the sample's sorted values, and the range of all rows."""
        if self.scale == "none":
            return 0.0, 1.0
        if self.scale == "minmax":
            return least, most - least
        half_range = (most - least) / 2
        if self.scale == "robust":
            interquartile_range = _quantile(ordered, 0.75) - _quantile(ordered, 0.25)
            return _quantile(ordered, 0.5), interquartile_range or min(half_range, _spread_off_the_median(ordered))
        if self.scale == "auto":
            ordered = without_extreme_outliers(ordered)
        if ordered[0] < ordered[-1]:
            return ordered.mean(), ordered.std()
        return ordered[0], half_range  # the sample is constant, though the other rows may not be


def _quantile(ordered: np.ndarray, fraction: float) -> float:
    """As `np.quantile`, without its pass over values that are sorted already."""
    position = fraction * (len(ordered) - 1)
    below, above = ordered[math.floor(position)], ordered[math.ceil(position)]
    return float(below + (above - below) * (position % 1))


def _spread_off_the_median(ordered: np.ndarray) -> float:
    """For sorted values whose middle half is one value, such as 0: how far the others usually reach from it."""
    distances = np.abs(ordered - _quantile(ordered, 0.5))
    distances = np.sort(distances[distances > 0])
    return _USUAL_DISTANCES * _quantile(distances, 0.5) if len(distances) else math.inf


def without_extreme_outliers(ordered: np.ndarray) -> np.ndarray:
    """Sorted values without the extreme outliers, such as 1e30 among ages, that would flatten all the rest."""
    distances = np.abs(ordered - ordered[(len(ordered) - 1) // 2])
    nonzero = np.sort(distances[distances > 0])
    if not len(nonzero):
        return ordered
    upper_quartile = nonzero[int(0.75 * (len(nonzero) - 1))]
    return ordered[distances <= _OUTLIER_DISTANCES * upper_quartile]


class Scaled(NamedTuple):
    """What a `Scaler` gives, in float32."""

    values: Array
    """(rows, columns)."""
    flags: Array | None
    """1 where a value is missing: (rows, flagged columns), or None if no column is flagged."""


class Scaler:
    """Applies many fitted numeric columns with one set of array operations.

    Attributes:
        columns: The columns.
        flagged_columns: The column behind each flag. Those of one date are missing together, so only the first has one.
    """

    def __init__(self, columns: Sequence[Numeric]) -> None:
        self.columns = columns
        starts = range(0, len(columns), _COLUMNS_AT_ONCE)
        self._chunks = [_ScalerChunk(columns[start : start + _COLUMNS_AT_ONCE]) for start in starts]

        first_flagged: dict[str, int] = {}
        for position, column in enumerate(columns):
            if column.flagged:
                first_flagged.setdefault(column.ref.key, position)
        self._flagged_positions = np.array(list(first_flagged.values()), np.int64)
        self.flagged_columns = [columns[position] for position in first_flagged.values()]

    def __call__(self, inputs: Inputs) -> Scaled:
        values, are_missing = zip(*[chunk(inputs) for chunk in self._chunks], strict=True)
        if not self.flagged_columns:
            return Scaled(join(values), None)
        xp = inputs.xp
        flags = xp.take(xp.astype(join(are_missing), xp.float32), xp.asarray(self._flagged_positions), axis=1)
        return Scaled(join(values), flags)


class _ScalerChunk:
    """The formula of `Numeric` for a few columns, with each of its constants as a vector."""

    def __init__(self, columns: Sequence[Numeric]) -> None:
        self._columns = columns
        self._center = np.array([column.center for column in columns], float)
        self._factor = np.array([column.factor for column in columns], float)
        self._low = np.array([column.low for column in columns], float)
        self._high = np.array([column.high for column in columns], float)
        self._fill = np.array([column.fill for column in columns], float)
        self._softness = np.array([column.softness for column in columns], float)
        self._is_softened = bool(self._softness.any())

    def __call__(self, inputs: Inputs) -> tuple[Array, Array]:
        """The float32 results and a mask of the missing values, both (rows, columns)."""
        xp = inputs.xp
        x = inputs.stack([column.unscaled(inputs) for column in self._columns], xp.float64)
        is_missing = xp.isnan(x)
        z = (x - xp.asarray(self._center)) * xp.asarray(self._factor)
        z = xp.minimum(xp.maximum(z, xp.asarray(self._low)), xp.asarray(self._high))
        z = xp.where(is_missing, xp.asarray(self._fill), z)
        if self._is_softened:
            bent = z * xp.asarray(self._softness)
            z = z / xp.sqrt(1 + bent * bent)
        return xp.astype(z, xp.float32), is_missing


def numeric(name: str, scale: str = "auto", *, clip: bool = False) -> Numeric:
    """A number, scaled by the training rows.

    A missing or infinite value becomes the mean or the median. If training met enough of those, a second input
    flags them.

    Args:
        name: The column of the table.
        scale: "auto" gives mean 0 and standard deviation 1, ignoring extreme outliers, and keeps every value within
            ±30. "standard" gives mean 0 and standard deviation 1. "robust" gives median 0 and an interquartile range
            of 1, and then clips smoothly to ±3. "minmax" goes from 0 to 1. "log" standardises
            sign(x) * log(1 + abs(x)). "none" leaves the number as it is.
        clip: Whether values beyond the training range count as its ends.

    Returns:
        A column for a model's deep or wide part, or for `bucketized`.

    Example:
        >>> fitted = bl.fit_columns([bl.numeric("area", "minmax", clip=True)], {"area": [50.0, 75.0, 150.0]})
        >>> fitted.transform({"area": [100.0, 900.0, None]}).tolist()
        [[0.5], [1.0], [0.25]]
    """
    check_choice("scale", scale, SCALES)
    return Numeric(ColumnRef(name, "number"), scale, clip)


def date(
    name: str, parts: Sequence[str] = ("trend", "weekday", "time_of_day", "day_of_year"), *, clip: bool = False
) -> list[Numeric]:
    """A date as numbers: its trend, and the sine and cosine of its place in each cycle of the calendar.

    For a part of a date as a category, see `date_part`.

    Args:
        name: The column of the table.
        parts: Any of "trend" (the standardised date itself), "weekday", "time_of_day", "day" (of the month), "month",
            "week" (counted from 1 January) and "day_of_year".
        clip: Whether the trend stops at the first and last dates of training.

    Returns:
        One numeric column for the trend, and two for each other part. The list can stand among other columns as it is.

    Example:
        >>> rows = {"sold": ["2024-01-01", "2024-01-15"]}  # two Mondays
        >>> fitted = bl.fit_columns(bl.date("sold", ["trend", "weekday"]), rows)
        >>> fitted.names
        ['sold', 'sin(sold weekday)', 'cos(sold weekday)']
        >>> fitted.transform(rows).tolist()
        [[-1.0, 0.0, 1.0], [1.0, 0.0, 1.0]]
    """
    ref = ColumnRef(name, "date")
    columns = []
    for part in [parts] if isinstance(parts, str) else parts:
        check_choice("part of a date", part, ("trend", *PARTS))
        if part == "trend":
            columns.append(Numeric(ref, "auto", clip))
        else:
            columns += [Numeric(ref, "none", clip=True, part=part, wave=wave) for wave in ("sin", "cos")]
    return columns
