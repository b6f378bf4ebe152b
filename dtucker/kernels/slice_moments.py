"""The kernel that gives the count, the mean, the spread and the extremes of each slice along one mode."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.kernels.block import Block, Entries


@dataclass(frozen=True)
class SliceMoments:
    """Each array has an entry for each slice. An empty one has a mean of zero, and NaN for its extremes."""

    counts: Array
    means: Array
    sums_of_squares: Array
    lowest: Array
    highest: Array

    @classmethod
    def of(cls, rows: Array, values: Array, length: int) -> Self:
        """Measure observed `values`, which are in these `rows`. The squares are about each slice's mean."""
        counts, values = np.bincount(rows, minlength=length), values.astype(np.float64)
        means = np.bincount(rows, values, length) / np.maximum(counts, 1)
        lowest, highest = np.full((2, length), np.nan)
        np.fmin.at(lowest, rows, values)
        np.fmax.at(highest, rows, values)
        return cls(counts, means, np.bincount(rows, (values - means[rows]) ** 2, length), lowest, highest)

    @property
    def spreads(self) -> Array:
        """The standard deviations, which are exactly zero for constant slices."""
        return np.where(self.highest > self.lowest, np.sqrt(self.sums_of_squares / self.counts.clip(1)), 0)


@dataclass(frozen=True)
class MeasureSlices:
    mode: int

    def crop(self, box: Box) -> Self:
        return self

    def __call__(self, block: Block) -> SliceMoments:
        entries = Entries.of(block.counted())
        seen = entries.values == entries.values
        return SliceMoments.of(entries.indices[self.mode, seen], entries.values[seen], block.shape[self.mode])

    @property
    def merge(self) -> Callable[[SliceMoments, SliceMoments, int], SliceMoments]:
        return partial(_merge, self.mode)


def _merge(own: int, a: SliceMoments, b: SliceMoments, mode: int) -> SliceMoments:
    if mode == own:
        return SliceMoments(*map(np.concatenate, zip(vars(a).values(), vars(b).values(), strict=True)))
    counts, difference = a.counts + b.counts, b.means - a.means
    share = b.counts / counts.clip(1)
    squares = a.sums_of_squares + b.sums_of_squares + difference**2 * a.counts * share
    extremes = np.fmin(a.lowest, b.lowest), np.fmax(a.highest, b.highest)
    return SliceMoments(counts, a.means + difference * share, squares, *extremes)
