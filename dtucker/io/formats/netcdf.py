"""NetCDF files, whose library crashes if two threads are in it at once."""

import ctypes
import os
import posixpath
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
import xarray as xr
from xarray.backends import CachingFileManager, NetCDF4DataStore
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.io.formats.contents import FileContents, Group, Member
from dtucker.io.read_options import ReadOptions
from dtucker.io.stored_array import StoredArray
from dtucker.io.variable_choice import choose_group, from_undecoded, main_variables

NC_GLOBAL, NC_STRING = -1, 12
_LIBRARY = ctypes.CDLL(netCDF4._netCDF4.__file__)  # type: ignore[attr-defined]


@dataclass(frozen=True)
class _Lock:
    """xarray's lock on the library, which no thread but the one that opened the file gets without waiting.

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


def from_netcdf(path: Path, reading: ReadOptions) -> StoredArray:
    groups = _open_groups(path)
    known = [posixpath.join(key, str(name)) for key, one in groups.items() for name in one.variables]
    arrays = [
        posixpath.join(key, str(name)) for key, one in groups.items() for name in main_variables(one, reading)
    ]
    group = choose_group(arrays, known, reading, str(path))
    dataset, root = groups[group], groups[""]
    # A group takes the coordinates that it lacks from the root.
    for dim, length in dataset.sizes.items():
        if dim not in dataset and dim in root and root[dim].shape == (length,):
            dataset = dataset.assign_coords({dim: root[dim]})
    return from_undecoded(dataset, group, reading, str(path))


def _open_groups(path: Path) -> dict[str, xr.Dataset]:
    """Each group by its path, undecoded."""
    manager, lock = _open(path)
    root = manager.acquire()
    # NetCDF 3 has no compression, and its library reads zeros past the end of a file.
    sizes = (variable.size * variable.dtype.itemsize for variable in root.variables.values())
    if root.disk_format == "NETCDF3" and sum(sizes) > path.stat().st_size:
        raise ValueError("it is shorter than its header says")
    stores = {name: NetCDF4DataStore(manager, node.path, "r", lock) for name, node in _groups(root).items()}
    return {name: xr.open_dataset(store, decode_cf=False, cache=False) for name, store in stores.items()}


def _open(path: Path) -> tuple[Any, Any]:
    """A file's manager and lock. All readers of one state of a file share one handle."""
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


@dataclass(frozen=True)
class _Stored:
    """The values of a variable, with none of the library's conversions."""

    manager: Any
    lock: _Lock
    path: str
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, box: Box) -> Array:
        with self.lock, self.manager.acquire_context(needs_lock=False) as file:
            variable = file[self.path]
            variable.set_auto_maskandscale(False)
            variable.set_auto_chartostring(False)
            return np.asarray(variable[box or ...], self.dtype)


def netcdf_contents(path: Path) -> FileContents:
    manager, lock = _open(path)
    root, groups, members = manager.acquire(), {}, {}
    for name, node in _groups(root).items():
        dims = {key: None if dim.isunlimited() else len(dim) for key, dim in node.dimensions.items()}
        types = (*node.enumtypes.values(), *node.vltypes.values(), *node.cmptypes.values())
        groups[name] = Group(_attributes(node), dims, types)
        for key, variable in node.variables.items():
            place = posixpath.join(name, key)
            dtype = np.dtype(object if isinstance(variable.datatype, netCDF4.VLType) else variable.dtype)
            values = _Stored(manager, lock, place, variable.shape, dtype)
            members[place] = Member(variable.dimensions, values, _attributes(variable), _encoding(variable))
    return FileContents(groups, members, root.data_model)


def _attributes(node: Any) -> dict[Any, Any]:
    """Bytes that are not UTF-8 are kept as surrogates, so that they can be written as they were."""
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
    """netCDF4 gives both types of text as `str`, so the C library that it has loaded is asked."""
    kind, number = ctypes.c_int(), node._varid if isinstance(node, netCDF4.Variable) else NC_GLOBAL
    _LIBRARY.nc_inq_atttype(node._grpid, number, key.encode(), ctypes.byref(kind))
    return kind.value == NC_STRING


def _encoding(variable: Any) -> dict[str, Any]:
    """As in xarray, `original_shape` tells a decoder that NetCDF's default fill values apply."""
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
