"""Telling a format from a path, and importing the libraries that only some formats need."""

from enum import StrEnum
from importlib import import_module
from pathlib import PurePath
from typing import Any

from dtucker.errors import InputError
from dtucker.paths import Location


class Format(StrEnum):
    ZARR = "Zarr"
    NETCDF = "NetCDF"
    HDF5 = "HDF5"
    MATLAB = "MATLAB"
    NPY = ".npy"
    NPZ = ".npz"
    CSV = "CSV"
    PARQUET = "Parquet"
    EXCEL = "Excel"
    TNS = "FROSTT"
    GEOTIFF = "GeoTIFF"
    GRIB = "GRIB"


SUFFIXES = {
    Format.ZARR: (".zarr",),
    Format.NETCDF: (".nc", ".nc3", ".nc4", ".cdf", ".netcdf"),
    Format.HDF5: (".h5", ".hdf5", ".he5"),
    Format.MATLAB: (".mat",),
    Format.NPY: (".npy",),
    Format.NPZ: (".npz",),
    Format.CSV: (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz"),
    Format.PARQUET: (".parquet", ".pq"),
    Format.EXCEL: (".xlsx",),
    Format.TNS: (".tns", ".tns.gz"),
    Format.GEOTIFF: (".tif", ".tiff", ".geotiff"),
    Format.GRIB: (".grib", ".grib1", ".grib2", ".grb", ".grb2"),
}
_AS_RASTER = "Install one with: pip install 'dtucker[raster]'"
_AS_TABLE = "Save it as .xlsx, .csv or .parquet."
# Formats that are never written, and that only an engine of xarray may read, with what to do if none does.
FOREIGN = {
    suffix: remedy
    for suffixes, remedy in [
        (".jp2 .png .jpg .jpeg .img .vrt .asc", _AS_RASTER),
        (".xls .xlsb .xlsm .ods", _AS_TABLE),
        (".feather .arrow .json .geojson .gpkg .shp .dta .sav .rds", _AS_TABLE),
        (".hdf .h4 .fits .nii .pkl .pickle .zip .gz", "Convert it to NetCDF or Zarr."),
    ]
    for suffix in suffixes.split()
}
# The tables whose columns have names, and all tables.
HEADED = (Format.CSV, Format.PARQUET, Format.EXCEL)
TABLES = (*HEADED, Format.TNS)
# What makes a folder a Zarr array or group.
ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")
ZARR_DOCUMENTS = (".zattrs", *ZARR_METADATA, ".zmetadata")
EXTRAS = {
    "h5py": ("hdf5", "HDF5 and MATLAB v7.3 files"),
    "pyarrow.parquet": ("parquet", "Parquet files"),
    "openpyxl": ("excel", "Excel files"),
    "rioxarray": ("raster", "GeoTIFF files"),
    "cfgrib": ("grib", "GRIB files"),
}


def format_of(path: Any) -> Format | None:
    name = PurePath(str(path)).name.lower()
    return next((kind for kind, suffixes in SUFFIXES.items() if name.endswith(suffixes)), None)


def is_single_file(path: Any) -> bool:
    """Return whether an output at `path` is one file. Any other is a Zarr store."""
    return format_of(path) not in (None, Format.ZARR)


def require(module: str) -> Any:
    """Import one of `EXTRAS`, or say how to install it."""
    try:
        return import_module(module)
    except ImportError as error:
        extra, subject = EXTRAS[module]
        raise InputError(
            f"{subject} need {module.partition('.')[0]}. Install it with: pip install 'dtucker[{extra}]'"
        ) from error


def is_store(place: Location) -> bool:
    """Return whether `place` is a Zarr array or group."""
    return any((place / name).exists() for name in ZARR_METADATA)


def is_metadata(key: str) -> bool:
    """Return whether a key of a Zarr store is a metadata document, and not a chunk."""
    return key.rpartition("/")[2] in ZARR_DOCUMENTS
