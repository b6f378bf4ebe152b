"""Compiled loops over arrays with gaps: packing the observed values, and making or zeroing gaps.

The loops have no branches, since scattered gaps would defeat their prediction.
"""

import numpy as np

from dtucker.algebra.products import Array
from dtucker.kernels.compiling import compiled


def read_only(values: Array) -> Array:
    """Return a contiguous, read-only view, so that Numba compiles one signature for every block."""
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view


def pack(values: Array, seen: Array) -> Array:
    """Return the `values` where the flat boolean `seen` is true, and one spare entry that is never used."""
    packed = np.empty(np.count_nonzero(seen) + 1, values.dtype)
    _compress(read_only(values).reshape(-1), read_only(seen).view(np.uint8), packed)
    return packed


def unpack(packed: Array, seen: Array) -> Array:
    """Undo `pack`, with NaN where the flat array of bytes `seen` is zero."""
    values = np.empty(len(seen), packed.dtype)
    _expand(packed, seen, values)
    _hide(read_only(values), read_only(seen), values)
    return values


def hide(values: Array, mask: Array) -> Array:
    """Return a copy of `values` with NaN where the boolean `mask`, which broadcasts, is false."""
    result = np.empty(values.shape, values.dtype)
    seen = read_only(np.broadcast_to(mask, values.shape)).view(np.uint8)
    _hide(read_only(values).reshape(-1), seen.reshape(-1), result.reshape(-1))
    return result


def zero_gaps(values: Array) -> Array:
    """Replace NaN by zero in place, and return `values`, which must be contiguous in some order of modes."""
    _zero(values.transpose(np.argsort(values.strides)[::-1]).reshape(-1, copy=False))
    return values


@compiled()
def _zero(values: Array) -> None:
    zero = values.dtype.type(0)
    for i in range(len(values)):
        value = values[i]
        values[i] = value if value == value else zero


@compiled()
def _compress(values: Array, seen: Array, packed: Array) -> None:
    kept = np.uint64(0)
    for i in range(len(values)):
        packed[kept] = values[i]
        kept += np.uint64(seen[i])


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
