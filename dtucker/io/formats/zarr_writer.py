"""Beginning a Zarr output with all but its results: copied key by key, or from another format's contents."""

import posixpath
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import islice, product
from typing import TYPE_CHECKING, Any

import numpy as np
import zarr
from zarr.core.sync import sync

from dtucker.execution.protocols import Target
from dtucker.execution.shared_folders import require_visible
from dtucker.io.formats.zarr_stores import nodes_of
from dtucker.io.output.provenance import as_json
from dtucker.io.stored_array import StoredArray
from dtucker.paths import Location

if TYPE_CHECKING:
    from dtucker.io.formats.contents import FileContents

KEYS_PER_TASK = 256
ARRAY_DOCUMENTS = {2: (".zarray", ".zattrs"), 3: ("zarr.json",)}


def zarr_nodes(raw: StoredArray) -> dict[str, Any]:
    """Every group and array of the store that `raw` is in, by its path below the group that was opened."""
    array, name = raw.array, posixpath.join(raw.group, str(raw.labels.name if raw.labels else raw.name))
    # A local array is opened as a store of its own.
    store, path = (array.store, array.path.removesuffix(name).strip("/")) if array.path else (raw.path, "")
    root = zarr.open_group(store, path=path, mode="r")
    return {"": root} | dict(sorted(nodes_of(root)[0].items()))


def copy_zarr(
    raw: StoredArray, path: Location, without: Collection[str], attrs: Mapping[str, str], scheduler: Any
) -> None:
    """Copy the store of `raw` but for the arrays `without`. No chunk is decoded."""
    from dask.base import compute
    from dask.delayed import delayed

    nodes, tasks = zarr_nodes(raw), []
    version = nodes[""].metadata.zarr_format
    root = zarr.create_group(
        path, zarr_format=version, attributes={**nodes.pop("").attrs, **attrs}, overwrite=True
    )
    for name, node in nodes.items():
        if isinstance(node, zarr.Group):
            root.create_group(name, attributes=dict(node.attrs))
        elif name not in without:
            places = node.store_path, root.store_path / name
            _copy_keys(*places, ARRAY_DOCUMENTS[version], ())
            counts = (
                range(-(-n // side)) for n, side in zip(node.shape, node.shards or node.chunks, strict=True)
            )
            keys = map(node.metadata.encode_chunk_key, product(*counts))
            while batch := list(islice(keys, KEYS_PER_TASK)):
                tasks.append(delayed(_copy_keys)(*places, batch, (raw.path, path)))
    compute(tasks, scheduler=scheduler)


def _copy_keys(source: Any, target: Any, keys: Iterable[str], paths: Sequence[Location | None]) -> None:
    for path in paths:
        require_visible(path)
    for key in keys:
        if (value := sync((source / key).get())) is not None:
            sync((target / key).set(value))


def write_zarr(contents: "FileContents", path: Location, version: Any, scheduler: Any) -> None:
    """Write `contents` as xarray would store them."""
    import dask.array as da
    from xarray.backends.zarr import FillValueCoder

    from dtucker.io.formats.contents import left_out

    for name, group in contents.groups.items():
        zarr.create_group(
            path, path=name, zarr_format=version, attributes=json_attrs(group.attrs), overwrite=True
        )
    large, targets = [], []
    for name, member in contents.members.items():
        if member.encoding.get("ragged"):
            left_out(name, "its rows vary in length")
            continue
        attrs, text = dict(member.attrs), member.dtype.kind in "OT"
        dtype = np.dtype(str) if text else member.dtype.newbyteorder("=")
        fill = attrs.pop("_FillValue", None)
        # No whole number can match a fill value of NaN, and xarray cannot read that of a string.
        fill = None if text or (dtype.kind in "iu" and not np.isfinite(fill or 0)) else fill
        layout: dict[str, Any] = {"compressors": member.encoding.get("compressors", "auto") or None}
        if version == 2:
            attrs["_ARRAY_DIMENSIONS"] = member.dims
        else:
            layout["dimension_names"] = member.dims
            if fill is not None and dtype.kind in "iuf":
                attrs["_FillValue"] = FillValueCoder.encode(fill, dtype)
        single = not all(member.shape) or member.block == member.shape
        array = zarr.create_array(
            path,
            name=name,
            shape=member.shape,
            dtype=str if text else dtype,
            chunks=tuple(max(n, 1) for n in member.shape) if single else member.chunks or member.block,
            fill_value=fill,
            attributes=json_attrs(attrs),
            zarr_format=version,
            config={"write_empty_chunks": True},
            **layout,
        )
        if single or text:
            for box in member.boxes():
                array[box] = member.read(box)
        else:
            large.append(member.lazy().rechunk(member.block))
            targets.append(Target(array, array.chunks, path))
    if large:
        da.store(large, targets, lock=False, scheduler=scheduler)  # type: ignore[arg-type]


def json_attrs(attrs: Mapping[Any, Any]) -> dict[str, Any]:
    return {str(key): as_json(value) for key, value in attrs.items()}
