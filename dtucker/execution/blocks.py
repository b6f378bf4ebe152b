"""Cutting a tensor into blocks, and grouping blocks into tasks, by repeated halving."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Self, TypeVar

from dtucker.algebra.tucker import Box

# A block is large enough to hide the cost of a call, and small enough to stay in the last-level cache.
BLOCK_BYTES = 8 * 2**20
# Neighbouring blocks of a map with a halo repeat some work, and larger blocks repeat less of it.
HALO_BLOCK_BYTES = 128 * 2**20

T = TypeVar("T")


def block_shape(
    shape: Sequence[int], chunks: Sequence[int], itemsize: int, target: int = BLOCK_BYTES
) -> tuple[int, ...]:
    """Return a shape of whole chunks that has at most `target` bytes, or one chunk if that is larger."""
    block = [min(chunk, length) for chunk, length in zip(chunks, shape, strict=True)]
    # Long rows suit the kernel; after that, even sides need the fewest factor rows.
    while open_modes := [mode for mode in reversed(range(len(shape))) if block[mode] < shape[mode]]:
        mode = min(open_modes, key=lambda m: block[m] / (4 if m == len(shape) - 1 else 1))
        longer = min(2 * block[mode], shape[mode])
        if prod(block) // block[mode] * longer * itemsize > target:
            break
        block[mode] = longer
    return tuple(block)


def slab_shape(shape: tuple[int, ...], itemsize: int, target: int) -> tuple[int, ...]:
    """Return the shape of even, contiguous parts of a C-ordered array, of about `target` bytes each."""
    block, size = list(shape), prod(shape) * itemsize
    for mode, length in enumerate(shape):
        block[mode] = -(-length // min(max(size // target, 1), length))
        size = size // length * block[mode]
        if block[mode] > 1:
            break
    return tuple(block)


def map_shape(
    shape: Sequence[int], unit: Sequence[int], itemsize: int, preferred: Sequence[int] | None, room: float
) -> tuple[int, ...]:
    """Return a block of whole units for a map, which covers `preferred` as far as `room` bytes allow."""
    counts = [-(-min(side, n) // u) for side, u, n in zip(preferred or unit, unit, shape, strict=True)]
    while max(counts) > 1 and prod(counts) * prod(unit) * itemsize > room:
        mode = max(range(len(counts)), key=lambda m: counts[m] * unit[m] * (counts[m] > 1))
        # Tiles have sides that are powers of two, as the usual chunks do.
        counts[mode] = 2 ** ((counts[mode] - 1).bit_length() - 1)
    return block_shape(shape, [count * u for count, u in zip(counts, unit, strict=True)], itemsize)


@dataclass(frozen=True)
class Region:
    """A box of whole blocks, of which the last in each mode may be short."""

    start: tuple[int, ...]
    stop: tuple[int, ...]
    block: tuple[int, ...]

    @classmethod
    def whole(cls, shape: Sequence[int], block: Sequence[int]) -> Self:
        return cls((0,) * len(shape), tuple(shape), tuple(block))

    @classmethod
    def of(cls, box: Box) -> Self:
        """Return `box` as a region of a single block."""
        start, stop = tuple(side.start for side in box), tuple(side.stop for side in box)
        return cls(start, stop, tuple(b - a for a, b in zip(start, stop, strict=True)))

    @property
    def box(self) -> Box:
        return tuple(map(slice, self.start, self.stop))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(b - a for a, b in zip(self.start, self.stop, strict=True))

    @property
    def cells(self) -> int:
        return prod(self.shape)

    @property
    def blocks(self) -> tuple[int, ...]:
        """The number of blocks along each mode."""
        return tuple(-((a - b) // n) for a, b, n in zip(self.start, self.stop, self.block, strict=True))

    def inside(self, outer: "Region") -> Box:
        """Return this box in the coordinates of a region that contains it."""
        return tuple(slice(a - o, b - o) for a, b, o in zip(self.start, self.stop, outer.start, strict=True))

    def halve(self) -> tuple[int, "Region", "Region"]:
        """Cut the longest side that has more than one block."""
        blocks = self.blocks
        mode = max(range(len(blocks)), key=lambda m: (blocks[m] > 1) * (self.stop[m] - self.start[m]))
        middle = self.start[mode] + (blocks[mode] + 1) // 2 * self.block[mode]
        first = Region(self.start, (*self.stop[:mode], middle, *self.stop[mode + 1 :]), self.block)
        second = Region((*self.start[:mode], middle, *self.start[mode + 1 :]), self.stop, self.block)
        return mode, first, second

    def fold(self, leaf: Callable[["Region"], T], join: Callable[[T, T, int], T], most: int = 1) -> T:
        """Halve down to regions of at most `most` blocks, apply `leaf` to each, and `join` the results.

        The order of joins does not depend on `most`, so neither does the rounding.
        """
        if prod(self.blocks) <= most:
            return leaf(self)
        mode, first, second = self.halve()
        return join(first.fold(leaf, join, most), second.fold(leaf, join, most), mode)

    def join(self, results: Iterable[T], join: Callable[[T, T, int], T], most: int = 1) -> T:
        """Join the `results` of `parts(most)` as `fold` would, taking each only when it is needed."""
        each = iter(results)
        return self.fold(lambda _: next(each), join, most)

    def parts(self, most: int = 1) -> Iterator["Region"]:
        """Yield the regions that `fold` would give to `leaf`, in order."""
        if prod(self.blocks) <= most:
            yield self
        else:
            for half in self.halve()[1:]:
                yield from half.parts(most)
