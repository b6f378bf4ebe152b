"""The contents of files that are joined, as those of one file with the first one's units and encodings."""

import posixpath
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import dask.array as da
import numpy as np
from xarray.coding.times import decode_cf_datetime, encode_cf_datetime

from dtucker.algebra.products import Array
from dtucker.io.cf_decoding import GAP_KEYS, PACKING_KEYS, RANGE_KEYS, Decoder
from dtucker.io.coordinates import check_units
from dtucker.io.formats.contents import FileContents, Member, left_out
from dtucker.io.output.result_variables import typed
from dtucker.io.stored_array import Access, StoredArray

DURATIONS = ("days", "hours", "minutes", "seconds", "milliseconds", "microseconds", "nanoseconds")


def concatenated(
    files: Sequence[FileContents], dim: str, stacked: bool, filled: Collection[str]
) -> FileContents:
    """Variables that have `dim` are joined along it, and the others are those of the first file with them.

    If the files are `stacked`, none has `dim`. It is then given to the variables at the paths `filled`, to
    those of the same dimensions, and to any other that differs between the files.
    """
    first, members = files[0], {}
    grids = {first.members[path].dims for path in filled}
    for path in dict.fromkeys(path for file in files for path in file.members):
        found = [_with_units(file, path) for file in files if path in file.members]
        member = next(file.members[path] for file in files if path in file.members)
        if stacked and (path in filled or (member.dims in grids and len(found) > 1) or _differ(found)):
            found = [_with_leading(one, dim) for one in found]
        if dim not in found[0].dims:
            members[path] = member
        elif len({_shape_apart_from(one, dim) for one in found}) > 1:
            left_out(path, "its shape differs between the files")
        elif len(found) < len(files) and member.dtype.kind not in "iuf":
            left_out(path, "only some of the files have it")
        else:
            given = iter(found)
            parts = [next(given) if path in file.members else _absent(found[0], file, dim) for file in files]
            joined = _joined(path, parts, dim)
            inherited = {"units", "calendar"} - set(member.attrs)
            members[path] = replace(joined, attrs=_without(joined.attrs, inherited))
    groups = {name: group for file in reversed(files) for name, group in file.groups.items()}
    for name, group in groups.items():
        dims = {
            key: n
            for file in reversed(files)
            if name in file.groups
            for key, n in file.groups[name].dims.items()
        }
        if dims.get(dim):
            dims[dim] = sum(_length(file, dim) for file in files)
        end = {key: value for key, value in files[-1].groups[""].attrs.items() if key == "time_coverage_end"}
        groups[name] = replace(group, dims=dims, attrs={**group.attrs, **({} if name else end)})
    models = {file.data_model for file in files}
    model = first.data_model if len(models) == 1 else "NETCDF4" if None not in models else None
    return FileContents(dict(sorted(groups.items(), key=lambda item: len(item[0]))), members, model)


def _with_units(file: FileContents, path: str) -> Member:
    """Bounds have the units and the calendar of their coordinate."""
    member, (group, name) = file.members[path], posixpath.split(path)
    for other, parent in file.members.items():
        if posixpath.dirname(other) == group and name in (
            str(parent.attrs.get(key)) for key in ("bounds", "climatology")
        ):
            inherited: dict[Any, Any] = {
                key: parent.attrs[key] for key in ("units", "calendar") if key in parent.attrs
            }
            return replace(member, attrs={**inherited, **member.attrs})
    return member


def _differ(members: Sequence[Member]) -> bool:
    first, *others = members
    return any(
        other.shape != first.shape
        or not _agree(first, other, ("units", *PACKING_KEYS))
        or not all(
            np.array_equal(first.read(box), other.read(box), first.dtype.kind == "f") for box in first.boxes()
        )
        for other in others
    )


def _agree(first: Member, second: Member, keys: Collection[str]) -> bool:
    return all(
        str(np.ravel(first.attrs.get(key, [])).tolist()) == str(np.ravel(second.attrs.get(key, [])).tolist())
        for key in keys
    )


def _with_leading(member: Member, dim: str) -> Member:
    chunks = member.encoding.get("chunks")
    encoding = {**member.encoding, "chunks": (1, *chunks) if chunks else None}
    return Member((dim, *member.dims), member.lazy()[None], member.attrs, encoding)


