"""Opening the formats that an installed engine of xarray reads, such as GRIB."""

from pathlib import Path

import xarray as xr

from dtucker.errors import InputError
from dtucker.io.file_types import FOREIGN, require
from dtucker.io.read_options import ReadOptions
from dtucker.io.stored_array import StoredArray
from dtucker.io.variable_choice import choose_group, from_undecoded


def read_by_engine(path: Path, reading: ReadOptions) -> StoredArray | None:
    """Return the chosen variable, or None if the file is to be read as NetCDF."""
    if xr.backends.NetCDF4BackendEntrypoint().guess_can_open(path):
        return None
    for name, engine in xr.backends.list_engines().items():
        if engine.guess_can_open(path):
            return from_undecoded(xr.open_dataset(path, engine=name, cache=False), "", reading, str(path))
    if remedy := FOREIGN.get(path.suffix.lower()):
        raise InputError(f"{path} is a {path.suffix} file, for which no reader is installed. {remedy}")
    return None


def read_grib(path: Path, reading: ReadOptions) -> StoredArray:
    """Return the chosen variable. Fields that make no one dataset are grouped by their kind of level."""
    cfgrib = require("cfgrib")
    from eccodes import CodesInternalError

    # cfgrib would write an index beside the input, and pass over variables unlike the first.
    options = {
        "backend_kwargs": {"indexpath": "", "errors": "raise"},
        "cache": False,
        "decode_timedelta": True,
    }
    try:
        return from_undecoded(cfgrib.open_dataset(path, **options), "", reading, str(path))
    except CodesInternalError as error:
        raise ValueError(error) from error
    except cfgrib.DatasetBuildError:
        groups: dict[str, xr.Dataset] = {}
    for dataset in cfgrib.open_datasets(path, **options):
        level = next(iter(dataset.values())).attrs["GRIB_typeOfLevel"]
        groups[f"{level}_{len(groups)}" if level in groups else level] = dataset
    names = [f"{group}/{name}" for group, dataset in groups.items() for name in dataset]
    return from_undecoded(groups[choose_group(names, names, reading, str(path))], "", reading, str(path))
