"""Storing Python, NumPy and pandas values as JSON and Zarr arrays, so that they come back with their types.

Text, finite numbers, booleans, None and lists stand for themselves. Any other value is a JSON object with one
key, which names its kind; docs/formats.md lists them. A value of no known kind is stored as its text.
"""

import datetime as dt
import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from decimal import Decimal
from math import isfinite
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import cftime
import numpy as np
import pandas as pd
import zarr

from dtucker.algebra.products import Array

# An array of at most this many values is written into the JSON.
MOST_INLINE = 16
DATE_PARTS = ("year", "month", "day", "hour", "minute", "second", "microsecond")


def _dtype_name(dtype: np.dtype) -> str:
    return "T" if dtype.kind == "T" else "O" if dtype.kind == "V" else dtype.str


def _zone_name(zone: Any) -> str | float | None:
    """Return the name of a time zone, or its fixed offset in seconds."""
    if zone is None:
        return None
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    if path := getattr(zone, "_filename", None):
        return f"dateutil/{path.rpartition('zoneinfo/')[2]}"
    return (zone.utcoffset(None) or dt.timedelta()).total_seconds()


def _zone(name: str | float | None) -> Any:
    if isinstance(name, str):
        return pd.DatetimeTZDtype(tz=name).tz
    return None if name is None else dt.timezone(dt.timedelta(seconds=name))


def _datetime(text: str, zone: str | float | None, fold: int) -> dt.datetime:
    # For a plain name pandas 2 would choose pytz, whose zones give a datetime the wrong offset.
    tzinfo = ZoneInfo(zone) if isinstance(zone, str) and not zone.startswith("dateutil/") else _zone(zone)
    return dt.datetime.fromisoformat(text).replace(tzinfo=tzinfo, fold=fold)


def _cftime(parts: list[int], calendar: Any, has_year_zero: bool) -> Any:
    # xarray wants the subclass of each calendar, which only `num2date` chooses.
    example: Any = cftime.num2date(0, "days since 2000-01-01", calendar, has_year_zero=has_year_zero)
    return example.replace(**dict(zip(DATE_PARTS, parts, strict=True)))


def _times(values: Array, zone: str | float | None, regular: bool) -> pd.DatetimeIndex:
    times = pd.DatetimeIndex(values).tz_localize("UTC").tz_convert(_zone(zone))
    return pd.DatetimeIndex(times, freq="infer") if regular else times


def _index_parts(index: pd.Index) -> list[Any]:
    values = index.to_numpy() if isinstance(index.dtype, np.dtype) else index.to_numpy(object)
    try:
        return [values, str(pd.api.types.pandas_dtype(str(index.dtype)))]
    except (TypeError, NotImplementedError):
        # pandas cannot name some of Arrow's types, such as decimals.
        return [values, "object"]


class Kind(NamedTuple):
    """A value of these `types` is stored as the list of its `parts`, from which `build` makes it again."""

    types: Any
    parts: Callable[[Any], list[Any]]
    build: Callable[..., Any]


