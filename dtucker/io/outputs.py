"""Writing a completed array as its input was stored, with the variables that were beside it."""

import json
import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import dask.config
import numpy as np
import xarray as xr
import zarr
from distributed import futures_of

from dtucker.execution.data import Data, Tally, Target
from dtucker.execution.memory import slab_shape
from dtucker.execution.tree import BLOCK_BYTES, block_shape
from dtucker.io.inputs import Input
from dtucker.io.provenance import plain
from dtucker.io.raw import error_attrs
from dtucker.io.staging import Draft, is_netcdf
from dtucker.kernels.seam import BlockMap
from dtucker.locations import Location

__all__ = ["Variable", "plain", "quiet_zarr", "variables", "write_output"]

UNNAMED = "values"
NETCDF_LAYOUT = ("zlib", "complevel", "shuffle", "fletcher32", "chunksizes")


@dataclass(frozen=True)
class Variable:
    """What `function` makes of the data, as a variable of the output."""

    name: str
    function: BlockMap
    dtype: np.dtype
    attrs: Mapping[Hashable, Any]


def variables(source: Input, fill: BlockMap, uncertainty: tuple[BlockMap, BlockMap] | None) -> list[Variable]:
    """The filled values, as floats since packing could wrap or round them; then their error and flag."""
    name, attrs, dtype = _name(source), _attrs(source), source.decoder.dtype
    if uncertainty is None:
        return [Variable(name, fill, dtype, attrs)]
    # A name that is taken, as it is in an earlier output, would cost the variable that has it.
    taken = source.raw.dataset.variables if source.raw.dataset is not None else ()
    marks = (f"_{k}" if k > 1 else "" for k in count(1))
    candidates = ((f"{name}_error{mark}", f"{name}_filled{mark}") for mark in marks)
    error, flag = next(pair for pair in candidates if not set(pair) & set(taken))
    linked: dict[Hashable, Any] = {
        "ancillary_variables": f"{attrs.get('ancillary_variables', '')} {error} {flag}".strip()
    }
    meanings: dict[Hashable, Any] = {
        "flag_values": np.array([0, 1], np.int8),
        "flag_meanings": "as_given filled",
    }
    return [
        Variable(name, fill, dtype, {**attrs, **linked}),
        Variable(error, uncertainty[0], dtype, error_attrs(name, attrs)),
        Variable(flag, uncertainty[1], np.dtype(np.int8), {"long_name": f"{name} was filled", **meanings}),
    ]


def write_output(
    source: Input,
    data: Data,
    results: Sequence[Variable],
    draft: Draft,
    attrs: Mapping[str, str],
    client: Any,
) -> None:
    """Write what `draft` still lacks. `attrs` are added to those of the whole output."""
    with quiet_zarr():
        if is_netcdf(draft.path):
            _write_netcdf(source, data, results, _others(source).assign_attrs(attrs), draft.path, client)
        elif source.raw.labels is None and len(results) == 1:
            result = replace(results[0], attrs=results[0].attrs | dict(attrs))  # type: ignore[operator]
            data.write(result.function, _target(source, draft, result, grouped=False))
        else:
            # The other variables come first, so they are stored if any result was begun.
            if not draft.done:
                layout = {"zarr_format": source.raw.zarr_format or 3, "consolidated": False, "mode": "w"}
                others = _others(source).assign_attrs(attrs)
                others.to_zarr(draft.path, compute=False, **layout).compute(scheduler=client or "threads")  # type: ignore[call-overload]
            for result in results:
                data.write(result.function, _target(source, draft, result, grouped=True))
            zarr.consolidate_metadata(draft.path)


@contextmanager
def quiet_zarr() -> Iterator[None]:
    """Zarr warns of consolidated metadata and text coordinates, which xarray reads and expects."""
    with warnings.catch_warnings(action="ignore", category=zarr.errors.ZarrUserWarning):
        warnings.simplefilter("ignore", zarr.errors.ZarrFutureWarning)
        yield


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


def _target(source: Input, draft: Draft, result: Variable, grouped: bool) -> Target:
    if result.name in draft.done:
        array = zarr.open_array(draft.path, path=result.name if grouped else "", mode="r+")
    else:
        array = _create_array(source, draft.path, result, grouped)
    unit = array.shards or array.chunks
    done = np.zeros([-(-length // side) for length, side in zip(source.shape, unit, strict=True)], bool)
    # Zarr would otherwise compare every chunk with the fill value.
    array = array.with_config({"write_empty_chunks": True})
    return Target(array, unit, draft.path, Tally(draft.done.setdefault(result.name, done), draft.advanced))


def _create_array(source: Input, root: Location, result: Variable, grouped: bool) -> "zarr.Array[Any]":
    raw, attrs = source.raw, {str(key): plain(value) for key, value in result.attrs.items()}
    dims = _dims(source) if grouped or raw.dims else None
    layout: dict[str, Any] = {"chunks": source.chunks, "zarr_format": raw.zarr_format or 3}
    if raw.zarr_format:
        layout["compressors"] = raw.encoding["compressors"] or None
    if (shards := raw.encoding.get("shards")) and len(shards) == len(source.shape):
        layout |= {"chunks": raw.encoding["chunks"], "shards": shards}
    if raw.zarr_format != 2:
        layout["dimension_names"] = dims
    elif dims:
        attrs["_ARRAY_DIMENSIONS"] = dims
    return zarr.create_array(
        root,
        name=result.name if grouped else None,
        shape=source.shape,
        dtype=result.dtype,
        fill_value=np.nan if result.dtype.kind == "f" else None,
        attributes=attrs,
        overwrite=True,
        **layout,
    )


def _dims(source: Input) -> list[str]:
    return [str(dim) for dim in source.raw.dims or (f"dim_{mode}" for mode in range(len(source.shape)))]


def _write_netcdf(
    source: Input, data: Data, results: Sequence[Variable], dataset: xr.Dataset, path: Location, client: Any
) -> None:
    raw = source.raw
    encoding = {key: raw.encoding[key] for key in NETCDF_LAYOUT if key in raw.encoding} | {
        "chunksizes": raw.chunks
    }
    for result in results:
        values = data.map(result.function, result.dtype)
        dataset[result.name] = xr.Variable(_dims(source), values, dict(result.attrs), encoding)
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
