"""NetCDF files, whose library crashes if two threads are in it at once."""

import os
import posixpath
import threading
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import netCDF4
import xarray as xr
from xarray.backends import CachingFileManager, NetCDF4DataStore
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from dtucker.io.raw import Raw
from dtucker.io.reading import Reading
from dtucker.io.variables import choose_group, from_undecoded, main_variables

# What NetCDF gives for floats that were never written, unless a variable has a fill value of its own.
UNWRITTEN = netCDF4.default_fillvals["f8"]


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


def from_netcdf(path: Path, reading: Reading) -> Raw:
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
    raw = from_undecoded(dataset, group, reading, str(path))
    if raw.array.dtype.kind == "f" and "_FillValue" not in raw.attrs:
        return replace(raw, encoding={**raw.encoding, "fill_value": UNWRITTEN})
    return raw


def _open_groups(path: Path) -> dict[str, xr.Dataset]:
    """Each group by its path, undecoded. All readers of one state of a file share one handle."""
    state = path.stat()
    stamp = f"dtucker {state.st_ino} {state.st_size} {state.st_mtime_ns}"
    opener: Any = netCDF4.Dataset
    lock: Any = _Lock()
    manager = CachingFileManager(opener, str(path), mode="r", lock=lock, manager_id=stamp)
    nodes = [root := manager.acquire()]
    # NetCDF 3 has no compression, and its library reads zeros past the end of a file.
    sizes = (variable.size * variable.dtype.itemsize for variable in root.variables.values())
    if root.disk_format == "NETCDF3" and sum(sizes) > state.st_size:
        raise ValueError("it is shorter than its header says")
    for node in nodes:
        nodes.extend(node.groups.values())
    stores = {node.path.lstrip("/"): NetCDF4DataStore(manager, node.path, "r", lock) for node in nodes}
    return {name: xr.open_dataset(store, decode_cf=False, cache=False) for name, store in stores.items()}
