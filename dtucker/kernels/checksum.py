"""A checksum of a tensor's values, weights and covariates, by which a later run knows them again."""

from zlib import crc32

import numpy as np

from dtucker.kernels.block import Block
from dtucker.kernels.protocols import SameInEveryBox


class Checksum(SameInEveryBox):
    """The kernel that gives the CRC-32 of the blocks' CRC-32s, however they are shared among tasks.

    A block that has only gaps counts as zero, so a block that a store lacks need not be made.
    """

    reads_covariates = True

    def __call__(self, block: Block) -> int:
        is_empty = not block.values.size or (np.isnan(block.values.flat[0]) and np.isnan(block.values).all())
        if is_empty and not block.covariates:
            return 0
        arrays = *block.dense().arrays, *block.covariates
        return combined(*(crc32(np.ascontiguousarray(array).data) for array in arrays))

    @staticmethod
    def merge(first: int, second: int, mode: int) -> int:
        return combined(first, second)


def combined(*checksums: int) -> int:
    return crc32(np.array(checksums, "<u4").data)
