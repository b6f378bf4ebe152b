"""The attributes of variables: which of them CF gives a meaning, and how their types are converted."""

import json
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

Attrs = Mapping[Any, Any]

GAP_KEYS = ("_FillValue", "missing_value")
PACKING_KEYS = ("scale_factor", "add_offset", "_Unsigned")
RANGE_KEYS = ("valid_range", "valid_min", "valid_max")
# The attributes by which CF names the variables that describe another.
LINK_KEYS = (
    *("ancillary_variables", "bounds", "cell_measures", "climatology", "coordinates", "formula_terms"),
    *("geometry", "grid_mapping", "interior_ring", "node_coordinates", "node_count", "part_node_count"),
)
# CF asks that these have the type of their variable.
TYPED_KEYS = (*GAP_KEYS, *RANGE_KEYS, "actual_range", "flag_values", "flag_masks")
# Attributes that start like this would claim that fills are rounded as the observations were.
ROUNDING_KEYS = ("_Quantize", "least_significant_digit", "quantization")
# HDF5, NetCDF and MATLAB keep attributes that start like this for their own use.
INTERNAL_KEYS = ("DIMENSION_", "REFERENCE_LIST", "CLASS", "NAME", "MATLAB_", "_Netcdf4", "_NCProp", "_nc3_")


def only(attrs: Attrs, keys: Collection[Any]) -> dict[Any, Any]:
    return {key: value for key, value in attrs.items() if key in keys}


def without(attrs: Attrs, keys: Collection[Any]) -> dict[Any, Any]:
    return {key: value for key, value in attrs.items() if key not in keys}


def as_json(value: Any) -> Any:
    """Return `value` in the types of JSON. An object that has no such type becomes its text."""
    return json.loads(json.dumps(value, default=lambda v: v.tolist() if hasattr(v, "tolist") else str(v)))


def json_attrs(attrs: Attrs) -> dict[str, Any]:
    return {str(key): as_json(value) for key, value in attrs.items()}


def plain_attrs(attrs: Attrs) -> dict[Any, Any]:
    """Return the attributes of an HDF5 object, with text for bytes and numbers for arrays of one number."""

    def plain(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            value = np.char.decode(value, errors="replace") if value.dtype.kind == "S" else value
            value = value.flat[0] if value.size == 1 else value
        return value.decode(errors="replace") if isinstance(value, bytes) else value

    return {key: plain(attrs[key]) for key in attrs if not str(key).startswith(INTERNAL_KEYS)}


def readable_text(text: str) -> str:
    """Replace the bytes that are not UTF-8, which the NetCDF reader has kept as surrogates."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


def typed_attrs(attrs: Attrs, dtype: np.dtype) -> dict[Any, Any]:
    """Return `attrs` with those that describe values cast to `dtype`. Nothing is rounded to an integer."""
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


def as_text(value: Any) -> str:
    """Return a value as text. Bytes are read as UTF-8, with an escape for each byte that is not UTF-8."""
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)
