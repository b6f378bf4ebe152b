"""Arrays held as uncompressed tiles: in this process, in scratch files, or in a checkpoint.

Uncompressed Zarr would do the same work in over twice the time. Eight iterations of Constraint on 256³ cells
of float32 took 3.3 s of CPU with these scratch files, and 7.3 s with Zarr 3.1.6 in their place.
"""

from collections.abc import Iterator, MutableMapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from pathlib import Path
from typing import Protocol, Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.execution.workspace.scratch_folders import Scratch

# A mapping from names to bytes, in a place that outlives the job. It is small to send to a worker.
CheckpointStore = MutableMapping[str, bytes]

# A task holds a tile of about a dozen arrays at once, or two lines of tiles.
TILE_BYTES = 2**22
LINE_BYTES = 2**25


def tile_shape(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    """Return the shape of even tiles, such that a line of them along any one mode is still small."""
    cuts, modes = [1] * len(shape), range(len(shape))
    while True:
        tile = [-(-length // count) for length, count in zip(shape, cuts, strict=True)]
        size = prod(tile) * itemsize
        lines = [n for n in modes if size // tile[n] * shape[n] > LINE_BYTES and prod(tile) > tile[n]]
        if not lines and size <= TILE_BYTES:
            return tuple(tile)
        mode = max((n for n in modes if n not in lines[:1]), key=tile.__getitem__)
        cuts[mode] += max(1, cuts[mode] // 4)


class TileStore(Protocol):
    """The place where the tiles of one array are kept. `get` returns a `window` of a tile of `shape`."""

    def get(self, key: str, shape: tuple[int, ...], dtype: np.dtype, window: Box) -> Array: ...

    def put(self, key: str, values: Array) -> None: ...


@dataclass
class MemoryTiles:
    tiles: dict[str, Array] = field(default_factory=dict)

    def get(self, key: str, shape: tuple[int, ...], dtype: np.dtype, window: Box) -> Array:
        return self.tiles[key][window]

    def put(self, key: str, values: Array) -> None:
        self.tiles[key] = values


@dataclass(frozen=True)
class ScratchTiles:
    """Tiles in the folder `name` of `scratch`, with one file for each."""

    scratch: Scratch
    name: str

    @classmethod
    def create(cls, scratch: Scratch, name: str, reuse: "TileStore | None" = None) -> Self:
        """Return a new store, which takes over the files of `reuse`. That one is then no longer valid."""
        store = cls(scratch, name)
        if isinstance(reuse, ScratchTiles):
            reuse.folder.rename(store.folder)
        else:
            store.folder.mkdir()
        return store

    @property
    def folder(self) -> Path:
        return self.scratch.folder / self.name

    def get(self, key: str, shape: tuple[int, ...], dtype: np.dtype, window: Box) -> Array:
        self.scratch.require_visible()
        if tuple(side.stop - side.start for side in window) == shape:
            return np.fromfile(self.folder / key, dtype, prod(shape)).reshape(shape)
        return np.array(np.memmap(self.folder / key, dtype, "r", shape=shape)[window])

    def put(self, key: str, values: Array) -> None:
        self.scratch.require_visible()
        path = self.folder / key
        # Writing over the old pages is several times faster than truncating or replacing the file.
        with path.open("r+b" if path.exists() else "wb") as file:
            file.write(values.data)


@dataclass(frozen=True)
class CheckpointTiles:
    """Tiles in a checkpoint. One that is lost or cut short reads as zeros, which a checksum then shows."""

    checkpoint_store: CheckpointStore
    name: str

    def get(self, key: str, shape: tuple[int, ...], dtype: np.dtype, window: Box) -> Array:
        stored = self.checkpoint_store.get(f"{self.name}/{key}", b"")
        whole = len(stored) == prod(shape) * dtype.itemsize
        return (np.frombuffer(stored, dtype).reshape(shape) if whole else np.zeros(shape, dtype))[window]

    def put(self, key: str, values: Array) -> None:
        self.checkpoint_store[f"{self.name}/{key}"] = values.tobytes()


@dataclass(frozen=True)
class TiledArray:
    """An array from which any box can be read, and to which whole tiles can be written.

    Its rows along `whole_mode`, if it has one, are not those of the data and are always taken together.
    """

    store: TileStore
    shape: tuple[int, ...]
    tile: tuple[int, ...]
    dtype: np.dtype
    whole_mode: int | None = None

    def aligned(self, box: Box) -> Box:
        """Return the box of this array that goes with a `box` of the data."""
        return tuple(slice(0, self.shape[n]) if n == self.whole_mode else side for n, side in enumerate(box))

    def __getitem__(self, box: Box) -> Array:
        pieces = list(self._pieces(box))
        if len(pieces) == 1:
            key, shape, window, _ = pieces[0]
            return self.store.get(key, shape, self.dtype, window)
        result = np.empty([side.stop - side.start for side in box], self.dtype)
        for key, shape, window, place in pieces:
            result[place] = self.store.get(key, shape, self.dtype, window)
        return result

    def __setitem__(self, box: Box, values: Array) -> None:
        for key, shape, _, place in self._pieces(box):
            assert values[place].shape == shape, "a write must cover whole tiles"
            self.store.put(key, np.ascontiguousarray(values[place], self.dtype))

    def _pieces(self, box: Box) -> Iterator[tuple[str, tuple[int, ...], Box, Box]]:
        """Yield the key and shape of each tile that `box` meets, and the overlap in the tile and the box."""
        for sides in product(*map(_overlaps, box, self.tile, self.shape)):
            index, shape, window, place = zip(*sides, strict=True)
            yield ".".join(index), shape, window, place


def _overlaps(side: slice, tile: int, length: int) -> Iterator[tuple[str, int, slice, slice]]:
    for first in range(side.start // tile * tile, side.stop, tile):
        start, stop = max(first, side.start), min(first + tile, side.stop)
        within_tile, within_box = (slice(start - at, stop - at) for at in (first, side.start))
        yield str(first // tile), min(tile, length - first), within_tile, within_box
