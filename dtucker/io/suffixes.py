"""Which format a path names."""

from enum import StrEnum
from pathlib import PurePath
from typing import Any


class Format(StrEnum):
    ZARR = "Zarr"
    NETCDF = "NetCDF"
    HDF5 = "HDF5"
    MATLAB = "MATLAB"
    NPY = ".npy"
    NPZ = ".npz"
    CSV = "CSV"
    PARQUET = "Parquet"
    TNS = "FROSTT"


SUFFIXES = {
    Format.ZARR: (".zarr",),
    Format.NETCDF: (".nc", ".nc3", ".nc4", ".cdf", ".netcdf"),
    Format.HDF5: (".h5", ".hdf5", ".he5"),
    Format.MATLAB: (".mat",),
    Format.NPY: (".npy",),
    Format.NPZ: (".npz",),
    Format.CSV: (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz"),
    Format.PARQUET: (".parquet", ".pq"),
    Format.TNS: (".tns", ".tns.gz"),
}
TABLES = (Format.CSV, Format.PARQUET, Format.TNS)


def format_of(path: Any) -> Format | None:
    name = PurePath(str(path)).name.lower()
    return next((kind for kind, suffixes in SUFFIXES.items() if name.endswith(suffixes)), None)
