"""Arrays held as uncompressed tiles, in this process or in a folder that every worker sees."""

import shutil
import weakref
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import product
from math import prod
from pathlib import Path
from typing import Any, Protocol
from uuid import uuid4

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.execution.data import require_visible

# A task holds a tile of about a dozen arrays at once, or two lines of tiles.
TILE_BYTES = 2**22
LINE_BYTES = 2**25


def tile_shape(shape: Sequence[int], itemsize: int) -> tuple[int, ...]:
    """Even tiles, such that a line of them that is whole in any one mode is still small."""
    cuts, modes = [1] * len(shape), range(len(shape))
    while True:
        tile = [-(-length // count) for length, count in zip(shape, cuts, strict=True)]
        size = prod(tile) * itemsize
        lines = [n for n in modes if size // tile[n] * shape[n] > LINE_BYTES and prod(tile) > tile[n]]
        if not lines and size <= TILE_BYTES:
            return tuple(tile)
        mode = max((n for n in modes if n not in lines[:1]), key=tile.__getitem__)
        cuts[mode] += max(1, cuts[mode] // 4)


class Shelf(Protocol):
    def get(self, key: str, shape: tuple[int, ...], dtype: np.dtype, window: Box) -> Array: ...

    def put(self, key: str, values: Array) -> None: ...

    def drop(self, prefix: str) -> None: ...


@dataclass
class InMemory:
    tiles: dict[str, Array] = field(default_factory=dict)

    def get(self, key: str, shape: tuple[int, ...], dtype: np.dtype, window: Box) -> Array:
        return self.tiles[key][window]

    def put(self, key: str, values: Array) -> None:
        self.tiles[key] = values

    def drop(self, prefix: str) -> None:
        self.tiles = {key: tile for key, tile in self.tiles.items() if not key.startswith(prefix)}


class OnDisk:
    """One file a tile. The object that made the folder removes it, at the latest when it is dropped."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def inside(cls, parent: Path) -> "OnDisk":
        shelf = cls(parent / f"dtucker-{uuid4().hex}")
        shelf.folder.mkdir()
        weakref.finalize(shelf, remove_folder, shelf.folder)
        return shelf

    def __deepcopy__(self, memo: Any) -> "OnDisk":
        # A copy would not keep the folder alive.
        return self

    def get(self, key: str, shape: tuple[int, ...], dtype: np.dtype, window: Box) -> Array:
        require_visible(self.folder)
        if tuple(side.stop - side.start for side in window) == shape:
            return np.fromfile(self.folder / key, dtype, prod(shape)).reshape(shape)
        return np.array(np.memmap(self.folder / key, dtype, "r", shape=shape)[window])

    def put(self, key: str, values: Array) -> None:
        path = self.folder / key
        # Writing over the old pages is several times faster than truncating or replacing the file.
        with path.open("r+b" if path.exists() else "wb") as file:
            file.write(values.data)

    def drop(self, prefix: str) -> None:
        for path in self.folder.glob(f"{prefix}*"):
            path.unlink()


def remove_folder(folder: Path) -> None:
    if folder.exists():
        # Under its new name, a task that is still running can add nothing to it.
        shutil.rmtree(folder.rename(folder.with_suffix(".old")), ignore_errors=True)


@dataclass(frozen=True)
class Tiled:
    """An array from which any box can be read, and to which whole tiles can be written."""

    shelf: Shelf
    name: str
    shape: tuple[int, ...]
    tile: tuple[int, ...]
    dtype: np.dtype

    def __getitem__(self, box: Box) -> Array:
        pieces = list(self._pieces(box))
        if len(pieces) == 1:
            key, shape, window, _ = pieces[0]
            return self.shelf.get(key, shape, self.dtype, window)
        result = np.empty([side.stop - side.start for side in box], self.dtype)
        for key, shape, window, place in pieces:
            result[place] = self.shelf.get(key, shape, self.dtype, window)
        return result

    def __setitem__(self, box: Box, values: Array) -> None:
        for key, shape, _, place in self._pieces(box):
            assert values[place].shape == shape, "a write must cover whole tiles"
            self.shelf.put(key, np.ascontiguousarray(values[place], self.dtype))

    def drop(self) -> None:
        self.shelf.drop(f"{self.name}.")

    def _pieces(self, box: Box) -> Iterator[tuple[str, tuple[int, ...], Box, Box]]:
        """For each tile that `box` meets: its key, its shape, and the overlap within it and within `box`."""
        for sides in product(*map(_overlaps, box, self.tile, self.shape)):
            index, shape, window, place = zip(*sides, strict=True)
            yield ".".join([self.name, *index]), shape, window, place


def _overlaps(side: slice, tile: int, length: int) -> Iterator[tuple[str, int, slice, slice]]:
    for first in range(side.start // tile * tile, side.stop, tile):
        start, stop = max(first, side.start), min(first + tile, side.stop)
        within_tile, within_box = (slice(start - at, stop - at) for at in (first, side.start))
        yield str(first // tile), min(tile, length - first), within_tile, within_box
