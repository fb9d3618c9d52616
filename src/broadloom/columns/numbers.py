"""Number columns and dates, and how they are scaled."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from broadloom.arrays import Array, join
from broadloom.columns.base import Column, ColumnRef
from broadloom.columns.calendar import PARTS
from broadloom.columns.dataset_stats import DatasetStats, without_single_values
from broadloom.columns.inputs import FrameInputs, Inputs, holds_lists
from broadloom.errors import BroadloomError, check_choice
from broadloom.storage import stored

SCALES = ("auto", "standard", "robust", "minmax", "log", "none")
_AUTO_LIMIT = 30.0
_FLOAT32_LIMIT = 1e30
_USUAL_DISTANCES = 4.0
"""Nearly all values of a skewed amount lie within this many of their median distances from the median."""
_TOGETHER = 32
"""How many columns are scaled at once. With more, the intermediate arrays leave the cache."""


@stored("Numeric", ref="cell")
@dataclass(frozen=True)
class Numeric(Column):
    """z = (x - center) * factor, kept between `low` and `high`, then softened to z / sqrt(1 + (z * softness)²)."""

    ref: ColumnRef
    scale: str = "auto"
    clip: bool = False
    part: str | None = None
    """For dates: a part of the calendar, instead of the trend."""
    wave: str | None = None
    """`sin` or `cos` of the part's place in its cycle."""
    center: float = 0.0
    factor: float = 1.0
    low: float = -_FLOAT32_LIMIT
    high: float = _FLOAT32_LIMIT
    softness: float = 0.0
    fill: float = 0.0
    """The z of a blank."""
    flagged: bool = False
    """Training met blanks, so a second input marks them."""

    @property
    def label(self) -> str:
        part = self.ref.name + (f" {self.part}" if self.part else "")
        return f"{self.wave}({part})" if self.wave else part

    def values(self, inputs: Inputs) -> Array:
        """The float64 values in the user's units."""
        x = inputs.numbers(self.ref.key)
        if self.part:
            x = PARTS[self.part].compute(x)
            if self.wave:
                # In float32, for ONNX Runtime has no cosine in float64.
                angle = inputs.xp.astype(x * (2 * math.pi / PARTS[self.part].count), inputs.xp.float32)
                x = inputs.xp.astype(getattr(inputs.xp, self.wave)(angle), inputs.xp.float64)
        return x

    def unscaled(self, inputs: Inputs) -> Array:
        x, xp = self.values(inputs), inputs.xp
        return xp.sign(x) * xp.log(1 + xp.abs(x)) if self.scale == "log" else x

    def fit(self, stats: DatasetStats) -> Self:
        key = self.ref.key
        if holds_lists(key):
            raise BroadloomError(f"Column {self.ref.name!r} holds several values a cell. Use a categorical column.")
        x = self.unscaled(FrameInputs(stats.distinct_sample))
        x = np.sort(np.clip(x[~np.isnan(x)], -1e150, 1e150))
        if not len(x):
            return replace(self, factor=0.0, flagged=True)
        least, most = (x[0], x[-1]) if self.part or self.scale == "log" else stats.ranges[key]
        if self.scale in ("robust", "none", "minmax"):  # these keep the median, which could be one row's value
            x = without_single_values(x, stats.min_count)
        center, spread = self._place(x, max(least, -1e150), min(most, 1e150))
        factor = 1 / spread if spread > 1e-150 else 0.0  # a constant teaches nothing, so other values count for nothing
        low, high = -self._limit, self._limit
        if self.clip:
            low, high = max(low, (least - center) * factor), min(high, (most - center) * factor)
        fill = (quantile(x, 0.5) - center) * factor if self.scale in ("none", "minmax") else 0.0
        return replace(
            self,
            center=float(center),
            factor=float(factor),
            low=float(low),
            high=float(high),
            softness=1 / 3 if self.scale == "robust" else 0.0,
            fill=float(fill),
            flagged=stats.has_missing(key),
        )

    def extend(self, stats: DatasetStats) -> Self:
        least, most = stats.ranges[self.ref.key]
        if not self.clip or self.part or least > most:
            return self
        ends = np.array([least, most]).clip(-1e150, 1e150)
        ends = np.sign(ends) * np.log1p(np.abs(ends)) if self.scale == "log" else ends
        low, high = ((ends - self.center) * self.factor).clip(-self._limit, self._limit).tolist()
        return replace(self, low=min(low, self.low), high=max(high, self.high))

    @property
    def _limit(self) -> float:
        """How far a scaled value may lie from 0."""
        return {"auto": _AUTO_LIMIT, "robust": 1e6}.get(self.scale, _FLOAT32_LIMIT)

    def _place(self, x: np.ndarray, least: float, most: float) -> tuple[float, float]:
        """The center and spread of sorted values."""
        if self.scale == "none":
            return 0.0, 1.0
        if self.scale == "minmax":
            return least, most - least
        if self.scale == "robust":
            return quantile(x, 0.5), (quantile(x, 0.75) - quantile(x, 0.25)) or _spread_of_the_rest(x, least, most)
        if self.scale == "auto":
            x = without_wild(x)
        return (x.mean(), x.std()) if x[0] < x[-1] else (x[0], (most - least) / 2)


