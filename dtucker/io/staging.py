"""Putting an output in place only once it is whole, and only where nothing is lost."""

import os
import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

from dtucker.errors import InputError

NETCDF_SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf")
ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")


def is_netcdf(path: Path) -> bool:
    return path.suffix.lower() in NETCDF_SUFFIXES


def check_output(given: Any, overwrite: bool, inputs: Sequence[Path] = ()) -> Path:
    """The absolute path, if an output may go there."""
    if "://" in str(given):
        raise InputError(f"The output {given} is a URL. Give a path on a file system.")
    path = Path(given).expanduser().resolve()
    for source in (source.resolve() for source in inputs):
        nested = path.is_relative_to(source) or source.is_relative_to(path)
        if nested or (path.exists() and path.samefile(source)):
            raise InputError(f"The output {given} would change the input {source}. Choose another path.")
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        ours = path.is_file() if is_netcdf(path) else any((path / name).exists() for name in ZARR_METADATA)
        if not ours:
            raise InputError(
                f"{given} exists and is not a {'NetCDF file' if is_netcdf(path) else 'Zarr store'}, "
                "so it is never replaced. Choose another path."
            )
        if not overwrite:
            raise InputError(
                f"{given} exists. Choose another path, or replace it with overwrite (--overwrite)."
            )
    folder = next(parent for parent in path.parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise InputError(f"The output cannot be written in {folder}. Choose a folder that you may write to.")
    return path


@contextmanager
def staged(path: Path, overwrite: bool) -> Iterator[Path]:
    """A new path beside `path`, which takes its place if the block ends without an error."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft, old = (path.with_name(f".{path.name}.{uuid4().hex[:8]}.{state}") for state in ("partial", "old"))
    try:
        yield draft
        # Another job may have written there in the meantime.
        check_output(path, overwrite)
        if path.is_dir():
            path.rename(old)
        draft.replace(path)
    finally:
        if old.exists() and not path.exists():
            old.rename(path)
        for leftover in (draft, old):
            if leftover.is_dir():
                shutil.rmtree(leftover, ignore_errors=True)
            else:
                leftover.unlink(missing_ok=True)
