"""From stored values to floats with NaN gaps."""

import warnings
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.errors import InputError
from dtucker.io.raw import Raw
from dtucker.kernels.packing import hide

GAP_KEYS = ("_FillValue", "missing_value")
PACKING_KEYS = ("scale_factor", "add_offset", "_Unsigned")
RANGE_KEYS = ("valid_range", "valid_min", "valid_max")


@dataclass(frozen=True)
class Decoder:
    """`codes` are the stored values that mark a gap, and `packing` is the CF packing of the others."""

    codes: tuple[Any, ...]
    packing: Mapping[str, Any]
    dtype: np.dtype

    @classmethod
    def of(cls, raw: Raw, missing_value: float | None = None, masked: bool = False) -> Self:
        stored = np.dtype(raw.array.dtype)
        _check_type(stored)
        codes = [code for key in GAP_KEYS for code in np.ravel(raw.attrs.get(key, []))]
        # Zarr fills unwritten chunks with zeros unless told otherwise, so only another value is a statement.
        if raw.encoding.get("fill_value") and "_FillValue" not in raw.encoding and not _unpacked(raw):
            codes.append(raw.encoding["fill_value"])
        if raw.zarr_format == 2 and 0 in (raw.attrs.get("_FillValue"), raw.encoding.get("_FillValue")):
            _check_zero_fill(raw, missing_value, masked)
            codes = [code for code in codes if code != 0 or 0 in np.ravel(raw.attrs.get("missing_value", []))]
        if missing_value is not None:
            codes.append(missing_value)
        packing = {key: raw.attrs[key] for key in PACKING_KEYS if key in raw.attrs}
        unpacked = _unpack(np.zeros(1, stored), packing).dtype
        dtype = np.dtype(np.float32 if unpacked.kind == "f" and unpacked.itemsize <= 4 else np.float64)
        return cls(_as_stored(codes, stored), packing, dtype)

    def __call__(self, stored: Array, mask: Array | None = None) -> Array:
        """`stored` itself if there is nothing to do; it is never changed."""
        if isinstance(stored, np.ma.MaskedArray):
            mask, stored = _both(mask, ~np.ma.getmaskarray(stored)), stored.data
        for code in self.codes:
            mask = _both(mask, stored != code)
        values = np.asarray(_unpack(stored, self.packing), self.dtype)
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
    packing = {key: packing[key] for key in PACKING_KEYS if key in packing}
    flipped = np.all(np.asarray(packing.get("scale_factor", 1)) < 0)
    result: dict[Hashable, Any] = {}
    for key, opposite in zip(RANGE_KEYS, ("valid_range", "valid_max", "valid_min"), strict=True):
        if packing and key in attrs and np.asarray(attrs[key]).dtype.kind in "iu":
            limits = np.sort(_unpack(np.ravel(attrs[key]), packing))
            result[opposite if flipped else key] = limits if key == "valid_range" else limits[0]
    return result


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
        numbers = [np.array(code).astype(float if isinstance(code, str) else type(code)) for code in codes]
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
