"""Choosing the variable to complete, among those that a file or a dataset holds."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from dtucker.errors import InputError
from dtucker.io.attributes import GAP_KEYS, LINK_KEYS, PACKING_KEYS, only
from dtucker.io.cf_decoding import decode_dataset
from dtucker.io.output_kind import Labels
from dtucker.io.read_options import ReadOptions
from dtucker.io.stored_array import StoredArray

if TYPE_CHECKING:
    import xarray as xr

# CMIP keeps these in files of their own, so what is merged with them need not name them.
MEASURES = ("cell_area", "cell_thickness", "ocean_volume")
NETCDF_LAYOUT_KEYS = (
    *("zlib", "zstd", "bzip2", "compression", "complevel", "shuffle", "fletcher32"),
    *("chunksizes", "contiguous", "original_shape"),
)


class SeveralVariables(InputError):
    """More than one variable could be meant."""


def main_variables(dataset: "xr.Dataset", reading: ReadOptions) -> list[Hashable]:
    """Return the variables that could be the data: those of two or more dimensions, or else the series."""
    return numeric_variables(dataset, reading, 2) or numeric_variables(dataset, reading, 1)


def numeric_variables(dataset: "xr.Dataset", reading: ReadOptions, least_order: int) -> list[Hashable]:
    """Return the numeric variables of at least so many dimensions, except those that options name.

    Those that CF names as descriptions of others are left out too, unless they are asked for or there is
    nothing else.
    """
    variables, asked = dataset.variables.values(), str(reading.name).rpartition("/")[2]
    bounds = {name for variable in variables for name in _named_by(variable, "bounds", "climatology")}
    arrays = [
        name
        for name, variable in dataset.data_vars.items()
        if variable.ndim >= least_order
        and variable.dtype.kind in "biufc"
        and name not in {*bounds, *reading.aligned_names}
    ]
    describing = {
        other
        for name, one in dataset.variables.items()
        for other in _named_by(one, *LINK_KEYS)
        if other != name
    }
    describing |= {name for name in arrays if str(dataset[name].attrs.get("standard_name")) in MEASURES}
    return [name for name in arrays if name == asked or name not in describing] or arrays


def _named_by(variable: "xr.Variable", *keys: str) -> list[Hashable]:
    """Return variables that attributes name. A word before a colon is a role, but not in `grid_mapping`."""
    names: list[Hashable] = []
    for key in keys:
        text = " ".join(map(str, np.ravel(variable.attrs.get(key, variable.encoding.get(key) or ""))))
        names += (text.replace(":", " ") if key == "grid_mapping" else re.sub(r"\w+\s*:", " ", text)).split()
    return names


def with_grid_mapping(dataset: "xr.Dataset", name: Hashable) -> "xr.DataArray":
    """Return a variable with its CRS among its coordinates, so that it can stand alone."""
    mappings = set(_named_by(dataset.variables[name], "grid_mapping")) & set(dataset.data_vars)
    return dataset.set_coords([key for key in mappings if not dataset[key].dims])[name]


def lasting_encoding(array: "xr.DataArray", chunks: Any) -> dict[Hashable, Any]:
    """Return the encoding that still holds for the filled values, given their Dask `chunks` or None.

    Packing and rounding do not hold, since they would change a fill or wrap it round.
    """
    encoding = array.encoding
    kept = {*LINK_KEYS, *NETCDF_LAYOUT_KEYS}
    if encoding.get("dtype") in (np.float32, np.float64) and encoding.keys().isdisjoint(PACKING_KEYS):
        kept |= {"compressors", "serializer"}
        # A fill can be exactly zero, and xarray refuses to write two different codes.
        code = next((key for key in GAP_KEYS if key in encoding), "")
        kept |= {code} if np.all(encoding.get(code, 0)) and np.size(encoding[code]) == 1 else set()
    unit = encoding.get("shards") or encoding.get("chunks") or ()
    # xarray refuses to write Dask chunks that share a stored one.
    if len(unit) == array.ndim and (
        all(length % side == 0 for lengths, side in zip(chunks, unit, strict=True) for length in lengths[:-1])
        if chunks
        else not encoding.get("shards")
    ):
        kept |= {"chunks", "shards"}
    return only(encoding, kept)


def choose_name(
    arrays: Sequence[Hashable], known: Sequence[Hashable], var: Hashable | None, where: str
) -> Hashable:
    """Return `var` if it is `known`, or without a `var` the only one of `arrays`."""
    names = ", ".join(map(str, arrays))
    if var is not None and var not in known:
        raise InputError(
            f"{where} has no variable {var!r}. Choose from: {names or ', '.join(map(str, known))}."
        )
    if var is None and not arrays:
        raise InputError(f"{where} has no array of numbers to complete. Check that it is the right one.")
    if var is None and len(arrays) > 1:
        raise SeveralVariables(f"{where} has several variables: {names}. Name one with var (--var).")
    return arrays[0] if var is None else var


def choose_group(arrays: Sequence[str], known: Sequence[str], reading: ReadOptions, where: str) -> str:
    """Return the group that holds the variable, or "" for the root.

    `known` are the paths of all variables, and `arrays` those that could be the data. `reading` may name any
    variable by its path, and one of `arrays` by its last part alone or by a group that holds no other.
    """
    name = str(reading.name or "").strip("/")
    if name not in known and any("/" in path for path in (name, *arrays)):
        if name:
            matches = [path for path in arrays if path.startswith(f"{name}/") or path.endswith(f"/{name}")]
        else:
            matches = arrays = [path for path in arrays if path not in reading.aligned_names]
        name = matches[0] if len(matches) == 1 else str(choose_name(arrays, known, name or None, where))
    return name.rpartition("/")[0]


def choose_array(arrays: Mapping[str, StoredArray], reading: ReadOptions, where: str) -> StoredArray:
    """Return one of several arrays that have no coordinates, with the rest as its other variables."""
    others: dict[Hashable, StoredArray] = dict(arrays.items())
    orders = {k: sum(n > 1 for n in raw.shape) for k, raw in arrays.items() if k not in reading.aligned_names}
    grids = [k for k, order in orders.items() if order > 1] or [k for k, order in orders.items() if order]
    var = reading.name.lstrip("/") if isinstance(reading.name, str) else reading.name
    # A group that holds only one array stands for it.
    within = [name for name in grids if name.startswith(f"{var}/")]
    name = within[0] if len(within) == 1 else choose_name(grids, list(arrays), var, where)
    raw = others.pop(name)
    # An array loses the names of its dimensions if they stand for other lengths here, as in a pyramid.
    sizes = dict(zip(raw.dims or (), raw.shape, strict=False))
    for key, other in others.items():
        if any(sizes.setdefault(dim, n) != n for dim, n in zip(other.dims or (), other.shape, strict=False)):
            others[key] = replace(other, dims=None)
    return replace(raw, name=name, other_variables=others)


def from_undecoded(dataset: "xr.Dataset", group: str, reading: ReadOptions, where: str) -> StoredArray:
    """Return the chosen variable of a dataset that was opened undecoded. Only its labels are decoded."""
    decoded = decode_dataset(dataset)
    wanted = str(reading.name).rpartition("/")[2] if reading.name else None
    # The name may be that of the group, which then holds only one variable.
    if wanted == group.rpartition("/")[2] and wanted not in decoded.variables:
        wanted = None
    name = choose_name(main_variables(decoded, reading), list(decoded.variables), wanted, where)
    array, variable = with_grid_mapping(decoded, name), dataset.variables[name]
    return StoredArray(
        variable,
        array.dims,
        variable.attrs,
        {"dtype": variable.dtype, **variable.encoding},
        Labels(array.dims, array.coords.copy(), name, array.attrs, lasting_encoding(array, None)),
        name,
        group,
        dataset,
    )
