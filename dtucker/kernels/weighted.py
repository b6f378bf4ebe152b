"""Passes over data that comes with a weight for each entry."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.kernels.gradient import Gradient, Slope
from dtucker.kernels.means import CentredGradient
from dtucker.kernels.packing import hide, zero_gaps
from dtucker.kernels.rows import merge_rows
from dtucker.kernels.survey import Survey, take
from dtucker.kernels.wrapper import Wrapper


class Pairs(Protocol):
    """A tensor that calls its kernels with a block of values and the block of their weights."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def reduce(self, kernel: Any) -> Any: ...


def slice_sums(weights: Array) -> tuple[Array, ...]:
    modes = range(weights.ndim)
    return tuple(weights.sum(tuple(other for other in modes if other != mode), np.float64) for mode in modes)


@dataclass(frozen=True)
class Counted(Wrapper):
    """`kernel` of the values whose weight is not zero."""

    def __call__(self, values: Array, weights: Array) -> Any:
        return self.kernel(hide(values, weights > 0))


@dataclass(frozen=True)
class WeightSurvey:
    """The sum of the weights in each slice of each mode, and the weights on the survey's one grid."""

    survey: Survey

    def crop(self, box: Box) -> Self:
        return replace(self, survey=self.survey.crop(box))

    def __call__(self, values: Array, weights: Array) -> tuple[tuple[Array, ...], Array]:
        weights = np.where(values == values, weights, 0)
        return slice_sums(weights), take(weights, self.survey.grids[0])

    @staticmethod
    def merge(first: Any, second: Any, mode: int) -> tuple[tuple[Array, ...], Array]:
        return merge_rows(first[0], second[0], mode), np.concatenate([first[1], second[1]], mode)


@dataclass(frozen=True)
class WeightedGradient:
    """`centred`, with each squared residual counted `weights / usual` times."""

    centred: CentredGradient
    usual: float

    def crop(self, box: Box) -> Self:
        return replace(self, centred=self.centred.crop(box))

    def __call__(self, values: Array, weights: Array) -> Slope:
        plain = self.centred.gradient
        predicted = plain.model.astype(values.dtype).dense()
        centred = values - self.centred.means.astype(values.dtype)
        residual = zero_gaps((centred - plain.centre) / plain.scale - predicted)
        pull = residual * (weights / self.usual)
        # Complete data that pulls as hard has the same gradient.
        gradient = Gradient(plain.model)(predicted + pull).gradient
        return Slope(float(np.sum(pull * residual, dtype=np.float64)), gradient)

    merge = staticmethod(Gradient.merge)
