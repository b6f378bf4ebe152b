"""The scan and the exact mean and spread in one pass, for the methods that take no sample."""

from dataclasses import dataclass
from math import hypot, isfinite, sqrt

import numpy as np

from dtucker.errors import check_finite, check_observed
from dtucker.kernels.block import Block
from dtucker.kernels.protocols import SameInEveryBox, Tensor
from dtucker.kernels.scan import Scan, ScanResult

# Rounding errors in one pass, in units of the last place.
ROUNDING = 4


@dataclass(frozen=True)
class DataSummary:
    """The scan of the data, and the `mean` and standard deviation (`spread`) of `x / scale`.

    The methods fit `x / scale`, whose observed values have an RMS of one. Nothing is subtracted, since the
    published models have no offset. `precision` is the rounding error of one pass.
    """

    scan: ScanResult
    scale: float
    mean: float
    spread: float
    precision: float

    def floor(self, tol: float) -> float:
        """Return the RMS residual that counts as exact."""
        return max(tol * self.spread, self.precision)


def summarise(tensor: Tensor, along: int | None) -> DataSummary:
    """Check the data and measure it. `along` is as in `Scan`."""
    found = tensor.reduce(_Measure(Scan(along=along)))
    check_observed(found.scan.observed)
    check_finite(found.scan.lowest, found.scan.highest)
    scale = hypot(found.mean, found.spread) or 1.0
    return DataSummary(found.scan, scale, found.mean / scale, found.spread / scale, ROUNDING * found.epsilon)


@dataclass(frozen=True)
class _Moments:
    scan: ScanResult
    mean: float
    spread: float
    epsilon: float


@dataclass(frozen=True)
class _Measure(SameInEveryBox):
    """The kernel that gives `_Moments`. It scales values before it squares them, so none can overflow."""

    kernel: Scan

    def __call__(self, block: Block) -> _Moments:
        values = block.values
        scan, epsilon = self.kernel(block), float(np.finfo(values.dtype).eps)
        largest = max(abs(scan.lowest), abs(scan.highest))
        if not (isfinite(largest) and largest):
            return _Moments(scan, 0.0, 0.0, epsilon)
        seen = values[values == values].astype(np.float64) / largest
        return _Moments(scan, largest * float(seen.mean()), largest * float(seen.std()), epsilon)

    @staticmethod
    def merge(first: _Moments, second: _Moments, mode: int) -> _Moments:
        scan = Scan.merge(first.scan, second.scan, mode)
        a, b = (part.scan.observed / max(scan.observed, 1) for part in (first, second))
        between = sqrt(a * b) * (first.mean - second.mean)
        spread = hypot(sqrt(a) * first.spread, sqrt(b) * second.spread, between)
        return _Moments(scan, a * first.mean + b * second.mean, spread, first.epsilon)
