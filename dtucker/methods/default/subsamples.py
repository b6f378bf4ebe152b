"""The first read of the data, and the ever larger subsamples on which the rank is searched for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum
from functools import cached_property, reduce
from math import prod
from typing import Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box, even_sides
from dtucker.errors import check_finite, check_observed
from dtucker.kernels.block import Block, Entries, Grid, layout_for, lexical_order
from dtucker.kernels.scan import ListEntries, Scan, ScanResult, moments
from dtucker.methods.default.low_rank.residual_tests import is_correlated
from dtucker.methods.default.reserved_tiles import (
    ReservedTile,
    draw_boxes,
    reserve,
    rows_of,
    well_observed,
    without_held_out,
)
from dtucker.methods.default.training_data import FitProblem, TrainingData, reweighted
from dtucker.report import Phase
from dtucker.terms.land_and_domain import LARGEST_DOMAIN
from dtucker.terms.transform import Transform

# The small subsample has about this many entries, and a medium one with fewer is passed over.
FEWEST_ENTRIES = 40_000
MEDIUM_CELLS, LARGE_CELLS = 2**22, 2**25
# An arm has about ARM_CELLS cells, within these limits on the cells of each of its slices.
ARM_CELLS, ARM_NARROWEST, ARM_WIDEST = 2**23, 64, 4096
# Sub-grids of data that is observed more thinly than this hold too little, so it is fitted as a list.
THIN = 0.01
# The most entries that are fetched from a grid to make a list.
MOST_LISTED = 2**24


class Size(StrEnum):
    """Exact data of low rank needs only the small subsample, and noisy data the medium one.

    The large one is the last, and is all of the data if that is no larger than a medium subsample.
    """

    LIST = "list"
    SMALL = "small"
    MEDIUM = "medium"
    LARGE = "large"


@dataclass(frozen=True)
class Subsample:
    """The data on a central sub-grid, or the list of all its entries.

    For each mode that the sub-grid thins, `arms` has the rows and the data of another sub-grid, which is
    whole in that mode and lies inside the central one in the others.
    """

    size: Size
    grid: Grid
    block: Block
    arms: dict[int, tuple[Grid, Block]]

    def along(self, mode: int) -> tuple[Grid, Block]:
        """Return the sub-grid and the data that are whole in `mode`."""
        return self.arms.get(mode, (self.grid, self.block))

    def without(self, tiles: Sequence[ReservedTile]) -> "Subsample":
        """Return the subsample without the entries that the tiles hold out. All the data needs no tiles."""
        if not self.arms:
            return self
        arms = {m: (grid, without_held_out(tiles, grid, block)) for m, (grid, block) in self.arms.items()}
        return replace(self, block=without_held_out(tiles, self.grid, self.block), arms=arms)


@dataclass(frozen=True)
class FirstRead:
    """What the first read of a `problem` found, the subsample that it kept, and how others are drawn.

    If the subsample is not all the data, the last samples of the scan are those of the `boxes`.
    """

    problem: FitProblem
    scan: ScanResult
    subsample: Subsample
    grids: "RandomGrids"
    boxes: tuple[Box, ...]

    @property
    def is_constant(self) -> bool:
        return self.scan.lowest == self.scan.highest

    @cached_property
    def standardisation(self) -> tuple[Transform, float]:
        return Transform.standardising(self.subsample.block.values, self.scan)

    @cached_property
    def reserved(self) -> tuple[ReservedTile, ...]:
        blocks = self.scan.samples[-len(self.boxes) :]
        chosen = well_observed([block.values for block in blocks]) if self.subsample.arms else []
        return reserve(self.problem, [(self.boxes[k], self.transformed(blocks[k])) for k in chosen])

    def transformed(self, block: Block) -> Block:
        """Return a part of the data with transformed values, and with weights over their mean."""
        values = self.standardisation[0].forward(block.values)
        return reweighted(block.with_values(values), self.scan.mean_weight)


def first_read(problem: FitProblem) -> FirstRead:
    """Count and check the entries, and keep a subsample of medium size, or all of a thin list."""
    data, monitor, along = problem.data, problem.monitor, problem.geometry.land_along
    grids = RandomGrids.draw(data.shape, monitor.rng("grids"))
    boxes = draw_boxes(problem.geometry, monitor.rng("tiles")) if data.entries is None else ()
    monitor.enter(Phase.SCAN)
    if data.entries is None:
        scan, subsample = monitor.recall("scan", lambda: keep_subsample(data, grids, along, boxes))
    else:
        scan, subsample = keep_subsample(data, grids, along)
    check_observed(scan.observed)
    check_finite(scan.lowest, scan.highest)
    return FirstRead(problem, scan, subsample, grids, boxes)


def keep_subsample(
    data: TrainingData, grids: "RandomGrids", along: int | None = None, boxes: Sequence[Box] = ()
) -> tuple[ScanResult, Subsample]:
    """Scan the data in one pass, with `along` as in `Scan`, and keep its medium subsample or its list."""
    if data.entries is None:
        return _gather(data, grids, Size.MEDIUM, along, boxes)
    has_room = along is not None and prod(data.shape) <= LARGEST_DOMAIN * data.shape[along]
    return data.reduce(Scan(along=along if has_room else None)), _whole_list(data)


def subsamples(problem: FitProblem, read: FirstRead, missed: Sequence[Grid]) -> Iterator[Subsample]:
    """Yield ever larger subsamples. Only the list of a thin grid and the large one cost another read.

    The large one has the rows that the caller has by then put into `missed`.
    """
    data, kept, counts = problem.data, read.subsample, read.scan.counts
    if kept.size is Size.LIST:
        yield kept
        return
    if _is_better_listed(problem, read):
        yield _whole_list(data)
    cells = FEWEST_ENTRIES * prod(data.shape) / read.scan.observed
    if 4 * cells < kept.block.size:
        yield _shrunk(kept, read.grids, cells)
    if not kept.arms:
        yield replace(kept, size=Size.LARGE)
        return
    if moments(kept.block.values).count >= FEWEST_ENTRIES:
        yield kept.without(read.reserved)
    grids = reduce(RandomGrids.starting_with, missed, read.grids.occupied(counts))
    yield problem.monitor.recall("large", lambda: _gather(data, grids, Size.LARGE)[1]).without(read.reserved)


def thin_list(entries: Entries) -> Entries | None:
    """Return the entries of listed data if they are too thin for sub-grids."""
    return (
        entries.counted()
        if np.count_nonzero(entries.values == entries.values) < THIN * entries.size
        else None
    )


def _is_better_listed(problem: FitProblem, read: FirstRead) -> bool:
    """Return whether a grid is large and thin, and shows no likeness between neighbours."""
    kept, most = read.subsample, min(THIN * prod(problem.data.shape), MOST_LISTED)
    if not kept.arms or read.scan.observed >= most or problem.monitor.options.needing_a_grid:
        return False
    modes = range(len(kept.grid))
    return not any(is_correlated(read.transformed(kept.along(mode)[1]).values, mode) for mode in modes)


def _whole_list(data: TrainingData) -> Subsample:
    """List every entry, in an order that does not depend on the blocks in which the data is stored."""
    entries, layout = data.reduce(ListEntries()).counted(), layout_for(data.shape)
    if data.entries is None:
        entries = replace(entries.take(lexical_order(entries.indices, data.shape, layout)), layout=layout)
    return Subsample(Size.LIST, tuple(map(np.arange, data.shape)), entries, {})


def _gather(
    data: TrainingData, grids: "RandomGrids", size: Size, along: int | None = None, boxes: Sequence[Box] = ()
) -> tuple[ScanResult, Subsample]:
    centre = grids.centre(MEDIUM_CELLS if size is Size.MEDIUM else LARGE_CELLS)
    arms = grids.arms(centre)
    scan = data.reduce(Scan((centre, *arms.values(), *map(rows_of, boxes if arms else ())), along))
    pairs = zip(arms.values(), scan.samples[1:], strict=False)
    return scan, Subsample(size, centre, scan.samples[0], dict(zip(arms, pairs, strict=True)))


def _shrunk(subsample: Subsample, grids: "RandomGrids", cells: float) -> Subsample:
    centre, arms = grids.centre(cells), {}
    for mode, wanted in grids.arms(centre).items():
        grid, block = subsample.along(mode)
        places = within(wanted, grid)
        arms[mode] = tuple(rows[p] for rows, p in zip(grid, places, strict=True)), block.subgrid(places)
    return Subsample(Size.SMALL, centre, subsample.block.subgrid(within(centre, subsample.grid)), arms)


@dataclass(frozen=True)
class RandomGrids:
    """Sub-grids that depend only on the shape and the seed, of which smaller ones lie inside larger ones.

    `orders` lists, for each mode, the rows that a sub-grid may have in the order in which it takes them.
    """

    orders: tuple[Array, ...]

    @classmethod
    def draw(cls, shape: Sequence[int], rng: np.random.Generator) -> Self:
        return cls(tuple(rng.permutation(length) for length in shape))

    def occupied(self, counts: Sequence[Array]) -> "RandomGrids":
        """Leave out the slices that have no observed entry."""
        return RandomGrids(tuple(o[c[o] > 0] for o, c in zip(self.orders, counts, strict=True)))

    def starting_with(self, rows: Grid) -> "RandomGrids":
        pairs = zip(self.orders, rows, strict=True)
        return RandomGrids(tuple(o[np.argsort(~np.isin(o, first), kind="stable")] for o, first in pairs))

    def centre(self, cells: float) -> Grid:
        return self._first(centre_sides(list(map(len, self.orders)), cells))

    def arms(self, centre: Grid) -> dict[int, Grid]:
        arms = arm_sides(list(map(len, self.orders)), list(map(len, centre)))
        return {mode: self._first(counts) for mode, counts in arms.items()}

    def _first(self, counts: Sequence[int]) -> Grid:
        return tuple(np.sort(order[:n]) for order, n in zip(self.orders, counts, strict=True))


def centre_sides(lengths: Sequence[int], cells: float) -> list[int]:
    """Return the sides of a sub-grid that thins every long mode, unless that would save less than a third."""
    return list(lengths) if prod(lengths) <= 1.5 * cells else even_sides(lengths, cells)


def arm_sides(lengths: Sequence[int], centre: Sequence[int]) -> dict[int, list[int]]:
    arms = {}
    for mode, length in enumerate(lengths):
        if centre[mode] < length:
            width = min(max(ARM_CELLS // length, ARM_NARROWEST), ARM_WIDEST)
            across = even_sides([*centre[:mode], *centre[mode + 1 :]], width)
            arms[mode] = [*across[:mode], length, *across[mode:]]
    return arms


def within(inner: Grid, outer: Grid) -> Grid:
    """Return the places in `outer` of those rows of `inner` that it has."""
    return tuple(np.flatnonzero(np.isin(b, a)) for a, b in zip(inner, outer, strict=True))
