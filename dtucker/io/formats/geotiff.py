"""Reading GeoTIFF files by window, alone or as a stack in time, and writing one.

rioxarray gives the coordinates and the CRS, and rasterio, which it is built on, the pixels.
"""

import os
import re
import warnings
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import rasterio
import rioxarray
import xarray as xr
from rasterio.enums import ColorInterp
from rasterio.errors import NotGeoreferencedWarning
from rasterio.windows import Window

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.errors import InputError
from dtucker.execution.blocks import block_shape
from dtucker.io.attributes import GAP_KEYS, PACKING_KEYS, Attrs, only, without
from dtucker.io.formats.geotiff_windows import opened, read_window
from dtucker.io.output_kind import Labels
from dtucker.io.read_options import ReadOptions
from dtucker.io.stored_array import LazyArray, StoredArray

# The dates in the names of files, the most exact first. A separator within a date is one of "-_.".
# What follows a date may be the size of a pixel, as in 20240131_10m, which is no time of day.
DATES = {
    r"\d{4}[-_.]?\d\d[-_.]?\d\d[T_]?\d\d[-_.:]?\d\d[-_.:]?\d\d": "%Y%m%d%H%M%S",
    r"\d{4}[-_.]?\d\d[-_.]?\d\d[T_]?\d\d[-_.:]?\d\d(?!k?m)": "%Y%m%d%H%M",
    r"\d{4}[-_.]?\d\d[-_.]?\d\d[T_]?\d\d(?!k?m)": "%Y%m%d%H",
    r"\d{4}[-_.]?\d\d[-_.]?\d\d": "%Y%m%d",
    r"\d{4}[-_.]?\d{3}": "%Y%j",
    r"\d{4}[-_.]?\d\d": "%Y%m",
    r"\d{4}": "%Y",
}
# A file is opened for each read, so the least that is read should hide the cost of that.
WINDOW_BYTES = 2**20
TILE = 256


def read_geotiffs(paths: Sequence[Path], names: Sequence[str], reading: ReadOptions) -> StoredArray:
    """Return one file, or several as a stack that is dated by their `names`. One band is no dimension."""
    times = _dates(names, reading.date_format) if len(paths) > 1 or reading.date_format else None
    order = range(1) if times is None else times.argsort()
    paths, names = [paths[k] for k in order], [names[k] for k in order]
    with opened(paths[0]) as file:
        grid, nodata, native = _grid(file), file.nodata, file.block_shapes[0]
        bands = [band for band, kind in enumerate(file.colorinterp, 1) if kind != ColorInterp.alpha] or [1]
        described = [file.descriptions[band - 1] for band in bands]
        together = 1 if file.profile.get("interleave") == "band" else len(bands)
    types, codes = [], []
    for path, name in zip(paths, names, strict=True):
        with opened(path) as file:
            if file.subdatasets:
                raise InputError(
                    f"{name} is a TIFF of {len(file.subdatasets)} pages, but a GeoTIFF has its layers as "
                    "bands. Save them as bands, or in Python give the array that tifffile.imread returns."
                )
            types.append(_float_type(file))
            if differing := [what for what, own in _grid(file).items() if own != grid[what]]:
                raise InputError(
                    f"{name} and {names[0]} differ in their {' and '.join(differing)}. "
                    "Give files on one grid, as gdalwarp or rioxarray's reproject_match makes them."
                )
            codes += [file.nodata != nodata, *(_can_be_observed(file, band) for band in bands)]
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        first: Any = rioxarray.open_rasterio(paths[0], cache=False, lock=False)
    dtype, dims = np.result_type(*types), ["time", "band", "y", "x"]
    coords = first.coords.to_dataset().drop_dims(first.dims[0]).coords
    if len(bands) > 1:
        labels = pd.Index(described if all(described) and len(set(described)) == len(bands) else bands)
        dated = pd.to_datetime(labels.astype(str), format="ISO8601", errors="coerce")
        if times is None and all(described) and not dated.hasnans:
            dims[1], labels = "time", dated
        coords = coords.assign({dims[1]: labels.to_numpy()})
    coords = coords if times is None else coords.assign(time=times[order].to_numpy())
    kept = [mode for mode, is_kept in enumerate((times is not None, len(bands) > 1, True, True)) if is_kept]
    shape = (len(paths), len(bands), *first.shape[1:])
    chunks = (1, together, *block_shape(shape[2:], native, together * dtype.itemsize, WINDOW_BYTES))
    read = partial(read_window, tuple(paths), bands, kept, shape, dtype, reading.missing_value)
    stale = [
        key for key, value in first.attrs.items() if key.startswith("STATISTICS_") or isinstance(value, tuple)
    ]
    attrs = without(first.attrs, [*GAP_KEYS, *PACKING_KEYS, *stale, "valid_range", "valid_min", "valid_max"])
    encoding = only(first.encoding, ["grid_mapping"]) | (
        {} if nodata is None else {"_FillValue": np.nan if any(codes) else nodata}
    )
    own = tuple(dims[mode] for mode in kept)
    return StoredArray(
        LazyArray(tuple(shape[mode] for mode in kept), dtype, read),
        own,
        encoding={"chunks": tuple(chunks[mode] for mode in kept)},
        labels=Labels(own, coords, None, attrs, encoding),
        decoded=True,
    )


