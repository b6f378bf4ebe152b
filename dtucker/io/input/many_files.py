"""Opening many files as one array, joined along time. Each is decoded by its own packing and gap codes."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import xarray as xr

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.errors import InputError
from dtucker.io.attributes import RANGE_KEYS, only, without
from dtucker.io.cf_decoding import Decoder, decode_dataset
from dtucker.io.coordinates import check_coordinates, check_units
from dtucker.io.input.mask_weights_and_covariates import StoreSource
from dtucker.io.output_kind import Labels
from dtucker.io.read_options import ReadOptions
from dtucker.io.stored_array import LazyArray, StoredArray


def _read_joined(
    parts: Sequence[StoreSource],
    starts: Sequence[int],
    mode: int,
    shape: tuple[int, ...],
    dtype: np.dtype,
    box: Box,
) -> Array:
    """Read a box. Part k has the rows from `starts[k]` along `mode`, or lacks that mode and is one row."""
    sides = [range(length)[side] for side, length in zip(box, shape, strict=True)]
    result, wanted = np.empty(list(map(len, sides)), dtype), sides[mode]
    for part, (start, stop) in zip(parts, pairwise(starts), strict=True):
        if (first := max(start, wanted.start)) < (last := min(stop, wanted.stop)):
            rows = (slice(first - start, last - start),) if len(part.shape) == len(shape) else ()
            place = (slice(None),) * mode + (slice(first - wanted.start, last - wanted.start),)
            result[place] = part.read((*box[:mode], *rows, *box[mode + 1 :])).values
    return result


def join_files(raws: Sequence[StoredArray], reading: ReadOptions) -> StoredArray:
    """Join the arrays of several files in the order of their times, or as given if they have none."""
    if any(raw.labels is None or raw.dataset is None for raw in raws):
        raise InputError("Only files that name their dimensions, as NetCDF does, can be joined.")
    labels = [raw.labels for raw in raws if raw.labels]
    if (dim := _joining_dim(raws[0], raws[1])) is None:
        return raws[0]
    first = labels[0]
    for raw, theirs in zip(raws, labels, strict=True):
        _check_alike(raw, theirs, raws[0], first, dim)
    if dim in first.coords:
        raws = _in_order(raws, [np.atleast_1d(own.coords[dim].to_numpy()) for own in labels], dim)
    stacked = dim not in first.dims
    dims = (dim, *first.dims) if stacked else first.dims
    mode = dims.index(dim)
    dataset = _join_datasets(raws, dim)
    whole = dataset[first.name]
    decoders = [Decoder.of(raw, reading.missing_value, masked=reading.mask is not None) for raw in raws]
    parts = tuple(
        StoreSource(raw.array, decoder, raw.shape, tuple(raw.paths))
        for raw, decoder in zip(raws, decoders, strict=True)
    )
    starts = np.cumsum([0, *(1 if stacked else raw.shape[mode] for raw in raws)]).tolist()
    dtype = np.result_type(*(decoder.dtype for decoder in decoders))
    chunks = (1,) * stacked + raws[0].read_unit(dtype.itemsize)
    attrs = without(decoders[0].attrs(raws[0].attrs), ["coordinates"])
    allowed = min(decoder.allowed[0] for decoder in decoders), max(decoder.allowed[1] for decoder in decoders)
    own: dict[Hashable, Any] = {} if np.isinf(allowed).all() else {"valid_range": allowed}
    if any(decoder.allowed != allowed for decoder in decoders):
        attrs = without(attrs, RANGE_KEYS) | own
    return replace(
        raws[0],
        array=LazyArray(whole.shape, dtype, partial(_read_joined, parts, starts, mode, whole.shape, dtype)),
        attrs=own | only(raws[0].attrs, ["coordinates"]),
        encoding={"chunks": chunks, "dtype": dtype, **only(raws[0].encoding, ("compressors", "serializer"))},
        files=tuple(raws),
        joined_along=str(dim),
        dims=dims,
        labels=Labels(dims, whole.coords.copy(), first.name, attrs),
        dataset=dataset,
        more_paths=tuple(raw.path for raw in raws[1:] if raw.path),
        decoded=True,
    )


def _in_order(raws: Sequence[StoredArray], times: Sequence[Array], dim: Hashable) -> Sequence[StoredArray]:
    """Sort files by their `times`, in the direction that those run within a file, and refuse overlaps."""
    falling = any(len(own) > 1 and own[0] > own[-1] for own in times)
    order = sorted(range(len(raws)), key=lambda k: times[k][0], reverse=falling)
    raws, times = [raws[k] for k in order], [times[k] for k in order]
    for k in range(1, len(raws)):
        if times[k][0] == times[k - 1][-1] or (times[k][0] < times[k - 1][-1]) != falling:
            raise InputError(
                f"{raws[k - 1].path} and {raws[k].path} overlap along {dim!r}, at {times[k][0]}. "
                "Give files that follow each other."
            )
    return raws


def _joining_dim(first: StoredArray, second: StoredArray) -> Hashable | None:
    """Return the coordinate that differs between two files, or else the time or unlimited dimension.

    Return None for a variable that does not have it, such as a land mask that every file repeats.
    """
    ours, theirs = decode_dataset(first.dataset), decode_dataset(second.dataset)
    differing = [
        name
        for name, values in ours.coords.items()
        if values.dims in ((), (name,))
        and name in theirs
        and not values.variable.equals(theirs[name].variable)
    ]
    bare = [dim for dim in ours.dims if dim not in ours.coords]
    dated = [name for name in differing if ours[name].dtype.kind in "MO"]
    timely = [name for name in (*differing, *bare) if "time" in str(name).lower()]
    options = [*dated, *timely, *differing, *sorted(ours.encoding.get("unlimited_dims", ()))]
    if not options:
        raise InputError(
            f"{first.path} and {second.path} have the same coordinates, so they cannot be joined. "
            "Give files of different times."
        )
    dim: Hashable = min(options, key=lambda name: name not in ours.dims)
    variable, other = (data[raw.name].variable for data, raw in ((ours, first), (theirs, second)))
    if dim in variable.dims or dim not in ours.dims:
        return dim
    if not variable.equals(other):
        raise InputError(
            f"The variable differs between {first.path} and {second.path}, but has no dimension {dim!r} "
            "to be joined along. Add it."
        )
    return None


def _check_alike(raw: StoredArray, theirs: Labels, model: StoredArray, ours: Labels, dim: Hashable) -> None:
    """Refuse a file that differs from the first in anything but its rows along `dim`."""

    def describe(raw: StoredArray, labels: Labels) -> dict[str, Any]:
        time = labels.coords.get(dim)
        return {
            "variable": labels.name,
            "dimensions": [
                (d, "any" if d == dim else n) for d, n in zip(labels.dims, raw.shape, strict=True)
            ],
            f"units of {dim!r}": time is not None and (time.dtype.kind in "iuf", time.attrs.get("units")),
            "calendar": time is not None and _calendar(time.encoding.get("calendar", "standard")),
        }

    for (what, found), wanted in zip(
        describe(raw, theirs).items(), describe(model, ours).values(), strict=True
    ):
        if found != wanted:
            raise InputError(
                f"{raw.path} has the {what} {found}, but {model.path} has {wanted}. "
                "Give files that are alike."
            )
    check_units(theirs.attrs.get("units"), ours.attrs.get("units"), f"file {raw.path}")
    check_coordinates(theirs.coords, ours.coords, f"file {raw.path}", dim)


def _calendar(name: str) -> str:
    """Return one name for all the calendars whose dates can be compared."""
    same = {
        "gregorian": "standard",
        "proleptic_gregorian": "standard",
        "365_day": "noleap",
        "366_day": "all_leap",
    }
    return same.get(name.lower(), name.lower())


def _join_datasets(raws: Sequence[StoredArray], dim: Hashable) -> xr.Dataset:
    """Join lazily the variables that all files have. Each file is decoded by its own packing."""
    datasets = [decode_dataset(raw.dataset).drop_encoding().chunk() for raw in raws]
    shared = set.intersection(*(set(dataset.variables) for dataset in datasets))
    datasets = [dataset.drop_vars(set(dataset.variables) - shared) for dataset in datasets]
    stacked = dim not in datasets[0].dims
    joining: Any = "all" if stacked else "minimal"
    return xr.concat(datasets, dim, data_vars=joining, coords="minimal", compat="override", join="override")
