"""Data with the entries that lie far from a prediction taken for gaps."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box, whole_box
from dtucker.kernels.packing import hide
from dtucker.kernels.wrapper import Wrapper
from dtucker.terms.low_rank import LowRankTerm, crop_broadcast


def trim(values: Array, predicted: Array, farthest: float) -> Array:
    return hide(values, np.abs(values - predicted) <= farthest)


@dataclass(frozen=True)
class Trimming(Wrapper):
    """`kernel` of the values within `farthest` of `surface`. Weights, if there are any, are passed on."""

    surface: LowRankTerm
    farthest: float

    def crop(self, box: Box) -> Self:
        surface = LowRankTerm(self.surface.tucker.crop(box), crop_broadcast(self.surface.offset, box))
        return replace(self, kernel=self.kernel.crop(box), surface=surface)

    def __call__(self, values: Array, *weights: Array) -> Any:
        predicted = self.surface.predict(whole_box(values.shape), values.dtype)
        return self.kernel(trim(values, predicted, self.farthest), *weights)
