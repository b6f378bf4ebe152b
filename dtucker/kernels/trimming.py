"""Data with the entries that lie far from a prediction taken for gaps."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box, whole_box
from dtucker.kernels.packing import hide
from dtucker.kernels.surface import Surface, crop_broadcast


def trim(values: Array, predicted: Array, farthest: float) -> Array:
    return hide(values, np.abs(values - predicted) <= farthest)


@dataclass(frozen=True)
class Trimming:
    """`kernel` of the values within `farthest` of `surface`. Weights, if there are any, are passed on."""

    kernel: Any
    surface: Surface
    farthest: float

    def crop(self, box: Box) -> Self:
        surface = Surface(self.surface.tucker.crop(box), crop_broadcast(self.surface.offset, box))
        return replace(self, kernel=self.kernel.crop(box), surface=surface)

    def __call__(self, values: Array, *weights: Array) -> Any:
        predicted = self.surface.predict(whole_box(values.shape), values.dtype)
        return self.kernel(trim(values, predicted, self.farthest), *weights)

    @property
    def merge(self) -> Any:
        return self.kernel.merge


@dataclass(frozen=True)
class Trimmed:
    """`tensor`, with or without weights, as kernels see it through `Trimming`."""

    tensor: Any
    surface: Surface
    farthest: float

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    def reduce(self, kernel: Any) -> Any:
        return self.tensor.reduce(Trimming(kernel, self.surface, self.farthest))
