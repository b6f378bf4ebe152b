"""The exact mean and spread of the observed values, for the methods that take no sample."""

from dataclasses import dataclass
from math import hypot, sqrt

import numpy as np

from dtucker.kernels.projection import Moments
from dtucker.kernels.seam import Tensor
from dtucker.kernels.survey import Census
from dtucker.solvers.grids import Grids
from dtucker.solvers.scan import scan

# Rounding errors in one pass, in units of the last place.
ROUNDING = 4


@dataclass(frozen=True)
class Summary:
    """These methods see `x / scale`, whose observed values have an RMS of one, and this mean and spread.

    The published models have no offset, so nothing is subtracted.
    """

    census: Census
    scale: float
    mean: float
    spread: float
    precision: float

    def floor(self, tol: float) -> float:
        """The RMS residual that counts as exact."""
        return max(tol * self.spread, self.precision)


def summarise(tensor: Tensor) -> Summary:
    """Check the data and measure it, in two passes."""
    one_cell = Grids(tensor.shape, tuple(np.arange(1) for _ in tensor.shape))
    census, level = scan(tensor, one_cell)
    precision = ROUNDING * float(np.finfo(level.values.dtype).eps)
    largest, middle = max(abs(census.lowest), abs(census.highest)), census.lowest / 2 + census.highest / 2
    if largest == 0:
        return Summary(census, 1.0, 0.0, 0.0, precision)
    shift, square = map(float, tensor.reduce(Moments(middle, largest)) / census.observed)
    mean, spread = middle / largest + shift, sqrt(max(square - shift**2, 0))
    size = hypot(mean, spread)
    return Summary(census, size * largest, mean / size, spread / size, precision)
