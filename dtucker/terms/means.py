"""Means along one mode, and data from which means or a model have been taken."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box, whole_box
from dtucker.kernels.packing import zero_gaps
from dtucker.kernels.protocols import merge_fibres
from dtucker.kernels.wrapper import Wrapper
from dtucker.terms.low_rank import LowRankTerm, crop_broadcast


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
class Centred(Wrapper):
    """`kernel` of the values less `means`, which broadcasts."""

    means: Array

    def crop(self, box: Box) -> Self:
        return replace(self, kernel=self.kernel.crop(box), means=crop_broadcast(self.means, box))

    def __call__(self, values: Array, *weights: Array) -> Any:
        return self.kernel(values - self.means.astype(values.dtype), *weights)


@dataclass(frozen=True)
class Less(Wrapper):
    """`kernel` of the values less `surface`, in float64."""

    surface: LowRankTerm

    def crop(self, box: Box) -> Self:
        surface = LowRankTerm(self.surface.tucker.crop(box), crop_broadcast(self.surface.offset, box))
        return replace(self, kernel=self.kernel.crop(box), surface=surface)

    def __call__(self, values: Array, *weights: Array) -> Any:
        return self.kernel(values - self.surface.predict(whole_box(values.shape), np.float64), *weights)
