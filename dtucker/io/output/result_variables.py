"""The variables that a completion adds to its output, with their names and attributes."""

import posixpath
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from dtucker.execution.protocols import DataTensor
from dtucker.io.cf_decoding import GAP_KEYS, RANGE_KEYS
from dtucker.io.file_types import Format
from dtucker.io.formats.numpy_matlab_hdf5 import InHdf5
from dtucker.io.input.open import Input
from dtucker.io.output_kind import error_attrs
from dtucker.io.stored_array import StoredArray
from dtucker.kernels.protocols import BlockMap

UNNAMED = "values"
# CF asks that these have the type of their variable.
TYPED_KEYS = (*GAP_KEYS, *RANGE_KEYS, "actual_range", "flag_values", "flag_masks")
# These place a variable on its grid, in CF and UGRID and for CDO.
GRID_KEYS = (
    "coordinates",
    "grid_mapping",
    "mesh",
    "location",
    "geometry",
    "grid_type",
    "number_of_grid_in_reference",
)
# These would claim that fills are rounded as the observations were.
ROUNDING_KEYS = ("_Quantize", "least_significant_digit", "quantization")


@dataclass(frozen=True)
class ResultVariable:
    """What `function` makes of the data, as a variable of the output."""

    name: str
    function: BlockMap
    dtype: np.dtype
    attrs: Mapping[Hashable, Any]


def result_variables(
    source: Input, fill: BlockMap, uncertainty: tuple[BlockMap, BlockMap] | None
) -> list[ResultVariable]:
    """The filled values, as floats since packing could wrap or round them; then their error and flag."""
    name, attrs, dtype = _name(source), _attrs(source), source.decoder.dtype
    if uncertainty is None:
        return [ResultVariable(name, fill, dtype, attrs)]
    # A name that is taken, as it is in an earlier output, would cost the variable that has it.
    taken = source.raw.beside if source.raw.dataset is None else source.raw.dataset.variables
    marks = (f"_{k}" if k > 1 else "" for k in count(1))
    candidates = ((f"{name}_error{mark}", f"{name}_filled{mark}") for mark in marks)
    error, flag = next(pair for pair in candidates if not set(pair) & set(taken))
    linked: dict[Hashable, Any] = {
        "ancillary_variables": f"{attrs.get('ancillary_variables', '')} {error} {flag}".strip()
    }
    meanings: dict[Hashable, Any] = {
        "flag_values": np.array([0, 1], np.int8),
        "flag_meanings": "as_given filled",
    }
    grid = {key: value for key, value in attrs.items() if key in GRID_KEYS or str(key).startswith("CDI_grid")}
    of_error = error_attrs(name, attrs) | grid
    if len(str(attrs.get("standard_name")).split()) > 1:
        # A standard name takes one modifier at most.
        del of_error["standard_name"]
    if str(attrs.get("units_metadata")).startswith("temperature"):
        of_error["units_metadata"] = "temperature: difference"
    return [
        ResultVariable(name, fill, dtype, {**attrs, **linked}),
        ResultVariable(error, uncertainty[0], dtype, of_error),
        ResultVariable(
            flag, uncertainty[1], np.dtype(np.int8), {"long_name": f"{name} was filled", **meanings, **grid}
        ),
    ]


@dataclass(frozen=True)
class CompletedVariable:
    """The `results` of one variable of the input. `open` gives its tensor, when its turn comes."""

    source: Input
    open: Callable[[], DataTensor]
    results: Sequence[ResultVariable]

    def described(self, attrs: Mapping[Any, Any]) -> "CompletedVariable":
        """With more attributes on the filled values."""
        first, *others = self.results
        return replace(self, results=[replace(first, attrs={**first.attrs, **attrs}), *others])


def output_dims(source: Input) -> list[str]:
    """Without names, a dimension is named by its length too where another array could have another."""
    raw = source.raw
    mixed = any(len(other.shape) > 1 and other.shape != raw.shape for other in raw.beside.values())
    return [
        str(dim) for dim in raw.dims or (f"dim_{mode}{f'_{n}' * mixed}" for mode, n in enumerate(raw.shape))
    ]


def _name(source: Input) -> str:
    return UNNAMED if source.name is None else str(source.name)


def flat_name(name: Hashable, source: Input) -> str:
    """In a dataset, an array from within a group or structure has no `/` in its name."""
    flat = str(name).replace("/", "_")
    taken = {str(other) for other in (source.name, *source.raw.beside) if other != name}
    while flat != str(name) and flat in taken:
        flat += "_"
    return flat


def origin(raw: StoredArray) -> Format | None:
    """The format of the Zarr group, NetCDF file or HDF5 file that `raw` is a variable of.

    Joined files count as NetCDF, since their contents are put together in its terms.
    """
    if isinstance(raw.array, InHdf5):
        # MATLAB's arrays are transposed, so its files cannot serve as they are.
        return None if raw.array.fortran else Format.HDF5
    if raw.zarr_format and not raw.decoded:
        return None if raw.dataset is None and raw.name is None else Format.ZARR
    return None if raw.dataset is None or not (raw.decoded or "source" in raw.encoding) else Format.NETCDF


def output_path(name: Hashable | None, source: Input, flat: bool = True) -> str:
    """A variable's path in the output. If `flat`, only those of NetCDF and Zarr stay in their groups."""
    name = UNNAMED if name is None else str(name)
    grouped = origin(source.raw) in (Format.NETCDF, Format.ZARR)
    return posixpath.join(source.raw.group, name) if grouped or not flat else flat_name(name, source)


def typed(attrs: Mapping[Hashable, Any], dtype: np.dtype) -> dict[Hashable, Any]:
    """`attrs` with those that describe values of `dtype` in that type. Integers are never rounded."""
    result = dict(attrs)
    for key in set(TYPED_KEYS) & set(attrs):
        given = np.asarray(attrs[key])
        if given.dtype.kind in "iuf" and dtype.kind in "iuf":
            with np.errstate(invalid="ignore", over="ignore"):
                cast = given.astype(dtype.newbyteorder("="))
            # On packed integers, a float is in the units of the unpacked values.
            unpacked = given.dtype.kind == "f" and "scale_factor" in attrs and key not in GAP_KEYS
            if dtype.kind == "f" or (np.array_equal(cast, given) and not unpacked):
                result[key] = cast[()]
    return result


def _attrs(source: Input) -> dict[Hashable, Any]:
    raw, labels = source.raw, source.form.labels
    # The range that joined files have in their own attributes only serves to bound the fill.
    own = {key: value for key, value in raw.attrs.items() if not (raw.decoded and key in RANGE_KEYS)}
    attrs = source.decoder.attrs(own) | dict(labels.attrs if labels else {})
    kept = {key: value for key, value in attrs.items() if not str(key).startswith(ROUNDING_KEYS)}
    return typed(kept, source.decoder.dtype)
