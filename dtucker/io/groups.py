"""One array among many: in a Zarr group, or among the members of an HDF5, MATLAB or .npz file."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import zarr

from dtucker.algebra.tucker import whole_box
from dtucker.io.containers import Zipped
from dtucker.io.decoding import check_exact
from dtucker.io.listed import from_indices
from dtucker.io.objects import from_sparse, from_zarr, is_sparse
from dtucker.io.raw import Access, Raw
from dtucker.io.reading import Reading
from dtucker.io.variables import choose_group, choose_name, from_undecoded

SPTENSOR_FIELDS = ("subs", "vals", "size")


def from_members(members: Mapping[str, Raw], reading: Reading, where: str) -> Raw:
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
        key: from_sparse(raw.array, Reading()) if is_sparse(raw.array) else raw for key, raw in found.items()
    }
    # Read in blocks, a compressed member would be inflated once for each.
    for key in {name, *reading.companions} & set(found):
        if isinstance(found[key].array, Zipped):
            found[key] = Raw(found[key].array.load(), Access.MEMORY)
    raw = found.pop(name)
    return replace(raw, name=name, beside=found)


def _with_sptensors(members: Mapping[str, Raw], reading: Reading) -> dict[Hashable, Raw]:
    """`members`, with the three fields of each sparse tensor of the Tensor Toolbox made one array."""
    found: dict[Hashable, Raw] = dict(members.items())
    for stem in [name.removesuffix("/subs") for name in members if name.endswith("/subs")]:
        if all(f"{stem}/{field}" in members for field in SPTENSOR_FIELDS):
            parts = (found.pop(f"{stem}/{field}") for field in SPTENSOR_FIELDS)
            subs, vals, size = (np.asarray(part.array[whole_box(part.shape)]) for part in parts)
            if subs.shape != (vals.size, size.size) or not ((subs >= 1) & (subs <= size.ravel())).all():
                raise ValueError(f"the subscripts of {stem} do not fit its size")
            check_exact(vals, vals != reading.missing_value)
            options = Reading(aggregate=reading.aggregate)
            found[stem] = from_indices(subs.T.astype(int) - 1, vals.ravel(), size.ravel().tolist(), options)
    return found


def from_group(group: zarr.Group, reading: Reading, where: str = "The group") -> Raw:
    """A variable of a dataset, if the arrays beside it all name their dimensions; or else a plain member."""
    store: Any = group.store
    path = None
    if isinstance(store, zarr.storage.LocalStore):
        path = (store.root / group.path).resolve()
        store = zarr.storage.LocalStore(store.root.resolve(), read_only=True)
    # Consolidated metadata goes stale, so each array's own is read where the store can list them.
    listed = dict(zarr.open_group(store, path=group.path, mode="r", use_consolidated=False).members(None))
    nodes = listed or dict(group.members(None))
    members = {name: from_zarr(node) for name, node in sorted(nodes.items()) if isinstance(node, zarr.Array)}
    arrays = [name for name, raw in members.items() if len(raw.shape) > 1]
    inner = choose_group(arrays, list(members), reading, where)
    siblings = [raw for name, raw in members.items() if name.rpartition("/")[0] == inner]
    if not siblings or any(raw.dims is None and raw.shape for raw in siblings):
        return replace(from_members(members, reading, where), path=path)
    import xarray as xr

    within = f"{group.path}/{inner}".strip("/") or None
    dataset = xr.open_dataset(
        store, engine="zarr", group=within, consolidated=not listed, decode_cf=False, cache=False
    )
    raw = from_undecoded(dataset, inner, reading, where)
    assert raw.labels is not None
    return replace(raw, array=members[f"{inner}/{raw.labels.name}".lstrip("/")].array, path=path)
