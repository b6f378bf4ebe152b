"""From stored values to floats with NaN gaps."""

import logging
import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from math import inf
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.errors import InputError
from dtucker.io.raw import Raw
from dtucker.kernels.packing import hide

if TYPE_CHECKING:
    import xarray as xr

GAP_KEYS = ("_FillValue", "missing_value")
PACKING_KEYS = ("scale_factor", "add_offset", "_Unsigned")
RANGE_KEYS = ("valid_range", "valid_min", "valid_max")

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Decoder:
    """`codes` are the stored values that mark a gap, and `packing` is the CF packing of the others.

    Decoded values more than `slack` outside the range `allowed` are gaps too.
    """

    codes: tuple[Any, ...]
    packing: Mapping[str, Any]
    dtype: np.dtype
    allowed: tuple[float, float] = (-inf, inf)
    slack: float = 0.0

    @classmethod
    def of(cls, raw: Raw, missing_value: float | None = None, masked: bool = False) -> Self:
        stored = np.dtype(raw.array.dtype)
        _check_type(stored)
        if raw.decoded:
            return cls((), {}, stored, _valid_range(raw, {})[0], inf)
        codes = [code for key in GAP_KEYS for code in _numbers(raw.attrs, key)]
        # Zarr fills unwritten chunks with zeros unless told otherwise, so only another value is a statement.
        if raw.encoding.get("fill_value") and "_FillValue" not in raw.encoding and not _unpacked(raw):
            codes.append(raw.encoding["fill_value"])
        if raw.zarr_format == 2 and 0 in (raw.attrs.get("_FillValue"), raw.encoding.get("_FillValue")):
            _check_zero_fill(raw, missing_value, masked)
            codes = [code for code in codes if code != 0 or 0 in np.ravel(raw.attrs.get("missing_value", []))]
        if stored == np.int64 and str(raw.attrs.get("dtype")).startswith("timedelta"):
            # This is how xarray stores a missing duration.
            codes.append(np.iinfo(stored).min)
        if missing_value is not None:
            codes.append(missing_value)
        packing = _packing(raw.attrs)
        unpacked = _unpack(np.zeros(1, stored), packing).dtype
        dtype = np.dtype(np.float32 if unpacked.kind == "f" and unpacked.itemsize <= 4 else np.float64)
        return cls(_as_stored(codes, stored), packing, dtype, *_valid_range(raw, packing))

    def __call__(self, stored: Array, mask: Array | None = None) -> Array:
        """`stored` itself if there is nothing to do; it is never changed."""
        if isinstance(stored, np.ma.MaskedArray):
            mask, stored = _both(mask, ~np.ma.getmaskarray(stored)), stored.data
        for code in self.codes:
            mask = _both(mask, stored != code)
        values = np.asarray(_unpack(stored, self.packing), self.dtype)
        if self.allowed != (-inf, inf) and self.slack < inf:
            with np.errstate(over="ignore"):
                low, high = np.add(self.allowed, (-self.slack, self.slack)).astype(self.dtype)
            mask = _both(mask, (values >= low) & (values <= high))
        return values if mask is None else hide(values, mask)

    def truth(self, stored: Array) -> Array:
        """Where an array that serves as a mask is true."""
        if stored.dtype == bool and not isinstance(stored, np.ma.MaskedArray):
            return stored
        true: Array = np.abs(self(stored)) > 0
        return true

    def attrs(self, attrs: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        """The attributes that hold for the decoded values."""
        kept = {key: value for key, value in attrs.items() if key not in (*GAP_KEYS, *PACKING_KEYS)}
        return kept | unpacked_range(attrs, self.packing)


def unpacked_range(attrs: Mapping[Hashable, Any], packing: Mapping[Any, Any]) -> dict[Hashable, Any]:
    """The valid range in the data's units. CF gives that of packed data in packed, whole numbers."""
    packing = _packing(packing)
    flipped = np.all(np.asarray(packing.get("scale_factor", 1)) < 0)
    result: dict[Hashable, Any] = {}
    for key, opposite in zip(RANGE_KEYS, ("valid_range", "valid_max", "valid_min"), strict=True):
        if packing and key in attrs and np.asarray(attrs[key]).dtype.kind in "iu" and np.size(attrs[key]):
            limits = np.sort(_unpack(np.ravel(attrs[key]), packing))
            result[opposite if flipped else key] = limits if key == "valid_range" else limits[0]
    return result


def decode_dataset(dataset: Any) -> "xr.Dataset":
    import xarray as xr

    # Labels that xarray wrote as durations are such again. Data that is to be filled stays numbers.
    coder = xr.coders.CFTimedeltaCoder(decode_via_units=False)
    durations: Any = {name: variable.ndim < 2 and coder for name, variable in dataset.variables.items()}
    # Two gap codes, or one that the stored type cannot hold, are common and harmless.
    with warnings.catch_warnings(action="ignore", category=xr.SerializationWarning):
        try:
            return xr.decode_cf(dataset, decode_timedelta=durations)
        except (ValueError, OverflowError):
            # Units such as "months since 2000" have no calendar date, and filling gaps needs none.
            return xr.decode_cf(dataset, decode_times=False, decode_timedelta=durations)


def _numbers(attrs: Mapping[Hashable, Any], key: str) -> Array:
    """The numbers of an attribute, which some writers give as text. What holds none is passed over."""
    values = np.ravel(attrs.get(key, []))
    try:
        return (
            values
            if values.dtype.kind in "biuf"
            else np.array(" ".join(values).replace(",", " ").split(), float)
        )
    except (TypeError, ValueError):
        logger.warning("The attribute %s is %r, which is not a number, and is not used.", key, attrs[key])
        return np.empty(0)


def _packing(attrs: Mapping[Hashable, Any]) -> dict[str, Any]:
    packing = {key: attrs[key] for key in PACKING_KEYS if key in attrs}
    for key in set(packing) - {"_Unsigned"}:
        if len(number := _numbers(attrs, key)) != 1 or not np.isfinite(number[0]):
            raise InputError(
                f"The data's {key} is {attrs[key]!r}, so it cannot be unpacked. Make it one number."
            )
        packing[key] = number[0] if number.dtype.kind == "f" else float(number[0])
    return packing


def _valid_range(raw: Raw, packing: Mapping[str, Any]) -> tuple[tuple[float, float], float]:
    """The range and its slack.

    Arithmetic in xarray keeps attributes but drops the encoding, so a range without one may be stale, and
    makes no gaps.
    """
    as_stored = "dtype" in raw.encoding or any(key in raw.attrs for key in (*GAP_KEYS, *PACKING_KEYS))
    packing = packing or _packing(raw.encoding)
    attrs: dict[Hashable, Any] = dict.fromkeys(RANGE_KEYS, ())
    given: dict[Hashable, Any] = {key: _numbers(raw.attrs, key) for key in RANGE_KEYS if key in raw.attrs}
    unpacked = unpacked_range(given, packing)
    attrs |= {key: v for key, v in given.items() if not (packing and v.dtype.kind in "iu")} | unpacked
    ends = [np.ravel(attrs[key]) for key in RANGE_KEYS]
    limits = (
        ends[0]
        if len(ends[0])
        else np.r_[ends[1] if len(ends[1]) else -inf, ends[2] if len(ends[2]) else inf]
    )
    if len(limits) != 2 or not limits[0] <= limits[1] or (limits[0] == limits[1] and not unpacked):
        logger.warning("The valid range is %s, which is not a range, and is not used.", limits.tolist())
        return (-inf, inf), 0.0
    # Half a step of the packing keeps the ends in, however they were rounded.
    slack = abs(float(packing.get("scale_factor", 1))) / 2 if unpacked else 0.0
    return (float(limits[0]), float(limits[1])), inf if raw.labels and not as_stored else slack


def _both(first: Array | None, second: Array) -> Array:
    return second if first is None else first & second


def _unpacked(raw: Raw) -> bool:
    """Whether xarray has already applied the packing, so that stored codes no longer occur."""
    return any(key in raw.encoding for key in PACKING_KEYS)


def _unpack(stored: Array, packing: Mapping[str, Any]) -> Array:
    if not packing:
        return stored
    import xarray as xr

    variable = xr.Variable([f"dim_{mode}" for mode in range(stored.ndim)], stored, dict(packing))
    return xr.conventions.decode_cf_variable("values", variable).to_numpy()


def _as_stored(codes: list[Any], stored: np.dtype) -> tuple[Any, ...]:
    """A code that is written as a double must still match the float32 values that stand for it."""
    with warnings.catch_warnings(action="ignore"):
        numbers = [np.array(code) for code in codes]
        typed = [number.astype(stored) if stored.kind == "f" else number for number in numbers]
    return tuple({code.item(): code[()] for code in typed if code == code}.values())


def _check_type(dtype: np.dtype) -> None:
    if dtype.kind == "c":
        raise InputError("The data is complex. Complete its real and imaginary parts one at a time.")
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise InputError(f"The data has type {dtype}. Give integers, or floats of up to 64 bits.")


def _check_zero_fill(raw: Raw, missing_value: float | None, masked: bool) -> None:
    cause = "The data comes from a Zarr v2 store with a fill value of 0, which may mean a gap or a true zero."
    if "_FillValue" in raw.encoding and missing_value != 0:
        raise InputError(
            f"{cause} xarray has made its zeros NaN. If they are gaps, give missing_value=0. If they are "
            'observed, open the store with mask_and_scale=False and give missing_value=float("nan").'
        )
    if missing_value is None and not masked and "missing_value" not in raw.attrs:
        raise InputError(
            f"{cause} Give missing_value (--missing-value) as 0 if zeros are gaps, or as nan if they are "
            "observed."
        )
