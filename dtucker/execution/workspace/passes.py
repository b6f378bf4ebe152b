"""Opening a workspace and making passes over its arrays, which are in memory or in scratch files."""

import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from math import prod
from typing import Any, cast
from uuid import uuid4
from zlib import crc32

import numpy as np

from dtucker.algebra.parts import Readable
from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box, whole_box
from dtucker.execution.blocks import Region
from dtucker.execution.protocols import DataTensor, Target
from dtucker.execution.reduction import Reduction, Runner
from dtucker.execution.threads import OnThreads
from dtucker.execution.workspace.scratch_folders import Scratch, check_scratch
from dtucker.execution.workspace.tile_stores import (
    CheckpointStore,
    CheckpointTiles,
    MemoryTiles,
    ScratchTiles,
    TiledArray,
    TileStore,
    tile_shape,
)
from dtucker.kernels.block import Block
from dtucker.kernels.checksum import Checksum, combined
from dtucker.kernels.protocols import (
    DATA,
    ArrayName,
    Each,
    Kernel,
    Result,
    SameInEveryBox,
    StateKernel,
    Wrapper,
    name_of,
)
from dtucker.options.fit import Folder

# The most cells of an array on the driver, with chunked input. Each worker also holds a few sums this large.
DRIVER_CELLS = 2**22


def _ignore(done: float) -> None:
    pass


@dataclass(frozen=True)
class TiledWorkspace:
    """A `Workspace` of tiled arrays. They are in this process if there is no `scratch`."""

    shape: tuple[int, ...]
    dtype: np.dtype
    runner: Runner
    scratch: Scratch | None = None
    checkpoint_store: CheckpointStore | None = None
    progress: Callable[[float], None] = _ignore
    stores: dict[str, TileStore] = field(default_factory=dict)

    @cached_property
    def tile(self) -> tuple[int, ...]:
        return tile_shape(self.shape, self.dtype.itemsize)

    @property
    def room(self) -> int:
        return DRIVER_CELLS if self.scratch else sys.maxsize

    @property
    def durable(self) -> bool:
        return self.checkpoint_store is not None

    def reduce(self, kernel: Kernel[Result]) -> Result:
        reading: StateKernel[Result] = _ReadOnly(kernel)
        return self.sweep(reading, [DATA])

    def sweep(
        self,
        kernel: StateKernel[Result],
        reads: Sequence[ArrayName],
        writes: Sequence[ArrayName] = (),
        whole: int | None = None,
    ) -> Result:
        if self.scratch is None and self.tile == self.shape:
            return self._sweep_one_tile(kernel, reads, writes)
        inputs, outputs = list(map(self.existing, reads)), list(map(self.fresh, writes))
        return self.run(kernel, inputs, outputs, self.progress, whole)

    def save(self, keys: Sequence[ArrayName], name: str) -> int:
        # No progress is reported, since the caller may already have been told to stop.
        return self.run(_Copy(), list(map(self.existing, keys)), self._saved(keys, name), _ignore)

    def load(self, keys: Sequence[ArrayName], name: str) -> int:
        return self.run(_Copy(), self._saved(keys, name), list(map(self.fresh, keys)), self.progress)

    def keep(self, key: ArrayName) -> Readable:
        array = self.existing(key)
        if self.scratch is None or prod(array.shape) <= self.room:
            return array[whole_box(array.shape)]
        return replace(
            array, store=ScratchTiles.create(Scratch(self.scratch.folder.parent), "part", array.store)
        )

    def run(
        self,
        kernel: StateKernel[Result],
        inputs: Sequence[TiledArray],
        outputs: Sequence[TiledArray],
        progress: Callable[[float], None],
        whole: int | None = None,
    ) -> Result:
        block = [self.shape[mode] if mode == whole else side for mode, side in enumerate(self.tile)]
        work, region = partial(_sweep, inputs=inputs, outputs=outputs), Region.whole(self.shape, block)
        return self.runner.run(Reduction(name_of(kernel), region, kernel, work, kernel.merge, progress))

    def existing(self, key: ArrayName) -> TiledArray:
        return self._on(self.stores[key.name], key)

    def fresh(self, key: ArrayName) -> TiledArray:
        """Return the array `key`, ready to be written anew.

        Its files get a new address, so a worker that was given up for dead cannot write into them.
        """
        old, name = self.stores.get(key.name), f"{key.name}-{uuid4().hex}"
        self.stores[key.name] = (
            ScratchTiles.create(self.scratch, name, old) if self.scratch else old or MemoryTiles()
        )
        return self.existing(key)

    def _sweep_one_tile(
        self, kernel: StateKernel[Result], reads: Sequence[ArrayName], writes: Sequence[ArrayName]
    ) -> Result:
        """Apply the kernel directly, since planning tasks would take a third of a small array's time."""
        tile = ".".join("0" * len(self.shape))
        result, made = kernel([cast(MemoryTiles, self.stores[key.name]).tiles[tile] for key in reads])
        for key, values in zip(writes, made, strict=False):
            self.stores[key.name] = MemoryTiles({tile: np.ascontiguousarray(values, self.dtype)})
        return result

    def _saved(self, keys: Sequence[ArrayName], name: str) -> list[TiledArray]:
        assert self.checkpoint_store is not None
        return [
            self._on(CheckpointTiles(self.checkpoint_store, f"{name}/{k}"), key) for k, key in enumerate(keys)
        ]

    def _on(self, store: TileStore, key: ArrayName) -> TiledArray:
        shape, tile = (
            tuple(key.length if mode == key.mode else side for mode, side in enumerate(sides))
            for sides in (self.shape, self.tile)
        )
        return TiledArray(store, shape, tile, self.dtype, key.mode)


