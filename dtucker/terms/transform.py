"""The transform between the data's units and those of a model's terms, and the bounds of filled values."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.errors import InputError
from dtucker.kernels.compiling import compiled
from dtucker.kernels.packing import read_only
from dtucker.kernels.scan import ScanResult, moments
from dtucker.terms.low_rank import LowRankTerm

Bounds = tuple[float, float]

# Rounding may take the data outside its valid range by this share of its own range.
ROUNDING = 1e-3


@dataclass(frozen=True)
class Transform:
    """The terms describe `z = (x − centre) / scale`. A filled value is the inverse, clipped to `bounds`."""

    centre: float = 0.0
    scale: float = 1.0
    bounds: Bounds = (-np.inf, np.inf)

    @classmethod
    def standardising(cls, sample: Array, scan: ScanResult) -> tuple[Self, float]:
        """Return the transform that gives a `sample` a mean of zero and a spread of about one.

        The centre has the data's type and the scale is a power of two, so the transform adds no rounding.
        The second result is the size of the data's own rounding errors once transformed.
        """
        limits = np.finfo(sample.dtype)
        largest = max(abs(scan.lowest), abs(scan.highest))
        mean = moments(sample, 0.0, largest).mean
        spread = moments(sample, mean, largest).spread
        if spread < np.finfo(float).eps:
            ends = np.array([scan.lowest, scan.highest]) / largest
            mean, spread = ends.mean(), ends.std()
        exponent = np.round(np.log2(spread) + np.log2(largest))
        scale = float(2 ** np.clip(exponent, limits.minexp + 1, limits.maxexp - 2))
        size = np.hypot(mean, spread) * (largest / scale)
        return cls(float(sample.dtype.type(mean * largest)), scale), float(2 * limits.eps * size)

    @property
    def zero(self) -> float:
        """The data's own zero, transformed."""
        return -self.centre / self.scale

    def forward(self, values: Array) -> Array:
        result = values - self.centre
        result *= 1 / self.scale
        return result

    def inverse(self, transformed: Array) -> Array:
        """Return values in the data's units, without clipping them."""
        return transformed * self.scale + self.centre

    def forward_term(self, term: LowRankTerm) -> LowRankTerm:
        return _scaled(term, 1 / self.scale, self.forward(term.offset))

    def inverse_term(self, term: LowRankTerm) -> LowRankTerm:
        return _scaled(term, self.scale, self.inverse(term.offset))

    def fill_gaps(self, predicted: Array, values: Array) -> None:
        """Replace a transformed prediction by `values` where they are observed, and elsewhere by the fill."""
        terms = np.array([self.scale, self.centre, *_inward(self.bounds, values.dtype)], values.dtype)
        _fill_gaps(predicted.reshape(-1), read_only(values).reshape(-1), terms)


def choose_bounds(given: Bounds | None, scan: ScanResult, valid: Bounds, exact: bool) -> Bounds:
    """Return the bounds of filled values: those `given`, or zero below for data that is never negative.

    The `valid` range of the data's attributes holds in either case.
    """
    # An exact model needs no help, and may truly be negative where nothing was observed.
    bounds = given or (-np.inf if scan.lowest < 0 or exact else 0.0, np.inf)
    # A range that the data itself leaves by more than rounding is left over from other units.
    slack = ROUNDING * (scan.highest - scan.lowest)
    holds = valid[0] - slack <= scan.lowest and scan.highest <= valid[1] + slack
    return narrowed(bounds, valid) if holds else bounds


def narrowed(bounds: Bounds, valid: Bounds) -> Bounds:
    low, high = max(bounds[0], valid[0]), min(bounds[1], valid[1])
    if low > high:
        raise InputError(
            f"bounds is {bounds}, which has nothing in common with the data's valid range, {valid}. "
            "Give bounds in the data's units."
        )
    return low, high


def _scaled(term: LowRankTerm, factor: float, offset: Array) -> LowRankTerm:
    parts = tuple(replace(part, factor=part.factor * factor) for part in term.parts)
    return LowRankTerm(replace(term.tucker, core=term.tucker.core * factor), offset, parts)


def _inward(bounds: Bounds, dtype: np.dtype) -> tuple[Array, Array]:
    """Return the bounds in `dtype`, rounded so that they are not exceeded."""
    largest = float(np.finfo(dtype).max)
    low, high = np.clip(bounds, -largest, largest).astype(dtype)
    return (
        np.nextafter(low, high) if float(low) < bounds[0] else low,
        np.nextafter(high, low) if float(high) > bounds[1] else high,
    )


@compiled()
def _fill_gaps(predicted: Array, values: Array, terms: Array) -> None:
    scale, centre, low, high = terms
    for i in range(len(values)):
        # A prediction of NaN, which stands for a cell that is left missing, passes both comparisons.
        value, guess = values[i], predicted[i] * scale + centre
        guess = low if guess < low else guess
        guess = high if guess > high else guess
        predicted[i] = value if value == value else guess
