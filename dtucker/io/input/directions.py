"""Directions, such as that of the wind: knowing them by their attributes, and fitting them on a circle."""

import re
from dataclasses import dataclass, replace
from math import pi, sqrt
from typing import Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.io.attributes import Attrs, as_text

DEGREES = re.compile(r"°|(angular_|arc_?)?deg(ree)?s?([ _]?(t|true))?")
RADIANS = re.compile(r"rad(ian)?s?")
# CF's names of directions, which may go on to say where they are measured.
DIRECTIONS = re.compile(
    r"(\w+_)?(from|to)_direction(_at_\w+)?|\w+_direction|direction_of_\w+|\w+_azimuth_angle"
    r"|platform_(course|orientation)"
)
# A value may pass the end of a range by this share of a turn, as the float32 nearest to π does.
ROUNDING = 1e-6


def stated_turn(attrs: Attrs) -> float | None:
    """Return a full turn in the units of a variable, if those are degrees or radians."""
    units = str(as_text(attrs.get("units", ""))).strip().lower()
    return 360.0 if DEGREES.fullmatch(units) else 2 * pi if RADIANS.fullmatch(units) else None


def is_direction(attrs: Attrs) -> bool:
    """Return whether CF attributes say that a variable is a direction. Its standard error is not one."""
    name = str(as_text(attrs.get("standard_name", ""))).strip()
    return bool(DIRECTIONS.fullmatch(name) and stated_turn(attrs))


@dataclass(frozen=True)
class Circle:
    """Angles from `start` up to `start + turn`, in the data's units."""

    turn: float
    start: float = 0.0

    @property
    def radius(self) -> float:
        """At this radius, the RMS error of the cosine and the sine is that of the angle while it is small."""
        return sqrt(2) * self.turn / (2 * pi)

    def holding(self, lowest: float, highest: float) -> Self:
        """Return the circle that starts at zero or half a turn below, whichever holds these angles."""
        slack = ROUNDING * self.turn
        usual = (x for x in (0.0, -self.turn / 2) if x - slack <= lowest and highest <= x + self.turn + slack)
        return replace(self, start=next(usual, float(lowest)))

    def points(self, angles: Array) -> list[Array]:
        """Return the cosine and the sine, times the radius."""
        radians, gaps = angles * (2 * pi / self.turn), np.isnan(angles)
        # An infinite angle stays so, to be refused. Only the cosine keeps the mark of a dropped value.
        with np.errstate(invalid="ignore"):
            cosine = np.where(np.isfinite(angles), self.radius * np.cos(radians), angles)
            return [cosine, np.where(gaps, np.nan, self.radius * np.sin(radians))]

    def angles(self, points: Array) -> Array:
        """Return the angles of points, whose last mode has the cosine and the sine."""
        angles = np.arctan2(points[..., 1], points[..., 0]) * (self.turn / (2 * pi))
        return np.asarray((angles - self.start) % self.turn + self.start)

    def errors(self, errors: Array) -> Array:
        """Return the standard error of an angle from those of its cosine and sine, in the last mode.

        A wrapped normal angle of deviation σ lies at a mean squared distance `1 − exp(−σ²)` from its mean on
        the unit circle. No guess errs by more than one at random, whose RMS error is `turn / √12`.
        """
        squares = np.sum(np.square(errors / self.radius), axis=-1)
        deviations = np.sqrt(-np.log1p(-np.minimum(squares, 1 - np.exp(-(pi**2) / 3))))
        return np.asarray(np.abs(deviations) * (self.turn / (2 * pi)))

    def difference(self, first: Array, second: Array) -> Array:
        """Return `first − second` the short way round."""
        return np.asarray((first - second + self.turn / 2) % self.turn - self.turn / 2)
