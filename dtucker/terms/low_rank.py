"""The low-rank part of a model, evaluated box by box."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from dtucker.algebra.parts import Part
from dtucker.algebra.products import Array, multiply
from dtucker.algebra.tucker import Box, Tucker


def crop_broadcast(array: Array, box: Box) -> Array:
    """The part of `array` that broadcasts against `box`; `array` has all the modes, some of length one."""
    return array[tuple(side if n > 1 else slice(None) for side, n in zip(box, array.shape, strict=True))]


def take_broadcast(array: Array, grid: Sequence[Array]) -> Array:
    """`crop_broadcast` for the rows of a sub-grid."""
    return array[np.ix_(*(rows if n > 1 else [0] for rows, n in zip(grid, array.shape, strict=True)))]


@dataclass(frozen=True)
class LowRankTerm:
    """`offset + tucker + Σ parts`, where `offset` broadcasts and `tucker` has no offset of its own."""

    tucker: Tucker
    offset: Array
    parts: tuple[Part, ...] = ()

    @classmethod
    def of(cls, model: Tucker, means: Array | None = None, parts: tuple[Part, ...] = ()) -> "LowRankTerm":
        offset = np.full((1,) * len(model.shape), model.offset)
        return cls(Tucker(model.core, model.factors), offset if means is None else offset + means, parts)

    def transpose(self, order: Sequence[int]) -> "LowRankTerm":
        """A surface without parts, with its modes in `order`."""
        tucker = Tucker(self.tucker.core.transpose(order), tuple(self.tucker.factors[mode] for mode in order))
        return LowRankTerm(tucker, self.offset.transpose(order))

    def predict(self, box: Box, dtype: DTypeLike) -> Array:
        tucker = self.tucker.crop(box).astype(dtype)
        result = multiply(tucker.core, tucker.factors)
        result += crop_broadcast(self.offset, box).astype(dtype)
        for part in self.parts:
            result += part.crop(box).dense(dtype)
        return result
