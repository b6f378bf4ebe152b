"""Reading and writing NetCDF files. The library crashes if two threads are in it at once."""

import ctypes
import json
import os
import posixpath
import threading
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr
from xarray.backends import CachingFileManager, NetCDF4DataStore, StoreBackendEntrypoint
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.io.attributes import Attrs, as_json, without
from dtucker.io.cf_decoding import UNDECODED
from dtucker.io.file_types import Format
from dtucker.io.formats.contents import FileContents, Group, copy_values, enclosing_groups, warn_left_out
from dtucker.io.read_options import ReadOptions
from dtucker.io.stored_array import LazyArray, StoredArray
from dtucker.io.variable_choice import choose_group, from_undecoded, numeric_variables

# Larger files may exceed the offsets or the size of a variable that these formats allow.
MOST_BYTES = {"NETCDF3_CLASSIC": 2**31 - 2**24, "NETCDF3_64BIT_OFFSET": 2**32 - 2**24}
# The entry of a variable or an attribute in a NetCDF 3 header takes less than this, apart from its text.
ENTRY_BYTES = 64
NC_GLOBAL, NC_STRING = -1, 12
_LIBRARY = ctypes.CDLL(netCDF4._netCDF4.__file__)  # type: ignore[attr-defined]


@dataclass(frozen=True)
class _Lock:
    """xarray's lock on the library. Only the thread that opened a file can take it without waiting.

    xarray reads and writes metadata without its lock. It also closes a file that is no longer used, on any
    thread that collects garbage, provided that the lock can be had without waiting. The two together crash.
    A file that is refused here stays in xarray's cache of open files, which closes it later. Workers in other
    processes only read values, always under the lock, so any of their threads may close a file.
    """

    process: int = field(default_factory=os.getpid)
    thread: int = field(default_factory=threading.get_ident)

    def acquire(self, blocking: bool = True) -> bool:
        allowed = blocking or os.getpid() != self.process or threading.get_ident() == self.thread
        return allowed and bool(NETCDF4_PYTHON_LOCK.acquire(blocking))

    def release(self, *exception: Any) -> None:
        NETCDF4_PYTHON_LOCK.release()

    __enter__, __exit__ = acquire, release


def read_netcdf(path: Path, reading: ReadOptions) -> StoredArray:
    """Return the chosen variable, from whichever group holds it."""
    manager, lock = _open(path)
    file = manager.acquire()
    # NetCDF 3 has no compression, and its library reads zeros past the end of a file.
    sizes = (variable.size * variable.dtype.itemsize for variable in file.variables.values())
    if file.disk_format == "NETCDF3" and sum(sizes) > path.stat().st_size:
        raise ValueError("it is shorter than its header says")
    stores = {name: NetCDF4DataStore(manager, node.path, "r", lock) for name, node in _groups(file).items()}
    groups = {
        name: xr.open_dataset(store, engine=StoreBackendEntrypoint, **UNDECODED)
        for name, store in stores.items()
    }
    known = [posixpath.join(key, str(name)) for key, one in groups.items() for name in one.variables]
    grids, series = (
        [
            posixpath.join(k, str(name))
            for k, one in groups.items()
            for name in numeric_variables(one, reading, n)
        ]
        for n in (2, 1)
    )
    group = choose_group(grids or series, known, reading, str(path))
    dataset, root = groups[group], groups[""]
    # A group takes the coordinates that it lacks from the root.
    for dim, length in dataset.sizes.items():
        if dim not in dataset and dim in root and root[dim].shape == (length,):
            dataset = dataset.assign_coords({dim: root[dim]})
    return replace(from_undecoded(dataset, group, reading, str(path)), origin=Format.NETCDF, container=path)


def _open(path: Path) -> tuple[Any, Any]:
    """Return a file's manager and lock. All readers of one state of a file share one handle."""
    state = path.stat()
    stamp = f"dtucker {state.st_ino} {state.st_size} {state.st_mtime_ns}"
    opener: Any = netCDF4.Dataset
    lock: Any = _Lock()
    return CachingFileManager(opener, str(path), mode="r", lock=lock, manager_id=stamp), lock


