"""One column from any library, as a Polars series of one of the few types that parsing knows."""

import datetime
import decimal
import json
import math
import string
from contextlib import suppress
from typing import Any

import numpy as np
import polars as pl

from broadloom.tables.io.fragment import Annotation
from broadloom.tables.parse import cells, series, zones
from broadloom.tables.parse.categories import LARGEST_EXACT

_DTYPES: dict[type, pl.DataType | type[pl.DataType]] = {
    str: pl.String,
    float: pl.Float64,
    bool: pl.Boolean,
    datetime.date: pl.Date,
    datetime.timedelta: pl.Duration("us"),
}
_NATIVE_KINDS = "biufmM"
"""The kinds of NumPy array that Polars takes whole: booleans, integers, floats, durations and times."""
_WEEK_ENDS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_EPOCH_YEAR = 1970
_FIRST_DAY_OF_WEEK_0 = -10
"""In days since 1 January 1970, for pandas' weeks that end on a Sunday."""
_PERIOD_SECONDS = {"D": 86400, "h": 3600, "H": 3600, "min": 60, "T": 60, "s": 1, "S": 1}


def to_series(values: Any) -> pl.Series:
    """A column of Polars, NumPy, pandas or Arrow, or a list. Mixed values become text, which is read like a file's."""
    if isinstance(values, pl.Series):
        return to_series(values.to_list()) if values.dtype == pl.Object else simplified(values)
    if library_of(values) == "pyarrow":
        return _of_arrow(values)
    if is_masked(values) and values.ndim == 1:
        return _of_masked(values)
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, np.dtype) and dtype.kind in _NATIVE_KINDS and np.ndim(values) == 1:
        return _of_numpy(np.asarray(values))
    if getattr(dtype, "storage", None) == "pyarrow":  # a column of pandas that Arrow holds
        import pyarrow

        return _of_arrow(pyarrow.array(values))
    if str(dtype) == "Float32":  # pandas' nullable type, which `tolist` would widen
        return _of_numpy(values.to_numpy(np.float32, na_value=math.nan))
    if zone := _zone_name(getattr(dtype, "tz", None)):
        moments = _of_numpy(np.asarray(values, "datetime64[us]"))
        return moments.dt.replace_time_zone("UTC").dt.convert_time_zone(zone)
    return _of_objects(values.tolist() if hasattr(values, "tolist") else list(values))


def library_of(value: object) -> str:
    """The package that defines a value's type, which tells pandas and Arrow apart without importing them."""
    package, _, _ = type(value).__module__.partition(".")
    return package


def is_masked(values: object) -> bool:
    """Whether this is a masked array. Asking `np.ma` would import that package, which slows a small prediction."""
    return isinstance(values, np.ndarray) and hasattr(values, "mask")


def annotation_of(values: Any) -> Annotation | None:
    """Whether a column of pandas, Polars or Arrow is declared to hold categories."""
    dtype: Any = values.type if library_of(values) == "pyarrow" else getattr(values, "dtype", None)
    if isinstance(dtype, pl.Categorical | pl.Enum):
        return "category"
    if not isinstance(dtype, np.dtype) and str(dtype).startswith(("category", "dictionary<")):
        return "ordered category" if getattr(dtype, "ordered", False) else "category"
    return None


def simplified(column: pl.Series) -> pl.Series:
    """Reduce Polars' many types to a few."""
    column = column.alias("")
    if isinstance(column.dtype, pl.BaseExtension):
        if column.dtype.ext_name() == "pandas.period":
            metadata = json.loads(column.dtype.ext_metadata() or "{}")
            return _of_periods(column.ext.storage(), metadata.get("freq", ""))
        return simplified(column.ext.storage())
    if column.dtype in (pl.Categorical, pl.Enum, pl.Null):
        return column.cast(pl.String)
    if column.dtype == pl.Float16:
        return column.cast(pl.Float32)
    return column.arr.to_list() if column.dtype == pl.Array else column


def _of_periods(ordinals: pl.Series, frequency: str) -> pl.Series:
    """Periods, which pandas saves as their number since 1970, as the text or the first day that it would show."""
    unit, _, anchor = frequency.lstrip(string.digits).partition("-")  # periods of "15min" are counted in minutes
    if unit in ("Y", "A"):
        return ordinals + _EPOCH_YEAR
    if unit == "Q":
        return series.map_distinct(ordinals, lambda n: f"{_EPOCH_YEAR + n // 4}Q{n % 4 + 1}", pl.String)
    if unit == "M":
        return series.map_distinct(ordinals, lambda n: f"{_EPOCH_YEAR + n // 12}-{n % 12 + 1:02}", pl.String)
    if unit == "W" and anchor in _WEEK_ENDS:
        first_day_of_week_0 = _FIRST_DAY_OF_WEEK_0 + _WEEK_ENDS.index(anchor)
        return (7 * ordinals + first_day_of_week_0).cast(pl.Date)
    if unit in _PERIOD_SECONDS:
        return (ordinals * _PERIOD_SECONDS[unit] * 1000).cast(pl.Datetime("ms"))
    return ordinals


