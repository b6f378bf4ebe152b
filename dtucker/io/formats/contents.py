"""The groups, dimensions and variables of a file, undecoded, as they pass from an input to an output."""

import logging
import posixpath
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.io.attributes import Attrs
from dtucker.io.stored_array import StoredArray

# Every reader of NetCDF 4 and HDF5 has this compression, so it stands in for that of another format.
DEFLATE = {"compression": "zlib", "complevel": 1, "shuffle": True}

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Group:
    """A group's attributes and, in NetCDF, its dimensions (None if unlimited) and its types."""

    attrs: Attrs = field(default_factory=dict)
    dims: Mapping[str, int | None] = field(default_factory=dict)
    types: tuple[Any, ...] = ()


@dataclass(frozen=True)
class FileContents:
    """Groups and variables by their paths. The root is "", and a group comes before those within it.

    The encoding of a variable may have `chunks`, NetCDF's `filters` and `datatype`, and Zarr's `compressors`.
    `data_model` is NetCDF's name for the format, if the contents come from NetCDF.
    """

    groups: Mapping[str, Group]
    variables: Mapping[str, StoredArray]
    data_model: str | None = None


def enclosing_groups(path: str) -> Iterator[str]:
    """Yield the groups that hold `path`, from its own up to the root."""
    while path:
        yield (path := posixpath.dirname(path))


def warn_left_out(path: str, reason: str) -> None:
    logger.warning("The variable %s is not in the output, since %s.", path, reason)


def copy_values(variable: StoredArray, target: Any) -> dict[str, Any]:
    """Copy values into a NetCDF or HDF5 file in bounded memory. Return the attributes measured meanwhile.

    Only one process can have such a file open for writing, so the driver's threads do the work.
    """
    import dask.array as da
    from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

    if not variable.decoded:
        for box in variable.boxes():
            values = variable.read(box)
            with NETCDF4_PYTHON_LOCK:
                target[box or ...] = values
        return {}
    writer = _ResultWriter(target, gap_code(variable.attrs), "actual_range" in variable.attrs)
    da.store(variable.lazy(), writer, lock=NETCDF4_PYTHON_LOCK, scheduler="threads")  # type: ignore[arg-type]
    return {"actual_range": np.array(writer.ends, variable.dtype)} if writer.measures else {}


def gap_code(attrs: Attrs) -> float:
    """Return the number that a result with these attributes has in its gaps."""
    return float(np.ravel(attrs.get("_FillValue", attrs.get("missing_value", np.nan)))[0])


@dataclass
class _ResultWriter:
    """A target that stores `code` for NaN. If it `measures`, `ends` are the least and greatest value yet."""

    target: Any
    code: float
    measures: bool
    ends: tuple[float, float] = (np.nan, np.nan)

    def __setitem__(self, box: Box, values: Array) -> None:
        if coded := not np.isnan(self.code):
            code = values.dtype.type(self.code)
            # A fill that happens to equal the code would be read as a gap.
            values = np.where(values == code, np.nextafter(code, values.dtype.type(0)), values)
        if self.measures:
            low, high = self.ends
            self.ends = np.fmin.reduce(values, None, initial=low), np.fmax.reduce(values, None, initial=high)
        self.target[box] = np.where(np.isnan(values), code, values) if coded else values
