"""Python, NumPy and pandas values as JSON and Zarr arrays, from which they come back with their types.

Text, numbers, booleans, None and lists stand for themselves. Any other value is a JSON object with one key,
which names its kind; docs/formats.md lists them. A value of no known kind is kept as its text.
"""

import datetime as dt
import json
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from math import isfinite
from typing import Any
from zoneinfo import ZoneInfo

import cftime
import numpy as np
import pandas as pd
import zarr

from dtucker.algebra.products import Array

# An array of at most this many values is written into the JSON.
MOST_INLINE = 16
DATE_PARTS = ("year", "month", "day", "hour", "minute", "second", "microsecond")


@dataclass
class Packer:
    """Turns values into JSON, and writes their larger arrays into `group`."""

    group: zarr.Group
    arrays: int = 0

    def __call__(self, value: Any) -> Any:
        match value:
            case np.generic():
                return {"scalar": self(np.asarray(value))}
            case float() if not isfinite(value):
                return {"float": str(value)}
            case None | bool() | int() | float() | str():
                return value
            case list():
                return list(map(self, value))
            case tuple():
                return {"tuple": self(list(value))}
            case Mapping():
                return {"dict": [[self(key), self(item)] for key, item in value.items()]}
            case bytes():
                return {"bytes": value.hex()}
            case Decimal():
                return {"decimal": str(value)}
            case np.dtype():
                return {"dtype": _name(value)}
            case np.ndarray():
                return self._array(value)
            case pd.Index():
                return self._index(value)
            case _ if value is pd.NA or value is pd.NaT:
                return {"missing": str(value)}
            case pd.Timestamp() | pd.Timedelta() | pd.Period() | pd.Interval():
                return {"item": self(pd.Index([value]))}
            case dt.datetime():
                return {"datetime": [value.replace(tzinfo=None).isoformat(), _zone(value.tzinfo), value.fold]}
            case dt.date():
                return {"date": value.isoformat()}
            case dt.time():
                return {"time": value.isoformat()}
            case dt.timedelta():
                return {"timedelta": [value.days, value.seconds, value.microseconds]}
            case cftime.datetime():
                parts = [getattr(value, part) for part in DATE_PARTS]
                return {"cftime": [parts, value.calendar, value.has_year_zero]}
        return str(value)

    def _array(self, values: Array) -> Any:
        flat, kind = values.ravel(), values.dtype.kind
        if kind in "Mm":
            flat = flat.astype(np.int64)
        elif kind in "UT" or (kind == "O" and all(type(item) is str for item in flat)):
            flat = flat.astype(np.dtypes.StringDType())
        elif kind not in "biufc":
            items = np.array([json.dumps(self(item)) for item in flat.tolist()], np.dtypes.StringDType())
            return {"objects": [self._stored(items), values.shape, _name(values.dtype)]}
        return {"array": [self._stored(flat), values.shape, _name(values.dtype)]}

    def _stored(self, flat: Array) -> Any:
        """The name of a new array in the group, or a short list of the values."""
        if len(flat) <= MOST_INLINE and flat.dtype.kind != "c":
            return self(flat.tolist())
        self.arrays += 1
        native = flat if flat.dtype.isnative else flat.astype(flat.dtype.newbyteorder())
        # Every chunk is written, so that one which is lost is noticed.
        self.group.create_array(
            name := f"array_{self.arrays}", data=native, config={"write_empty_chunks": True}
        )
        return name

    def _index(self, index: pd.Index) -> Any:
        frequency = getattr(index, "freqstr", None)
        if isinstance(index, pd.MultiIndex):
            return {"multi_index": self([list(index.levels), list(index.codes), list(index.names)])}
        if isinstance(index, pd.CategoricalIndex):
            return {"categories": self([index.codes, index.categories, index.ordered])}
        if isinstance(index, pd.PeriodIndex):
            return {"periods": self([index.asi8, frequency])}
        if isinstance(index, pd.IntervalIndex):
            return {"intervals": self([index.left, index.right, index.closed])}
        if isinstance(index, pd.DatetimeIndex):
            times = index.tz_convert(None) if index.tz else index
            return {"times": self([times.to_numpy(), _zone(index.tz), frequency is not None])}
        values = index.to_numpy() if isinstance(index.dtype, np.dtype) else index.to_numpy(object)
        try:
            dtype = str(pd.api.types.pandas_dtype(str(index.dtype)))
        except (TypeError, NotImplementedError):
            # pandas cannot name some of Arrow's types, such as decimals.
            dtype = "object"
        return {"index": [self(values), dtype]}