@contextmanager
def open_workspace(
    tensor: DataTensor,
    dtype: np.dtype,
    chunks: tuple[int, ...] | None,
    runner: Runner,
    scratch: Folder | None,
    copies: int,
    *,
    progress: Callable[[float], None] = _ignore,
    checkpoint_store: CheckpointStore | None = None,
) -> Iterator[TiledWorkspace]:
    """Read `tensor` once into a workspace for `copies` more arrays. `chunks` is None if it is in memory."""
    shape = tensor.shape
    if chunks is None:
        space = TiledWorkspace(shape, dtype, OnThreads(), checkpoint_store=checkpoint_store)
        tensor.write(_Identity(), Target(space.fresh(DATA), space.tile, None))
        yield space
        return
    # A killed job may be resumed on another host, which can learn of its files only from the checkpoint.
    abandoned = (
        None if checkpoint_store is None else checkpoint_store.get("scratch", b"").decode(errors="replace")
    )
    files = Scratch(check_scratch(scratch, scratch_bytes(shape, dtype, copies), abandoned))
    with ExitStack() as stack:
        stack.callback(files.remove)
        if token := getattr(checkpoint_store, "token", None):
            stack.enter_context(runner.sharing(token))
        if checkpoint_store is not None:
            checkpoint_store["scratch"] = files.folder.name.encode()
        space = TiledWorkspace(shape, dtype, runner, files, checkpoint_store, progress)
        # Chunks and tiles may be cut so differently that no box smaller than the tensor is whole in both. A
        # decoded chunk can be read in part, so the chunks are stored first and then cut into tiles.
        store = ScratchTiles.create(files, "decoded")
        decoded = TiledArray(store, shape, chunks, dtype)
        tensor.write(_Identity(), Target(decoded, chunks, None))
        space.run(_Copy(), [decoded], [space.fresh(DATA)], progress)
        shutil.rmtree(store.folder)
        yield space


def scratch_bytes(shape: Sequence[int], dtype: np.dtype, copies: int) -> int:
    return (1 + copies) * prod(shape) * dtype.itemsize


def _sweep(
    kernel: StateKernel[Result], part: Region, inputs: Sequence[TiledArray], outputs: Sequence[TiledArray]
) -> Result:
    def leaf(block: Region) -> Result:
        result, made = kernel.crop(block.inside(part))([array[array.aligned(block.box)] for array in inputs])
        # A caller that names no output wants only the result.
        for array, values in zip(outputs, made, strict=False):
            array[array.aligned(block.box)] = values
        return result

    total: Result = part.fold(leaf, kernel.merge)
    return total


@dataclass(frozen=True)
class _ReadOnly(Wrapper):
    """A plain kernel, made into a workspace's kernel that reads a single array and writes none."""

    def __call__(self, blocks: Sequence[Array]) -> tuple[Any, Sequence[Array]]:
        return self.kernel(Block(blocks[0])), ()


class _Identity:
    """The map that changes nothing."""

    preferred_block = None

    def with_halo(self, box: Box) -> Box:
        return box

    def __call__(self, block: Block, box: Box, each: Each = map) -> Array:
        return block.values


class _Copy(SameInEveryBox):
    """The kernel that copies arrays and returns their checksum, which depends on tiles but not on tasks."""

    def __call__(self, blocks: Sequence[Array]) -> tuple[int, Sequence[Array]]:
        return combined(*(crc32(np.ascontiguousarray(block).data) for block in blocks)), blocks

    merge = staticmethod(Checksum.merge)
