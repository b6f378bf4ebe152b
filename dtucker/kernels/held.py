"""How a block is kept between passes, and handed to a kernel: the choice between dense and sparse."""

from typing import Any

import numpy as np

from dtucker.algebra.products import Array
from dtucker.kernels.block import INDEX, Entries
from dtucker.kernels.packing import Packed
from dtucker.kernels.protocols import Kernel, Result

# The sparse pass is the faster up to about three times this share, but its lists would crowd the cache.
LISTED_SHARE = 0.05

Held = Packed | Entries


def hold(block: Array) -> Held:
    packed = Packed.of(block)
    return Entries.of_block(block) if len(packed.values) <= LISTED_SHARE * block.size else packed


def nothing(shape: tuple[int, ...], dtype: np.dtype) -> Entries:
    """A block that is all gaps."""
    return Entries(shape, np.empty((len(shape), 0), INDEX), np.empty(0, dtype), tuple(range(len(shape))))


def dense(block: Array | Held) -> Array:
    return block if isinstance(block, np.ndarray) else block.unpack()


def apply(kernel: Kernel[Result], block: Array | Held) -> Result:
    """A kernel that has a method `on_entries` gets a thin block as its list of entries."""
    on_entries: Any = getattr(kernel, "on_entries", None)
    result: Result = on_entries(block) if on_entries and isinstance(block, Entries) else kernel(dense(block))
    return result
