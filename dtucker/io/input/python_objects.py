"""Opening the objects that a caller already has: NumPy, Dask, Zarr, xarray, pandas and sparse ones."""

import os
from dataclasses import replace
from numbers import Number
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dtucker.errors import InputError
from dtucker.io.attributes import plain_attrs
from dtucker.io.listed_entries import from_sparse, is_sparse
from dtucker.io.output_kind import Labels, Table
from dtucker.io.read_options import ReadOptions
from dtucker.io.stored_array import StoredArray, is_a
from dtucker.io.variable_choice import choose_name, lasting_encoding, main_variables, with_grid_mapping

if TYPE_CHECKING:
    import dask.array as da
    import xarray as xr

# A variable that xarray has opened lazily, but without Dask, is simply loaded up to this size.
LOADED_BYTES = 2**28
QUANTITIES = ("pint", "Quantity"), ("astropy.units", "Quantity"), ("unyt", "unyt_array")
ZARR_OBJECTS = (
    ("zarr", "Array"),
    ("zarr", "Group"),
    ("zarr.abc.store", "Store"),
    ("zarr.storage", "StorePath"),
    ("fsspec.mapping", "FSMap"),
)


def from_object(value: Any, reading: ReadOptions) -> StoredArray:
    if is_a(value, "pandas", "Series") and not is_a(value.index, "pandas", "MultiIndex"):
        from dtucker.io.tables.wide_table import from_series

        return from_series(value, reading)
    if is_a(value, "pandas", "Series") or is_a(value, "pandas", "DataFrame"):
        from dtucker.io.tables.long_table import from_table
        from dtucker.io.tables.wide_table import from_wide, is_wide

        if value.ndim == 2 and is_wide(value, reading):
            return from_wide(Table(value), reading)
        return from_table(value, reading)
    if is_sparse(value):
        return from_sparse(value, reading)
    reading.check_gridded()
    if is_a(value, "xarray", "Dataset"):
        name = choose_name(main_variables(value, reading), list(value.variables), reading.name, "The dataset")
        return replace(from_data_array(with_grid_mapping(value, name)), dataset=value)
    if any(is_a(value, *kind) for kind in ZARR_OBJECTS):
        from dtucker.io.formats.zarr import from_zarr_object

        return from_zarr_object(value, reading, "The data")
    if reading.name != getattr(value, "name", None):
        reading.check_unnamed()
    if is_a(value, "xarray", "DataArray"):
        return from_data_array(value)
    if is_a(value, "dask.array", "Array"):
        return from_dask(value)
    try:
        # An h5py dataset and an xarray Variable state their gap codes and packing in their attributes.
        return StoredArray(_as_array(value), attrs=plain_attrs(getattr(value, "attrs", {})))
    except InputError:
        raise
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"A {type(value).__name__} cannot be read as an array ({error}). "
            "Give a NumPy, Dask, Zarr, xarray or sparse array, a table, or a path."
        ) from error


def _as_array(value: Any) -> Any:
    """Return a NumPy array. Unlike `np.asarray`, this keeps the masks of the arrays in a list."""
    if isinstance(value, list | tuple) and value and not isinstance(value[0], Number):
        parts = [_as_array(part) for part in value]
        return np.ma.stack(parts) if any(map(np.ma.isMaskedArray, parts)) else np.stack(parts)
    _check_kind(value)
    return np.asarray(value) if isinstance(value, np.matrix) else np.asanyarray(value)


def _check_kind(value: Any, within: str = "") -> None:
    """Refuse an object with units or column names, which NumPy would take for bare numbers."""
    kind = f"{type(value).__module__.partition('.')[0]} {type(value).__name__}"
    if any(is_a(value, *quantity) for quantity in QUANTITIES):
        remedy = (
            "Call its .pint.dequantify(), which keeps them as attributes" if within else "Give its magnitude"
        )
        raise InputError(f"The data is {within}a {kind}, whose units would be lost. {remedy}.")
    if hasattr(type(value), "columns") and not is_a(value, "pandas", "DataFrame"):
        method = (
            "compute" if kind.startswith("dask") else "collect().to_pandas" if "Lazy" in kind else "to_pandas"
        )
        raise InputError(
            f"The data is a {kind}, whose labels would be fitted as values. Give a pandas DataFrame, as "
            f"from its .{method}(), or give only the columns of values, as a NumPy array."
        )


