"""Writing a completed array as its input was stored, with the variables that were beside it."""

import json
import warnings
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import dask.config
import numpy as np
import xarray as xr
import zarr
from distributed import futures_of

from dtucker.execution.data import Data, Target
from dtucker.execution.memory import slab_shape
from dtucker.execution.tree import BLOCK_BYTES, block_shape
from dtucker.io.inputs import Input
from dtucker.io.staging import is_netcdf, staged
from dtucker.kernels.seam import BlockMap

UNNAMED = "values"
NETCDF_LAYOUT = ("zlib", "complevel", "shuffle", "fletcher32", "chunksizes")


def write_output(
    source: Input, data: Data, function: BlockMap, path: Path, overwrite: bool, client: Any
) -> None:
    """Store `function` of the data as plain floats, since packing could wrap or round a filled value."""
    with staged(path, overwrite) as draft, quiet_zarr():
        if is_netcdf(path):
            _write_netcdf(source, data.map(function), draft, client)
        elif source.raw.labels is None:
            data.write(function, _create_array(source, draft, None))
        else:
            layout = {"zarr_format": source.raw.zarr_format or 3, "consolidated": False}
            _others(source).to_zarr(draft, compute=False, **layout).compute(scheduler=client or "threads")  # type: ignore[call-overload]
            data.write(function, _create_array(source, draft, _name(source)))
            zarr.consolidate_metadata(draft)


@contextmanager
def quiet_zarr() -> Iterator[None]:
    """Zarr warns of consolidated metadata and text coordinates, which xarray reads and expects."""
    with warnings.catch_warnings(action="ignore", category=zarr.errors.ZarrUserWarning):
        warnings.simplefilter("ignore", zarr.errors.ZarrFutureWarning)
        yield


def plain(value: Any) -> Any:
    """`value` in the types of JSON."""
    return json.loads(json.dumps(value, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v)))


def _name(source: Input) -> str:
    labels = source.raw.labels
    return UNNAMED if labels is None or labels.name is None else str(labels.name)


def _attrs(source: Input) -> dict[Hashable, Any]:
    labels = source.form.labels
    return source.decoder.attrs(source.raw.attrs) | dict(labels.attrs if labels else {})


def _others(source: Input) -> xr.Dataset:
    """Everything beside the completed variable; what is large is copied chunk by chunk."""
    raw = source.raw
    if raw.labels is None:
        return xr.Dataset()
    whole = raw.labels.coords.to_dataset() if raw.dataset is None else raw.dataset
    others = whole.drop_vars([raw.labels.name], errors="ignore").copy()
    for name, variable in others.variables.items():
        if variable.nbytes > BLOCK_BYTES and name not in others.xindexes:
            shape, size, stored = variable.shape, variable.dtype.itemsize, variable.encoding
            unit = stored.get("shards") or stored.get("chunks") or stored.get("chunksizes")
            block = block_shape(shape, unit, size) if unit else slab_shape(shape, size, BLOCK_BYTES)
            others[name] = variable.chunk(dict(zip(variable.dims, block, strict=True)))
    return others


def _create_array(source: Input, root: Path, name: str | None) -> Target:
    raw, attrs = source.raw, {str(key): plain(value) for key, value in _attrs(source).items()}
    dims = None if raw.dims is None else [str(dim) for dim in raw.dims]
    layout: dict[str, Any] = {"chunks": source.chunks, "zarr_format": raw.zarr_format or 3}
    if raw.zarr_format:
        layout["compressors"] = raw.encoding["compressors"] or None
    if (shards := raw.encoding.get("shards")) and len(shards) == len(source.shape):
        layout |= {"chunks": raw.encoding["chunks"], "shards": shards}
    if raw.zarr_format != 2:
        layout["dimension_names"] = dims
    elif dims:
        attrs["_ARRAY_DIMENSIONS"] = dims
    array = zarr.create_array(
        root,
        name=name,
        shape=source.shape,
        dtype=source.decoder.dtype,
        fill_value=np.nan,
        attributes=attrs,
        # Zarr would otherwise compare every chunk with the fill value.
        config={"write_empty_chunks": True},
        **layout,
    )
    return Target(array, array.shards or array.chunks, root)


def _write_netcdf(source: Input, values: Any, path: Path, client: Any) -> None:
    raw, dataset = source.raw, _others(source)
    dims = raw.dims or [f"dim_{mode}" for mode in range(len(source.shape))]
    encoding = {key: raw.encoding[key] for key in NETCDF_LAYOUT if key in raw.encoding}
    dataset[_name(source)] = xr.Variable(dims, values, _attrs(source), encoding | {"chunksizes": raw.chunks})
    dataset.attrs = _netcdf_attrs(dataset.attrs)
    for variable in dataset.variables.values():
        variable.attrs = _netcdf_attrs(variable.attrs)
    # HDF5 lets one process at a time have a file open for writing, so the driver's threads do the work.
    scheduler = client if client and futures_of(values) else "threads"
    with dask.config.set(scheduler=scheduler):
        dataset.to_netcdf(path, engine="netcdf4")


def _netcdf_attrs(attrs: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
    """NetCDF has no booleans, nulls or nesting, which Zarr's attributes may have; they are kept as JSON."""

    def fits(value: Any) -> bool:
        items = value if isinstance(value, list | tuple) else [value]
        flat = not any(item is None or isinstance(item, bool | dict | list | tuple) for item in items)
        return flat and len({isinstance(item, str) for item in items}) < 2

    return {key: value if fits(value) else json.dumps(plain(value)) for key, value in attrs.items()}
