"""Opening data that is given by a path, a URL or a pattern, with the reader that its format needs.

Readers are imported on use, since xarray, pandas and Zarr take longer to import than a small fit takes.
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

from dtucker.errors import InputError
from dtucker.execution.blocks import block_shape
from dtucker.io.file_types import HEADED, SUFFIXES, TABLES, Format, format_of, require
from dtucker.io.formats.numpy_and_matlab import read_matlab, read_npy, read_npz
from dtucker.io.listed_entries import from_indices, natural
from dtucker.io.read_options import ReadOptions
from dtucker.io.stored_array import Access, StoredArray
from dtucker.paths import Location, Url, filesystem, locate, temporary_path

UNREADABLE = (OSError, ValueError, EOFError, zipfile.BadZipFile, zlib.error, csv.Error)


def from_paths(given: Sequence[Any], reading: ReadOptions) -> StoredArray:
    """Open one file, several tables, or several grids that are joined along time. Any may be a pattern."""
    paths = [path for one in given for path in _expand(str(one))]
    if all(format_of(path) in HEADED for path in paths):
        return _with_paths(_from_tables(paths, reading), paths)
    if all(
        format_of(path) is Format.GEOTIFF and not (isinstance(path, Path) and path.is_dir()) for path in paths
    ):
        return _from_geotiffs(paths, reading)
    if len(paths) == 1:
        return _from_path(paths[0], reading)
    from dtucker.io.input.many_files import join_files

    return join_files([_from_path(path, reading) for path in paths], reading)


def _from_tables(paths: Sequence[Location], reading: ReadOptions) -> StoredArray:
    """Return the rows of all the files. The results of a long table go back as a grid."""
    from dtucker.io.tables.long_table import concatenated, from_table
    from dtucker.io.tables.wide_table import from_wide, is_wide

    files = [(str(path), read_table(path, reading)) for path in paths]
    where, table = files[0][0], concatenated(files, reading) if len(files) > 1 else files[0][1]
    if is_wide(table.typed, reading):
        is_text = format_of(paths[0]) is not Format.PARQUET
        if len(files) > 1 and table.typed.index.dtype.kind == "i" and not (is_text or table.typed.index.name):
            table = replace(table, typed=table.typed.reset_index(drop=True))
        return from_wide(table, reading, where, is_text)
    return replace(from_table(table.typed, reading, where, table.text, table.style), rows=None)


def _from_geotiffs(paths: Sequence[Location], reading: ReadOptions) -> StoredArray:
    require("rioxarray")
    from dtucker.io.formats.geotiff import read_geotiffs

    reading.check_unnamed(str(paths[0]))
    replace(reading, date_format=None).check_gridded()
    with readable(paths[0] if len(paths) == 1 else paths[0].parent / f"*{paths[0].suffix}"):
        raw = read_geotiffs(list(map(fetched, paths)), list(map(str, paths)), reading)
    return _with_paths(replace(raw, private=any(isinstance(path, Url) for path in paths)), paths)


def _expand(given: str) -> list[Location]:
    """Return the paths that a path or a pattern stands for, in natural order."""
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
    """Return `locate(given)`, except that a link whose name tells its format keeps it, as in DVC's caches."""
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
        remote_store = isinstance(path, Url) and kind in (None, Format.ZARR) and not _is_zip(path)
        local = path if remote_store else fetched(path)
        if isinstance(local, Url) or local.is_dir() or _is_zip(path) or kind is Format.ZARR:
            from dtucker.io.formats.zarr import read_zarr

            raw = read_zarr(local, reading)
        else:
            raw = _read_file(local, kind, reading)
        return _with_paths(raw if local is path else replace(raw, path=path, private=True), [path])


def _is_zip(path: Location) -> bool:
    """Return whether `path` is a zip file. fsspec itself looks into that of a URL that starts with `zip:`."""
    return path.suffix.lower() == ".zip" and not str(path).startswith("zip:")


def fetched(path: Location) -> Path:
    """Return a local path. A file at a URL is copied to this machine for as long as the process lives."""
    if isinstance(path, Path):
        return path
    files, key = filesystem(path)
    files.get_file(key, str(copy := temporary_path(path.name)))
    return copy


@contextmanager
def readable(path: Location) -> Iterator[None]:
    """Turn what a library finds wrong with a file into an InputError that names the file."""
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


def _with_paths(raw: StoredArray, paths: Sequence[Location]) -> StoredArray:
    """Return `raw` with its paths. What comes from a path goes back lazily, even if it had to be loaded."""
    first, *others = map(locate, paths)
    if raw.access is Access.MEMORY and all(raw.shape):
        raw = replace(raw, lazy_chunks=block_shape(raw.shape, (1,) * len(raw.shape), 8))
    return replace(raw, path=raw.path or first, more_paths=(*others, *raw.more_paths))


def _read_file(path: Path, kind: Format | None, reading: ReadOptions) -> StoredArray:
    """Read a single file. One with an unknown suffix is taken for NetCDF, unless an engine knows it."""
    match kind:
        case Format.CSV | Format.PARQUET | Format.EXCEL:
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
            return read_npy(path, reading)
        case Format.NPZ:
            return read_npz(path, reading)
        case Format.MATLAB:
            return read_matlab(path, reading)
        case Format.HDF5:
            require("h5py")
            from dtucker.io.formats.hdf5 import read_hdf5

            return read_hdf5(path, reading)
        case Format.GEOTIFF:
            raise InputError(
                f"{path} is a GeoTIFF, and cannot be joined with files that are not. Give one kind."
            )
        case Format.GRIB | None:
            from dtucker.io.formats.xarray_engines import read_by_engine, read_grib

            if raw := (read_grib if kind else read_by_engine)(path, reading):
                return raw
    from dtucker.io.formats.netcdf import read_netcdf

    return read_netcdf(path, reading)


def read_table(given: Location, reading: ReadOptions) -> Any:
    """Read a CSV, Excel or Parquet file."""
    from dtucker.io.tables.csv_and_frostt import read_csv
    from dtucker.io.tables.excel import read_excel
    from dtucker.io.tables.long_table import read_parquet

    with readable(given):
        if format_of(given) is Format.EXCEL:
            return read_excel(fetched(given), reading)
        if reading.sheet is not None:
            raise InputError(f"sheet is {reading.sheet!r}, but {given} is not a workbook. Leave it out.")
        if format_of(given) is Format.PARQUET:
            return read_parquet(fetched(given))
        return read_csv(fetched(given), reading)