def quantile(ordered: np.ndarray, share: float) -> float:
    position = share * (len(ordered) - 1)
    below, above = ordered[math.floor(position)], ordered[math.ceil(position)]
    return float(below + (above - below) * (position % 1))


def _spread_of_the_rest(ordered: np.ndarray, least: float, most: float) -> float:
    """For values whose middle half is one value, such as 0: half their range, unless a few wild ones set that."""
    distances = np.abs(ordered - quantile(ordered, 0.5))
    distances = np.sort(distances[distances > 0])
    usual = _USUAL_DISTANCES * quantile(distances, 0.5) if len(distances) else math.inf
    return min((most - least) / 2, usual)


def without_wild(ordered: np.ndarray) -> np.ndarray:
    """Sorted values without those, such as 1e30 among ages, that would flatten all the rest."""
    distance = np.abs(ordered - ordered[(len(ordered) - 1) // 2])
    usual = np.sort(distance[distance > 0])
    return ordered[distance <= 1000 * usual[int(0.75 * (len(usual) - 1))]] if len(usual) else ordered


class Scaler:
    """Replays many numeric columns with one set of array operations."""

    def __init__(self, columns: Sequence[Numeric]) -> None:
        names = ("center", "factor", "low", "high", "softness", "fill")
        parts = (columns[start : start + _TOGETHER] for start in range(0, len(columns), _TOGETHER))
        self._parts = [(part, [np.array([getattr(c, name) for c in part], float) for name in names]) for part in parts]
        # The waves of one date are blank together, so they share one flag.
        first = {column.ref.key: i for i, column in reversed(list(enumerate(columns))) if column.flagged}
        self.flagged = np.array(sorted(first.values()), np.int64)
        self.columns = columns
        self.flagged_columns = [columns[position] for position in self.flagged]

    def __call__(self, inputs: Inputs) -> tuple[Array, Array | None]:
        """float32 values (rows, columns), and the marks of blanks (rows, flagged)."""
        xp = inputs.xp
        values, blanks = zip(*(self._scaled(inputs, *part) for part in self._parts), strict=True)
        if not len(self.flagged):
            return join(values), None
        return join(values), xp.take(xp.astype(join(blanks), xp.float32), xp.asarray(self.flagged), axis=1)

    @staticmethod
    def _scaled(inputs: Inputs, columns: Sequence[Numeric], constants: list[np.ndarray]) -> tuple[Array, Array]:
        xp = inputs.xp
        center, factor, low, high, softness, fill = map(xp.asarray, constants)
        x = inputs.stack([column.unscaled(inputs) for column in columns], xp.float64)
        blank = xp.isnan(x)
        z = xp.where(blank, fill, xp.minimum(xp.maximum((x - center) * factor, low), high))
        if any(column.softness for column in columns):
            bent = z * softness
            z = z / xp.sqrt(1 + bent * bent)
        return xp.astype(z, xp.float32), blank


def numeric(name: str, scale: str = "auto", *, clip: bool = False) -> Numeric:
    """A number, scaled by its training rows. A blank becomes a typical value.

    `scale` is "auto" (mean 0 and deviation 1, ignoring and then bounding wild values), "standard", "robust"
    (median and quartiles, smoothly clipped), "minmax", "log" (standardised after a signed log(1 + x)) or "none".
    With `clip`, values beyond the training range count as its ends.
    """
    check_choice("scale", scale, SCALES)
    return Numeric(ColumnRef(name, "number"), scale, clip)


def date(
    name: str, parts: Sequence[str] = ("trend", "weekday", "time_of_day", "day_of_year"), *, clip: bool = False
) -> list[Numeric]:
    """A date as numbers: its trend, and the sine and cosine of each cycle. `clip` holds the trend after training."""
    cell, columns = ColumnRef(name, "date"), []
    for part in [parts] if isinstance(parts, str) else parts:
        check_choice("part of a date", part, ("trend", *PARTS))
        if part == "trend":
            columns.append(Numeric(cell, "auto", clip))
        else:
            columns += [Numeric(cell, "none", True, part, wave) for wave in ("sin", "cos")]
    return columns
