"""Counting the stored values that reading has turned into gaps, in a pass that is made anyway.

Such a value becomes a NaN with a bit of its own. Every kernel takes it for a gap like any other, and the bit
stays with it through joins, rechunking and a change of precision, up to the kernel that counts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from dtucker.algebra.products import Array
from dtucker.kernels.block import Block
from dtucker.kernels.protocols import Wrapper

DROPPED = np.uint64(0x7FFC << 48).view(np.float64)


def count_dropped(values: Array) -> int:
    bits = f"u{values.itemsize}"
    return int(np.count_nonzero(values.view(bits) == DROPPED.astype(values.dtype).view(bits)))


@dataclass(frozen=True)
class CountingDropped(Wrapper):
    """Gives the result of `kernel`, and the number of dropped values in blocks that are freshly read."""

    def __call__(self, block: Block) -> tuple[Any, int]:
        return self.kernel(block), count_dropped(block.values)

    @property
    def merge(self) -> Any:
        return partial(_merge, self.kernel.merge)


def _merge(
    merge: Callable[[Any, Any, int], Any], first: tuple[Any, int], second: tuple[Any, int], mode: int
) -> tuple[Any, int]:
    return merge(first[0], second[0], mode), first[1] + second[1]
