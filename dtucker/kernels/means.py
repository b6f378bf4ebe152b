"""Means along one mode, and data from which an array has been taken."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.kernels.gradient import Gradient, Slope
from dtucker.kernels.packing import zero_gaps
from dtucker.kernels.rows import merge_fibres
from dtucker.kernels.surface import crop_broadcast


@dataclass(frozen=True)
class Sums:
    along: int
    counts: Array
    totals: Array
    squares: float


@dataclass(frozen=True)
class FibreSums:
    """The count and sum of `(values − centre) / scale` in each fibre along a mode, and the sum of squares."""

    along: int
    centre: float = 0.0
    scale: float = 1.0

    def crop(self, box: Box) -> Self:
        return self

    def __call__(self, values: Array) -> Sums:
        counts = (values == values).sum(self.along, np.int32, keepdims=True)
        filled = zero_gaps((values - self.centre) / self.scale)
        squares = float(np.square(filled).sum(dtype=np.float64))
        return Sums(self.along, counts, filled.sum(self.along, np.float64, keepdims=True), squares)

    @staticmethod
    def merge(first: Sums, second: Sums, mode: int) -> Sums:
        counts = merge_fibres(first.counts, second.counts, mode, first.along)
        totals = merge_fibres(first.totals, second.totals, mode, first.along)
        return Sums(first.along, counts, totals, first.squares + second.squares)


@dataclass(frozen=True)
class CentredGradient:
    """`gradient` of the values less `means`, which broadcasts."""

    gradient: Gradient
    means: Array

    def crop(self, box: Box) -> Self:
        return replace(self, gradient=self.gradient.crop(box), means=crop_broadcast(self.means, box))

    def __call__(self, values: Array, weights: Array | None = None) -> Slope:
        return self.gradient(values - self.means.astype(values.dtype), weights)

    merge = staticmethod(Gradient.merge)
