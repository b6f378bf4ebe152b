"""Data that is given by a path, a URL or a pattern."""

import atexit
import csv
import glob
import shutil
import zipfile
import zlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import numpy as np
import xarray as xr
import zarr

from dtucker.algebra.tucker import whole_box
from dtucker.errors import InputError
from dtucker.execution.tree import block_shape
from dtucker.io import containers
from dtucker.io.decoding import decode_dataset
from dtucker.io.extras import require
from dtucker.io.joined import join
from dtucker.io.listed import from_indices
from dtucker.io.objects import choose_name, choose_variable, from_sparse, from_zarr, is_sparse, main_variables
from dtucker.io.raw import Access, Labels, Raw
from dtucker.io.reading import Reading
from dtucker.io.suffixes import SUFFIXES, TABLES, Format, format_of
from dtucker.io.tables import from_table, natural
from dtucker.io.text import read_csv, read_tns
from dtucker.locations import Location, Url, filesystem, locate

# What NetCDF gives for floats that were never written, unless a variable has a fill value of its own.
UNWRITTEN = 9.969209968386869e36
UNREADABLE = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error, csv.Error)


def from_paths(given: Sequence[Any], reading: Reading) -> Raw:
    """One file, or several that are joined along time. Each may be a pattern."""
    paths = [path for one in given for path in _expand(str(one))]
    if len(paths) == 1:
        return from_path(paths[0], reading)
    if all(format_of(path) in (Format.CSV, Format.PARQUET) for path in paths):
        import pandas as pd

        tables = [read_table(path, reading) for path in paths]
        return _settled(replace(from_table(pd.concat(tables), reading, str(given[0])), rows=None), paths)
    return join([from_path(path, reading) for path in paths], reading)


def _expand(given: str) -> list[Location]:
    place = locate(given)
    if isinstance(place, Url):
        if "*" not in place:
            return [place]
        files, key = filesystem(place)
        found = [files.unstrip_protocol(name) for name in files.glob(key)]
    else:
        pattern = str(Path(given).expanduser())
        found = [place] if place.exists() else glob.glob(pattern, recursive=True)  # noqa: PTH207
    if not found:
        cause = "matches no file" if glob.has_magic(given) else "does not exist"
        raise InputError(f"{given} {cause}. Check the path.")
    return [locate(name) for name in sorted(map(str, found), key=natural)]


def from_path(path: Location, reading: Reading) -> Raw:
    kind = format_of(path)
    if kind not in TABLES and kind is not Format.MATLAB:
        reading.check_gridded()
    with readable(path):
        if isinstance(path, Url) and kind in (None, Format.ZARR):
            return replace(_from_node(zarr.open(path, mode="r"), reading, path), path=path)
        local = fetched(path)
        kind = Format.ZARR if local.is_dir() and kind is not Format.PARQUET else kind
        raw = _from_local(local, kind, reading)
        return _settled(raw if local is path else replace(raw, path=path, private=True), [path])


