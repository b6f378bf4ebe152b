"""The variables that a completion adds to its output, with their names and attributes."""

import posixpath
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import count
from typing import Any

import numpy as np

from dtucker.execution.protocols import Mappable
from dtucker.io.attributes import LINK_KEYS, RANGE_KEYS, ROUNDING_KEYS, only, typed_attrs, without
from dtucker.io.file_types import Format
from dtucker.io.input.open import Input
from dtucker.io.output.members import member_array, member_dim
from dtucker.io.output_kind import error_attrs
from dtucker.kernels.protocols import BlockMap
from dtucker.terms.members import Members, shared_type

UNNAMED = "values"
# These place a variable on its grid: in CDO, whose names start like the first, and in CF and UGRID.
CDO_KEYS = ("CDI_grid", "number_of_grid_in_reference")
GRID_KEYS = ("coordinates", "grid_mapping", "mesh", "location", "geometry", "grid_type")


@dataclass(frozen=True)
class ResultVariable:
    """A variable of the output, whose values `function` computes from the data.

    With `members`, they are the members that it makes of those, and have one more dimension.
    """

    name: str
    function: BlockMap
    dtype: np.dtype
    attrs: Mapping[Hashable, Any]
    members: Members | None = None

    def values(self, data: Mappable, source: Input) -> Any:
        if self.members is None:
            return data.map(self.function, self.dtype)
        return member_array(self.members, data.map(self.function, shared_type(self.dtype)), source.chunks)

    def dims(self, source: Input, own: Sequence[Any] | None = None) -> list[Any]:
        return [*[member_dim(source)] * bool(self.members), *(own or output_dims(source))]


def members_variable(source: Input, shared: BlockMap, members: Members) -> ResultVariable:
    name, attrs = UNNAMED if source.name is None else str(source.name), _attrs(source)
    taken = source.raw.other_variables if source.raw.dataset is None else source.raw.dataset.variables
    names = (f"{name}_members{f'_{k}' if k > 1 else ''}" for k in count(1))
    attrs = without(attrs, ["actual_range", "ancillary_variables"])
    attrs["long_name"] = f"plausible fills of {attrs.get('long_name', name)}"
    free = next(one for one in names if one not in taken)
    return ResultVariable(free, shared, source.decoder.dtype, attrs, members)


def result_variables(
    source: Input, fill: BlockMap, uncertainty: tuple[BlockMap, BlockMap] | None
) -> list[ResultVariable]:
    """Return the filled variable and, with `uncertainty`, its standard error and its flag.

    The filled values are floats, since packing could wrap or round them.
    """
    name = UNNAMED if source.name is None else str(source.name)
    attrs, dtype = _attrs(source), source.decoder.dtype
    if uncertainty is None:
        return [ResultVariable(name, fill, dtype, attrs)]
    # A name that is taken, as it is in an earlier output, would cost the variable that has it.
    taken = source.raw.other_variables if source.raw.dataset is None else source.raw.dataset.variables
    marks = (f"_{k}" if k > 1 else "" for k in count(1))
    candidates = ((f"{name}_error{mark}", f"{name}_filled{mark}") for mark in marks)
    error, flag = next(pair for pair in candidates if not set(pair) & set(taken))
    linked: dict[Any, Any] = {
        "ancillary_variables": f"{attrs.get('ancillary_variables', '')} {error} {flag}".strip()
    }
    meanings: dict[Any, Any] = {
        "flag_values": np.array([0, 1], np.int8),
        "flag_meanings": "as_given filled",
    }
    grid = {key: value for key, value in attrs.items() if key in GRID_KEYS or str(key).startswith(CDO_KEYS)}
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
    """The `results` for one variable of the input. `open` gives its tensor when its turn comes."""

    source: Input
    open: Callable[[], Mappable]
    results: Sequence[ResultVariable]

    def described(self, attrs: Mapping[Any, Any]) -> "CompletedVariable":
        """Return this with more attributes on the filled values."""
        first, *others = self.results
        return replace(self, results=[replace(first, attrs={**first.attrs, **attrs}), *others])


def output_dims(source: Input) -> list[str]:
    """Return the names of the dimensions. Made-up names have the length too if other arrays differ."""
    raw = source.raw
    mixed = any(len(other.shape) > 1 and other.shape != raw.shape for other in raw.other_variables.values())
    return [
        str(dim) for dim in raw.dims or (f"dim_{mode}{f'_{n}' * mixed}" for mode, n in enumerate(raw.shape))
    ]


def flat_name(name: Hashable, source: Input) -> str:
    """Return a name without `/` for an array from within a group or a structure."""
    flat = str(name).replace("/", "_")
    taken = {str(other) for other in (source.name, *source.raw.other_variables) if other != name}
    while flat != str(name) and flat in taken:
        flat += "_"
    return flat


def output_path(name: Hashable | None, source: Input, flat: bool = True) -> str:
    """Return a variable's path in the output. If `flat`, only NetCDF and Zarr inputs keep their groups."""
    name = UNNAMED if name is None else str(name)
    grouped = source.raw.origin in (Format.NETCDF, Format.ZARR)
    return posixpath.join(source.raw.group, name) if grouped or not flat else flat_name(name, source)


def _attrs(source: Input) -> dict[Hashable, Any]:
    raw, labels = source.raw, source.form.labels
    # The range that joined files have in their own attributes only serves to bound the fill.
    own = without(raw.attrs, RANGE_KEYS if raw.files else ())
    attrs = source.decoder.attrs(own) | dict(labels.attrs if labels else {})
    if labels and not raw.origin:
        # An xarray object keeps these links in its encoding and its structure, and a file in attributes.
        attrs = without(only(labels.encoding, LINK_KEYS), ["coordinates"]) | attrs
        if names := [
            str(n) for n in labels.coords if n not in labels.dims and n != attrs.get("grid_mapping")
        ]:
            attrs.setdefault("coordinates", " ".join(names))
    kept = {key: value for key, value in attrs.items() if not str(key).startswith(ROUNDING_KEYS)}
    return typed_attrs(kept, source.decoder.dtype)
