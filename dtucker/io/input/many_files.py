"""Many files as one array, joined along time. Each file is decoded by its own packing and gap codes."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.errors import InputError
from dtucker.io.cf_decoding import RANGE_KEYS, Decoder, decode_dataset
from dtucker.io.coordinates import check_coordinates, check_units
from dtucker.io.input.mask_and_weights import StoreSource, own_chunks
from dtucker.io.output_kind import Labels
from dtucker.io.read_options import ReadOptions
from dtucker.io.stored_array import Access, StoredArray


@dataclass(frozen=True)
class Joined:
    """Part k has the rows from `starts[k]` along `mode`. If `stacked`, the parts lack that mode."""

    parts: tuple[StoreSource, ...]
    starts: tuple[int, ...]
    mode: int
    stacked: bool
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, box: Box) -> Array:
        sides = [range(length)[side] for side, length in zip(box, self.shape, strict=True)]
        result, wanted = np.empty(list(map(len, sides)), self.dtype), sides[self.mode]
        before, after = box[: self.mode], box[self.mode + 1 :]
        for part, start, stop in zip(self.parts, self.starts, self.starts[1:], strict=False):
            if (first := max(start, wanted.start)) < (last := min(stop, wanted.stop)):
                rows = () if self.stacked else (slice(first - start, last - start),)
                place = (slice(None),) * self.mode + (slice(first - wanted.start, last - wanted.start),)
                result[place] = part.read((*before, *rows, *after)).values
        return result


@dataclass(frozen=True)
class JoinedRaw(StoredArray):
    """The array of the `files`, which are in order along `dim`."""

    files: tuple[StoredArray, ...] = ()
    dim: str = ""


def join(raws: Sequence[StoredArray], reading: ReadOptions) -> StoredArray:
    """The files in the order of their times, or as given if they have none."""
    if any(raw.labels is None or raw.dataset is None for raw in raws):
        raise InputError("Only NetCDF files and Zarr datasets, which name their dimensions, can be joined.")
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
        StoreSource(raw.array, decoder, None, raw.shape, (raw.path,) if raw.path else ())
        for raw, decoder in zip(raws, decoders, strict=True)
    )
    starts = np.cumsum([0, *(1 if stacked else raw.shape[mode] for raw in raws)]).tolist()
    dtype = np.result_type(*(decoder.dtype for decoder in decoders))
    chunks = (1,) * stacked + own_chunks(raws[0], dtype.itemsize)
    attrs = {key: value for key, value in decoders[0].attrs(raws[0].attrs).items() if key != "coordinates"}
    allowed = min(decoder.allowed[0] for decoder in decoders), max(decoder.allowed[1] for decoder in decoders)
    own: dict[Hashable, Any] = {} if np.isinf(allowed).all() else {"valid_range": allowed}
    if any(decoder.allowed != allowed for decoder in decoders):
        attrs = {key: value for key, value in attrs.items() if key not in RANGE_KEYS} | own
    if "coordinates" in raws[0].attrs:
        own["coordinates"] = raws[0].attrs["coordinates"]
    codecs: dict[Hashable, Any] = {
        key: raws[0].encoding[key] for key in ("compressors", "serializer") if key in raws[0].encoding
    }
    return replace(
        JoinedRaw(**vars(raws[0]), files=tuple(raws), dim=str(dim)),
        array=Joined(parts, tuple(starts), mode, stacked, whole.shape, dtype),
        access=Access.STORE,
        attrs=own,
        encoding={"chunks": chunks, "dtype": dtype, **codecs},
        dims=dims,
        labels=Labels(dims, whole.coords.copy(), first.name, attrs),
        dataset=dataset,
        more_paths=tuple(raw.path for raw in raws[1:] if raw.path),
        decoded=True,
    )


def _in_order(raws: Sequence[StoredArray], times: Sequence[Array], dim: Hashable) -> Sequence[StoredArray]:
    """The files sorted by their `times`, the way that those run within a file."""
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
    """The coordinate that differs between two files, or the dimension named time, or the unlimited one.

    It is None for a variable that does not have it, such as a land mask that every file repeats.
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
    variable, other = (
        data[raw.labels and raw.labels.name].variable for data, raw in ((ours, first), (theirs, second))
    )
    if dim in variable.dims or dim not in ours.dims:
        return dim
    if not variable.equals(other):
        raise InputError(
            f"The variable differs between {first.path} and {second.path}, but has no dimension {dim!r} "
            "to be joined along. Add it."
        )
    return None


def _check_alike(raw: StoredArray, theirs: Labels, model: StoredArray, ours: Labels, dim: Hashable) -> None:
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
    """One name for the calendars whose dates can be compared."""
    same = {
        "gregorian": "standard",
        "proleptic_gregorian": "standard",
        "365_day": "noleap",
        "366_day": "all_leap",
    }
    return same.get(name.lower(), name.lower())


def _join_datasets(raws: Sequence[StoredArray], dim: Hashable) -> xr.Dataset:
    """The variables that all files have, lazily. They are decoded, since each file may pack them its way."""
    datasets = [decode_dataset(raw.dataset).drop_encoding().chunk() for raw in raws]
    shared = set.intersection(*(set(dataset.variables) for dataset in datasets))
    datasets = [dataset.drop_vars(set(dataset.variables) - shared) for dataset in datasets]
    stacked = dim not in datasets[0].dims
    joining: Any = "all" if stacked else "minimal"
    return xr.concat(datasets, dim, data_vars=joining, coords="minimal", compat="override", join="override")
