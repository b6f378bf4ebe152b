"""Joining the contents of several files into those of one, in the first file's units and encodings."""

import posixpath
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
from xarray.coding.times import decode_cf_datetime, encode_cf_datetime

from dtucker.algebra.products import Array
from dtucker.io.attributes import GAP_KEYS, PACKING_KEYS, RANGE_KEYS, only, typed_attrs, without
from dtucker.io.cf_decoding import Decoder
from dtucker.io.coordinates import check_units
from dtucker.io.formats.contents import FileContents, warn_left_out
from dtucker.io.stored_array import StoredArray

DURATIONS = ("days", "hours", "minutes", "seconds", "milliseconds", "microseconds", "nanoseconds")


def concatenated(
    files: Sequence[FileContents], dim: str, stacked: bool, filled: Collection[str]
) -> FileContents:
    """Join the variables that have `dim` along it. Take any other from the first file that has it.

    If the files are `stacked`, none has `dim`. It is then given to the variables at the paths `filled`, to
    those of the same dimensions, and to any other that differs between the files.
    """
    first, variables = files[0], {}
    grids = {first.variables[path].dim_names for path in filled}
    for path in dict.fromkeys(path for file in files for path in file.variables):
        found = [_with_units(file, path) for file in files if path in file.variables]
        variable = next(file.variables[path] for file in files if path in file.variables)
        if stacked and (path in filled or (variable.dim_names in grids and len(found) > 1) or _differ(found)):
            found = [_with_leading(one, dim) for one in found]
        if dim not in found[0].dim_names:
            variables[path] = variable
        elif len({_shape_apart_from(one, dim) for one in found}) > 1:
            warn_left_out(path, "its shape differs between the files")
        elif len(found) < len(files) and variable.dtype.kind not in "iuf":
            warn_left_out(path, "only some of the files have it")
        else:
            given = iter(found)
            parts = [
                next(given) if path in file.variables else _absent(found[0], file, dim) for file in files
            ]
            joined = _joined(path, parts, dim)
            inherited = {"units", "calendar"} - set(variable.attrs)
            variables[path] = replace(joined, attrs=without(joined.attrs, inherited))
    groups = {name: group for file in reversed(files) for name, group in file.groups.items()}
    for name, group in groups.items():
        having = [file.groups[name] for file in reversed(files) if name in file.groups]
        dims = {key: length for one in having for key, length in one.dims.items()}
        if dims.get(dim):
            dims[dim] = sum(_length(file, dim) for file in files)
        end = only(files[-1].groups[""].attrs, ["time_coverage_end"])
        groups[name] = replace(group, dims=dims, attrs={**group.attrs, **({} if name else end)})
    models = {file.data_model for file in files}
    model = first.data_model if len(models) == 1 else "NETCDF4" if None not in models else None
    return FileContents(dict(sorted(groups.items(), key=lambda item: len(item[0]))), variables, model)


def _with_units(file: FileContents, path: str) -> StoredArray:
    """Return a variable. If it holds bounds, give it the units and the calendar of its coordinate."""
    variable, (group, name) = file.variables[path], posixpath.split(path)
    for other, parent in file.variables.items():
        if posixpath.dirname(other) == group and name in (
            str(parent.attrs.get(key)) for key in ("bounds", "climatology")
        ):
            return replace(variable, attrs={**only(parent.attrs, ("units", "calendar")), **variable.attrs})
    return variable


def _differ(variables: Sequence[StoredArray]) -> bool:
    """Return whether a variable's values, units or packing differ between the files."""
    first, *others = variables
    return any(
        other.shape != first.shape
        or not _agree(first, other, ("units", *PACKING_KEYS))
        or not all(
            np.array_equal(first.read(box), other.read(box), first.dtype.kind == "f") for box in first.boxes()
        )
        for other in others
    )


def _agree(first: StoredArray, second: StoredArray, keys: Collection[str]) -> bool:
    return all(
        str(np.ravel(first.attrs.get(key, [])).tolist()) == str(np.ravel(second.attrs.get(key, [])).tolist())
        for key in keys
    )


def _with_leading(variable: StoredArray, dim: str) -> StoredArray:
    chunks = variable.encoding.get("chunks")
    encoding = {**variable.encoding, "chunks": (1, *chunks) if chunks else None}
    return StoredArray(variable.lazy()[None], (dim, *variable.dim_names), variable.attrs, encoding)


def _shape_apart_from(variable: StoredArray, dim: str) -> tuple[Any, ...]:
    return tuple((name, name == dim or n) for name, n in zip(variable.dim_names, variable.shape, strict=True))


