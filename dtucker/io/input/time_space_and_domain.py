"""What labels say of the dimensions: where their rows stand, which is time, and where to fill."""

from collections.abc import Hashable, Mapping
from math import prod
from typing import Any

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import whole_box
from dtucker.errors import InputError
from dtucker.io.coordinates import plain_labels
from dtucker.io.input.mask_weights_and_covariates import AlignedArray
from dtucker.io.input.open import Input, open_companion
from dtucker.io.output_kind import Labels
from dtucker.methods.solution import Geometry
from dtucker.terms.land_and_domain import LARGEST_DOMAIN

TIME_NAMES = {"t", "time", "times", "date", "dates", "datetime", "day", "days", "month", "year", "valid_time"}
SPACE_NAMES = {"x", "y", "lat", "lon", "long", "latitude", "longitude", "rlat", "rlon", "nav_lat", "nav_lon"}
EAST_UNITS = ("degrees_e", "degree_e")
SPACE_UNITS = ("degrees_n", "degree_n", *EAST_UNITS)
CYCLIC_NAMES = {"lon", "long", "longitude", "month", "week", "weekday", "dayofweek", "dayofyear", "hour"}
MEASURE_NAMES = {"z", "depth", "height", "altitude", "lev", "level", "plev", "wavelength", *CYCLIC_NAMES}
# The distance between two rows with the same label, in usual steps.
TIED_STEP = 0.01


def read_geometry(source: Input, data: Any, domain: Any) -> Geometry:
    """`data` is what `source` was opened from; `domain` may name a variable in it."""
    labels, dims = source.form.labels, source.raw.dims
    coords: Mapping[Hashable, Any] = labels.coords if labels else {}
    positions = tuple(positions_of(labels, mode, length) for mode, length in enumerate(source.shape))
    valid = source.decoder.allowed
    if domain is not None:
        return Geometry(positions, dims, _read_domain(source, data, domain), None, valid)
    times = [mode for mode, dim in enumerate(dims or ()) if _is_time(dim, coords) and source.shape[mode] > 1]
    spatial = any(_is_space(name, coords) for name in (*(dims or ()), *coords))
    land_along = times[0] if times and spatial else None
    return Geometry(positions, dims, None, land_along, valid)


def time_modes(source: Input) -> list[int]:
    """Return the modes that are known to be time."""
    coords: Mapping[Hashable, Any] = source.raw.labels.coords if source.raw.labels else {}
    return [mode for mode, dim in enumerate(source.raw.dims or ()) if _is_time(dim, coords)]


def positions_of(labels: Labels | None, mode: int, length: int) -> Array:
    """Where the rows of `mode` stand, in usual steps from the first. No two have the same position.

    Rows whose labels measure something, such as times, stand where those say, in whatever order they come.
    Other labels, such as station numbers, give distances only if they are sorted.
    """
    rows = np.arange(length, dtype=float)
    if labels is None or (dim := labels.dims[mode]) not in labels.coords or length <= 2:
        return rows
    values = labels.coords[dim].to_numpy()
    if values.dtype == object and not _is_calendar(values):
        values = plain_labels(labels.coords[dim].to_index())
    if values.dtype.kind in "iuf":
        values = values.astype(float)
    elif not (values.dtype.kind in "Mm" or _is_calendar(values)):
        return rows
    steps = _steps(values)
    if not np.isfinite(steps).all() or not steps.any():
        return rows
    forward = steps if np.sign(steps).sum() >= 0 else -steps
    order = np.arange(length)
    back = forward < 0
    if (forward <= 0).any() and not _is_measure(dim, labels.coords, values):
        return rows
    if back.sum() == 1 and forward.sum() < 0 and _is_cyclic(dim, labels.coords):
        # The labels start again, as longitudes do at 360 and months in January.
        forward = np.where(back, np.median(forward[~back]), forward)
    elif back.any():
        order = np.argsort(values, kind="stable")
        forward = _steps(values[order])
    usual = np.median(forward[forward > 0]) if forward.any() else 1.0
    rows[order] = np.concatenate([[0], np.cumsum(np.where(forward > 0, forward / usual, TIED_STEP))])
    return rows


def _steps(values: Array) -> Array:
    """The differences between neighbouring numbers, or between neighbouring times in seconds."""
    steps = np.diff(values)
    return steps if steps.dtype.kind == "f" else steps.astype("m8[us]") / np.timedelta64(1, "s")


def _is_measure(dim: Hashable, coords: Mapping[Hashable, Any], values: Array) -> bool:
    """Whether the labels are times or quantities. Whole numbers that nothing describes may be mere names."""
    if values.dtype.kind != "f" or (values % 1).any() or {"units", "axis"} & set(coords[dim].attrs):
        return True
    return _is_time(dim, coords) or _is_space(dim, coords) or str(dim).lower() in MEASURE_NAMES


def _is_cyclic(dim: Hashable, coords: Mapping[Hashable, Any]) -> bool:
    named = str(dim).lower() in CYCLIC_NAMES or _attribute(coords, dim, "units").startswith(EAST_UNITS)
    return named and coords[dim].dtype.kind in "iuf" and " since " not in _attribute(coords, dim, "units")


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
    mask = AlignedArray.of(raw, source.raw, "domain")
    if prod(raw.shape) > LARGEST_DOMAIN:
        raise InputError(
            f"domain has {prod(raw.shape)} cells, but a model holds at most {LARGEST_DOMAIN}. "
            "Leave out the dimensions along which it does not change."
        )
    inside = np.array(mask.read(whole_box(source.shape)))
    if not inside.any():
        raise InputError("domain is false everywhere. Give one that is true where gaps are to be filled.")
    return inside
