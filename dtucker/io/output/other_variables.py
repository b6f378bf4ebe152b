"""The variables that were beside the completed ones, as an xarray dataset."""

from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any

import dask.config
import numpy as np
import xarray as xr

from dtucker.algebra.tucker import whole_box
from dtucker.execution.blocks import BLOCK_BYTES, block_shape, slab_shape
from dtucker.io.input.open import Input, as_dask
from dtucker.io.output.exports import export
from dtucker.io.output.result_variables import CompletedVariable, flat_name, output_dims
from dtucker.io.stored_array import Access, StoredArray


def write_export(parts: Sequence[CompletedVariable], path: Path) -> None:
    """Write a format that has no attributes."""
    dataset = others([part.source for part in parts])
    for part in parts:
        data = part.open()
        for result in part.results:
            values = data.map(result.function, result.dtype)
            dataset[result.name] = xr.Variable(output_dims(part.source), values, dict(result.attrs))
    # One process at a time can have such a file open for writing, so the driver's threads do the work.
    with dask.config.set(scheduler="threads"):
        export(
            dataset,
            [result.name for part in parts for result in part.results],
            path,
            parts[0].source.raw.labels,
        )


def others(sources: Sequence[Input]) -> xr.Dataset:
    """Everything beside the completed variables; what is large is copied chunk by chunk."""
    raw, completed = sources[0].raw, [source.name for source in sources]
    whole = raw.labels.coords.to_dataset() if raw.labels else xr.Dataset()
    dataset = (whole if raw.dataset is None else raw.dataset).drop_vars(completed, errors="ignore").copy()
    for name, other in raw.beside.items():
        if name not in completed and not (other.access is Access.LISTED and other.dims is None):
            dataset[name] = _carried(name, other, sources[0])
    for name, variable in dataset.variables.items():
        if variable.dtype.kind in "iu" and not np.isfinite(variable.attrs.get("_FillValue", 0)).all():
            # No whole number can match it, and the libraries refuse to write it.
            del variable.attrs["_FillValue"]
        if variable.chunks is None and variable.nbytes > BLOCK_BYTES and name not in dataset.xindexes:
            shape, size, stored = variable.shape, variable.dtype.itemsize, variable.encoding
            unit = stored.get("shards") or stored.get("chunks") or stored.get("chunksizes")
            block = block_shape(shape, unit, size) if unit else slab_shape(shape, size, BLOCK_BYTES)
            dataset[name] = variable.chunk(dict(zip(variable.dims, block, strict=True)))
    return dataset


def _carried(name: Hashable, other: StoredArray, source: Input) -> xr.Variable:
    """An array without names for its dimensions shares those of the data only if it has its shape."""
    own = [f"{flat_name(name, source)}_dim_{mode}" for mode in range(len(other.shape))]
    dims = other.dims or (output_dims(source) if other.shape == source.shape else own)
    last = str(name).rpartition("/")[2]
    if other.shape == (dict(zip(source.raw.dims or (), source.shape, strict=False)).get(last),):
        # This is the scale that gave the dimension its name.
        dims = [last]
    lazy = other.array.dtype.kind in "biufc" and other.shape and all(other.shape)
    values: Any = as_dask(other) if lazy else np.reshape(other.array[whole_box(other.shape)], other.shape)
    if values.dtype.byteorder in "<>":
        values = (
            values.map_blocks(_native, meta=_native(np.empty(0, values.dtype))) if lazy else _native(values)
        )
    return xr.Variable(dims, values, dict(other.attrs))


def _native(values: Any) -> Any:
    return values.astype(np.dtype(values.dtype.str[1:]))
