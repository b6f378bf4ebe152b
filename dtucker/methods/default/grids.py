"""Random sub-grids that depend only on the shape and the seed. Smaller ones lie inside larger ones."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.kernels.scan import Grid

ARM_CELLS = 2**23
ARM_WIDEST, ARM_NARROWEST = 4096, 64


def sides(lengths: Sequence[int], cells: float) -> list[int]:
    """The most even sides, none above its length, of a box of at most about `cells` cells."""
    result = list(lengths)
    for done, mode in enumerate(sorted(range(len(lengths)), key=lambda mode: lengths[mode])):
        result[mode] = max(1, min(lengths[mode], round(cells ** (1 / (len(lengths) - done)))))
        cells /= result[mode]
    return result


def centre_sides(lengths: Sequence[int], cells: float) -> list[int]:
    """The sides of a sub-grid that thins every long mode, unless that would save less than a third."""
    return list(lengths) if prod(lengths) <= 1.5 * cells else sides(lengths, cells)


def arm_sides(lengths: Sequence[int], centre: Sequence[int]) -> dict[int, list[int]]:
    arms = {}
    for mode, length in enumerate(lengths):
        if centre[mode] < length:
            width = min(max(ARM_CELLS // length, ARM_NARROWEST), ARM_WIDEST)
            across = sides([*centre[:mode], *centre[mode + 1 :]], width)
            arms[mode] = [*across[:mode], length, *across[mode:]]
    return arms


@dataclass(frozen=True)
class Grids:
    """`orders` lists, for each mode, the rows that a sub-grid may have in the order that it takes them."""

    shape: tuple[int, ...]
    orders: tuple[Array, ...]

    @classmethod
    def draw(cls, shape: Sequence[int], rng: np.random.Generator) -> Self:
        return cls(tuple(shape), tuple(rng.permutation(length) for length in shape))

    def occupied(self, counts: Sequence[Array]) -> "Grids":
        """Without the slices that have no observed entry."""
        return Grids(self.shape, tuple(o[c[o] > 0] for o, c in zip(self.orders, counts, strict=True)))

    def centre(self, cells: float) -> Grid:
        return self._first(centre_sides(list(map(len, self.orders)), cells))

    def arms(self, centre: Grid) -> dict[int, Grid]:
        """For each mode that `centre` thins, a sub-grid that is whole in it and inside `centre` elsewhere."""
        arms = arm_sides(list(map(len, self.orders)), list(map(len, centre)))
        return {mode: self._first(counts) for mode, counts in arms.items()}

    def _first(self, counts: Sequence[int]) -> Grid:
        return tuple(np.sort(order[:n]) for order, n in zip(self.orders, counts, strict=True))


def size(grid: Grid) -> int:
    return prod(len(rows) for rows in grid)


def within(inner: Grid, outer: Grid) -> Grid:
    """The positions in `outer` of those rows of `inner` that it has."""
    return tuple(np.flatnonzero(np.isin(b, a)) for a, b in zip(inner, outer, strict=True))
