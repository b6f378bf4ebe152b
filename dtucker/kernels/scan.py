"""The kernels that read the data without a model: counts, ranges, sub-grids, lists and sums along fibres."""

from dataclasses import dataclass, replace
from math import prod
from typing import Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.kernels.block import INDEX, Block, Entries, Grid, concatenate
from dtucker.kernels.compiling import compiled
from dtucker.kernels.packing import read_only, zero_gaps
from dtucker.kernels.protocols import SameInEveryBox, merge_fibres, merge_rows


@dataclass(frozen=True)
class WeightSummary:
    """The total weight of each slice of each mode, and the range of the observed entries' weights."""

    sums: tuple[Array, ...]
    lowest: float
    highest: float


@dataclass(frozen=True)
class ScanResult:
    """The number of entries in each slice of each mode, the extreme values, and the data on each grid.

    Entries of no weight count as gaps. `ever_observed` says which fibres along the mode `along` have an
    entry, and broadcasts against the data.
    """

    counts: tuple[Array, ...]
    lowest: float
    highest: float
    samples: tuple[Block, ...]
    along: int | None = None
    ever_observed: Array | None = None
    weights: WeightSummary | None = None

    @property
    def observed(self) -> int:
        return int(self.counts[0].sum())

    @property
    def weight_sums(self) -> tuple[Array, ...] | None:
        """The total weight of each slice, or None if all entries have the same weight."""
        return self.weights.sums if self.weights and self.weights.lowest < self.weights.highest else None

    @property
    def mean_weight(self) -> float | None:
        """The mean weight of an entry, or None if all entries have the same weight."""
        return None if (sums := self.weight_sums) is None else float(sums[0].sum()) / self.observed


@dataclass(frozen=True)
class Scan:
    """The kernel that gives a `ScanResult`. Its memory is one count for each fibre, and the samples.

    The samples have covariates only if it `reads_covariates`.
    """

    grids: tuple[Grid, ...] = ()
    along: int | None = None
    reads_covariates: bool = False

    @property
    def gathers(self) -> bool:
        return bool(self.grids)

    def crop(self, box: Box) -> Self:
        return replace(self, grids=tuple(_crop(grid, box) for grid in self.grids))

    def __call__(self, block: Block) -> ScanResult:
        weights = None
        if block.weights is not None:
            weights = WeightSummary(block.weight_sums(), *_range(block.weights[block.values == block.values]))
        block = block.counted() if self.reads_covariates else replace(block.counted(), covariates=())
        samples = tuple(block.subgrid(grid) for grid in self.grids)
        ever = None if self.along is None else block.ever_observed(self.along)
        return ScanResult(block.counts(), *_range(block.values), samples, self.along, ever, weights)

    @staticmethod
    def merge(first: ScanResult, second: ScanResult, mode: int) -> ScanResult:
        along, a, b = first.along, first.weights, second.weights
        return ScanResult(
            merge_rows(first.counts, second.counts, mode),
            *_joint_range(first, second),
            tuple(concatenate(*pair, mode) for pair in zip(first.samples, second.samples, strict=True)),
            along,
            None if along is None else merge_fibres(first.ever_observed, second.ever_observed, mode, along),
            a and b and WeightSummary(merge_rows(a.sums, b.sums, mode), *_joint_range(a, b)),
        )


def _range(values: Array) -> tuple[float, float]:
    """Return the lowest and the highest value, which are NaN if there is none."""
    if not values.size:
        return np.nan, np.nan
    return float(np.fmin.reduce(values, axis=None)), float(np.fmax.reduce(values, axis=None))


def _joint_range(a: ScanResult | WeightSummary, b: ScanResult | WeightSummary) -> tuple[float, float]:
    return float(np.fmin(a.lowest, b.lowest)), float(np.fmax(a.highest, b.highest))


def _crop(grid: Grid, box: Box) -> Grid:
    return tuple(
        rows[slice(*np.searchsorted(rows, (side.start, side.stop)))] - side.start
        for rows, side in zip(grid, box, strict=True)
    )


@dataclass(frozen=True)
class ListEntries(SameInEveryBox):
    """The kernel that lists the observed entries of a tensor, in no particular order."""

    gathers = True

    def __call__(self, block: Block) -> Entries:
        return Entries.of(block)

    @staticmethod
    def merge(first: Entries, second: Entries, mode: int) -> Entries:
        shift = np.zeros((first.ndim, 1), INDEX)
        shift[mode] = first.shape[mode]
        joined = concatenate(first, second, 0)
        return replace(
            first,
            values=joined.values,
            weights=joined.weights,
            lengths=tuple(n + second.shape[mode] * (m == mode) for m, n in enumerate(first.shape)),
            indices=np.hstack([first.indices, second.indices + shift]),
        )


@dataclass(frozen=True)
class FibreSums:
    """The number and the sum of the entries in each fibre along a mode, and the sum of all their squares."""

    along: int
    counts: Array
    totals: Array
    sum_of_squares: float


@dataclass(frozen=True)
class SumFibres(SameInEveryBox):
    """The kernel that gives the `FibreSums` of `(values − centre) / scale`."""

    along: int
    centre: float = 0.0
    scale: float = 1.0

    def __call__(self, block: Block) -> FibreSums:
        block = block.counted()
        if isinstance(block, Entries):
            return self._of_entries(block)
        values = block.values
        counts = (values == values).sum(self.along, np.int32, keepdims=True)
        filled = zero_gaps((values - self.centre) / self.scale)
        sum_of_squares = float(np.square(filled).sum(dtype=np.float64))
        return FibreSums(
            self.along, counts, filled.sum(self.along, np.float64, keepdims=True), sum_of_squares
        )

    def _of_entries(self, entries: Entries) -> FibreSums:
        shape = [1 if mode == self.along else length for mode, length in enumerate(entries.shape)]
        seen = np.flatnonzero(entries.values == entries.values)
        fibres = np.ravel_multi_index(tuple(entries.rows_at(seen)), shape, mode="clip")
        values = (entries.values[seen].astype(np.float64) - self.centre) / self.scale
        counts, totals = (np.bincount(fibres, sums, prod(shape)).reshape(shape) for sums in (None, values))
        return FibreSums(self.along, counts, totals, float(values @ values))

    @staticmethod
    def merge(first: FibreSums, second: FibreSums, mode: int) -> FibreSums:
        counts = merge_fibres(first.counts, second.counts, mode, first.along)
        totals = merge_fibres(first.totals, second.totals, mode, first.along)
        return FibreSums(first.along, counts, totals, first.sum_of_squares + second.sum_of_squares)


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
    """Return the moments of `values / scale − centre`, in float64."""
    count, *sums = _sums(read_only(values.ravel("K")), centre, scale)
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
