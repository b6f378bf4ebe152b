"""What labels say of the dimensions: where their rows stand, which is time, and where to fill."""

from collections.abc import Hashable, Mapping
from math import prod
from typing import Any

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import whole_box
from dtucker.errors import InputError
from dtucker.io.inputs import Input, open_companion
from dtucker.io.sources import Companion
from dtucker.solvers.solution import Geometry

TIME_NAMES = {"t", "time", "times", "date", "dates", "datetime", "day", "days", "month", "year", "valid_time"}
SPACE_NAMES = {"x", "y", "lat", "lon", "long", "latitude", "longitude", "rlat", "rlon", "nav_lat", "nav_lon"}
SPACE_UNITS = ("degrees_n", "degree_n", "degrees_e", "degree_e")
# A domain is part of the model, which one process holds.
LARGEST_DOMAIN = 2**28


def read_geometry(source: Input, data: Any, domain: Any) -> Geometry:
    """`data` is what `source` was opened from; `domain` may name a variable in it."""
    labels, dims = source.form.labels, source.raw.dims
    coords: Mapping[Hashable, Any] = labels.coords if labels else {}
    positions = tuple(
        positions_of(coords[dims[mode]].to_numpy() if dims and dims[mode] in coords else None, length)
        for mode, length in enumerate(source.shape)
    )
    valid = source.decoder.allowed
    if domain is not None:
        return Geometry(positions, dims, _read_domain(source, data, domain), None, valid)
    times = [mode for mode, dim in enumerate(dims or ()) if _is_time(dim, coords) and source.shape[mode] > 1]
    spatial = any(_is_space(name, coords) for name in (*(dims or ()), *coords))
    land_along = times[0] if times and spatial else None
    return Geometry(positions, dims, None, land_along, valid)


def positions_of(values: Array | None, length: int) -> Array:
    """Distances from the first row, in usual steps. Labels that are not in order say nothing of them."""
    if values is not None and values.ndim == 1 and length > 2:
        steps = None
        if values.dtype.kind in "Mm" or _is_calendar(values):
            steps = np.diff(values).astype("m8[us]") / np.timedelta64(1, "s")
        elif values.dtype.kind in "iuf":
            steps = np.diff(values.astype(float))
        if steps is not None and ((steps > 0).all() or (steps < 0).all()) and np.isfinite(steps).all():
            return np.concatenate([[0], np.cumsum(steps / np.median(steps))])
    return np.arange(length, dtype=float)


def _is_calendar(values: Array) -> bool:
    return values.dtype == object and hasattr(values.flat[0], "calendar")


def _attribute(coords: Mapping[Hashable, Any], name: Hashable, key: str) -> str:
    return str(coords[name].attrs.get(key, "")).lower() if name in coords else ""


def _is_time(dim: Hashable, coords: Mapping[Hashable, Any]) -> bool:
    dated = dim in coords and (coords[dim].dtype.kind == "M" or _is_calendar(coords[dim].to_numpy()))
    named = TIME_NAMES & {
        str(dim).lower(),
        *(_attribute(coords, dim, key) for key in ("axis", "standard_name")),
    }
    return dated or bool(named) or " since " in _attribute(coords, dim, "units")


def _is_space(name: Hashable, coords: Mapping[Hashable, Any]) -> bool:
    words = {str(name).lower(), *(_attribute(coords, name, key) for key in ("axis", "standard_name"))}
    return bool(words & SPACE_NAMES) or _attribute(coords, name, "units").startswith(SPACE_UNITS)


def _read_domain(source: Input, data: Any, domain: Any) -> Array:
    if isinstance(domain, str) and domain == "all":
        return np.ones((1,) * len(source.shape), bool)
    raw = open_companion(domain, data, source.raw, "domain")
    mask = Companion.of(raw, source.raw, "domain")
    if prod(raw.shape) > LARGEST_DOMAIN:
        raise InputError(
            f"domain has {prod(raw.shape)} cells, but a model holds at most {LARGEST_DOMAIN}. "
            "Leave out the dimensions along which it does not change."
        )
    inside = np.array(mask.read(whole_box(source.shape)))
    if not inside.any():
        raise InputError("domain is false everywhere. Give one that is true where gaps are to be filled.")
    return inside