def _length(file: FileContents, dim: str) -> int:
    return next(
        (one.shape[one.dim_names.index(dim)] for one in file.variables.values() if dim in one.dim_names), 1
    )


def _absent(like: StoredArray, file: FileContents, dim: str) -> StoredArray:
    """Return gaps in place of a variable that `file` lacks."""
    shape = [
        _length(file, dim) if name == dim else n for name, n in zip(like.dim_names, like.shape, strict=True)
    ]
    if "_FillValue" in like.attrs:
        return replace(like, array=da.full(shape, like.attrs["_FillValue"], dtype=like.dtype))
    gaps = da.full(shape, np.nan, dtype="f4")
    return replace(like, array=gaps, attrs=without(like.attrs, (*GAP_KEYS, *PACKING_KEYS, *RANGE_KEYS)))


def _joined(path: str, parts: Sequence[StoredArray], dim: str) -> StoredArray:
    """Join the stored values if all files store them in one way, and otherwise the decoded ones."""
    first = parts[0]
    keys = (*GAP_KEYS, *PACKING_KEYS, *RANGE_KEYS)
    if first.dtype.kind in "iuf":
        parts = [_in_units_of(first, part, path) for part in parts]
        if not all(_agree(first, part, keys) for part in parts) or any(
            part.dtype.kind != first.dtype.kind and np.can_cast(part.dtype, "f4") for part in parts
        ):
            parts = [_decoded(part) for part in parts]
    values = da.concatenate([part.lazy() for part in parts], first.dim_names.index(dim))
    attrs = dict(parts[0].attrs)
    ranges = [np.ravel(part.attrs.get("actual_range", [])) for part in parts]
    if all(ends.size == 2 and ends.dtype.kind in "iuf" for ends in ranges):
        attrs["actual_range"] = np.array([np.min(ranges), np.max(ranges)])
    else:
        attrs.pop("actual_range", None)
    return replace(
        first, array=values, attrs=attrs if values.dtype == first.dtype else typed_attrs(attrs, values.dtype)
    )


def _decoded(variable: StoredArray) -> StoredArray:
    # Without the codecs, a Zarr v2 fill value of 0 is a gap, as it is to xarray, and not a cause for refusal.
    encoding = without(variable.encoding, ["compressors"]) | {"dtype": variable.dtype}
    decoder = Decoder.of(replace(variable, encoding=encoding))
    values = variable.lazy().map_blocks(
        decoder.__call__, meta=np.empty((0,) * len(variable.dim_names), decoder.dtype)
    )
    attrs = without(decoder.attrs(variable.attrs), RANGE_KEYS) | {"_FillValue": np.nan}
    return replace(variable, array=values, attrs=attrs)


def _in_units_of(model: StoredArray, variable: StoredArray, path: str) -> StoredArray:
    """Convert times and durations to the units of `model`, and to its type if that holds them."""
    ours, theirs = (str(one.attrs.get("units", "")) for one in (model, variable))
    if ours == theirs:
        return variable
    if ours in DURATIONS and theirs in DURATIONS:
        ours, theirs = f"{ours} since 2000-01-01", f"{theirs} since 2000-01-01"
    calendar = str(model.attrs.get("calendar", "standard"))

    def converted(numbers: Array) -> Array:
        result, known = np.full(numbers.shape, np.nan), ~np.isnan(numbers)
        if known.any():
            dates = decode_cf_datetime(numbers[known], theirs, calendar)
            result[known] = encode_cf_datetime(dates, ours, calendar, np.dtype("f8"))[0]
        return result

    try:
        converted(np.zeros(1))
    except (ValueError, OverflowError):
        check_units(theirs, ours, f"variable {path} of a later file")
        return variable
    decoded = _decoded(variable)
    attrs = without(decoded.attrs, ["actual_range"]) | {"units": model.attrs["units"]}
    if variable.block != variable.shape:
        return replace(decoded, array=decoded.lazy().map_blocks(converted, meta=np.empty(0)), attrs=attrs)
    values = converted(decoded.read())
    if "actual_range" in variable.attrs:
        attrs["actual_range"] = np.array([np.nanmin(values), np.nanmax(values)])
    if np.isnan(values).any() or set(PACKING_KEYS) & set(model.attrs):
        return replace(decoded, array=values, attrs=attrs)
    with np.errstate(invalid="ignore"):
        narrow = values.astype(model.dtype)
    values = narrow if np.array_equal(narrow, values) else values
    codes = only(model.attrs, GAP_KEYS)
    return replace(variable, array=values, attrs=typed_attrs(without(attrs, GAP_KEYS), values.dtype) | codes)
