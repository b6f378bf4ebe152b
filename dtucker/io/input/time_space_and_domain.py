"""What labels say of the dimensions: where their rows stand, which is time, and where to fill."""

import re
from collections.abc import Collection, Hashable, Mapping
from contextlib import suppress
from math import prod
from numbers import Real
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
from dtucker.options.dimensions import mode_number
from dtucker.terms.land_and_domain import LARGEST_DOMAIN

# A name is that of an axis if it, or a part of it between underscores, is one of these.
TIME_NAMES = re.compile(r"t|((date|[xn])?time(step|stamp)?|date|minute|hour|day|week|month|year)s?\d*")
LATITUDE_NAMES = re.compile(r"([xyrtun]?lat|latitude|gphi\w?)s?\d*")
LONGITUDE_NAMES = re.compile(r"([xyrtun]?long?|longitude|glam\w?)s?\d*")
MAP_NAMES = re.compile(r"[xy]c?|easting|northing")
NORTH_UNITS = ("degrees_n", "degree_n")
EAST_UNITS = ("degrees_e", "degree_e")
CYCLIC_NAMES = {"lon", "long", "longitude", "month", "week", "weekday", "dayofweek", "dayofyear", "hour"}
MEASURE_NAMES = {"z", "depth", "height", "altitude", "lev", "level", "plev", "wavelength", *CYCLIC_NAMES}
# The distance between two rows with the same label, in usual steps.
TIED_STEP = 0.01
DAY = 86_400
# The days in a year of the calendars in which they are not 365.2425.
YEAR_DAYS = {"360_day": 360, "noleap": 365, "365_day": 365, "all_leap": 366, "366_day": 366, "julian": 365.25}
# A cycle needs this many steps, and a record that spans this share of it.
SHORTEST_PERIOD, LEAST_CYCLES = 2.5, 0.9

Periods = tuple[float, ...]


def read_geometry(source: Input, data: Any, domain: Any, period: Any = None) -> Geometry:
    """Read the geometry of `source`, which was opened from `data`. `domain` and `period` are the options."""
    labels, dims = source.form.labels, source.raw.dims
    coords: Mapping[Hashable, Any] = labels.coords if labels else {}
    positions = tuple(positions_of(labels, mode, length) for mode, length in enumerate(source.shape))
    times = [mode for mode, dim in enumerate(dims or ()) if _is_time(dim, coords) and source.shape[mode] > 1]
    spatial = any(_is_space(name, coords) for name in (*(dims or ()), *coords))
    # Of several modes of time, such as day and hour, one with dates has the cycles of the calendar.
    time = min(times, key=lambda mode: _step_seconds(labels, mode, positions[mode]) is None, default=None)
    if isinstance(period, Mapping):
        ((dim, period),) = period.items()
        time = mode_number(dim, "period", len(positions), dims)
    return Geometry(
        positions,
        dims,
        None if domain is None else _read_domain(source, data, domain),
        times[0] if times and spatial and domain is None else None,
        source.decoder.allowed,
        time,
        _periods(labels, time, positions, period),
        tuple(mode for mode, dim in enumerate(dims or ()) if _goes_round(dim, coords)),
    )


def _periods(labels: Labels | None, time: int | None, positions: tuple[Array, ...], given: Any) -> Periods:
    """Return the periods that are `given`, or those of the calendar that fit the record, in steps."""
    if given is False or (given is None and time is None):
        return ()
    if time is None or positions[time].ndim > 1:
        raise InputError(
            f"period is {given!r}, but no dimension is known to be time. Name one, as in {{'step': 24}}."
        )
    seconds, span = _step_seconds(labels, time, positions[time]), float(np.ptp(positions[time])) + 1

    def fits(steps: float) -> bool:
        return SHORTEST_PERIOD <= steps <= span / LEAST_CYCLES

    if given is None:
        if labels is None or seconds is None:
            return ()
        calendar = getattr(_times(labels, time)[0], "calendar", "")
        return tuple(
            filter(fits, (days * DAY / seconds for days in (1, 7, YEAR_DAYS.get(calendar, 365.2425))))
        )
    periods = [
        in_steps(one, "period", seconds) for one in (given if isinstance(given, list | tuple) else [given])
    ]
    if unfit := [steps for steps in periods if not fits(steps)]:
        raise InputError(
            f"period is {given!r}, which is {unfit[0]:.4g} steps of a record of {span:.0f}. "
            f"Give a period of at least {SHORTEST_PERIOD} steps that fits into the record."
        )
    return tuple(sorted(set(periods)))


def check_drift(given: Any, moving: Collection[int], geometry: Geometry) -> None:
    """Refuse a `drift` of the modes `moving`, unless they are those of a grid and leave one to be time."""
    lines = set(range(len(geometry.positions) - geometry.is_stacked)) - set(geometry.point_modes)
    if geometry.time in moving or not lines - set(moving):
        raise InputError(f"drift is {given!r}, which leaves no dimension to be time. Leave that one out.")
    if not lines >= set(moving):
        raise InputError(
            f"drift is {given!r}, but stations and variables have no rows to move by. Name those of a grid."
        )


