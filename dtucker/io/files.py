"""Arrays that are given by a path: Zarr and NetCDF."""

from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path
from typing import Any

import xarray as xr
import zarr

from dtucker.errors import InputError
from dtucker.io.objects import choose_name, choose_variable, from_zarr
from dtucker.io.raw import Access, Labels, Raw


def from_path(given: Any, var: Hashable | None = None, mask_name: Hashable | None = None) -> Raw:
    path = Path(given).expanduser().resolve()
    if not path.exists():
        raise InputError(f"{given} does not exist. Check the path.")
    try:
        if path.is_dir():
            return _from_store(path, var, mask_name)
        dataset = xr.open_dataset(path, engine="netcdf4", decode_cf=False, cache=False)
    except InputError:
        raise
    except (OSError, ValueError) as error:
        raise InputError(
            f"{given} cannot be read as {'Zarr' if path.is_dir() else 'NetCDF'} ({error}). "
            "Give a Zarr store or a NetCDF file."
        ) from error
    return _from_dataset(dataset, var, mask_name, path)


def _from_store(path: Path, var: Hashable | None, mask_name: Hashable | None) -> Raw:
    # Consolidated metadata goes stale, so each array's own is read.
    node = zarr.open(path, mode="r")
    if isinstance(node, zarr.Array):
        if var is not None:
            raise InputError(f"var is {var!r}, but {path} is a single array. Leave var out.")
        return from_zarr(node)
    arrays = dict(zarr.open_group(path, mode="r", use_consolidated=False).arrays())
    members: dict[Hashable, Raw] = {name: from_zarr(array) for name, array in sorted(arrays.items())}
    unnamed = [name for name, raw in members.items() if raw.dims is None and raw.shape]
    if unnamed:
        large = [name for name, raw in members.items() if len(raw.shape) > 1 and name != mask_name]
        return members[choose_name(large, list(members), var, str(path))]
    dataset = xr.open_dataset(path, engine="zarr", consolidated=False, decode_cf=False, cache=False)
    raw = _from_dataset(dataset, var, mask_name, path)
    assert raw.labels is not None
    return replace(raw, array=members[raw.labels.name].array)


def _from_dataset(dataset: xr.Dataset, var: Hashable | None, mask_name: Hashable | None, path: Path) -> Raw:
    try:
        decoded = xr.decode_cf(dataset, decode_timedelta=False)
    except (ValueError, OverflowError):
        # Units such as "months since 2000" have no calendar date, and filling gaps needs none.
        decoded = xr.decode_cf(dataset, decode_times=False, decode_timedelta=False)
    name = choose_variable(decoded, var, mask_name, str(path))
    array, variable = decoded[name], dataset.variables[name]
    labels = Labels(array.dims, array.coords.copy(), name, array.attrs)
    return Raw(
        variable, Access.STORE, variable.attrs, variable.encoding, array.dims, labels, None, dataset, path
    )