def _groups(root: Any) -> dict[str, Any]:
    nodes = [root]
    for node in nodes:
        nodes.extend(node.groups.values())
    return {node.path.lstrip("/"): node for node in nodes}


class StringAttribute(str):
    """Text that NetCDF 4 stores as a string, and not as characters."""

    __slots__ = ()


def _read_variable(manager: Any, lock: _Lock, path: str, dtype: np.dtype, box: Box) -> Array:
    """Return stored values, with none of the library's conversions."""
    with lock, manager.acquire_context(needs_lock=False) as file:
        variable = file[path]
        variable.set_auto_maskandscale(False)
        variable.set_auto_chartostring(False)
        return np.asarray(variable[box or ...], dtype)


def netcdf_contents(path: Path) -> FileContents:
    """Return all that a file holds, undecoded."""
    manager, lock = _open(path)
    root, groups, arrays = manager.acquire(), {}, {}
    for name, node in _groups(root).items():
        dims = {key: None if dim.isunlimited() else len(dim) for key, dim in node.dimensions.items()}
        types = (*node.enumtypes.values(), *node.vltypes.values(), *node.cmptypes.values())
        groups[name] = Group(_attributes(node), dims, types)
        for key, variable in node.variables.items():
            place = posixpath.join(name, key)
            dtype = np.dtype(object if isinstance(variable.datatype, netCDF4.VLType) else variable.dtype)
            values = LazyArray(variable.shape, dtype, partial(_read_variable, manager, lock, place, dtype))
            arrays[place] = StoredArray(
                values, variable.dimensions, _attributes(variable), _encoding(variable)
            )
    return FileContents(groups, arrays, root.data_model)


def _attributes(node: Any) -> dict[Any, Any]:
    """Return attributes, with bytes that are not UTF-8 as surrogates, so that they can be written back."""
    attrs: dict[Any, Any] = {}
    for key in node.ncattrs():
        attrs[key] = value = node.getncattr(key, encoding="latin-1")
        if isinstance(value, list):
            attrs[key] = node.getncattr(key)
        elif isinstance(value, str) and _is_string(node, key):
            attrs[key] = StringAttribute(node.getncattr(key))
        elif isinstance(value, str):
            attrs[key] = value.encode("latin-1").decode(errors="surrogateescape")
    return attrs


def _is_string(node: Any, key: str) -> bool:
    """Ask the C library whether an attribute is a string, since netCDF4 gives characters as `str` too."""
    kind, number = ctypes.c_int(), node._varid if isinstance(node, netCDF4.Variable) else NC_GLOBAL
    _LIBRARY.nc_inq_atttype(node._grpid, number, key.encode(), ctypes.byref(kind))
    return kind.value == NC_STRING


def _encoding(variable: Any) -> dict[str, Any]:
    """Return how a variable is stored. `original_shape` tells a decoder that NetCDF's defaults apply."""
    if (found := variable.filters()) is None:
        return {"original_shape": variable.shape}
    filters = {key: found[key] for key in ("complevel", "shuffle", "fletcher32")}
    filters["compression"] = next((name for name in ("zlib", "zstd", "bzip2") if found[name]), None)
    if blosc := found["blosc"]:
        filters |= {"compression": blosc["compressor"], "blosc_shuffle": blosc["shuffle"]}
    if szip := found["szip"]:
        filters |= {f"szip_{key}": value for key, value in szip.items()}
        # netCDF4 takes a level of 0, which szip reports, to mean no compression.
        filters |= {"compression": "szip", "complevel": 1}
    chunks, simple = variable.chunking(), isinstance(variable.datatype, np.dtype)
    return {
        "chunks": None if chunks == "contiguous" else tuple(chunks),
        "filters": filters,
        "original_shape": variable.shape,
        "datatype": getattr(variable.datatype, "_nc_type", 0),
        "no_fill": simple and variable.get_fill_value() is None,
        "ragged": isinstance(variable.datatype, netCDF4.VLType) and variable.dtype is not str,
    }


