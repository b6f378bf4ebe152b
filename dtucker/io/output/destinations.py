"""Checking, before any work is done, that a result can be written where it is to go."""

import os
from collections.abc import Sequence
from math import prod
from pathlib import Path
from typing import Any

from dtucker.errors import InputError
from dtucker.io.file_types import (
    FOREIGN,
    SUFFIXES,
    TABLES,
    Format,
    format_of,
    is_single_file,
    is_store,
    require,
)
from dtucker.io.limits import MOST_ROWS, check_dense
from dtucker.paths import Location, Url, filesystem, locate, names_in

# MATLAB's version 5 counts the bytes of a variable in 31 bits.
MATLAB_BYTES = 2**31 - 2**10
SHEET_ROWS, SHEET_COLUMNS = 2**20, 2**14
WRITERS = {
    Format.HDF5: "h5py",
    Format.PARQUET: "pyarrow.parquet",
    Format.EXCEL: "openpyxl",
    Format.GEOTIFF: "rioxarray",
}


def check_place(given: Any, inputs: Sequence[Location] = (), name: str = "output") -> Location:
    """Return the absolute path or URL, if it may be written to and is apart from `inputs`."""
    path = locate(given)
    for source in map(locate, inputs):
        if _overlap(path, source):
            raise InputError(f"The {name} {given} would change {source}. Choose another path.")
    if isinstance(path, Path):
        folder = next(parent for parent in path.parents if parent.exists()) if path.parents else path
        folder = path if name != "output" and path.exists() else folder
        if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
            raise InputError(
                f"The {name} cannot be written in {folder}. Choose a folder that you may write to."
            )
    elif name == "output" and "/" not in path.partition("://")[2]:
        raise InputError(f"The output {path} is a whole bucket. Give a path inside it.")
    return path


def _overlap(first: Location, second: Location) -> bool:
    if isinstance(first, Path) and isinstance(second, Path):
        same = first.exists() and second.exists() and first.samefile(second)
        return same or first.is_relative_to(second) or second.is_relative_to(first)
    # One store may go by several schemes, such as s3 and s3a.
    (ours, a), (theirs, b) = filesystem(first), filesystem(second)
    return type(ours) is type(theirs) and (Url(a).is_relative_to(Url(b)) or Url(b).is_relative_to(Url(a)))


def check_free(path: Location, overwrite: bool) -> None:
    """Refuse to replace anything but an output of the same kind, and that only with `overwrite`."""
    if not path.exists() or (path.is_dir() and not names_in(path)):
        return
    if not (path.is_file() if is_single_file(path) else is_store(path)):
        raise InputError(
            f"{path} exists and is not a {'file' if is_single_file(path) else 'Zarr store'}, "
            "so it is never replaced. Choose another path."
        )
    if not overwrite:
        raise InputError(f"{path} exists. Choose another path, or replace it with overwrite (--overwrite).")


def check_model_path(given: Any, inputs: Sequence[Location] = ()) -> Location:
    if is_single_file(path := check_place(given, inputs)):
        raise InputError(f"A model is a Zarr store, but {given} names a single file. End the path in .zarr.")
    return path


def check_report_path(given: Any, overwrite: bool, apart_from: Sequence[Location] = ()) -> Location:
    path = check_place(given, apart_from)
    if not path.name.lower().endswith((".html", ".htm")) or path.is_dir():
        raise InputError(f"The report {given} is one HTML file. Give the path of a file that ends in .html.")
    if path.exists() and not overwrite:
        raise InputError(f"{given} exists. Choose another path, or replace it with overwrite (--overwrite).")
    return path


def check_sheet(path: Any, rows: int, columns: int = 1) -> None:
    if rows > SHEET_ROWS or columns > SHEET_COLUMNS:
        raise InputError(
            f"{path} can hold {SHEET_ROWS:,} rows and {SHEET_COLUMNS:,} columns, which is too few. "
            "End it in .csv or .parquet."
        )


def check_export(path: Any, shapes: Sequence[tuple[int, ...]], itemsize: int) -> None:
    """Refuse, before any work is done, results of these `shapes` that the format of `path` cannot hold."""
    kind = format_of(path)
    if kind is Format.GRIB or (kind is None and locate(path).suffix.lower() in FOREIGN):
        raise InputError(
            f"{path} names a format that cannot be written. End it in one of: "
            f"{', '.join(names[0] for one, names in SUFFIXES.items() if one is not Format.GRIB)}."
        )
    if len(shapes) > 1 and kind in (Format.NPY, Format.TNS, Format.GEOTIFF):
        raise InputError(
            f"{path} can hold one array, but there are {len(shapes)}. End it in .nc, .zarr or .npz."
        )
    if kind in TABLES and len(set(shapes)) > 1:
        raise InputError(f"{path} is a table, but the variables differ in shape. End it in .nc or .zarr.")
    if kind in TABLES and shapes:
        check_dense(shapes[0], MOST_ROWS, "A table")
    if kind is Format.EXCEL and shapes:
        check_sheet(path, prod(shapes[0]) + 1)
    if kind is Format.MATLAB and max(map(prod, shapes)) * itemsize > MATLAB_BYTES:
        raise InputError(
            f"{path} can hold arrays of up to 2 GiB. End it in .nc or .h5, which MATLAB reads too."
        )
    if kind in WRITERS:
        require(WRITERS[kind])
