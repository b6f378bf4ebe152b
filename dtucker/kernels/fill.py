"""Writing a model into the gaps of a block."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numba import njit

from dtucker.algebra.products import Array, multiply
from dtucker.algebra.tucker import Box, Tucker
from dtucker.kernels.packing import frozen


def crop_broadcast(array: Array, box: Box) -> Array:
    """The part of `array` that broadcasts against `box`; `array` has all the modes, some of length one."""
    return array[tuple(side if n > 1 else slice(None) for side, n in zip(box, array.shape, strict=True))]


@dataclass(frozen=True)
class Fill:
    """`offset + tucker` in the gaps, and the observed values bit for bit elsewhere."""

    tucker: Tucker
    offset: Array

    def crop(self, box: Box) -> Self:
        return replace(self, tucker=self.tucker.crop(box), offset=crop_broadcast(self.offset, box))

    def predict(self, dtype: np.dtype) -> Array:
        """The model alone."""
        tucker = self.tucker.astype(dtype)
        result = multiply(tucker.core, tucker.factors)
        result += self.offset.astype(dtype)
        return result

    def __call__(self, values: Array) -> Array:
        result = self.predict(values.dtype)
        _restore(result.reshape(-1), frozen(values).reshape(-1))
        return result


@njit(nogil=True, cache=True)
def _restore(predicted: Array, values: Array) -> None:
    for i in range(len(values)):
        value, guess = values[i], predicted[i]
        predicted[i] = value if value == value else guess