def _name(dtype: np.dtype) -> str:
    return "T" if dtype.kind == "T" else "O" if dtype.kind == "V" else dtype.str


def _zone(zone: Any) -> str | float | None:
    """The name of a time zone, or its fixed offset in seconds."""
    if zone is None:
        return None
    if name := getattr(zone, "key", None) or getattr(zone, "zone", None):
        return str(name)
    if path := getattr(zone, "_filename", None):
        return f"dateutil/{path.rpartition('zoneinfo/')[2]}"
    return (zone.utcoffset(None) or dt.timedelta()).total_seconds()


def _zoned(zone: str | float | None) -> Any:
    if isinstance(zone, str):
        return pd.DatetimeTZDtype(tz=zone).tz
    return None if zone is None else dt.timezone(dt.timedelta(seconds=zone))


def unpack(packed: Any, group: zarr.Group) -> Any:
    """The value that a `Packer` of `group` turned into `packed`."""
    if isinstance(packed, list):
        return [unpack(item, group) for item in packed]
    if not isinstance(packed, dict):
        return packed
    ((kind, content),) = packed.items()
    match kind, unpack(content, group):
        case "scalar", array:
            return array[()]
        case "float", text:
            return float(text)
        case "tuple", items:
            return tuple(items)
        case "dict", pairs:
            return dict(pairs)
        case "bytes", digits:
            return bytes.fromhex(digits)
        case "decimal", text:
            return Decimal(text)
        case "dtype", name:
            return np.dtype(name)
        case "missing", text:
            return pd.NaT if text == "NaT" else pd.NA
        case "item", index:
            return index[0]
        case "datetime", [text, zone, fold]:
            # For a plain name pandas 2 would choose pytz, whose zones give a datetime the wrong offset.
            named = isinstance(zone, str) and not zone.startswith("dateutil/")
            tzinfo = ZoneInfo(zone) if named else _zoned(zone)
            return dt.datetime.fromisoformat(text).replace(tzinfo=tzinfo, fold=fold)
        case "date", text:
            return dt.date.fromisoformat(text)
        case "time", text:
            return dt.time.fromisoformat(text)
        case "timedelta", parts:
            return dt.timedelta(*parts)
        case "cftime", [parts, calendar, has_year_zero]:
            # xarray wants the subclass of each calendar, which only `num2date` chooses.
            example: Any = cftime.num2date(0, "days since 2000-01-01", calendar, has_year_zero=has_year_zero)
            return example.replace(**dict(zip(DATE_PARTS, parts, strict=True)))
        case "array", [stored, shape, dtype]:
            return np.array(_values(stored, group), dtype).reshape(shape)
        case "objects", [stored, shape, dtype]:
            items = (unpack(json.loads(item), group) for item in _values(stored, group))
            return np.fromiter(items, object).astype(dtype).reshape(shape)
        case "multi_index", [levels, codes, names]:
            return pd.MultiIndex(levels, codes, names=names)
        case "categories", [codes, categories, ordered]:
            return pd.CategoricalIndex(pd.Categorical.from_codes(codes, categories, ordered))
        case "periods", [ordinals, frequency]:
            return pd.PeriodIndex.from_ordinals(ordinals, freq=frequency)
        case "intervals", [left, right, closed]:
            return pd.IntervalIndex.from_arrays(left, right, closed)
        case "times", [values, zone, regular]:
            times = pd.DatetimeIndex(values).tz_localize("UTC").tz_convert(_zoned(zone))
            return pd.DatetimeIndex(times, freq="infer") if regular else times
        case "index", [values, dtype]:
            return pd.Index(values, dtype=dtype, tupleize_cols=False)
    raise ValueError(f"a value is of the unknown kind {kind!r}")


def _values(stored: Any, group: zarr.Group) -> Any:
    if isinstance(stored, list):
        return stored
    array: Any = group[stored]
    if array.nchunks_initialized < array.nchunks:
        raise ValueError(f"{array.path} has missing values")
    return array[:].tolist() if array.dtype.kind == "T" else array[:]
