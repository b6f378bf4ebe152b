"""Data that is given by a path, a URL or a pattern.

The readers that need xarray or pandas are imported on use, since those take longer than a small fit.
"""

import csv
import glob
import os
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import zarr

from dtucker.errors import InputError
from dtucker.execution.blocks import block_shape
from dtucker.io.file_types import SUFFIXES, TABLES, Format, format_of
from dtucker.io.formats import numpy_matlab_hdf5 as containers
from dtucker.io.formats.groups import from_group, from_members
from dtucker.io.formats.zarr_stores import StoreUrl, open_zipped, temporary_path
from dtucker.io.input.python_objects import from_zarr
from dtucker.io.listed_entries import from_indices, natural
from dtucker.io.read_options import ReadOptions
from dtucker.io.stored_array import Access, StoredArray
from dtucker.paths import Location, Url, filesystem, locate

UNREADABLE = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error, csv.Error)


def from_paths(given: Sequence[Any], reading: ReadOptions) -> StoredArray:
    """One file, several tables, or several grids that are joined along time. Each may be a pattern."""
    paths = [path for one in given for path in _expand(str(one))]
    if all(format_of(path) in (Format.CSV, Format.PARQUET) for path in paths):
        from dtucker.io.tables.long_table import from_tables

        return _settled(
            from_tables([(str(path), read_table(path, reading)) for path in paths], reading), paths
        )
    if len(paths) == 1:
        return _from_path(paths[0], reading)
    from dtucker.io.input.many_files import join

    return join([_from_path(path, reading) for path in paths], reading)


def _expand(given: str) -> list[Location]:
    # fsspec's prefix says nothing new of a local file.
    given = given if "://" in given else given.removeprefix("zip::")
    place = locate(given)
    if isinstance(place, Url):
        if "*" not in place:
            return [place]
        files, key = filesystem(place)
        found = [files.unstrip_protocol(name) for name in files.glob(key)]
    else:
        pattern = str(Path(given).expanduser())
        found = [given] if place.exists() else glob.glob(pattern, recursive=True)  # noqa: PTH207
    if not found:
        cause = "matches no file" if glob.has_magic(given) else "does not exist"
        raise InputError(f"{given} {cause}. Check the path.")
    return [named(name) for name in sorted(map(str, found), key=natural)]


def named(given: Any) -> Location:
    """As `locate`, but a link keeps its own name if that tells its format, as in the caches of DVC."""
    place = locate(given)
    if isinstance(place, Url) or format_of(given) is None or place.is_dir():
        return place
    folder, name = os.path.split(str(given))
    return locate(folder) / name


def _from_path(path: Location, reading: ReadOptions) -> StoredArray:
    kind = format_of(path)
    if kind not in TABLES and kind is not Format.MATLAB:
        reading.check_gridded()
    with readable(path):
        if isinstance(path, Url) and kind in (None, Format.ZARR) and not _is_zip(path):
            return replace(_from_zarr_store(path, reading), path=StoreUrl(path))
        local = fetched(path)
        raw = _from_local(local, Format.ZARR if local.is_dir() or _is_zip(path) else kind, reading)
        return _settled(raw if local is path else replace(raw, path=path, private=True), [path])


def _is_zip(path: Location) -> bool:
    """fsspec itself looks into the file of a URL that starts with `zip:`."""
    return path.suffix.lower() == ".zip" and not str(path).startswith("zip:")


def fetched(path: Location) -> Path:
    """A single file at a URL is copied to this machine, for as long as the process lives."""
    if isinstance(path, Path):
        return path
    files, key = filesystem(path)
    files.get_file(key, str(copy := temporary_path(path.name)))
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
            Format.NETCDF if isinstance(path, Path) and path.is_file() and not _is_zip(path) else Format.ZARR
        )
        suffixes = ", ".join(suffixes[0] for suffixes in SUFFIXES.values())
        raise InputError(
            f"{path} cannot be read as {kind} ({str(error).strip()}). "
            f"Check that it is whole, and that its suffix names its format: {suffixes}."
        ) from error


def _settled(raw: StoredArray, paths: Sequence[Location]) -> StoredArray:
    """`raw` with its paths. What comes from a path goes back lazily, even if it had to be loaded."""
    first, *others = map(locate, paths)
    if raw.access is Access.MEMORY and all(raw.shape):
        raw = replace(raw, lazy_chunks=block_shape(raw.shape, (1,) * len(raw.shape), 8))
    return replace(raw, path=raw.path or first, more_paths=(*others, *raw.more_paths))


def _from_local(path: Path, kind: Format | None, reading: ReadOptions) -> StoredArray:
    match kind:
        case Format.ZARR:
            return _from_zarr_store(path, reading)
        case Format.CSV | Format.PARQUET:
            raise InputError(
                f"{path} is a table, and cannot be joined with files that are not. Give one kind."
            )
        case Format.TNS:
            from dtucker.io.tables.csv_and_frostt import read_tns

            indices, values = read_tns(path, reading.encoding)
            # The format states no shape, so a file may stop short of the model or data that it goes with.
            shape = [max(rows.max() + 1, reading.grid.length(mode)) for mode, rows in enumerate(indices)]
            return from_indices(indices, values, shape, reading, base=1)
        case Format.NPY:
            reading.check_unnamed(str(path))
            return containers.read_npy(path)
        case Format.NPZ:
            return from_members(containers.npz_members(path), reading, str(path))
        case Format.HDF5:
            return from_members(
                containers.hdf5_members(path, [reading.name, *reading.companions]), reading, str(path)
            )
        case Format.MATLAB:
            return from_members(containers.matlab_members(path), reading, str(path))
    from dtucker.io.formats.netcdf import from_netcdf

    return from_netcdf(path, reading)


def _from_zarr_store(path: Location, reading: ReadOptions) -> StoredArray:
    store: Any = path
    if isinstance(path, str) and path.startswith("zip:"):
        # Before 2026.9, fsspec raises KeyError for a file that the archive lacks.
        absent = (FileNotFoundError, KeyError)
        store = zarr.storage.FsspecStore.from_url(path, read_only=True, allowed_exceptions=absent)
    node = open_zipped(path) if isinstance(path, Path) and path.is_file() else zarr.open(store, mode="r")
    if isinstance(node, zarr.Group):
        return from_group(node, reading, str(path))
    reading.check_unnamed(str(path))
    return from_zarr(node)


def read_table(given: Location, reading: ReadOptions) -> Any:
    """A CSV or Parquet file as a table."""
    from dtucker.io.tables.csv_and_frostt import read_csv
    from dtucker.io.tables.long_table import read_parquet

    with readable(given):
        if format_of(given) is Format.PARQUET:
            return read_parquet(fetched(given))
        return read_csv(fetched(given), reading)