def _grid(file: Any) -> dict[str, Any]:
    return {"size": file.shape, "number of bands": file.count, "CRS": file.crs, "transform": file.transform}


def _float_type(file: Any) -> np.dtype:
    """Return the narrowest type of float that holds the file's values."""
    if "complex" in file.dtypes[0]:
        raise InputError(f"{file.name} is complex. Complete its real and imaginary parts one at a time.")
    is_scaled = set(file.scales) != {1} or set(file.offsets) != {0}
    return np.result_type(file.dtypes[0], np.float64 if is_scaled else np.float32)


def _can_be_observed(file: Any, band: int) -> bool:
    """Return whether another stored value, once it is unpacked, is the number that marks a gap."""
    stored = ((file.nodata or 0) - file.offsets[band - 1]) / file.scales[band - 1]
    if stored == file.nodata or np.dtype(file.dtypes[0]).kind == "f":
        return bool(stored != file.nodata)
    limits = np.iinfo(file.dtypes[0])
    return bool(limits.min <= stored <= limits.max and abs(stored - round(stored)) < 1e-3)


def _dates(names: Sequence[str], date_format: str | None) -> pd.DatetimeIndex:
    """Return the dates in the names of files, or else in those of their folders. They must all differ."""
    shared = os.path.commonpath([os.path.dirname(name) for name in names])  # noqa: PTH120
    for texts in ([Path(name).stem for name in names], [name.removeprefix(shared) for name in names]):
        if date_format:
            options = [pd.to_datetime(texts, format=date_format, exact=False, errors="coerce")]
        else:
            # Sentinel and Landsat name the time of the scene before that of its processing.
            found = [option for pattern, form in DATES.items() for option in _matches(texts, pattern, form)]
            options = [times for _, times in sorted(found, key=lambda option: option[0])]
        for times in options:
            if times.is_unique and not times.hasnans:
                return times
    raise InputError(
        f"The files of a stack each need a date of their own in their names, but {names[0]} and the others "
        "have none that tells them apart. Name them like scene_2024-01-31.tif, or give date_format "
        "(--date-format), such as %d%m%Y."
    )


def _matches(texts: Sequence[str], pattern: str, form: str) -> Iterator[tuple[int, pd.DatetimeIndex]]:
    """Yield the dates that `pattern` finds in each text, with their place in the first one."""
    for found in zip(
        *(re.finditer(rf"(?<!\d)(?=(?:18|19|20|21)){pattern}(?!\d)", text) for text in texts), strict=False
    ):
        digits = [re.sub(r"\D", "", one[0]) for one in found]
        yield found[0].start(), pd.to_datetime(digits, format=form, errors="coerce")