def in_steps(given: Any, name: str, step_seconds: float | None) -> float:
    """Return the value of the option `name`, which is a number of steps or a duration, in steps."""
    if isinstance(given, Real) and not isinstance(given, np.timedelta64):
        return float(given)
    import pandas as pd

    try:
        duration = pd.Timedelta(given).total_seconds()
    except ValueError:
        raise InputError(
            f"{name} is {given!r}. Give a number of steps, or a duration such as '24h'."
        ) from None
    if step_seconds is None:
        raise InputError(f"{name} is {given!r}, but the dimension has no dates. Give a number of steps.")
    return float(duration / step_seconds)


def _times(labels: Labels, mode: int) -> Array:
    """Return the labels of a mode, with numbers that CF's units make times decoded."""
    import xarray as xr

    coord = labels.coords[labels.dims[mode]]
    if coord.dtype.kind in "iuf" and " since " in str(coord.attrs.get("units")):
        with suppress(ValueError, OverflowError):
            return np.asarray(xr.coders.CFDatetimeCoder(use_cftime=True).decode(coord.variable))
    values = coord.to_numpy()
    return plain_labels(coord.to_index()) if values.dtype == object and not _is_calendar(values) else values


def _step_seconds(labels: Labels | None, mode: int, positions: Array) -> float | None:
    """Return the duration of a usual step, if the labels of the mode are times."""
    if labels is None or labels.dims[mode] not in labels.coords or positions.ndim > 1 or len(positions) < 2:
        return None
    ends = _times(labels, mode)[[positions.argmin(), positions.argmax()]]
    if not (ends.dtype.kind in "Mm" or _is_calendar(ends)):
        return None
    seconds = abs(float(_steps(ends)[0])) / float(np.ptp(positions))
    return seconds if seconds > 0 else None


def _points(dim: Hashable, coords: Mapping[Hashable, Any]) -> Array | None:
    """Return the places on the unit sphere of the rows of `dim`, if each has a latitude and a longitude."""
    own = [name for name in coords if coords[name].dims == (dim,) and coords[name].dtype.kind in "iuf"]
    found = [
        next((name for name in own if test(name, coords)), None) for test in (_is_latitude, _is_longitude)
    ]
    if None in found or dim in found or _is_time(dim, coords):
        return None
    north, east = (np.radians(coords[name].to_numpy().astype(float)) for name in found)
    points = np.column_stack([np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)])
    return points if np.isfinite(points).all() and np.ptp(points, axis=0).any() else None


def _goes_round(dim: Hashable, coords: Mapping[Hashable, Any]) -> bool:
    """Return whether `dim` is a longitude whose even steps close the circle."""
    if dim not in coords or not _is_longitude(dim, coords) or coords[dim].dtype.kind not in "iuf":
        return False
    east = coords[dim].to_numpy().astype(float)
    steps = np.abs((np.diff(east, append=east[0]) + 180) % 360 - 180)
    return len(east) > 2 and bool(np.allclose(steps, 360 / len(east), rtol=0.01))


def time_modes(source: Input) -> list[int]:
    """Return the modes that are known to be time."""
    coords: Mapping[Hashable, Any] = source.raw.labels.coords if source.raw.labels else {}
    return [mode for mode, dim in enumerate(source.raw.dims or ()) if _is_time(dim, coords)]


def positions_of(labels: Labels | None, mode: int, length: int) -> Array:
    """Return where the rows of `mode` stand: as points if they are stations, and otherwise on a line.

    Positions on a line are distinct, and count usual steps from the first. Rows whose labels measure
    something, such as times, stand where those say, in whatever order they come. Other labels, such as
    station numbers, give distances only if they are sorted.
    """
    if labels is not None and (points := _points(labels.dims[mode], labels.coords)) is not None:
        return points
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
    named = _is_named(TIME_NAMES, dim, coords) and not _is_space(dim, coords)
    return dated or named or " since " in _attribute(coords, dim, "units")


def _is_latitude(name: Hashable, coords: Mapping[Hashable, Any]) -> bool:
    return _is_named(LATITUDE_NAMES, name, coords) or _attribute(coords, name, "units").startswith(
        NORTH_UNITS
    )


def _is_longitude(name: Hashable, coords: Mapping[Hashable, Any]) -> bool:
    return _is_named(LONGITUDE_NAMES, name, coords) or _attribute(coords, name, "units").startswith(
        EAST_UNITS
    )


def _is_space(name: Hashable, coords: Mapping[Hashable, Any]) -> bool:
    return _is_latitude(name, coords) or _is_longitude(name, coords) or _is_named(MAP_NAMES, name, coords)


def _is_named(names: re.Pattern[str], name: Hashable, coords: Mapping[Hashable, Any]) -> bool:
    """Return whether the name, the CF axis or the standard name of a coordinate is one of `names`."""
    texts = str(name).lower(), *(_attribute(coords, name, key) for key in ("axis", "standard_name"))
    return any(names.fullmatch(word) for text in texts for word in text.split("_"))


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
