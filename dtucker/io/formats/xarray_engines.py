"""Opening the formats that an installed engine of xarray reads, such as GRIB."""

from pathlib import Path

import xarray as xr

from dtucker.errors import InputError
from dtucker.io.file_types import FOREIGN, Format, format_of, require


def open_by_engine(path: Path) -> xr.Dataset | None:
    """Return the dataset at `path`, or None if it is to be read as NetCDF."""
    if format_of(path) is Format.GRIB:
        require("cfgrib")
        from cfgrib import DatasetBuildError
        from cfgrib.xarray_plugin import CfGribBackend
        from eccodes import CodesInternalError

        try:
            # cfgrib would write an index beside the input, and pass over variables unlike the first.
            return xr.open_dataset(
                path, engine=CfGribBackend, indexpath="", errors="raise", cache=False, decode_timedelta=True
            )
        except (DatasetBuildError, KeyError) as error:
            raise InputError(
                f"{path} has fields on different levels or grids ({str(error).splitlines()[0]}). Split it "
                "with grib_copy, or in Python give one of the datasets of cfgrib.open_datasets."
            ) from error
        except CodesInternalError as error:
            raise ValueError(error) from error
    if xr.backends.NetCDF4BackendEntrypoint().guess_can_open(path):
        return None
    for name, engine in xr.backends.list_engines().items():
        if engine.guess_can_open(path):
            return xr.open_dataset(path, engine=name, cache=False)
    if remedy := FOREIGN.get(path.suffix.lower()):
        raise InputError(f"{path} is a {path.suffix} file, for which no reader is installed. {remedy}")
    return None
