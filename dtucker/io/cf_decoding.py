"""Decoding stored values to floats with NaN gaps, by the CF conventions as netCDF4-python applies them."""

import logging
import warnings
from collections.abc import Hashable
from dataclasses import dataclass, replace
from math import inf
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.errors import InputError
from dtucker.io.attributes import GAP_KEYS, PACKING_KEYS, RANGE_KEYS, Attrs, without
from dtucker.io.stored_array import StoredArray
from dtucker.kernels.dropped import DROPPED
from dtucker.kernels.packing import hide

if TYPE_CHECKING:
    import xarray as xr

# Every whole number up to this size is a float64.
EXACT_INTEGERS = 2**53
# The keywords with which xarray opens a dataset as it is stored. They go with the class of an engine, since
# without one xarray imports every plugin that is installed, which can take a second.
UNDECODED: dict[str, Any] = dict.fromkeys(
    ("mask_and_scale", "decode_times", "decode_timedelta", "concat_characters", "decode_coords", "cache"),
    False,
)

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Packing:
    """CF packing. Values of type `stored` are read as type `meant`, and then scaled and offset in `dtype`."""

    stored: np.dtype
    meant: np.dtype
    scale: Any
    offset: Any
    dtype: np.dtype

    @classmethod
    def of(cls, attrs: Attrs, stored: np.dtype) -> Self:
        scale, offset = (_one_number(attrs, key) for key in ("scale_factor", "add_offset"))
        kind = {"true": "u", "false": "i"}.get(str(attrs.get("_Unsigned")).lower())
        meant = np.dtype(f"{kind}{stored.itemsize}") if kind and stored.kind in "iu" else stored
        # The precision is xarray's, except where that would round the stored values.
        if scale is None:
            single = offset is None and stored.kind == "f"
        else:
            single = all(number.itemsize <= 4 for number in (scale, offset) if number is not None)
        dtype = np.float32 if single and np.can_cast(stored, np.float32) else np.float64
        return cls(stored, meant, scale, offset, np.dtype(dtype))

    @property
    def scales(self) -> bool:
        return self.scale is not None or self.offset is not None

    def signed(self, stored: Array) -> Array:
        """Return stored values with the sign that `_Unsigned` says they are meant to have."""
        return stored if self.meant == self.stored else stored.astype(self.meant)

    def unpack(self, meant: Array) -> Array:
        """Scale and offset values. Return `meant` itself if there is nothing to do."""
        values = meant.astype(self.dtype, copy=self.scales)
        if self.scale is not None:
            values *= self.scale
        if self.offset is not None:
            values += self.offset
        return values

    def as_meant(self, numbers: Array) -> Array:
        """Return the numbers of an attribute as the stored values that they stand for.

        A double must match the float32 values that were rounded from it, and -1 the unsigned byte 255.
        """
        if self.stored.kind == "f":
            with np.errstate(over="ignore"):
                return numbers.astype(self.stored)
        if self.meant == self.stored:
            return numbers
        limits = np.iinfo(self.stored)
        fits = (numbers >= limits.min) & (numbers <= limits.max)
        wrapped = self.signed(np.where(fits, numbers, 0).astype(self.stored))
        return wrapped if fits.all() else np.where(fits, wrapped, numbers)

    def range_attrs(self, attrs: Attrs) -> dict[Hashable, Array]:
        """Return the attributes of the valid range in the data's units.

        CF gives them in the stored units. A range of floats on packed integers cannot be meant so, and is
        taken to be in the data's units already.
        """
        result: dict[Hashable, Array] = {}
        for key, opposite in zip(RANGE_KEYS, ("valid_range", "valid_max", "valid_min"), strict=True):
            if not len(numbers := _numbers(attrs, key)):
                continue
            with np.errstate(over="ignore"):
                if self.scales and numbers.dtype.kind == "f" and self.stored.kind != "f":
                    result[key] = numbers.astype(self.dtype)
                elif self.scale is not None and self.scale < 0:
                    result[opposite] = self.unpack(self.as_meant(numbers))[::-1]
                else:
                    result[key] = self.unpack(self.as_meant(numbers))
        return result