def _zone_name(zone: object) -> str | None:
    """The name that Polars has for a zone. It has none for most bare offsets."""
    name = str(zone)
    is_named = zone is not None and name[:1].isalpha()
    return name if is_named and zones.find_zone(name) else None


def _of_numpy(array: np.ndarray) -> pl.Series:
    if array.dtype.kind in "mM":  # durations and times
        return pl.Series(array.astype(f"{array.dtype.kind}8[us]"))
    is_unusual_float = array.dtype.kind == "f" and array.dtype.itemsize not in (4, 8)
    native = np.float64 if is_unusual_float else array.dtype.newbyteorder("=")
    return pl.Series(np.ascontiguousarray(array, dtype=native), nan_to_null=True)


def _of_masked(array: "np.ma.MaskedArray") -> pl.Series:
    """What lies under the mask is no value, so it becomes missing."""
    is_present = pl.Series(~np.ma.getmaskarray(array))
    return pl.select(pl.when(is_present).then(to_series(array.data))).to_series().alias("")


def _of_arrow(array: Any) -> pl.Series:
    """Polars panics at a 256-bit decimal or an offset such as +05:30, so a column with one goes through Python."""
    if _polars_lacks(array.type):
        return _of_objects(array.to_pylist())
    if hasattr(array.type, "index_type"):  # a dictionary
        array = array.cast(array.type.value_type)
    return simplified(pl.Series(array))


def _polars_lacks(arrow_type: object) -> bool:
    """Whether an Arrow type, or one inside it, has no counterpart in Polars."""
    return "decimal256" in str(arrow_type) or "tz=+" in str(arrow_type) or "tz=-" in str(arrow_type)


def _of_objects(values: list[Any]) -> pl.Series:
    """A list as a series of the one type that holds all its values exactly, or else of text."""
    types = _types_among(values)
    if np.float32 in types and all(type(value) is np.float32 or cells.is_null(value) for value in values):
        return _of_numpy(np.array([math.nan if cells.is_null(value) else value for value in values], np.float32))
    if len(types) > 1 or not types <= {int, *_DTYPES}:
        values = [_as_builtin(value) for value in values]
        types = _types_among(values)

    if types == {dict}:
        return _of_dicts(values)
    if types == {list}:
        return pl.Series([_texts(items) for items in values], dtype=series.STRINGS)
    if types in ({int}, {int, float}):
        fits_a_float = all(abs(value) <= LARGEST_EXACT for value in values if type(value) is int)
        if fits_a_float:
            return pl.Series(values, dtype=pl.Float64 if float in types else pl.Int64, strict=False)
    elif len(types) == 1 and types <= _DTYPES.keys():
        (only_type,) = types
        with suppress(UnicodeError):  # a lone surrogate, which `_text` spells out
            return pl.Series(values, dtype=_DTYPES[only_type])
    return _of_mixed(values, types)


def _types_among(values: list[Any]) -> set[type]:
    return set(map(type, values)) - {type(None)}


def _as_builtin(value: Any) -> Any:
    """A value of NumPy or pandas as Python's own."""
    if cells.is_null(value):
        return None
    if isinstance(value, np.timedelta64):
        return value.astype("timedelta64[us]").item()
    if isinstance(value, np.float32):
        return float(str(value))  # the decimal that it stands for
    if isinstance(value, np.number | np.bool_ | np.str_):
        return value.item()
    if isinstance(value, datetime.timedelta):
        return datetime.timedelta(value.days, value.seconds, value.microseconds)
    if cells.is_list(value):
        return sorted(value, key=str) if isinstance(value, set) else list(value)
    return value


def _of_dicts(values: list[Any]) -> pl.Series:
    keys = dict.fromkeys(key for value in values if value for key in value)
    fields = {str(key): to_series([value.get(key) if value else None for value in values]) for key in keys}
    return pl.DataFrame(fields).to_struct("") if fields else series.nulls(len(values))


def _of_mixed(values: list[Any], types: set[type]) -> pl.Series:
    """Each value as a text that means what the value would alone."""
    texts = pl.Series([_text(value) for value in values], dtype=pl.String)
    for kind in types & {float, decimal.Decimal, datetime.timedelta}:
        rows = [row for row, value in enumerate(values) if type(value) is kind]
        if kind is datetime.timedelta:
            as_text = series.as_text_among_text(pl.Series([values[row] for row in rows]))
        else:
            as_text = series.unambiguous(texts.gather(rows))
        texts = texts.scatter(rows, as_text)
    return texts


def _texts(items: list[object] | None) -> list[str | None] | None:
    return None if items is None else [_text(item) for item in items]


def _text(value: object) -> str | None:
    """A value as text that Polars can hold, or None for a missing one."""
    return cells.spell(value).encode(errors="backslashreplace").decode() or None
