"""Blocks held as their observed values and one bit a cell, and gaps cut by a mask.

The loops have no branches, since scattered gaps would defeat their prediction.
"""

from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.kernels.compiling import compiled


def frozen(values: Array) -> Array:
    """A contiguous, read-only view, so that Numba compiles one signature for every block."""
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view


@dataclass(frozen=True)
class Packed:
    """`values` has one spare entry at its end, which the loops touch but never use."""

    shape: tuple[int, ...]
    bits: Array
    values: Array

    @classmethod
    def of(cls, block: Array) -> Self:
        flat = frozen(block).reshape(-1)
        seen = flat == flat
        values = np.empty(np.count_nonzero(seen) + 1, flat.dtype)
        _compress(flat, values)
        return cls(block.shape, np.packbits(seen), values)

    def unpack(self) -> Array:
        block = np.empty(prod(self.shape), self.values.dtype)
        seen = np.unpackbits(self.bits, count=len(block))
        _expand(self.values, seen, block)
        _hide(frozen(block), frozen(seen), block)
        return block.reshape(self.shape)


def hide(values: Array, mask: Array) -> Array:
    """A copy of `values` with NaN where the boolean `mask`, which broadcasts, is false."""
    result = np.empty(values.shape, values.dtype)
    seen = frozen(np.broadcast_to(mask, values.shape)).view(np.uint8)
    _hide(frozen(values).reshape(-1), seen.reshape(-1), result.reshape(-1))
    return result


def zero_gaps(values: Array) -> Array:
    """`values`, which is contiguous in some order of its modes, changed in place to have zeros for NaN."""
    _zero(values.transpose(np.argsort(values.strides)[::-1]).reshape(-1, copy=False))
    return values


@compiled()
def _zero(values: Array) -> None:
    zero = values.dtype.type(0)
    for i in range(len(values)):
        value = values[i]
        values[i] = value if value == value else zero


@compiled()
def _compress(block: Array, values: Array) -> None:
    kept = np.uint64(0)
    for value in block:
        values[kept] = value
        kept += np.uint64(value == value)


@compiled()
def _expand(values: Array, seen: Array, block: Array) -> None:
    taken = np.uint64(0)
    for i in range(len(block)):
        block[i] = values[taken]
        taken += np.uint64(seen[i])


@compiled()
def _hide(values: Array, seen: Array, result: Array) -> None:
    gap = values.dtype.type(np.nan)
    for i in range(len(values)):
        value = values[i]
        result[i] = value if seen[i] else gap
