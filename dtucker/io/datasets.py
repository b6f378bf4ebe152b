"""Outputs as xarray datasets: the variables that were beside the completed ones, and single files."""

import json
from collections.abc import Hashable, Mapping, Sequence
from pathlib import Path
from typing import Any

import dask.config
import numpy as np
import xarray as xr

from dtucker.algebra.tucker import whole_box
from dtucker.execution.memory import slab_shape
from dtucker.execution.tree import BLOCK_BYTES, block_shape
from dtucker.io.exports import export
from dtucker.io.formats import Format, format_of
from dtucker.io.inputs import Input, as_dask
from dtucker.io.provenance import plain
from dtucker.io.raw import Access, Raw
from dtucker.io.results import Completed, flat_name, output_dims
from dtucker.locations import Location

NETCDF_LAYOUT = ("zlib", "complevel", "shuffle", "fletcher32", "chunksizes")


def write_others(parts: Sequence[Completed], path: Location, attrs: Mapping[str, str], client: Any) -> None:
    """Begin a Zarr dataset with everything but the results."""
    raw, dataset = parts[0].source.raw, _flat(_others(parts).assign_attrs(attrs), parts[0].source)
    layout: Any = {"zarr_format": raw.zarr_format or 3, "consolidated": False, "mode": "w"}
    copy = dataset.to_zarr(path, compute=False, **layout)
    copy.compute(scheduler="threads" if raw.private else client or "threads")


def write_file(parts: Sequence[Completed], path: Path, attrs: Mapping[str, str]) -> None:
    dataset = _others(parts).assign_attrs(attrs)
    for part in parts:
        raw, data = part.source.raw, part.open()
        encoding = {key: raw.encoding[key] for key in NETCDF_LAYOUT if key in raw.encoding}
        for result in part.results:
            values = data.map(result.function, result.dtype)
            layout = encoding | {"chunksizes": raw.chunks}
            dataset[result.name] = xr.Variable(output_dims(part.source), values, dict(result.attrs), layout)
    # One process at a time can have such a file open for writing, so the driver's threads do the work.
    with dask.config.set(scheduler="threads"):
        if format_of(path) is not Format.NETCDF:
            return export(dataset, [result.name for part in parts for result in part.results], path)
        dataset = _flat(dataset, parts[0].source)
        dataset.attrs = _netcdf_attrs(dataset.attrs)
        for variable in dataset.variables.values():
            variable.attrs = _netcdf_attrs(variable.attrs)
        dataset.to_netcdf(path, engine="netcdf4")


def _netcdf_attrs(attrs: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
    """NetCDF has no booleans, nulls or nesting, which Zarr's attributes may have; they are kept as JSON."""

    def fits(value: Any) -> bool:
        items = value if isinstance(value, list | tuple) else [value]
        flat = not any(item is None or isinstance(item, bool | dict | list | tuple) for item in items)
        return flat and len({isinstance(item, str) for item in items}) < 2

    return {key: value if fits(value) else json.dumps(plain(value)) for key, value in attrs.items()}


def _flat(dataset: xr.Dataset, source: Input) -> xr.Dataset:
    return dataset.rename({name: flat_name(name, source) for name in dataset.data_vars if "/" in str(name)})


def _others(parts: Sequence[Completed]) -> xr.Dataset:
    """Everything beside the completed variables; what is large is copied chunk by chunk."""
    raw, completed = parts[0].source.raw, [part.source.name for part in parts]
    whole = raw.labels.coords.to_dataset() if raw.labels else xr.Dataset()
    others = (whole if raw.dataset is None else raw.dataset).drop_vars(completed, errors="ignore").copy()
    for name, other in raw.beside.items():
        if name not in completed and not (other.access is Access.LISTED and other.dims is None):
            others[name] = _carried(name, other, parts[0].source)
    for name, variable in others.variables.items():
        if variable.dtype.kind in "iu" and not np.isfinite(variable.attrs.get("_FillValue", 0)).all():
            # No whole number can match it, and the libraries refuse to write it.
            del variable.attrs["_FillValue"]
        if variable.chunks is None and variable.nbytes > BLOCK_BYTES and name not in others.xindexes:
            shape, size, stored = variable.shape, variable.dtype.itemsize, variable.encoding
            unit = stored.get("shards") or stored.get("chunks") or stored.get("chunksizes")
            block = block_shape(shape, unit, size) if unit else slab_shape(shape, size, BLOCK_BYTES)
            others[name] = variable.chunk(dict(zip(variable.dims, block, strict=True)))
    return others


def _carried(name: Hashable, other: Raw, source: Input) -> xr.Variable:
    """An array without names for its dimensions shares those of the data only if it has its shape."""
    own = [f"{flat_name(name, source)}_dim_{mode}" for mode in range(len(other.shape))]
    dims = other.dims or (output_dims(source) if other.shape == source.shape else own)
    lazy = other.array.dtype.kind in "biufc" and other.shape and all(other.shape)
    values: Any = as_dask(other) if lazy else np.asarray(other.array[whole_box(other.shape)])
    if values.dtype.byteorder in "<>":
        values = (
            values.map_blocks(_native, meta=_native(np.empty(0, values.dtype))) if lazy else _native(values)
        )
    return xr.Variable(dims, values, dict(other.attrs))


def _native(values: Any) -> Any:
    return values.astype(np.dtype(values.dtype.str[1:]))
