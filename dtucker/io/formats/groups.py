"""One array among many: in a Zarr group, or among the members of an HDF5, MATLAB or .npz file."""

import zipfile
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import Store

from dtucker.algebra.tucker import whole_box
from dtucker.errors import InputError
from dtucker.io.cf_decoding import check_exact
from dtucker.io.formats.numpy_matlab_hdf5 import Zipped
from dtucker.io.formats.zarr_stores import is_unfinished_zip, local_path, nodes_of, read_only
from dtucker.io.input.python_objects import from_sparse, from_zarr, is_sparse
from dtucker.io.listed_entries import from_indices
from dtucker.io.read_options import ReadOptions
from dtucker.io.stored_array import Access, StoredArray
from dtucker.io.variable_choice import choose_group, choose_name, from_undecoded

SPTENSOR_FIELDS = ("subs", "vals", "size")


def from_members(members: Mapping[str, StoredArray], reading: ReadOptions, where: str) -> StoredArray:
    """One of several arrays that have no coordinates. A group that holds only one stands for it."""
    found = _with_sptensors(members, reading)
    arrays = [
        name
        for name, raw in found.items()
        if sum(length > 1 for length in raw.shape) > 1 and name not in reading.companions
    ]
    var = reading.name.lstrip("/") if isinstance(reading.name, str) else reading.name
    within = [name for name in arrays if str(name).startswith(f"{var}/")]
    name = within[0] if len(within) == 1 else choose_name(arrays, list(found), var, where)
    found = {
        key: from_sparse(raw.array, ReadOptions()) if is_sparse(raw.array) else raw
        for key, raw in found.items()
    }
    # Read in blocks, a compressed member would be inflated once for each.
    for key in {name, *reading.companions} & set(found):
        if isinstance(found[key].array, Zipped):
            found[key] = StoredArray(found[key].array.load(), Access.MEMORY)
    raw = found.pop(name)
    # An array loses the names of its dimensions if they stand for other lengths here, as in a pyramid.
    sizes = dict(zip(raw.dims or (), raw.shape, strict=False))
    for key, other in found.items():
        if any(sizes.setdefault(dim, n) != n for dim, n in zip(other.dims or (), other.shape, strict=False)):
            found[key] = replace(other, dims=None)
    return replace(raw, name=name, beside=found)


def _with_sptensors(members: Mapping[str, StoredArray], reading: ReadOptions) -> dict[Hashable, StoredArray]:
    """`members`, with the three fields of each sparse tensor of the Tensor Toolbox made one array."""
    found: dict[Hashable, StoredArray] = dict(members.items())
    for stem in [name.removesuffix("/subs") for name in members if name.endswith("/subs")]:
        if all(f"{stem}/{field}" in members for field in SPTENSOR_FIELDS):
            parts = (found.pop(f"{stem}/{field}") for field in SPTENSOR_FIELDS)
            subs, vals, size = (np.asarray(part.array[whole_box(part.shape)]) for part in parts)
            if subs.shape != (vals.size, size.size) or not ((subs >= 1) & (subs <= size.ravel())).all():
                raise ValueError(f"the subscripts of {stem} do not fit its size")
            check_exact(vals, vals != reading.missing_value)
            options = ReadOptions(aggregate=reading.aggregate)
            found[stem] = from_indices(subs.T.astype(int) - 1, vals.ravel(), size.ravel().tolist(), options)
    return found


def open_store(store: Any) -> Any:
    """The group or array in a Store, at a StorePath, or in a mapping of fsspec's."""
    path = None
    if isinstance(store, zarr.storage.StorePath):
        store, path = store.store, store.path
    elif not isinstance(store, Store):
        store = zarr.storage.FsspecStore.from_mapper(store, read_only=True)
    try:
        return zarr.open(read_only(store), path=path, mode="r")
    except (FileNotFoundError, zipfile.BadZipFile) as error:
        raise InputError(f"{store} holds no Zarr group or array ({error}). Check its path.") from error


def from_group(group: zarr.Group, reading: ReadOptions, where: str = "The group") -> StoredArray:
    """A variable of a dataset, if the arrays beside it all share named dimensions; or else a plain member."""
    place: dict[str, Any] = {"path": local_path(group), "private": is_unfinished_zip(group.store)}
    if (store := read_only(group.store)) is not group.store:
        group = zarr.open_group(store, path=group.path, mode="r", zarr_format=group.metadata.zarr_format)
    nodes, consolidated = nodes_of(group)
    members = {name: from_zarr(node) for name, node in sorted(nodes.items()) if isinstance(node, zarr.Array)}
    if reading.name is None and (finest := _finest_level(group.attrs)) in members:
        reading = replace(reading, var=finest)
    arrays = [name for name, raw in members.items() if len(raw.shape) > 1]
    inner = choose_group(arrays, list(members), reading, where)
    if not _is_dataset([raw for name, raw in members.items() if name.rpartition("/")[0] == inner]):
        return replace(from_members(members, reading, where), **place)
    import xarray as xr

    within = f"{group.path}/{inner}".strip("/") or None
    opened: Any = store
    dataset = xr.open_dataset(
        opened, engine="zarr", group=within, consolidated=consolidated, decode_cf=False, cache=False
    )
    raw = from_undecoded(dataset, inner, reading, where)
    assert raw.labels is not None
    return replace(raw, array=members[f"{inner}/{raw.labels.name}".lstrip("/")].array, **place)


def _is_dataset(arrays: Sequence[StoredArray]) -> bool:
    """The levels of a pyramid name their dimensions alike, but give them different lengths."""
    if not arrays or any(raw.dims is None and raw.shape for raw in arrays):
        return False
    sizes = {size for raw in arrays for size in zip(raw.dims or (), raw.shape, strict=True)}
    return len(sizes) == len(dict(sizes))


def _finest_level(attrs: Any) -> str | None:
    """OME-Zarr lists the levels of an image from the finest down; since 0.5, under the key `ome`."""
    match attrs.get("ome", dict(attrs)):
        case {"multiscales": [{"datasets": [{"path": str(path)}, *_]}]}:
            return path
    return None
