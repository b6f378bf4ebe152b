"""A checksum of a tensor's values, by which a later run knows them again."""

from zlib import crc32

import numpy as np

from dtucker.kernels.block import Block
from dtucker.kernels.protocols import SameInEveryBox


class Checksum(SameInEveryBox):
    """The kernel that gives the CRC-32 of the blocks' CRC-32s, however they are shared among tasks.

    A block that is all gaps counts as zero, so a block that a store lacks need not be made.
    """

    def __call__(self, block: Block) -> int:
        if not block.values.size or (np.isnan(block.values.flat[0]) and np.isnan(block.values).all()):
            return 0
        arrays = block.dense().arrays
        return combined(*(crc32(np.ascontiguousarray(array).data) for array in arrays))

    @staticmethod
    def merge(first: int, second: int, mode: int) -> int:
        return combined(first, second)


def combined(*checksums: int) -> int:
    return crc32(np.array(checksums, "<u4").data)