def _shape_apart_from(member: Member, dim: str) -> tuple[Any, ...]:
    return tuple((name, name == dim or n) for name, n in zip(member.dims, member.shape, strict=True))


def _length(file: FileContents, dim: str) -> int:
    return next((one.shape[one.dims.index(dim)] for one in file.members.values() if dim in one.dims), 1)


def _absent(like: Member, file: FileContents, dim: str) -> Member:
    """Gaps, in place of a variable that `file` lacks."""
    shape = [_length(file, dim) if name == dim else n for name, n in zip(like.dims, like.shape, strict=True)]
    if "_FillValue" in like.attrs:
        return replace(like, values=da.full(shape, like.attrs["_FillValue"], dtype=like.dtype))
    gaps = da.full(shape, np.nan, dtype="f4")
    return replace(like, values=gaps, attrs=_without(like.attrs, (*GAP_KEYS, *PACKING_KEYS, *RANGE_KEYS)))


def _joined(path: str, parts: Sequence[Member], dim: str) -> Member:
    """The stored values if all files store them in one way, and otherwise decoded ones."""
    first = parts[0]
    keys = (*GAP_KEYS, *PACKING_KEYS, *RANGE_KEYS)
    if first.dtype.kind in "iuf":
        parts = [_in_units_of(first, part, path) for part in parts]
        if not all(_agree(first, part, keys) for part in parts) or any(
            part.dtype.kind != first.dtype.kind and np.can_cast(part.dtype, "f4") for part in parts
        ):
            parts = [_decoded(part) for part in parts]
    values = da.concatenate([part.lazy() for part in parts], first.dims.index(dim))
    attrs = dict(parts[0].attrs)
    ranges = [np.ravel(part.attrs.get("actual_range", [])) for part in parts]
    if all(ends.size == 2 and ends.dtype.kind in "iuf" for ends in ranges):
        attrs["actual_range"] = np.array([np.min(ranges), np.max(ranges)])
    else:
        attrs.pop("actual_range", None)
    return replace(
        first, values=values, attrs=attrs if values.dtype == first.dtype else typed(attrs, values.dtype)
    )


def _decoder(member: Member) -> Decoder:
    encoding: dict[Any, Any] = {**member.encoding, "dtype": member.dtype}
    # Without the codecs, a Zarr v2 fill value of 0 is a gap, as it is to xarray, and not a cause for refusal.
    encoding.pop("compressors", None)
    return Decoder.of(StoredArray(member.values, Access.STORE, member.attrs, encoding))


def _decoded(member: Member) -> Member:
    decoder = _decoder(member)
    values = member.lazy().map_blocks(decoder.__call__, meta=np.empty((0,) * len(member.dims), decoder.dtype))
    attrs = _without(decoder.attrs(member.attrs), RANGE_KEYS) | {"_FillValue": np.nan}
    return replace(member, values=values, attrs=attrs)


def _in_units_of(model: Member, member: Member, path: str) -> Member:
    """Times and durations in the units of `model`, and in its type if that holds them."""
    ours, theirs = (str(one.attrs.get("units", "")) for one in (model, member))
    if ours == theirs:
        return member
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
        return member
    decoded = _decoded(member)
    attrs = _without(decoded.attrs, ["actual_range"]) | {"units": model.attrs["units"]}
    if member.block != member.shape:
        return replace(decoded, values=decoded.lazy().map_blocks(converted, meta=np.empty(0)), attrs=attrs)
    values = converted(decoded.read())
    if "actual_range" in member.attrs:
        attrs["actual_range"] = np.array([np.nanmin(values), np.nanmax(values)])
    if np.isnan(values).any() or set(PACKING_KEYS) & set(model.attrs):
        return replace(decoded, values=values, attrs=attrs)
    with np.errstate(invalid="ignore"):
        narrow = values.astype(model.dtype)
    values = narrow if np.array_equal(narrow, values) else values
    codes = {key: model.attrs[key] for key in GAP_KEYS if key in model.attrs}
    return replace(member, values=values, attrs=typed(_without(attrs, GAP_KEYS), values.dtype) | codes)


def _without(attrs: Mapping[Any, Any], keys: Collection[str]) -> dict[Any, Any]:
    return {key: value for key, value in attrs.items() if key not in keys}