@dataclass(frozen=True)
class Decoder:
    """A function from stored values to floats with NaN gaps.

    Attributes
    ----------
    codes, packing
        The stored values that mark a gap, and how the others are unpacked.
    original
        The packing whose units the attributes are in. It differs from `packing` if xarray has unpacked.
    allowed, slack
        The valid range. If `slack` is 0, values outside it become gaps, and are marked as dropped so that
        they can be counted. If it is infinite, the range may be stale and only bounds the fill.
    joined
        Whether the values come from the decoders of several files, which may have dropped some.
    exact
        Whether integers that no float can hold are refused.
    """

    codes: tuple[Any, ...]
    packing: Packing
    original: Packing
    allowed: tuple[float, float] = (-inf, inf)
    slack: float = 0.0
    joined: bool = False
    exact: bool = True

    @classmethod
    def of(cls, raw: StoredArray, missing_value: float | None = None, masked: bool = False) -> Self:
        """Return the decoder of `raw`. `masked` says that a mask tells its gaps."""
        stored = np.dtype(raw.dtype)
        _check_type(stored)
        if raw.decoded:
            plain = Packing.of({}, stored)
            return cls((), plain, plain, _valid_range(raw.attrs, plain), inf, joined=bool(raw.files))
        packing = Packing.of(raw.attrs, stored)
        original = _applied_packing(raw, packing) or packing
        codes = [packing.as_meant(np.ravel(code))[0] for code in _stated_codes(raw, missing_value, masked)]
        unwritten = _unwritten_codes(raw, original)
        if original is not packing:
            # xarray has masked neither these, nor a missing_value of the other sign.
            missed: Any = _numbers(raw.encoding, "missing_value") if original.meant != original.stored else ()
            unwritten = [original.unpack(original.as_meant(np.ravel(c)))[0] for c in (*unwritten, *missed)]
        # Arithmetic in xarray keeps attributes but drops the encoding, so a range without one may be stale.
        as_stored = "dtype" in raw.encoding or any(key in raw.attrs for key in (*GAP_KEYS, *PACKING_KEYS))
        return cls(
            tuple({code.item(): code for code in codes + unwritten if code == code}.values()),
            packing,
            original,
            _valid_range(raw.attrs, original),
            inf if raw.labels and not as_stored else 0.0,
        )

    @property
    def dtype(self) -> np.dtype:
        return self.packing.dtype

    @property
    def enforces_range(self) -> bool:
        return self.allowed != (-inf, inf) and self.slack < inf

    @property
    def drops(self) -> bool:
        """Whether any decoded values can be marked as dropped."""
        return self.joined or self.enforces_range

    def __call__(self, stored: Array, mask: Array | None = None) -> Array:
        """Decode values, with gaps where `mask` is false. `stored` is never changed, but may be returned."""
        if isinstance(stored, np.ma.MaskedArray):
            mask, stored = _both(mask, ~np.ma.getmaskarray(stored)), stored.data
        meant = self.packing.signed(np.asarray(stored))
        for code in self.codes:
            mask = _both(mask, meant != code)
        values = self.packing.unpack(meant)
        dropped = None
        if self.enforces_range:
            inside = (values >= self.allowed[0]) & (values <= self.allowed[1])
            dropped, mask = _both(mask, ~inside & (values == values)), _both(mask, inside)
        if self.exact and not self.packing.scales:
            check_exact(meant, mask)
        if mask is None or mask.all():
            return values
        values = hide(values, mask)
        if dropped is not None:
            values[dropped] = DROPPED
        return values

    def for_mask(self) -> "Decoder":
        """Return the decoder of a mask, for which it only matters where a value is not zero."""
        # A store whose unwritten chunks are true says so with its fill value.
        codes = tuple(code for code in self.codes if code not in (0, 1))
        return Decoder(codes, self.packing, self.original, exact=False)

    def truth(self, stored: Array) -> Array:
        """Return where an array that serves as a mask is true."""
        if stored.dtype == bool and not isinstance(stored, np.ma.MaskedArray):
            return stored
        true: Array = np.abs(self(stored)) > 0
        return true

    def attrs(self, attrs: Attrs) -> dict[Hashable, Any]:
        """Return the attributes that hold for the decoded values."""
        kept = without(attrs, (*GAP_KEYS, *PACKING_KEYS))
        if not self.original.scales and self.original.meant == self.original.stored:
            return kept
        ranges = self.original.range_attrs(attrs)
        kept = without(kept, RANGE_KEYS)
        return kept | {key: ends if key == "valid_range" else ends[0] for key, ends in ranges.items()}


def check_exact(values: Array, observed: Array | None = None) -> None:
    """Refuse whole numbers that would come back changed, since results are floats."""
    if values.dtype.kind not in "iu" or values.itemsize < 8:
        return
    large = values[_both(observed, (values > EXACT_INTEGERS) | (values < -EXACT_INTEGERS))]
    with np.errstate(invalid="ignore"):
        rounded = large.astype(float)
        changed = large[(rounded.astype(large.dtype) != large) | (rounded >= np.iinfo(large.dtype).max)]
    if len(changed):
        raise InputError(
            f"The data has the integer {changed[0]}, which is past 2**53 and would come back changed as a "
            "float. Subtract a constant, or convert the data to floats yourself; if this value marks a gap, "
            "give it as missing_value (--missing-value)."
        )