def on_map(array: xr.DataArray) -> tuple[xr.DataArray, Any]:
    """Return `array` with y and x last, and its transform. Refuse one that is no regular map."""
    names = {str(dim).lower(): dim for dim in array.dims}
    try:
        y, x = (
            (names["lat"], names["lon"])
            if {"lat", "lon"} <= set(names)
            else (array.rio.y_dim, array.rio.x_dim)
        )
    except rioxarray.exceptions.MissingSpatialDimensionError:
        raise InputError(
            f"A GeoTIFF holds maps, but the data has no dimensions y and x, or lat and lon: it has "
            f"{array.dims}. Rename them, or end the output in .nc or .zarr."
        ) from None
    for dim in (y, x):
        steps = np.diff(array[dim].to_numpy().astype(float))
        if len(steps) and not np.allclose(steps, steps.mean(), rtol=0.01, atol=0):
            raise InputError(
                f"A GeoTIFF has even steps, but {dim!r} has not. End the output in .nc or .zarr."
            )
    array = array.transpose(..., y, x).rio.set_spatial_dims(x, y)
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        transform = array.rio.transform(recalc=min(array.shape[-2:]) > 1)
    # The stated transform is exact, but is stale in an array that has been cut or resampled.
    stated = getattr(array.coords.get(array.rio.grid_mapping), "attrs", {}).get("GeoTransform")
    exact = rasterio.Affine.from_gdal(*map(float, str(stated).split())) if stated else transform
    is_same = exact.almost_equals(transform, abs(transform.determinant) ** 0.5 * 1e-6)
    return array, exact if is_same else transform


def write_geotiff(array: xr.DataArray, path: Path, nodata: float, tags: Attrs) -> None:
    """Write a band for each map of `array`, which is described by its labels."""
    import dask.array as da

    array, transform = on_map(array)
    *leading, height, width = array.shape
    profile = {"count": prod(leading), "height": height, "width": width, "dtype": array.dtype.name}
    with np.errstate(over="ignore"):
        code = array.dtype.type(nodata)
    place = {"gcps": gcps} if (gcps := array.rio.get_gcps()) else {"transform": transform}
    layout = {
        "tiled": True,
        "blockxsize": TILE,
        "blockysize": TILE,
        "interleave": "band",
        "bigtiff": "IF_SAFER",
    }
    layout |= {"compress": "deflate", "zlevel": 1}
    values = da.asarray(array.data)
    # A compressed tile that is written in parts takes its room in the file again for each.
    values = values.rechunk(
        (*values.chunks[:-2], *(-(-side // TILE) * TILE for side in values.chunksize[-2:]))
    )
    with (
        warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning),
        opened(path, "w", **profile, **place, **layout, crs=array.rio.crs, nodata=float(code)) as file,
    ):
        file.update_tags(
            **{
                str(k): v
                for k, v in without(
                    {**array.attrs, **tags}, ["grid_mapping", "coordinates", "bidx", "ns"]
                ).items()
            }
        )
        file.descriptions = _descriptions(array)
        file.units = [str(array.attrs.get("units", ""))] * file.count
        numbers = np.arange(1, file.count + 1).reshape(leading)
        da.store(values, _Bands(file, numbers, code), scheduler="threads")  # type: ignore[arg-type]


def _descriptions(array: xr.DataArray) -> list[str]:
    """Return the labels of each band. Bands that are only numbered have none."""

    def labels(dim: Hashable) -> Any:
        return array[dim].to_index().astype(str)

    dims = array.dims[:-2]
    if not dims or (dims == ("band",) and array["band"].dtype.kind == "i"):
        return [str(array.attrs.get("long_name", ""))] * prod(array.shape[:-2])
    return list(map(" ".join, product(*map(labels, dims))))


@dataclass(frozen=True)
class _Bands:
    """A target that writes each map to the band of its number in `numbers`, with `code` in its gaps."""

    file: Any
    numbers: Array
    code: Any

    def __setitem__(self, box: Box, values: Array) -> None:
        # GDAL takes a value within rounding of the code for a gap.
        near = self.code * (1 - 1e-5) if self.code else np.finfo(values.dtype).tiny
        values = np.where(np.isnan(values), self.code, np.where(values == self.code, near, values))
        bands, window = self.numbers[box[:-2]].ravel().tolist(), Window.from_slices(*box[-2:])
        self.file.write(values.reshape(-1, *values.shape[-2:]), bands, window=window)
