"""A map applied to data whose modes are in another order."""

from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.kernels.seam import BlockMap, Each

T = TypeVar("T")


@dataclass(frozen=True)
class Transposed:
    """Mode k of the data is mode `order[k]` of `function`."""

    function: BlockMap
    order: tuple[int, ...]

    @property
    def grain(self) -> tuple[int, ...] | None:
        return self.function.grain and self._outward(self.function.grain)

    def reach(self, box: Box) -> Box:
        return self._outward(self.function.reach(self._inward(box)))

    def __call__(self, values: Array, box: Box, each: Each = map) -> Array:
        inner = np.ascontiguousarray(values.transpose(np.argsort(self.order)))
        return np.ascontiguousarray(self.function(inner, self._inward(box), each).transpose(self.order))

    def _inward(self, sides: tuple[T, ...]) -> tuple[T, ...]:
        return tuple(sides[mode] for mode in np.argsort(self.order))

    def _outward(self, sides: tuple[T, ...]) -> tuple[T, ...]:
        return tuple(sides[mode] for mode in self.order)
