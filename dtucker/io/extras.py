"""The libraries that only some formats need."""

from importlib import import_module
from typing import Any

from dtucker.errors import InputError

EXTRAS = {"h5py": ("hdf5", "HDF5 and MATLAB v7.3 files"), "pyarrow.parquet": ("parquet", "Parquet files")}


def require(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        extra, subject = EXTRAS[module]
        raise InputError(
            f"{subject} need {module.partition('.')[0]}. Install it with: pip install 'dtucker[{extra}]'"
        ) from error