# The first kind that fits a value is used, so a subclass comes before its base.
KINDS = {
    "scalar": Kind(np.generic, lambda x: [np.asarray(x)], lambda array: array[()]),
    "float": Kind(float, lambda x: [str(x)], float),
    "tuple": Kind(tuple, list, lambda *items: items),
    "dict": Kind(Mapping, lambda x: list(map(list, x.items())), lambda *pairs: dict(pairs)),
    "bytes": Kind(bytes, lambda x: [x.hex()], bytes.fromhex),
    "decimal": Kind(Decimal, lambda x: [str(x)], Decimal),
    "dtype": Kind(np.dtype, lambda x: [_dtype_name(x)], np.dtype),
    "NA": Kind(type(pd.NA), lambda x: [], lambda: pd.NA),
    "NaT": Kind(type(pd.NaT), lambda x: [], lambda: pd.NaT),
    "item": Kind(
        (pd.Timestamp, pd.Timedelta, pd.Period, pd.Interval),
        lambda x: [pd.Index([x])],
        lambda index: index[0],
    ),
    "datetime": Kind(
        dt.datetime, lambda x: [x.replace(tzinfo=None).isoformat(), _zone_name(x.tzinfo), x.fold], _datetime
    ),
    "date": Kind(dt.date, lambda x: [x.isoformat()], dt.date.fromisoformat),
    "time": Kind(dt.time, lambda x: [x.isoformat()], dt.time.fromisoformat),
    "timedelta": Kind(dt.timedelta, lambda x: [x.days, x.seconds, x.microseconds], dt.timedelta),
    "cftime": Kind(
        cftime.datetime, lambda x: [[getattr(x, p) for p in DATE_PARTS], x.calendar, x.has_year_zero], _cftime
    ),
    "multi_index": Kind(
        pd.MultiIndex, lambda x: [list(x.levels), list(x.codes), None, list(x.names)], pd.MultiIndex
    ),
    "categories": Kind(
        pd.CategoricalIndex,
        lambda x: [x.codes, x.categories, x.ordered],
        lambda *parts: pd.CategoricalIndex(pd.Categorical.from_codes(*parts)),
    ),
    "periods": Kind(
        pd.PeriodIndex, lambda x: [x.asi8, x.freqstr], lambda n, f: pd.PeriodIndex.from_ordinals(n, freq=f)
    ),
    "intervals": Kind(pd.IntervalIndex, lambda x: [x.left, x.right, x.closed], pd.IntervalIndex.from_arrays),
    "times": Kind(
        pd.DatetimeIndex,
        lambda x: [x.to_numpy(f"M8[{x.unit}]"), _zone_name(x.tz), x.freq is not None],
        _times,
    ),
    "index": Kind(pd.Index, _index_parts, lambda values, dtype: pd.Index(values, dtype, tupleize_cols=False)),
}


@dataclass
class Packer:
    """A function that turns values into JSON, and writes their larger arrays into `group`."""

    group: zarr.Group
    arrays: int = 0

    def __call__(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self, value))
        if isinstance(value, np.ndarray):
            return self._array(value)
        if type(value) in (type(None), bool, int, str) or (type(value) is float and isfinite(value)):
            return value
        for name, kind in KINDS.items():
            if isinstance(value, kind.types):
                return {name: self(kind.parts(value))}
        return int(value) if isinstance(value, int) else str(value)

    def _array(self, values: Array) -> Any:
        flat, kind, name = values.ravel(), values.dtype.kind, "array"
        if kind in "Mm":
            flat = flat.astype(np.int64)
        elif kind in "UT" or (kind == "O" and all(type(item) is str for item in flat)):
            flat = flat.astype(np.dtypes.StringDType())
        elif kind not in "biufc":
            flat, name = np.array([json.dumps(self(item)) for item in flat.tolist()], "T"), "objects"
        if len(flat) <= MOST_INLINE and kind != "c":
            return {name: [self(flat.tolist()), values.shape, _dtype_name(values.dtype)]}
        self.arrays += 1
        native = flat if flat.dtype.isnative else flat.astype(flat.dtype.newbyteorder())
        # Every chunk is written, so that one which is lost is noticed.
        self.group.create_array(
            key := f"array_{self.arrays}", data=native, config={"write_empty_chunks": True}
        )
        return {name: [key, values.shape, _dtype_name(values.dtype)]}


def unpack(packed: Any, group: zarr.Group) -> Any:
    """Return the value that a `Packer` of `group` turned into `packed`."""
    if isinstance(packed, list):
        return [unpack(item, group) for item in packed]
    if not isinstance(packed, dict):
        return packed
    ((kind, content),) = packed.items()
    if kind not in ("array", "objects"):
        return KINDS[kind].build(*unpack(content, group))
    flat, shape, dtype = unpack(content, group)
    if isinstance(flat, str):
        array: Any = group[flat]
        if array.nchunks_initialized < array.nchunks:
            raise ValueError(f"{array.path} has missing values")
        flat = array[:].tolist() if array.dtype.kind == "T" else array[:]
    if kind == "objects":
        flat = np.fromiter((unpack(json.loads(item), group) for item in flat), object)
    return np.array(flat, dtype).reshape(shape)
