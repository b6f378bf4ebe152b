"""A tensor that is an array in this process."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.execution.blocks import BLOCK_BYTES, HALO_BLOCK_BYTES, Region, block_shape, map_shape, slab_shape
from dtucker.execution.protocols import Target
from dtucker.execution.threads import in_threads, thread_count
from dtucker.kernels.block import Block
from dtucker.kernels.protocols import BlockMap, Each, Kernel, Result, deep_block, gathers

# Below this, handing a block to another thread costs more than it saves.
SMALLEST_BLOCK_BYTES = 2**20
BLOCKS_WANTED = 4
# Up to this size, joining what was gathered from blocks costs more than threads save.
GATHERED_CELLS = 2**23


@dataclass(frozen=True)
class ArrayTensor:
    """A tensor of one dense block in memory, which is cut into views. The class is a `LocalBackend`."""

    block: Block
    reads = 0.0
    each = staticmethod(in_threads)
    threads = staticmethod(thread_count)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.block.shape

    @cached_property
    def _region(self) -> Region:
        target = min(max(self.block.values.nbytes // BLOCKS_WANTED, SMALLEST_BLOCK_BYTES), BLOCK_BYTES)
        return Region.whole(self.shape, slab_shape(self.shape, self.block.dtype.itemsize, target))

    def reduce(self, kernel: Kernel[Result]) -> Result:
        if self._region.block == self.shape or (gathers(kernel) and self.block.size <= GATHERED_CELLS):
            return kernel(self.block)
        region = self._region
        if deep := deep_block(kernel, len(self.shape)):
            region = replace(region, block=block_shape(self.shape, deep, self.block.dtype.itemsize))
        parts = list(region.parts())
        results = in_threads(lambda part: kernel.crop(part.box)(self.block.crop(part.box)), parts)
        return region.join(results, kernel.merge)

    def peek(self, box: Box) -> Block:
        return self.block.crop(box)

    def map(self, function: BlockMap, dtype: np.dtype | None = None) -> Array:
        result = np.empty(self.shape, dtype or self.block.dtype)
        self._assign(
            function, result, (1,) * len(self.shape) if function.preferred_block else self._region.block
        )
        return result

    def write(self, function: BlockMap, target: Target) -> None:
        self._assign(function, target, target.unit)

    def _assign(self, function: BlockMap, target: Array | Target, unit: tuple[int, ...]) -> None:
        def assign(part: Region, each: Each = map) -> None:
            target[part.box] = function(self.block.crop(function.with_halo(part.box)), part.box, each)

        block = map_shape(
            self.shape, unit, self.block.dtype.itemsize, function.preferred_block, HALO_BLOCK_BYTES
        )
        parts = list(Region.whole(self.shape, block).parts())
        if function.preferred_block and len(parts) < 2 * thread_count():
            for part in parts:
                assign(part, in_threads)
        else:
            list(in_threads(assign, parts))
