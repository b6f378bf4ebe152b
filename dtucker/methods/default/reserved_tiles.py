"""The tiles of large data whose held-out entries the search never sees, so that they can judge every term.

A sub-grid lacks the data's neighbours, and a tile that is drawn after the search would flatter the low-rank
term. So the tiles depend only on the shape, the labels and the seed, and come with the first read.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box, even_sides
from dtucker.kernels.block import Block, Grid
from dtucker.methods.default.holdout import Folds, Holdout
from dtucker.methods.default.training_data import FitProblem, Sample
from dtucker.methods.solution import Geometry
from dtucker.terms.tiles import FADE, LONGEST_STRIDE, TILE_CELLS

# Of DRAWN_TILES, those with about SCORED_CELLS in all are used, and no fewer than FEWEST_TILES.
DRAWN_TILES, SCORED_CELLS, FEWEST_TILES = 6, 1_500_000, 3
# A tile has all the stations, or the whole circle of longitude, up to these lengths.
MOST_STATIONS, LONGEST_CIRCLE = 1024, 400


@dataclass(frozen=True)
class ReservedTile:
    box: Box
    holdout: Holdout

    def held_block(self) -> Block:
        """Return the block of the held-out entries alone."""
        return self.holdout.training.block.with_only(self.holdout.positions, self.holdout.values)


def longest_whole(geometry: Geometry) -> dict[int, int]:
    """Return the modes that a tile should not cut, with the lengths up to which it does not."""
    return dict.fromkeys(geometry.point_modes, MOST_STATIONS) | dict.fromkeys(geometry.wraps, LONGEST_CIRCLE)


def reserved_sides(geometry: Geometry) -> list[int]:
    """Return the sides of a tile, which is as wide as a field's and then as long in time as it can be."""
    shape, time, most = list(map(len, geometry.positions)), geometry.time, longest_whole(geometry)
    if time is None:
        return even_sides(shape, TILE_CELLS)
    widest = [n if n <= most.get(m, 0) else min(n, LONGEST_STRIDE + FADE) for m, n in enumerate(shape)]
    across = even_sides(widest[:time] + widest[time + 1 :], TILE_CELLS / min(shape[time], 32))
    return [*across[:time], min(TILE_CELLS // prod(across), shape[time]), *across[time:]]


def draw_boxes(geometry: Geometry, rng: np.random.Generator) -> tuple[Box, ...]:
    """Draw some of the evenly spread tiles that cover the data."""
    sides, starts = reserved_sides(geometry), []
    for side, line in zip(sides, geometry.positions, strict=True):
        starts.append(np.linspace(0, len(line) - side, -(-len(line) // side), dtype=int).tolist())
    counts = list(map(len, starts))
    drawn = zip(
        *np.unravel_index(rng.choice(prod(counts), min(DRAWN_TILES, prod(counts)), False), counts),
        strict=True,
    )
    return tuple(
        tuple(slice(at[k], at[k] + side) for at, k, side in zip(starts, index, sides, strict=True))
        for index in drawn
    )


def rows_of(box: Box) -> Grid:
    return tuple(np.arange(side.start, side.stop) for side in box)


def well_observed(values: Sequence[Array], cells: int = SCORED_CELLS) -> list[int]:
    """Choose tiles with about this many `cells` among those with these `values`, but none nearly empty."""
    observed = [np.count_nonzero(array == array) for array in values]
    good = [k for k, count in enumerate(observed) if count > max(observed) / 4]
    return good[: max(cells // values[0].size, FEWEST_TILES)]


def reserve(problem: FitProblem, tiles: Sequence[tuple[Box, Block]]) -> tuple[ReservedTile, ...]:
    """Hold out entries of each of these tiles of transformed data."""
    geometry, monitor, reserved = problem.geometry, problem.monitor, []
    for k, (box, block) in enumerate(tiles):
        folds = Folds.of(
            f"tile {k}", Sample(block, problem.backend), rows_of(box), geometry, monitor, len(tiles)
        )
        reserved.append(ReservedTile(box, folds.first(1)[0]))
    return tuple(reserved)


def without_held_out(tiles: Sequence[ReservedTile], grid: Grid, block: Block) -> Block:
    """Return the data on a sub-grid with gaps in place of the entries that the tiles hold out."""
    values = block.values.copy()
    for tile in tiles:
        spans = [np.searchsorted(rows, (s.start, s.stop)) for rows, s in zip(grid, tile.box, strict=True)]
        shared = tuple(slice(*span) for span in spans)
        in_tile = [rows[part] - s.start for rows, part, s in zip(grid, shared, tile.box, strict=True)]
        values[shared][np.isnan(tile.holdout.training.block.values[np.ix_(*in_tile)])] = np.nan
    return block.with_values(values)