def decode_dataset(dataset: Any) -> "xr.Dataset":
    """Decode a dataset with xarray, leaving as numbers the times that have no calendar date."""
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


def _numbers(attrs: Attrs, key: str) -> Array:
    """Return the numbers of an attribute, which some writers give as text. Other text is passed over."""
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


def _one_number(attrs: Attrs, key: str) -> Any:
    if key not in attrs:
        return None
    if len(number := _numbers(attrs, key)) != 1 or not np.isfinite(number[0]):
        raise InputError(f"The data's {key} is {attrs[key]!r}, so it cannot be unpacked. Make it one number.")
    return number[0] if number.dtype.kind == "f" else np.float64(number[0])


def _applied_packing(raw: StoredArray, packing: Packing) -> Packing | None:
    """Return the packing that xarray has already applied, if any. Stored codes then no longer occur."""
    if packing.scales or "dtype" not in raw.encoding:
        return None
    applied = Packing.of(raw.encoding, np.dtype(raw.encoding["dtype"]))
    # Whole numbers also become floats when they only have gap codes.
    promoted = applied.stored.kind in "iu" and packing.stored.kind == "f"
    if not (promoted or applied.scales or applied.meant != applied.stored):
        return None
    if applied.meant != applied.stored and raw.encoding["_Unsigned"] not in ("true", "false"):
        raise InputError(
            f"The data's _Unsigned is {raw.encoding['_Unsigned']!r}, which xarray has ignored, so its values "
            "may have the wrong sign. Give the file's path, or open it with mask_and_scale=False."
        )
    return replace(applied, dtype=packing.dtype)


def _stated_codes(raw: StoredArray, missing_value: float | None, masked: bool) -> list[Any]:
    """Return the gap codes that the attributes, the store's fill value or the caller state."""
    codes = [code for key in GAP_KEYS for code in _numbers(raw.attrs, key)]
    # Zarr fills unwritten chunks with zeros unless told otherwise, so only another value is a statement.
    if raw.encoding.get("fill_value") and raw.encoding.keys().isdisjoint(("_FillValue", *PACKING_KEYS)):
        codes.append(raw.encoding["fill_value"])
    if raw.zarr_format == 2 and 0 in (raw.attrs.get("_FillValue"), raw.encoding.get("_FillValue")):
        _check_zero_fill(raw, missing_value, masked)
        codes = [code for code in codes if code != 0 or 0 in np.ravel(raw.attrs.get("missing_value", []))]
    if raw.array.dtype == np.int64 and str(raw.attrs.get("dtype")).startswith("timedelta"):
        # This is how xarray stores a missing duration.
        codes.append(np.iinfo(np.int64).min)
    return codes if missing_value is None else [*codes, missing_value]


def _unwritten_codes(raw: StoredArray, packing: Packing) -> list[Any]:
    """Return NetCDF's value for cells that were never written, if it marks a gap in this array.

    It does not if the array has a usable fill value, or holds bytes. Only readers of NetCDF put
    `original_shape` in the encoding.
    """
    stored = packing.stored
    if "original_shape" not in raw.encoding or stored.itemsize == 1:
        return []
    own = _numbers({**raw.encoding, **raw.attrs}, "_FillValue")
    if len(own) and (stored.kind == "f" or np.isfinite(own).all()):
        return []
    from netCDF4 import default_fillvals

    code = default_fillvals.get(stored.str[1:])
    return [] if code is None else [packing.signed(np.array([code], stored))[0]]


def _valid_range(attrs: Attrs, packing: Packing) -> tuple[float, float]:
    ends = packing.range_attrs(attrs)
    limits: Any = ends.get("valid_range", np.r_[ends.get("valid_min", -inf), ends.get("valid_max", inf)])
    if len(limits) == 2 and (limits[0] < limits[1] or (limits[0] == limits[1] and packing.scales)):
        return float(limits[0]), float(limits[1])
    logger.warning("The valid range is %s, which is not a range, and is not used.", limits.tolist())
    return _valid_range(without(attrs, ["valid_range"]), packing) if "valid_range" in ends else (-inf, inf)


def _both(first: Array | None, second: Array) -> Array:
    return second if first is None else first & second


def _check_type(dtype: np.dtype) -> None:
    if dtype.kind == "c":
        raise InputError("The data is complex. Complete its real and imaginary parts one at a time.")
    if dtype.kind not in "biuf" or dtype.itemsize > 8:
        raise InputError(f"The data has type {dtype}. Give integers, or floats of up to 64 bits.")


def _check_zero_fill(raw: StoredArray, missing_value: float | None, masked: bool) -> None:
    """Refuse a Zarr v2 fill value of 0, unless the caller has said whether zeros are gaps."""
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
