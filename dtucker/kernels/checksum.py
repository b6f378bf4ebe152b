"""A checksum of a tensor's values, by which a later run knows them again."""

from typing import Self
from zlib import crc32

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.kernels.block import Entries


class Checksum:
    """The CRC-32 of the CRC-32s of the blocks. It depends on the blocks, but not on the tasks.

    A block that is all gaps counts as zero, so that one that a store lacks need not be made.
    """

    def crop(self, box: Box) -> Self:
        return self

    def __call__(self, values: Array, *others: Array) -> int:
        """`others` are the weights, if there are any."""
        if np.isnan(values.flat[0]) and np.isnan(values).all():
            return 0
        return combined(*(crc32(np.ascontiguousarray(array).data) for array in (values, *others)))

    def on_entries(self, entries: Entries) -> int:
        return self(entries.unpack()) if len(entries.values) else 0

    @staticmethod
    def merge(first: int, second: int, mode: int) -> int:
        return combined(first, second)


def combined(*checksums: int) -> int:
    return crc32(np.array(checksums, "<u4").data)