def from_data_array(array: "xr.DataArray") -> StoredArray:
    variable = array.variable
    _check_kind(variable._data, "a DataArray that holds ")
    if variable.chunks is not None:
        raw = from_dask(variable.data)
    elif is_sparse(variable._data):
        raw = from_sparse(variable.data, ReadOptions())
    elif variable._in_memory or variable.nbytes <= LOADED_BYTES:
        _check_read_only(variable._data, sent=False)
        raw = StoredArray(variable.to_numpy())
    else:
        _check_read_only(variable._data)
        raw = StoredArray(variable)
    source = array.encoding.get("source")
    return replace(
        raw,
        attrs={**raw.attrs, **array.attrs},
        encoding={**raw.encoding, **array.encoding},
        dims=array.dims,
        name=array.name,
        labels=Labels(
            array.dims, array.coords.copy(), array.name, array.attrs, lasting_encoding(array, raw.lazy_chunks)
        ),
        path=raw.path or (Path(source) if isinstance(source, str) and os.path.exists(source) else None),  # noqa: PTH110
    )


def from_dask(array: "da.Array") -> StoredArray:
    """Return the store behind a Dask array that only reads one, since workers can cache its blocks."""
    from dask.array import Array
    from dask.highlevelgraph import HighLevelGraph

    from dtucker.io.formats.zarr import from_zarr_array, local_path

    if any(np.isnan(length) for length in array.shape):
        raise InputError("The Dask array has chunks of unknown size. Call its compute_chunk_sizes() first.")
    graph: Any = array.__dask_graph__()
    sources, reopened = graph_sources(array), {}
    stored: Any = sources.get(f"original-{array.name}") if sources and len(graph.layers) == 2 else None
    if is_a(stored, "zarr", "Array"):
        return replace(from_zarr_array(stored), lazy_chunks=array.chunks)
    for name, source in sources.items():
        _check_read_only(source)
        if is_a(source, "zarr", "Array") and is_a(source.store, "zarr.storage", "LocalStore"):
            # A worker in another folder would find no chunk at a relative path, and read only fill values.
            reopened[name] = {name: from_zarr_array(source).array}
    if is_a(stored, "xarray.core.indexing", "ImplicitToExplicitIndexingAdapter"):
        # xarray's encoding does not name a Zarr store.
        path = local_path(under) if is_a(under := unwrapped(stored), "zarr", "Array") else None
        return StoredArray(stored, lazy_chunks=array.chunks, path=path)
    if reopened:
        graph = HighLevelGraph(graph.layers | reopened, graph.dependencies)
        array = Array(graph, array.name, array.chunks, meta=array)
    return StoredArray(array, lazy_chunks=array.chunks)


def graph_sources(array: "da.Array") -> dict[str, Any]:
    """Return the stored arrays that the graph of a Dask array reads, by their keys."""
    layers = getattr(array.__dask_graph__(), "layers", {})
    return {name: layer.get(name) for name, layer in layers.items() if name.startswith("original-")}


def unwrapped(array: Any) -> Any:
    """Return the array at the bottom of xarray's lazy wrappers."""
    array = array._data if is_a(array, "xarray", "Variable") else array
    while type(array).__module__.startswith("xarray.") and hasattr(array, "array"):
        array = array.array
    return array.get_array() if is_a(array, "xarray.backends.zarr", "ZarrArrayWrapper") else array


def _check_read_only(array: Any, sent: bool = True) -> None:
    """Refuse a file within xarray's or Dask's objects that would be opened for writing when it is read.

    That happens to a zip file that was closed, and to any file that is `sent` to a worker.
    """
    if is_a(array := unwrapped(array), "zarr", "Array"):
        from dtucker.io.formats.zarr import is_unfinished_zip, is_writable_zip

        writable = is_writable_zip(array.store) and (sent or not is_unfinished_zip(array.store))
    else:
        writable = sent and getattr(getattr(array, "datastore", None), "_mode", "r") != "r"
    if writable:
        raise InputError(
            "The data comes from a file that was opened for writing, and reading it would open it so again, "
            'which can destroy it. Close it, and open it with mode="r".'
        )