def fetched(path: Location) -> Path:
    """A single file at a URL is copied to this machine, for as long as the process lives."""
    if isinstance(path, Path):
        return path
    folder = mkdtemp(prefix="dtucker-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    files, key = filesystem(path)
    files.get_file(key, str(copy := Path(folder, path.name)))
    return copy


@contextmanager
def readable(path: Location) -> Iterator[None]:
    """What a library finds wrong with a file is bad input."""
    try:
        yield
    except InputError:
        raise
    except UNREADABLE as error:
        kind = format_of(path) or (
            Format.NETCDF if isinstance(path, Path) and path.is_file() else Format.ZARR
        )
        suffixes = ", ".join(suffixes[0] for suffixes in SUFFIXES.values())
        raise InputError(
            f"{path} cannot be read as {kind} ({str(error).strip()}). "
            f"Check that it is whole, and that its suffix names its format: {suffixes}."
        ) from error


def _settled(raw: Raw, paths: Sequence[Location]) -> Raw:
    """What comes from a path goes back lazily, even if it had to be loaded."""
    first, *others = paths
    if raw.access is Access.MEMORY and all(raw.shape):
        raw = replace(raw, lazy_chunks=block_shape(raw.shape, (1,) * len(raw.shape), 8))
    return replace(raw, path=raw.path or first, more_paths=tuple(others))


def _from_local(path: Path, kind: Format | None, reading: Reading) -> Raw:
    match kind:
        case Format.ZARR:
            return _from_node(zarr.open(path, mode="r"), reading, str(path))
        case Format.CSV | Format.PARQUET:
            return replace(from_table(read_table(path, reading), reading, str(path)), rows=None)
        case Format.TNS:
            indices, values = read_tns(path, reading.encoding)
            return from_indices(indices, values, indices.max(axis=1) + 1, reading, base=1)
        case Format.NPY:
            return _single(containers.read_npy(path), reading, str(path))
        case Format.NPZ:
            return _from_members(containers.npz_members(path), reading, str(path))
        case Format.HDF5:
            return _from_members(containers.hdf5_members(path), reading, str(path))
        case Format.MATLAB:
            return _from_members(containers.matlab_members(path), reading, str(path))
    return _from_netcdf(path, reading)


def read_table(given: Location, reading: Reading) -> Any:
    """A CSV or Parquet file as a DataFrame."""
    with readable(given):
        if format_of(given) is Format.PARQUET:
            return require("pyarrow.parquet").read_table(fetched(given)).to_pandas()
        return read_csv(fetched(given), reading)


def _single(raw: Raw, reading: Reading, where: str) -> Raw:
    if reading.name is not None:
        raise InputError(f"var is {reading.name!r}, but {where} is a single array. Leave var out.")
    return raw


def _from_members(members: Mapping[str, Raw], reading: Reading, where: str) -> Raw:
    """One of several arrays that have no coordinates. A group that holds only one stands for it."""
    found: dict[Hashable, Raw] = dict(members.items())
    for stem in [name.removesuffix("/subs") for name in members if name.endswith("/subs")]:
        if f"{stem}/vals" in members and f"{stem}/size" in members:
            # A sparse tensor of the Tensor Toolbox.
            parts = (found.pop(f"{stem}/{part}") for part in ("subs", "vals", "size"))
            subs, vals, size = (np.asarray(part.array[whole_box(part.shape)]) for part in parts)
            if not (
                subs.shape == (vals.size, size.size) and (subs >= 1).all() and (subs <= size.ravel()).all()
            ):
                raise ValueError(f"the subscripts of {stem} do not fit its size")
            options = Reading(aggregate=reading.aggregate)
            found[stem] = from_indices(subs.T.astype(int) - 1, vals.ravel(), size.ravel().tolist(), options)
    arrays = [
        name
        for name, raw in found.items()
        if np.count_nonzero(np.array(raw.shape) > 1) > 1 and name not in reading.companions
    ]
    var = reading.name.lstrip("/") if isinstance(reading.name, str) else reading.name
    within = [name for name in arrays if str(name).startswith(f"{var}/")]
    name = within[0] if len(within) == 1 else choose_name(arrays, list(found), var, where)
    found = {
        key: from_sparse(raw.array, Reading()) if is_sparse(raw.array) else raw for key, raw in found.items()
    }
    raw = found.pop(name)
    if isinstance(raw.array, containers.Zipped):
        raw = Raw(raw.array.load(), Access.MEMORY)
    return replace(raw, name=name, beside=found)


def _from_node(node: Any, reading: Reading, where: str) -> Raw:
    return (
        _single(from_zarr(node), reading, where)
        if isinstance(node, zarr.Array)
        else from_group(node, reading, where)
    )


def from_group(group: zarr.Group, reading: Reading, where: str = "The group") -> Raw:
    store: Any = group.store
    path = None
    if isinstance(store, zarr.storage.LocalStore):
        path = (store.root / group.path).resolve()
        store = zarr.storage.LocalStore(store.root.resolve(), read_only=True)
    # Consolidated metadata goes stale, so each array's own is read where the store can list them.
    root = zarr.open_group(store, path=group.path, mode="r", use_consolidated=False)
    nodes = dict(root.members(max_depth=None)) or dict(group.members(max_depth=None))
    members = {name: from_zarr(node) for name, node in sorted(nodes.items()) if isinstance(node, zarr.Array)}
    folder = _folder([name for name, raw in members.items() if len(raw.shape) > 1], reading, where)
    here = {name: raw for name, raw in members.items() if name.rpartition("/")[0] == folder}
    if not here or any(raw.dims is None and raw.shape for raw in here.values()):
        return replace(_from_members(members, reading, where), path=path)
    inner = "/".join(filter(None, [group.path, folder])) or None
    listed = next(iter(root.members()), None) is not None
    dataset = xr.open_dataset(
        store, engine="zarr", group=inner, consolidated=not listed, decode_cf=False, cache=False
    )
    raw = _from_dataset(dataset, _within(reading), where)
    assert raw.labels is not None
    return replace(raw, array=members[f"{folder}/{raw.labels.name}".lstrip("/")].array, path=path)


def _folder(arrays: Sequence[str], reading: Reading, where: str) -> str:
    """The group that the variable is in. `arrays` are the paths of all that could be it."""
    name = str(reading.name or "").strip("/")
    if not name and any("/" in array for array in arrays):
        name = str(choose_name([a for a in arrays if a not in reading.companions], arrays, None, where))
    elif name not in arrays and any("/" in array for array in arrays):
        inside = [array for array in arrays if array.startswith(f"{name}/") or array.endswith(f"/{name}")]
        name = inside[0] if len(inside) == 1 else str(choose_name(arrays, arrays, name, where))
    return name.rpartition("/")[0]


def _within(reading: Reading) -> Reading:
    return replace(reading, var=str(reading.name).rpartition("/")[2], value=None) if reading.name else reading


def _open_groups(path: Path) -> dict[str, xr.Dataset]:
    """All readers of one state of a file share one handle.

    The NetCDF library is not safe across threads, and a spare handle is closed by whichever collects it.
    """
    import netCDF4
    from xarray.backends import CachingFileManager, NetCDF4DataStore
    from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

    state = path.stat()
    stamp = f"dtucker {state.st_ino} {state.st_size} {state.st_mtime_ns}"
    opener: Any = netCDF4.Dataset
    manager = CachingFileManager(opener, str(path), mode="r", lock=NETCDF4_PYTHON_LOCK, manager_id=stamp)
    nodes = [manager.acquire()]
    for node in nodes:
        nodes.extend(node.groups.values())
    stores = {node.path: NetCDF4DataStore(manager, node.path, "r") for node in nodes}
    return {name: xr.open_dataset(store, decode_cf=False, cache=False) for name, store in stores.items()}


def _from_netcdf(path: Path, reading: Reading) -> Raw:
    groups = _open_groups(path)
    arrays = [
        f"{key}/{name}".lstrip("/") for key, one in groups.items() for name in main_variables(one, reading)
    ]
    folder = _folder(arrays, reading, str(path))
    if f"/{folder}" not in groups:
        choose_name(arrays, arrays, reading.name, str(path))
    dataset = groups[f"/{folder}"]
    # A group takes the coordinates that it lacks from the root.
    inherited = {
        dim: groups["/"][dim]
        for dim, n in dataset.sizes.items()
        if folder and dim not in dataset and dim in groups["/"] and groups["/"][dim].shape == (n,)
    }
    raw = _from_dataset(
        dataset.assign_coords(inherited) if inherited else dataset, _within(reading), str(path)
    )
    if raw.array.dtype.kind == "f" and "_FillValue" not in raw.attrs:
        return replace(raw, encoding={**raw.encoding, "fill_value": UNWRITTEN})
    return raw


def _from_dataset(dataset: xr.Dataset, reading: Reading, where: str) -> Raw:
    decoded = decode_dataset(dataset)
    name = choose_variable(decoded, reading, where)
    array, variable = decoded[name], dataset.variables[name]
    labels = Labels(array.dims, array.coords.copy(), name, array.attrs)
    encoding = {"dtype": variable.dtype, **variable.encoding}
    return Raw(variable, Access.STORE, variable.attrs, encoding, array.dims, labels, None, dataset)
