"""Overlapping tiles that depend only on the shape, so that a local result does not depend on chunks."""

from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box

TILE_CELLS = 2**20
# A transform costs a tile's side in flops for each cell, and overlap costs more the shorter the side is.
LONGEST_WHOLE, LONGEST_STRIDE = 320, 136
# Long tiles fade into each other. For short ones a fade would cost a whole tile more, so they meet at a plain
# edge, beyond which each sees this share of its stride.
FADED_STRIDE, FADE, MARGIN = 48, 24, 1 / 6


@dataclass(frozen=True)
class Axis:
    """Tile k owns the rows from `k·stride`, and sees a little beyond them."""

    length: int
    stride: int

    @classmethod
    def of(cls, length: int, stride: int) -> "Axis":
        """Return the axis with this stride, or with one tile if each tile would see all the rows anyway."""
        axis = cls(length, stride)
        return cls(length, length) if axis.size == length else axis

    @property
    def preferred_rows(self) -> int:
        """The rows of a box whose halo costs little."""
        return min(self.stride * (8 if self.fade else 1), self.length)

    @property
    def fade(self) -> int:
        return FADE if FADED_STRIDE <= self.stride < self.length else 0

    @property
    def size(self) -> int:
        return min(self.stride + (self.fade or 2 * max(round(MARGIN * self.stride), 1)), self.length)

    def tiles(self, side: slice) -> range:
        """Return the tiles that have any weight in `side`."""
        first = max(side.start - self.fade // 2, 0) // self.stride
        return range(first, (min(side.stop + self.fade // 2, self.length) - 1) // self.stride + 1)

    def rows(self, tile: int) -> slice:
        start = min(max(tile * self.stride - (self.size - self.stride) // 2, 0), self.length - self.size)
        return slice(start, start + self.size)

    def weights(self, tile: int) -> Array:
        """Return the tile's share in each of its rows. The shares of all tiles sum to one."""
        rows = self.rows(tile)
        centres = np.arange(rows.start, rows.stop) + 0.5

        def beyond(edge: int) -> Array:
            if not 0 < edge < self.length:
                return np.full(len(centres), float(edge == 0))
            ramp = np.clip((centres - edge) / max(self.fade, 1) + 0.5, 0, 1)
            return np.asarray(ramp**2 * (3 - 2 * ramp))

        return (beyond(tile * self.stride) - beyond((tile + 1) * self.stride)).astype(np.float32)


@dataclass(frozen=True)
class CycleAxis:
    """An axis of time whose tiles hold whole `cycles`. Cycle c has the rows from `edges[c]` on."""

    cycles: Axis
    edges: tuple[int, ...]

    @property
    def length(self) -> int:
        return self.edges[-1]

    @property
    def preferred_rows(self) -> int:
        return self.edges[min(self.cycles.preferred_rows, 2 * self.cycles.stride)]

    def tiles(self, side: slice) -> range:
        return self.cycles.tiles(
            slice(bisect_right(self.edges, side.start) - 1, bisect_right(self.edges, side.stop - 1))
        )

    def rows(self, tile: int) -> slice:
        cycles = self.cycles.rows(tile)
        return slice(self.edges[cycles.start], self.edges[cycles.stop])

    def weights(self, tile: int) -> Array:
        return np.repeat(self.cycles.weights(tile), np.diff(self.edges)[self.cycles.rows(tile)])


@dataclass(frozen=True)
class Tile:
    box: Box
    weights: tuple[Array, ...]


@dataclass(frozen=True)
class Tiling:
    axes: tuple[Axis | CycleAxis, ...]

    @property
    def counts(self) -> tuple[int, ...]:
        """The number of tiles along each mode."""
        return tuple(len(axis.tiles(slice(0, axis.length))) for axis in self.axes)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the first tile. Only tiles of cycles differ, where a cycle lacks steps."""
        return tuple(axis.rows(0).stop for axis in self.axes)

    @property
    def preferred_block(self) -> tuple[int, ...]:
        return tuple(axis.preferred_rows for axis in self.axes)

    def tile(self, index: Sequence[int]) -> Tile:
        pairs = list(zip(self.axes, index, strict=True))
        return Tile(tuple(axis.rows(k) for axis, k in pairs), tuple(axis.weights(k) for axis, k in pairs))

    def tiles(self, box: Box) -> Iterator[Tile]:
        return map(self.tile, product(*(axis.tiles(side) for axis, side in zip(self.axes, box, strict=True))))

    def with_halo(self, box: Box) -> Box:
        return tuple(
            slice(axis.rows(axis.tiles(side)[0]).start, axis.rows(axis.tiles(side)[-1]).stop)
            for axis, side in zip(self.axes, box, strict=True)
        )


def plan_strides(
    shape: Sequence[int], correlations: Sequence[float], longest_whole: Mapping[int, int]
) -> tuple[int, ...]:
    """Return the strides of tiles that are longest along the two modes whose neighbours are most alike.

    The modes of `longest_whole` are not cut unless they are longer than it says.
    """
    longest = LONGEST_WHOLE if prod(shape) <= TILE_CELLS else LONGEST_STRIDE + FADE
    whole = [mode for mode, most in longest_whole.items() if shape[mode] <= most]
    axes = [
        Axis(n, n if n <= longest or m in whole else even_stride(n, LONGEST_STRIDE))
        for m, n in enumerate(shape)
    ]
    spared = np.argsort(correlations)[-2:]
    while prod(axis.size for axis in axes) > TILE_CELLS and max(axis.stride for axis in axes) > 1:
        mode = max(range(len(axes)), key=lambda m: axes[m].stride / 16 ** ((m in spared) + 2 * (m in whole)))
        # Powers of two line up with the usual chunks.
        axes[mode] = Axis(shape[mode], 2 ** (max(axes[mode].stride - 1, 1).bit_length() - 1))
    return tuple(axis.stride for axis in axes)


def even_stride(length: int, longest: int) -> int:
    """Return the stride of the fewest even tiles that are no longer than `longest`."""
    return -(length // (-length // longest))
