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
# A stencil's tile owns at most STENCIL_CELLS cells in STENCIL_PLANES planes, and sees the share
# STENCIL_MARGIN more planes on either side. A joint has JOINT rows on either side of its edge.
STENCIL_CELLS, STENCIL_PLANES, STENCIL_MARGIN, JOINT = 2**21, 32, 1 / 16, 16
# Whole chunks that cover a stencil's tile should have at most BLOCK_CELLS cells. That leaves a tile at least
# FEWEST_PLANES planes, and sides of SHORTEST_SIDE.
BLOCK_CELLS, FEWEST_PLANES, SHORTEST_SIDE = 2**25, 4, 64


@dataclass(frozen=True)
class Axis:
    """Tile k owns the rows from `k·stride`, and sees a little beyond them."""

    length: int
    stride: int
    margin: float = MARGIN

    @classmethod
    def of(cls, length: int, stride: int, margin: float = MARGIN) -> "Axis":
        """Return the axis with this stride, or with one tile if each tile would see all the rows anyway."""
        axis = cls(length, stride, margin)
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
        return min(self.stride + (self.fade or 2 * max(round(self.margin * self.stride), 1)), self.length)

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
            return _ramp((centres - edge) / max(self.fade, 1) + 0.5)

        return (beyond(tile * self.stride) - beyond((tile + 1) * self.stride)).astype(np.float32)


def _ramp(places: Array) -> Array:
    """Rise smoothly from zero at 0 to one at 1."""
    within = np.clip(places, 0, 1)
    return np.asarray(within**2 * (3 - 2 * within))


@dataclass(frozen=True)
class JoinedAxis:
    """Even tiles have `stride` rows, and meet without overlap. Each odd one is a short joint across an edge.

    A joint has all the weight at its edge, and fades out on both sides. So there is no seam, and yet a box
    that ends at an edge needs nothing of the long tile beyond it.
    """

    length: int
    stride: int

    @property
    def preferred_rows(self) -> int:
        return min(8 * self.stride, self.length)

    @property
    def _edges(self) -> int:
        return max(self.length - 2 * JOINT, 0) // self.stride

    def tiles(self, side: slice) -> range:
        first, last = (min(row // self.stride, self._edges) for row in (side.start, side.stop - 1))
        has_before = first > 0 and side.start < first * self.stride + JOINT
        has_after = last < self._edges and side.stop > (last + 1) * self.stride - JOINT
        return range(2 * first - has_before, 2 * last + has_after + 1)

    def rows(self, tile: int) -> slice:
        start, stop = tile // 2 * self.stride, (tile // 2 + 1) * self.stride
        if tile % 2:
            return slice(stop - JOINT, stop + JOINT)
        return slice(start, stop if tile // 2 < self._edges else self.length)

    def weights(self, tile: int) -> Array:
        rows = self.rows(tile)
        centres = np.arange(rows.start, rows.stop) + 0.5
        nearest = np.clip(np.rint(centres / self.stride), 1, self._edges) * self.stride
        own = _ramp(np.abs(centres - nearest) / JOINT) if self._edges else np.ones(len(centres))
        return (1 - own if tile % 2 else own).astype(np.float32)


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
    axes: tuple[Axis | JoinedAxis | CycleAxis, ...]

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
        rows = ([*map(axis.rows, axis.tiles(side))] for axis, side in zip(self.axes, box, strict=True))
        return tuple(slice(min(r.start for r in each), max(r.stop for r in each)) for each in rows)


def joined_tiling(shape: Sequence[int], strides: Sequence[int], plane: Sequence[int]) -> Tiling:
    """Return the tiles of a stencil."""
    return Tiling(
        tuple(
            JoinedAxis(length, stride) if mode in plane else Axis.of(length, stride, STENCIL_MARGIN)
            for mode, (length, stride) in enumerate(zip(shape, strides, strict=True))
        )
    )


def joined_strides(shape: Sequence[int], plane: Sequence[int], line: int | None) -> tuple[int, ...]:
    """Return strides for a stencil, which are powers of two so that they line up with the usual chunks.

    A chunk may be a whole plane, or a block of the plane through all the other modes. Either way, a task
    should be able to hold whole tiles.
    """
    strides = [2 ** (length - 1).bit_length() for length in shape]
    others, area = [m for m in range(len(shape)) if m not in plane], prod(shape[m] for m in plane)

    def cells(modes: Sequence[int]) -> int:
        return prod(min(strides[m], shape[m]) for m in modes)

    while cells(others) > max(min(BLOCK_CELLS // area, STENCIL_PLANES), FEWEST_PLANES):
        longer = (m for m in others if strides[m] > 1)
        strides[max(longer, key=lambda m: strides[m] / (16 if m == line else 1))] //= 2
    room = min(STENCIL_CELLS // cells(others), BLOCK_CELLS * area // prod(shape))
    while cells(plane) > room and strides[mode := max(plane, key=strides.__getitem__)] > SHORTEST_SIDE:
        strides[mode] //= 2
    return tuple(strides)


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
