"""Counting the stored values that reading has turned into gaps, in a pass that is made anyway.

Such a value becomes a NaN with a special bit set. Every kernel treats it as a gap like any other. The bit
survives joins, rechunking and a change of precision, so it reaches the kernel that counts.
"""

import numpy as np

from dtucker.algebra.products import Array
from dtucker.kernels.block import Block
from dtucker.kernels.protocols import SameInEveryBox, merge_sums

DROPPED = np.uint64(0x7FFC << 48).view(np.float64)


def count_dropped(values: Array) -> int:
    bits = f"u{values.itemsize}"
    return int(np.count_nonzero(values.view(bits) == DROPPED.astype(values.dtype).view(bits)))


class CountDropped(SameInEveryBox):
    """The kernel that counts the dropped values. Only blocks that are freshly read still show them."""

    merge = staticmethod(merge_sums)

    def __call__(self, block: Block) -> int:
        return count_dropped(block.values)