def write_netcdf(contents: FileContents, path: Path) -> None:
    """Write `contents` with none of the library's conversions."""
    arrays = {}
    for name, stored in contents.variables.items():
        if held := stored if contents.data_model else _in_netcdf_types(stored):
            arrays[name] = held
        else:
            warn_left_out(name, f"NetCDF has no type for {stored.dtype}")
    with netCDF4.Dataset(
        path, "w", format=_data_model(contents), auto_complex=not contents.data_model
    ) as file:
        if classic := file.data_model.startswith("NETCDF3"):
            file.set_fill_off()
        groups = {}
        types: dict[int, Any] = {}
        for name, group in contents.groups.items():
            groups[name] = node = file.createGroup(name) if name else file
            types |= {kind._nc_type: _create_type(node, kind) for kind in group.types}
            for dim, length in group.dims.items():
                node.createDimension(dim, length)
            _set_attrs(node, group.attrs)
        variables = {}
        for name, stored in arrays.items():
            variables[name] = _create(groups, types, name, stored)
            if classic and len(variables) == 1:
                _reserve_header(file, contents)
        for name, variable in variables.items():
            if measured := copy_values(arrays[name], variable):
                variable.setncatts(measured)
        # Older libraries wrote fill values of another type than the variable's, such as NaN for integers.
        # The library neither takes one nor writes to a variable that has one, but it shortens names.
        for name, variable in variables.items():
            if classic and _has_mistyped_fill(arrays[name]):
                variable.setncattr("mistyped_fill", arrays[name].attrs["_FillValue"])
                # Given text, netCDF4 frees its encoded copy of the first name before it uses that.
                variable.renameAttribute(b"mistyped_fill", b"_FillValue")


def _data_model(contents: FileContents) -> Any:
    """Return the input's kind of NetCDF, unless the output has outgrown it."""
    model = contents.data_model or "NETCDF4"
    size = sum(prod(stored.shape) * stored.dtype.itemsize for stored in contents.variables.values())
    return "NETCDF4_CLASSIC" if size > MOST_BYTES.get(model, np.inf) else model


def _reserve_header(file: Any, contents: FileContents) -> None:
    """Make room for the whole header, since NetCDF 3 moves all its data whenever its header grows.

    The file keeps room that its header once had, but only if it already has a variable.
    """
    attrs = [*contents.groups[""].attrs.items()]
    attrs += [
        item for name, stored in contents.variables.items() for item in [(name, ""), *stored.attrs.items()]
    ]
    file.setncattr(
        "dtucker_room", " " * sum(ENTRY_BYTES + len(str(key)) + len(str(value)) for key, value in attrs)
    )
    file.delncattr("dtucker_room")


def _in_netcdf_types(stored: StoredArray) -> StoredArray | None:
    """Return a variable of another format in the nearest type that NetCDF has, or None if it has none."""
    dtype = stored.dtype
    attrs = without(stored.attrs, ["_FillValue"])
    if dtype.kind in "UTO" or (dtype.kind == "S" and dtype.itemsize > 1):
        values = stored.read()
        values = np.char.decode(values, errors="replace") if dtype.kind == "S" else values
        return StoredArray(values.astype(object), stored.dims, without(attrs, ["_Encoding"]))
    if dtype.kind == "b":
        # This is how xarray stores booleans.
        return replace(stored, array=stored.lazy().astype("i1"), attrs={**stored.attrs, "dtype": "bool"})
    if dtype.kind == "f" and dtype.itemsize == 2:
        return replace(stored, array=stored.lazy().astype("f4"))
    if dtype.kind in "cS":
        return replace(stored, attrs=attrs)
    return stored if dtype.kind in "iuf" else None


def _create_type(group: Any, kind: Any) -> Any:
    if isinstance(kind, netCDF4.EnumType):
        return group.createEnumType(kind.dtype, kind.name, dict(kind.enum_dict))
    create = group.createVLType if isinstance(kind, netCDF4.VLType) else group.createCompoundType
    return create(kind.dtype, kind.name)


