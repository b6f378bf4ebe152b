"""The scan: what is observed where, the range of the values, and sub-grids of them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.kernels.block import Entries
from dtucker.kernels.compiling import compiled
from dtucker.kernels.packing import frozen
from dtucker.kernels.protocols import merge_fibres, merge_rows

# The ascending indices that a sub-grid has in each mode.
Grid = tuple[Array, ...]


@dataclass(frozen=True)
class ScanResult:
    """The observed entries in each slice of each mode, the extreme values, and the values on each grid.

    `ever` says which fibres along the mode `along` have an observed entry, and broadcasts against the data.
    """

    counts: tuple[Array, ...]
    lowest: float
    highest: float
    samples: tuple[Array, ...]
    along: int | None = None
    ever: Array | None = None

    @property
    def observed(self) -> int:
        return int(self.counts[0].sum())


@dataclass(frozen=True)
class Scan:
    """Take a `ScanResult`. Memory is one count a fibre, and the samples."""

    grids: tuple[Grid, ...] = ()
    along: int | None = None

    @property
    def gathers(self) -> bool:
        return bool(self.grids)

    def crop(self, box: Box) -> Self:
        return replace(self, grids=tuple(_crop(grid, box) for grid in self.grids))

    def __call__(self, values: Array) -> ScanResult:
        lowest, highest = float(np.fmin.reduce(values, axis=None)), float(np.fmax.reduce(values, axis=None))
        samples = tuple(take(values, grid) for grid in self.grids)
        ever = None if self.along is None else (values == values).any(self.along, keepdims=True)
        return ScanResult(count(values), lowest, highest, samples, self.along, ever)

    def on_entries(self, entries: Entries) -> ScanResult:
        """A block without entries, such as one that a store lacks, is never made."""
        if len(entries.values):
            return self(entries.unpack())
        counts = tuple(np.zeros(length, np.int64) for length in entries.shape)
        samples = tuple(np.full(list(map(len, grid)), np.nan, entries.dtype) for grid in self.grids)
        fibres = [1 if mode == self.along else length for mode, length in enumerate(entries.shape)]
        ever = None if self.along is None else np.zeros(fibres, bool)
        return ScanResult(counts, np.nan, np.nan, samples, self.along, ever)

    @staticmethod
    def merge(first: ScanResult, second: ScanResult, mode: int) -> ScanResult:
        return ScanResult(
            merge_rows(first.counts, second.counts, mode),
            float(np.fmin(first.lowest, second.lowest)),
            float(np.fmax(first.highest, second.highest)),
            tuple(np.concatenate(pair, mode) for pair in zip(first.samples, second.samples, strict=True)),
            first.along,
            None if first.along is None else merge_fibres(first.ever, second.ever, mode, first.along),
        )


def _crop(grid: Grid, box: Box) -> Grid:
    return tuple(
        rows[slice(*np.searchsorted(rows, (side.start, side.stop)))] - side.start
        for rows, side in zip(grid, box, strict=True)
    )


def take(values: Array, grid: Grid) -> Array:
    """The sub-grid of `values`; the array itself if the grid is whole."""
    # Early modes first: they copy long runs, and leave less for the last one to pick from.
    for mode, rows in enumerate(grid):
        if len(rows) < values.shape[mode]:
            values = values.take(rows, mode)
    return values


def count(values: Array) -> tuple[Array, ...]:
    """The number of observed entries in each slice of each mode."""
    fibres, last = _count_matrix(frozen(values).reshape(-1, values.shape[-1]))
    fibres = fibres.reshape(values.shape[:-1])
    modes = range(fibres.ndim)
    return (*(fibres.sum(axis=tuple(other for other in modes if other != mode)) for mode in modes), last)


@compiled()
def _count_matrix(values: Array) -> tuple[Array, Array]:
    rows, columns = np.empty(values.shape[0], np.int64), np.zeros(values.shape[1], np.int64)
    for i in range(values.shape[0]):
        total = np.int64(0)
        for j in range(values.shape[1]):
            seen = np.int64(values[i, j] == values[i, j])
            total += seen
            columns[j] += seen
        rows[i] = total
    return rows, columns


@dataclass(frozen=True)
class Moments:
    """The number of observed values, and the means of their first, second and fourth powers."""

    count: int
    mean: float
    power: float
    fourth: float

    @property
    def spread(self) -> float:
        return float(max(self.power - self.mean**2, 0) ** 0.5)


def moments(values: Array, centre: float = 0.0, scale: float = 1.0) -> Moments:
    """Those of `values / scale − centre`, in float64."""
    count, *sums = _sums(frozen(values.ravel("K")), centre, scale)
    return Moments(count, *(total / max(count, 1) for total in sums))


@compiled(error_model="numpy", fastmath={"reassoc"})
def _sums(values: Array, centre: float, scale: float) -> tuple[int, float, float, float]:
    count, first, second, fourth = 0, 0.0, 0.0, 0.0
    for i in range(len(values)):
        seen = values[i] == values[i]
        value = values[i] / scale - centre if seen else 0.0
        count += seen
        first += value
        second += value**2
        fourth += (value**2) ** 2
    return count, first, second, fourth
