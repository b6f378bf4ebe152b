"""The workspace of a method with tensor-sized state: in memory for an array, in scratch files for chunks."""

import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from math import prod
from pathlib import Path
from typing import Generic, Self

import dask.config
import numpy as np
from dask.utils import format_bytes

from dtucker.algebra.parts import Readable
from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.errors import InputError
from dtucker.execution.data import Data, Target
from dtucker.execution.runners import Job, OnThreads, Runner
from dtucker.execution.tiles import InMemory, OnDisk, Shelf, Tiled, remove_folder, tile_shape
from dtucker.execution.tree import Region
from dtucker.kernels.seam import Each, Kernel, Result
from dtucker.kernels.workspace import DATA, Slot, StateKernel, Writer
from dtucker.method_options import Folder

# With chunked input. Partial sums of this size also wait on the workers, a few to each.
DRIVER_CELLS = 2**22


@dataclass(frozen=True)
class TiledWorkspace:
    shape: tuple[int, ...]
    dtype: np.dtype
    tile: tuple[int, ...]
    shelf: Shelf
    runner: Runner
    room: int

    def reduce(self, kernel: Kernel[Result]) -> Result:
        reading: StateKernel[Result] = _Reading[Result](kernel)
        return self.sweep(reading, [DATA])

    def sweep(
        self,
        kernel: StateKernel[Result],
        reads: Sequence[Slot],
        writes: Sequence[Slot] = (),
        whole: int | None = None,
    ) -> Result:
        inputs, outputs = ([(self.array(slot), slot.mode) for slot in slots] for slots in (reads, writes))
        return self.run(kernel, inputs, outputs, whole)

    def run(
        self,
        kernel: StateKernel[Result],
        inputs: Sequence["_Aligned"],
        outputs: Sequence["_Aligned"],
        whole: int | None = None,
    ) -> Result:
        block = [self.shape[mode] if mode == whole else side for mode, side in enumerate(self.tile)]

        def task(part: Region) -> Callable[[], Result]:
            return partial(_sweep, kernel.crop(part.box), part, inputs, outputs)

        name, region = type(kernel).__name__.strip("_").lower(), Region.whole(self.shape, block)
        return self.runner.run(Job(name, region, task, kernel.merge, lambda done: None))

    def array(self, slot: Slot) -> Tiled:
        shape, tile = (
            tuple(slot.length if mode == slot.mode else side for mode, side in enumerate(sides))
            for sides in (self.shape, self.tile)
        )
        return Tiled(self.shelf, slot.name, shape, tile, self.dtype)

    def keep(self, slot: Slot) -> Readable:
        array = self.array(slot)
        if prod(array.shape) <= self.room or not isinstance(self.shelf, OnDisk):
            return array[tuple(slice(0, length) for length in array.shape)]
        shelf = OnDisk.inside(self.shelf.folder.parent)
        for path in self.shelf.folder.glob(f"{slot.name}.*"):
            path.rename(shelf.folder / path.name)
        return replace(array, shelf=shelf)


@contextmanager
def open_workspace(
    tensor: Data,
    dtype: np.dtype,
    chunks: tuple[int, ...] | None,
    runner: Runner,
    scratch: Folder | None,
    copies: int,
) -> Iterator[TiledWorkspace]:
    """Read `tensor` once into a workspace for `copies` more arrays. It has no `chunks` if it is in memory."""
    shape, tile = tensor.shape, tile_shape(tensor.shape, dtype.itemsize)
    if chunks is None:
        space = TiledWorkspace(shape, dtype, tile, InMemory(), OnThreads(), sys.maxsize)
        tensor.write(_Same(), Target(space.array(DATA), tile, None))
        yield space
        return
    shelf = OnDisk.inside(check_scratch(scratch, (1 + copies) * prod(shape) * dtype.itemsize))
    try:
        space = TiledWorkspace(shape, dtype, tile, shelf, runner, DRIVER_CELLS)
        # Chunks and tiles may cross so that only the whole tensor is made of both. Decoded chunks can be
        # read in part, so they are stored first and then cut again.
        decoded = Tiled(shelf, "decoded", shape, chunks, dtype)
        tensor.write(_Same(), Target(decoded, chunks, shelf.folder))
        space.run(_Copy(), [(decoded, None)], [(space.array(DATA), None)])
        decoded.drop()
        yield space
    finally:
        remove_folder(shelf.folder)


def check_scratch(given: Folder | None, needed: int) -> Path:
    """The folder for scratch files, if `needed` bytes can be written there."""
    folder = Path(given or dask.config.get("temporary-directory", None) or tempfile.gettempdir())
    folder = folder.expanduser().resolve()
    remedy = "Give another folder, which every worker sees, as scratch (--scratch)."
    if not (folder.is_dir() and os.access(folder, os.W_OK | os.X_OK)):
        raise InputError(f"scratch is {folder}, which is not a folder that you may write to. {remedy}")
    if (free := shutil.disk_usage(folder).free) < needed:
        raise InputError(
            f"This method needs up to {format_bytes(needed)} of scratch space, "
            f"but {folder} has {format_bytes(free)} free. {remedy}"
        )
    return folder


# An array, and the mode in which it is taken whole.
_Aligned = tuple[Tiled, int | None]


def _sweep(
    kernel: StateKernel[Result], part: Region, inputs: Sequence[_Aligned], outputs: Sequence[_Aligned]
) -> Result:
    def leaf(block: Region) -> Result:
        def box(array: Tiled, whole: int | None) -> Box:
            return tuple(slice(0, array.shape[n]) if n == whole else s for n, s in enumerate(block.box))

        result, made = kernel.crop(block.inside(part))([array[box(array, whole)] for array, whole in inputs])
        # A caller that names no output wants only the result.
        for (array, whole), values in zip(outputs, made, strict=False):
            array[box(array, whole)] = values
        return result

    total: Result = part.fold(leaf, kernel.merge)
    return total


@dataclass(frozen=True)
class _Reading(Generic[Result]):
    kernel: Kernel[Result]

    def crop(self, box: Box) -> Self:
        return replace(self, kernel=self.kernel.crop(box))

    def __call__(self, blocks: Sequence[Array]) -> tuple[Result, Sequence[Array]]:
        return self.kernel(blocks[0]), ()

    @property
    def merge(self) -> Callable[[Result, Result, int], Result]:
        return self.kernel.merge


class _Same:
    grain = None

    def reach(self, box: Box) -> Box:
        return box

    def __call__(self, values: Array, box: Box, each: Each = map) -> Array:
        return values


class _Copy(Writer):
    def __call__(self, blocks: Sequence[Array]) -> tuple[None, Sequence[Array]]:
        return None, blocks
