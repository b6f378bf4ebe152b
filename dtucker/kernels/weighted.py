"""Passes over data that comes with a weight for each entry."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.kernels.packing import hide
from dtucker.kernels.protocols import merge_rows
from dtucker.kernels.scan import Scan, take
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

    survey: Scan
    gathers = True

    def crop(self, box: Box) -> Self:
        return replace(self, survey=self.survey.crop(box))

    def __call__(self, values: Array, weights: Array) -> tuple[tuple[Array, ...], Array]:
        weights = np.where(values == values, weights, 0)
        return slice_sums(weights), take(weights, self.survey.grids[0])

    @staticmethod
    def merge(first: Any, second: Any, mode: int) -> tuple[tuple[Array, ...], Array]:
        return merge_rows(first[0], second[0], mode), np.concatenate([first[1], second[1]], mode)


@dataclass(frozen=True)
class Relative(Wrapper):
    """`kernel` of the values, and of the weights over their `usual` one."""

    usual: float

    def __call__(self, values: Array, weights: Array) -> Any:
        return self.kernel(values, weights / self.usual)


@dataclass(frozen=True)
class Beside(Wrapper):
    """`kernel` of the values of a plain tensor, and of `weights` of that shape which are in memory."""

    weights: Array

    def crop(self, box: Box) -> Self:
        return replace(self, kernel=self.kernel.crop(box), weights=self.weights[box])

    def __call__(self, values: Array) -> Any:
        return self.kernel(values, self.weights)
