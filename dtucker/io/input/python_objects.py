"""Arrays that the caller has opened: NumPy, Dask, Zarr, xarray, pandas and sparse ones."""

import os
from collections.abc import Hashable
from dataclasses import replace
from numbers import Number
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dtucker.errors import InputError
from dtucker.io.cf_decoding import check_exact
from dtucker.io.formats.numpy_matlab_hdf5 import plain_attrs
from dtucker.io.listed_entries import from_indices
from dtucker.io.output_kind import Labels
from dtucker.io.read_options import ReadOptions
from dtucker.io.stored_array import Access, StoredArray, is_a
from dtucker.io.variable_choice import choose_name, lasting_encoding, main_variables, with_grid_mapping

if TYPE_CHECKING:
    import dask.array as da
    import xarray as xr
    import zarr

# A variable that xarray has opened lazily, but without Dask, is simply loaded up to this size.
LOADED_BYTES = 2**28
QUANTITIES = ("pint", "Quantity"), ("astropy.units", "Quantity"), ("unyt", "unyt_array")
STORES = ("zarr.abc.store", "Store"), ("zarr.storage", "StorePath"), ("fsspec.mapping", "FSMap")


def from_object(value: Any, reading: ReadOptions) -> StoredArray:
    if is_a(value, "pandas", "Series") or is_a(value, "pandas", "DataFrame"):
        from dtucker.io.tables.long_table import from_table

        return from_table(value, reading)
    if is_sparse(value):
        return from_sparse(value, reading)
    reading.check_gridded()
    if is_a(value, "xarray", "Dataset"):
        name = choose_name(main_variables(value, reading), list(value.variables), reading.name, "The dataset")
        return replace(from_data_array(with_grid_mapping(value, name)), dataset=value)
    if any(is_a(value, *kind) for kind in STORES):
        from dtucker.io.formats.groups import open_store

        value = open_store(value)
    if is_a(value, "zarr", "Group"):
        from dtucker.io.formats.groups import from_group

        return from_group(value, reading)
    if reading.name != getattr(value, "name", None):
        reading.check_unnamed()
    if is_a(value, "xarray", "DataArray"):
        return from_data_array(value)
    if is_a(value, "zarr", "Array"):
        return from_zarr(value)
    if is_a(value, "dask.array", "Array"):
        return from_dask(value)
    try:
        # An h5py dataset and an xarray Variable state their gap codes and packing in their attributes.
        return StoredArray(_as_array(value), Access.MEMORY, plain_attrs(getattr(value, "attrs", {})))
    except InputError:
        raise
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"A {type(value).__name__} cannot be read as an array ({error}). "
            "Give a NumPy, Dask, Zarr, xarray or sparse array, a table, or a path."
        ) from error


def _as_array(value: Any) -> Any:
    """NumPy would drop the masks of the arrays in a list."""
    if isinstance(value, list | tuple) and value and not isinstance(value[0], Number):
        parts = [_as_array(part) for part in value]
        return np.ma.stack(parts) if any(map(np.ma.isMaskedArray, parts)) else np.stack(parts)
    _check_kind(value)
    return np.asarray(value) if isinstance(value, np.matrix) else np.asanyarray(value)


def _check_kind(value: Any, within: str = "") -> None:
    """Refuse the objects that NumPy would take for bare numbers, although they are more than that."""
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


def is_sparse(value: Any) -> bool:
    kinds = ("sparse", "SparseArray"), ("scipy.sparse", "sparray"), ("scipy.sparse", "spmatrix")
    return any(is_a(value, *kind) for kind in kinds)


def from_sparse(array: Any, reading: ReadOptions) -> StoredArray:
    """The stored entries are the observed ones, whatever the array's fill value is."""
    listed = array.asformat("coo")
    check_exact(listed.data, listed.data != reading.missing_value)
    return from_indices(listed.coords, listed.data, listed.shape, reading)


def from_data_array(array: "xr.DataArray") -> StoredArray:
    variable = array.variable
    _check_kind(variable._data, "a DataArray that holds ")
    if variable.chunks is not None:
        raw = from_dask(variable.data)
    elif is_sparse(variable._data):
        raw = from_sparse(variable.data, ReadOptions())
    elif variable._in_memory or variable.nbytes <= LOADED_BYTES:
        _check_read_only(variable._data, sent=False)
        raw = StoredArray(variable.to_numpy(), Access.MEMORY)
    else:
        _check_read_only(variable._data)
        raw = StoredArray(variable, Access.STORE)
    source = array.encoding.get("source")
    return replace(
        raw,
        attrs={**raw.attrs, **array.attrs},
        encoding={**raw.encoding, **array.encoding},
        dims=array.dims,
        labels=Labels(
            array.dims, array.coords.copy(), array.name, array.attrs, lasting_encoding(array, raw.lazy_chunks)
        ),
        path=raw.path or (Path(source) if isinstance(source, str) and os.path.exists(source) else None),  # noqa: PTH110
    )