def _create(groups: Mapping[str, Any], types: Mapping[int, Any], path: str, stored: StoredArray) -> Any:
    group, name = groups[posixpath.dirname(path)], posixpath.basename(path)
    dims = [_dimension(groups, path, *pair) for pair in zip(stored.dim_names, stored.shape, strict=True)]
    datatype = types.get(
        stored.encoding.get("datatype", 0), str if stored.dtype.kind == "O" else stored.dtype
    )
    layout = dict(stored.encoding.get("filters", {}))
    if chunks := stored.encoding.get("chunks"):
        sides = zip(chunks, dims, strict=True)
        layout["chunksizes"] = [side if dim.isunlimited() else min(side, len(dim)) for side, dim in sides]
    attrs, fill = dict(stored.attrs), stored.attrs.get("_FillValue")
    layout["fill_value"] = False if stored.encoding.get("no_fill") else None
    if _has_mistyped_fill(stored):
        del attrs["_FillValue"]
        if group.data_model.startswith("NETCDF4") and _holds(stored.dtype, fill):
            layout["fill_value"] = fill
    elif fill is not None and (group.data_model == "NETCDF4_CLASSIC" or datatype is not stored.dtype):
        # These take a fill value only when they are made. Others keep its place among their attributes.
        layout["fill_value"] = attrs.pop("_FillValue")
    layout["endian"] = "big" if stored.dtype.byteorder == ">" else "native"
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        variable = group.createVariable(name, datatype, dims, **layout)
    variable.set_auto_maskandscale(False)
    variable.set_auto_chartostring(False)
    _set_attrs(variable, attrs)
    if isinstance(datatype, netCDF4.EnumType):
        # netCDF4 writes only members of the type, which the value of unwritten cells need not be.
        unwritten = netCDF4.default_fillvals[stored.dtype.str[1:]] if fill is None else fill
        variable.datatype.enum_dict = {**datatype.enum_dict, "": unwritten}
    return variable


def _has_mistyped_fill(stored: StoredArray) -> bool:
    fill = stored.attrs.get("_FillValue")
    return (
        fill is not None and stored.dtype.kind in "iuf" and np.asarray(fill).dtype.name != stored.dtype.name
    )


def _holds(dtype: np.dtype, value: Any) -> bool:
    value = np.asarray(value)
    if value.size != 1 or value.dtype.kind not in "iuf":
        return False
    with np.errstate(invalid="ignore"):
        return dtype.kind == "f" or bool(value.astype(dtype) == value)


def _dimension(groups: Mapping[str, Any], path: str, name: str, length: int) -> Any:
    """Return the nearest dimension of this name. It is made if the input's format declares none."""
    found = (groups[group].dimensions.get(name) for group in enclosing_groups(path))
    dim, own = next((dim for dim in found if dim is not None), None), groups[posixpath.dirname(path)]
    if dim is not None and (dim.isunlimited() or len(dim) == length):
        return dim
    if name in own.dimensions:
        return _dimension(groups, path, f"{name}_{length}", length)
    return own.createDimension(name, length)


def _set_attrs(node: Any, attrs: Attrs) -> None:
    for key, value in attrs.items():
        if isinstance(value, StringAttribute):
            node.setncattr_string(key, str(value))
        elif key != "_NCProperties":
            # Unlike setncattr, this takes a fill value.
            node.setncatts({key: _attribute(value)})


def _attribute(value: Any) -> Any:
    """Return a value that NetCDF can store. Booleans, nulls and nested values become JSON text."""
    if isinstance(value, str):
        # netCDF4 would store text that is not ASCII as a string, and not as characters.
        return value.encode(errors="surrogateescape")
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "iufV" and value.ndim < 2:
        return value.astype("f4" if value.dtype == np.float16 else value.dtype.newbyteorder("="))
    value = value if isinstance(value, bytes) else as_json(value)
    items = value if isinstance(value, list) else [value]
    flat = not any(item is None or isinstance(item, bool | dict | list) for item in items)
    return value if flat and len({isinstance(item, str) for item in items}) < 2 else json.dumps(value)
