"""The first read of the data: its checks, its units, and the sub-grids for the search."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker
from dtucker.errors import check_finite, check_observed
from dtucker.kernels.protocols import Tensor
from dtucker.kernels.scan import Grid, Scan, ScanResult, moments, take
from dtucker.methods.default.grids import Grids, size, within
from dtucker.methods.monitor import Monitor

# Exact data of low rank needs only a glance; noise needs the usual sample; rich data gets the largest.
GLANCE_OBSERVED = 40_000
USUAL_CELLS = 2**22
USUAL_OBSERVED = 40_000
LARGEST_CELLS = 2**25


@dataclass(frozen=True)
class Units:
    """Solvers see `(x − centre) / scale`, of which rounding in the data makes up about `precision`."""

    centre: float
    scale: float
    precision: float

    @classmethod
    def of(cls, values: Array, census: ScanResult) -> Self:
        """`centre` has the data's type and `scale` is a power of two, so standardising adds no error."""
        limits = np.finfo(values.dtype)
        largest = max(abs(census.lowest), abs(census.highest))
        mean = moments(values, 0.0, largest).mean
        spread = moments(values, mean, largest).spread
        if spread < np.finfo(float).eps:
            ends = np.array([census.lowest, census.highest]) / largest
            mean, spread = ends.mean(), ends.std()
        exponent = np.round(np.log2(spread) + np.log2(largest))
        scale = float(2 ** np.clip(exponent, limits.minexp + 1, limits.maxexp - 2))
        size = np.hypot(mean, spread) * (largest / scale)
        return cls(float(values.dtype.type(mean * largest)), scale, float(2 * limits.eps * size))

    def express(self, model: Tucker) -> Tucker:
        """`standardise` for a model."""
        return Tucker(model.core / self.scale, model.factors, (model.offset - self.centre) / self.scale)

    def restore(self, model: Tucker) -> Tucker:
        """A standardised `model` in the data's units."""
        return Tucker(model.core * self.scale, model.factors, self.centre + model.offset * self.scale)

    def standardise(self, values: Array) -> Array:
        result = values - self.centre
        result *= 1 / self.scale
        return result


@dataclass(frozen=True)
class Level:
    """The values on a central sub-grid, and the grid and values of an arm for each mode that it thins."""

    grid: Grid
    values: Array
    arms: dict[int, tuple[Grid, Array]]

    def along(self, mode: int) -> tuple[Grid, Array]:
        """The grid and the values that are whole in `mode`."""
        return self.arms.get(mode, (self.grid, self.values))


def gather(tensor: Tensor, grids: Grids, cells: int, along: int | None = None) -> tuple[ScanResult, Level]:
    """Read the data once for a level of about `cells` cells."""
    centre = grids.centre(cells)
    arms = grids.arms(centre)
    census = tensor.reduce(Scan((centre, *arms.values()), along))
    pairs = zip(arms.values(), census.samples[1:], strict=True)
    return census, Level(centre, census.samples[0], dict(zip(arms, pairs, strict=True)))


def scan(tensor: Tensor, grids: Grids, along: int | None = None) -> tuple[ScanResult, Level]:
    census, level = gather(tensor, grids, USUAL_CELLS, along)
    check_observed(census.observed)
    check_finite(census.lowest, census.highest)
    return census, level


def levels(
    tensor: Tensor, grids: Grids, census: ScanResult, usual: Level, monitor: Monitor
) -> Iterator[tuple[Level, str]]:
    """Ever larger levels, each marked `glance`, `usual` or `last`. Only the last can cost another read."""
    share = census.observed / prod(tensor.shape)
    if 4 * GLANCE_OBSERVED / share < size(usual.grid):
        yield _shrink(usual, grids, GLANCE_OBSERVED / share), "glance"
    if not usual.arms:
        yield usual, "last"
        return
    if moments(usual.values).count >= USUAL_OBSERVED:
        yield usual, "usual"
    yield (
        monitor.recall("level", lambda: gather(tensor, grids.occupied(census.counts), LARGEST_CELLS)[1]),
        "last",
    )


def _shrink(level: Level, grids: Grids, cells: float) -> Level:
    centre = grids.centre(cells)
    arms = {}
    for mode, wanted in grids.arms(centre).items():
        grid, values = level.along(mode)
        positions = within(wanted, grid)
        arms[mode] = tuple(rows[p] for rows, p in zip(grid, positions, strict=True)), take(values, positions)
    return Level(centre, take(level.values, within(centre, level.grid)), arms)