def from_dask(array: "da.Array") -> StoredArray:
    """A Dask array that only reads a store gives way to that store, whose blocks workers can cache."""
    if any(np.isnan(length) for length in array.shape):
        raise InputError("The Dask array has chunks of unknown size. Call its compute_chunk_sizes() first.")
    graph, key = array.__dask_graph__(), f"original-{array.name}"
    layers = getattr(graph, "layers", {})
    stored = graph[key] if len(layers) == 2 and key in graph else None
    if is_a(stored, "zarr", "Array"):
        return replace(from_zarr(stored), lazy_chunks=array.chunks)  # type: ignore[arg-type]
    for name, layer in layers.items():
        if name.startswith("original-"):
            _check_read_only(layer.get(name))
    if is_a(stored, "xarray.core.indexing", "ImplicitToExplicitIndexingAdapter"):
        # The encoding does not name a Zarr store.
        path = from_zarr(under).path if is_a(under := _unwrapped(stored), "zarr", "Array") else None
        return StoredArray(stored, Access.STORE, lazy_chunks=array.chunks, path=path)
    return StoredArray(_with_absolute_paths(array), Access.GRAPH, lazy_chunks=array.chunks)


def _with_absolute_paths(array: "da.Array") -> "da.Array":
    """A worker in another folder would find no chunk at a relative path, and read only fill values."""
    from dask.array import Array
    from dask.highlevelgraph import HighLevelGraph

    graph: Any = array.__dask_graph__()
    reopened = {
        name: {name: from_zarr(leaf).array}
        for name, layer in getattr(graph, "layers", {}).items()
        if name.startswith("original-")
        and is_a(leaf := layer.get(name), "zarr", "Array")
        and is_a(leaf.store, "zarr.storage", "LocalStore")
    }
    if not reopened:
        return array
    return Array(
        HighLevelGraph(graph.layers | reopened, graph.dependencies), array.name, array.chunks, meta=array
    )


def _unwrapped(array: Any) -> Any:
    """What is at the bottom of xarray's lazy wrappers."""
    while hasattr(array, "array"):
        array = array.array
    return array.get_array() if is_a(array, "xarray.backends.zarr", "ZarrArrayWrapper") else array


def _check_read_only(array: Any, sent: bool = True) -> None:
    """Refuse a file within xarray's or Dask's objects that would be opened for writing when it is read.

    That happens to a zip file that was closed, and to any file that is `sent` to a worker.
    """
    if is_a(array := _unwrapped(array), "zarr", "Array"):
        from dtucker.io.formats.zarr_stores import is_unfinished_zip, is_writable_zip

        writable = is_writable_zip(array.store) and (sent or not is_unfinished_zip(array.store))
    else:
        writable = sent and getattr(getattr(array, "datastore", None), "_mode", "r") != "r"
    if writable:
        raise InputError(
            "The data comes from a file that was opened for writing, and reading it would open it so again, "
            'which can destroy it. Close it, and open it with mode="r".'
        )


def from_zarr(array: "zarr.Array[Any]") -> StoredArray:
    """The attributes and encoding are those that xarray would give, undecoded."""
    import zarr

    from dtucker.io.formats.zarr_stores import is_unfinished_zip, local_path, read_only

    path, private = local_path(array), is_unfinished_zip(array.store)
    if isinstance(array.store, zarr.storage.LocalStore):
        array = zarr.open_array(path, mode="r")
    elif (store := read_only(array.store)) is not array.store:
        array = zarr.open_array(store, path=array.path, mode="r", zarr_format=array.metadata.zarr_format)
    attrs: dict[Any, Any] = dict(array.attrs)
    dims = attrs.pop("_ARRAY_DIMENSIONS", None) or getattr(array.metadata, "dimension_names", None)
    encoding: dict[Hashable, Any] = {key: getattr(array, key) for key in ("chunks", "shards", "compressors")}
    encoding["fill_value"] = array.fill_value
    if array.metadata.zarr_format == 3:
        encoding["serializer"] = array.serializer
        if isinstance(attrs.get("_FillValue"), str):
            from xarray.backends.zarr import FillValueCoder

            attrs["_FillValue"] = FillValueCoder.decode(attrs["_FillValue"], array.dtype)
    elif dims and array.fill_value is not None:
        attrs.setdefault("_FillValue", array.fill_value)
    named = tuple(dims) if dims and None not in dims else None
    return StoredArray(array, Access.STORE, attrs, encoding, named, path=path, private=private)
