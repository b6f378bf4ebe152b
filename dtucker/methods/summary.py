"""The census and the exact mean and spread in one pass, for the methods that take no sample."""

from dataclasses import dataclass
from math import hypot, isfinite, sqrt
from typing import Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.errors import check_finite, check_observed
from dtucker.kernels.protocols import Tensor
from dtucker.kernels.scan import Scan, ScanResult

# Rounding errors in one pass, in units of the last place.
ROUNDING = 4


@dataclass(frozen=True)
class Summary:
    """These methods see `x / scale`, whose observed values have an RMS of one, and this mean and spread.

    The published models have no offset, so nothing is subtracted.
    """

    census: ScanResult
    scale: float
    mean: float
    spread: float
    precision: float

    def floor(self, tol: float) -> float:
        """The RMS residual that counts as exact."""
        return max(tol * self.spread, self.precision)


def summarise(tensor: Tensor, along: int | None) -> Summary:
    """Check the data and measure it. `along` is as in `Scan`."""
    found = tensor.reduce(_Measure(Scan(along=along)))
    check_observed(found.census.observed)
    check_finite(found.census.lowest, found.census.highest)
    scale = hypot(found.mean, found.spread) or 1.0
    return Summary(found.census, scale, found.mean / scale, found.spread / scale, ROUNDING * found.epsilon)


@dataclass(frozen=True)
class _Moments:
    census: ScanResult
    mean: float
    spread: float
    epsilon: float


@dataclass(frozen=True)
class _Measure:
    """No value is squared before it is scaled, so the units cannot overflow."""

    survey: Scan

    def crop(self, box: Box) -> Self:
        return self

    def __call__(self, values: Array) -> _Moments:
        census, epsilon = self.survey(values), float(np.finfo(values.dtype).eps)
        largest = max(abs(census.lowest), abs(census.highest))
        if not (isfinite(largest) and largest):
            return _Moments(census, 0.0, 0.0, epsilon)
        seen = values[values == values].astype(np.float64) / largest
        return _Moments(census, largest * float(seen.mean()), largest * float(seen.std()), epsilon)

    @staticmethod
    def merge(first: _Moments, second: _Moments, mode: int) -> _Moments:
        census = Scan.merge(first.census, second.census, mode)
        a, b = (part.census.observed / max(census.observed, 1) for part in (first, second))
        between = sqrt(a * b) * (first.mean - second.mean)
        spread = hypot(sqrt(a) * first.spread, sqrt(b) * second.spread, between)
        return _Moments(census, a * first.mean + b * second.mean, spread, first.epsilon)
