"""A tensor that is of low rank in one mode only, and so has a side too long to hold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import DTypeLike

from dtucker.algebra.products import Array, mode_product
from dtucker.algebra.tucker import Box, Tucker
from dtucker.errors import InputError


class Readable(Protocol):
    """An array that gives its values box by box."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def __getitem__(self, box: Box, /) -> Any: ...


@dataclass(frozen=True)
class Part:
    """`coefficients[window] ×ₖ factor` for k = `mode`, with its modes then put in `order`.

    Coefficients that are not in memory are read only by `dense`, so a cropped part is small to send.
    """

    mode: int
    factor: Array
    coefficients: Readable
    window: tuple[range, ...]
    order: tuple[int, ...]

    @classmethod
    def of(cls, mode: int, factor: Array, coefficients: Readable) -> Self:
        shape = coefficients.shape
        return cls(mode, factor, coefficients, tuple(map(range, shape)), tuple(range(len(shape))))

    def transpose(self, order: Sequence[int]) -> Self:
        return replace(self, order=tuple(self.order[mode] for mode in order))

    def crop(self, box: Box) -> Self:
        sides = [box[axis] for axis in np.argsort(self.order)]
        factor, sides[self.mode] = self.factor[sides[self.mode]], slice(None)
        window = tuple(rows[side] for rows, side in zip(self.window, sides, strict=True))
        part = replace(self, factor=factor, window=window)
        if isinstance(self.coefficients, np.ndarray):
            return replace(self.of(self.mode, factor, part._read()), order=self.order)
        return part

    def dense(self, dtype: DTypeLike) -> Array:
        values = mode_product(self._read().astype(dtype, copy=False), self.factor.astype(dtype), self.mode)
        return values.transpose(self.order)

    def _read(self) -> Array:
        return np.asarray(self.coefficients[tuple(slice(rows.start, rows.stop) for rows in self.window)])


def rank_bound(tucker: Tucker, parts: Sequence[Part]) -> tuple[int, ...]:
    """The rank of a model, which is `tucker` or else a sum of parts. Only a part alone bounds its mode."""
    if not parts:
        return tucker.rank
    alone = {parts[0].mode: parts[0].factor.shape[1]} if len(parts) == 1 else {}
    return tuple(alone.get(mode, length) for mode, length in enumerate(tucker.shape))


def require_core(parts: Sequence[Part]) -> None:
    if parts:
        raise InputError(
            "This model is a sum of parts whose core would be about as large as the data. "
            "Use its `parts`, or fit another method to `model.reconstruct()`."
        )
