"""A tensor as the list of its observed entries."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import prod
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.kernels.compiling import compiled

INDEX = np.int32


@dataclass(frozen=True)
class Entries:
    """Entry e is `values[e]` at `indices[:, e]`, and NaN is a gap, as is every cell that is not listed.

    The entries are in lexical order of the modes `layout`. `weights` multiply their squared errors.
    """

    shape: tuple[int, ...]
    indices: Array
    values: Array
    layout: tuple[int, ...]
    weights: Array | None = None

    @classmethod
    def of_block(cls, block: Array) -> Self:
        flat = np.flatnonzero(block == block)
        indices = np.array(np.unravel_index(flat, block.shape), INDEX)
        return cls(block.shape, indices, block.reshape(-1)[flat], tuple(range(block.ndim)))

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    def holding(self, values: Array) -> Self:
        """Other values at the same indices."""
        return replace(self, values=values)

    def counted(self) -> Self:
        """With gaps in place of the entries that have no weight."""
        return self if self.weights is None else self.holding(np.where(self.weights > 0, self.values, np.nan))

    def astype(self, dtype: DTypeLike) -> Self:
        weights = None if self.weights is None else self.weights.astype(dtype, copy=False)
        return replace(self, values=self.values.astype(dtype, copy=False), weights=weights)

    def take(self, positions: Array) -> Self:
        """The entries at ascending `positions` in the list."""
        weights = None if self.weights is None else self.weights[positions]
        return replace(
            self, indices=self.indices.take(positions, 1), values=self.values[positions], weights=weights
        )

    def counts(self) -> tuple[Array, ...]:
        """The number of observed entries in each slice of each mode."""
        seen = self.values == self.values
        return tuple(
            tally(rows, seen, length).astype(np.int64)
            for rows, length in zip(self.indices, self.shape, strict=True)
        )

    def unpack(self) -> Array:
        block = np.full(self.shape, np.nan, self.dtype)
        block[tuple(self.indices)] = self.values
        return block

    def __getitem__(self, box: Box) -> Array:
        """The values in `box`, with NaN in the gaps, or empty text if the values are text."""
        sides = [range(length)[side] for side, length in zip(box, self.shape, strict=True)]
        start, stop = 0, len(self.values)
        for mode in self.layout:
            ends = np.array([sides[mode].start, sides[mode].stop], INDEX)
            start, stop = start + np.searchsorted(self.indices[mode, start:stop], ends)
            if len(sides[mode]) > 1:
                break
        shape = [len(side) for side in sides]
        local = self.indices[:, start:stop] - np.array([[side.start] for side in sides], INDEX)
        inside = ((local >= 0) & (local < np.array(shape)[:, None])).all(axis=0)
        block = np.full(shape, "" if self.dtype.kind in "OU" else np.nan, self.dtype)
        block[tuple(local[:, inside])] = self.values[start:stop][inside]
        return block


def layout_for(shape: Sequence[int]) -> tuple[int, ...]:
    """Short modes lead, so that as many entries as can share what a pass works out for a slice."""
    return tuple(np.argsort(shape, kind="stable").tolist())


def lexical_order(indices: Sequence[Array] | Array, shape: Sequence[int], modes: Sequence[int]) -> Array:
    """The stable order that sorts entries by `modes`, in linear time and however many cells there are."""
    order = np.arange(len(indices[0]), dtype=INDEX)
    for mode in reversed(modes):
        order = _counting_sort(indices[mode].astype(INDEX, copy=False)[order], order, shape[mode])
    return order


def repeats(indices: Iterable[Array]) -> Array:
    """Which entries have the indices of the one before them."""
    same = reduce(np.logical_and, (rows == np.roll(rows, 1) for rows in indices))
    same[:1] = False
    return np.asarray(same)


@compiled()
def tally(rows: Array, amounts: Array, length: int) -> Array:
    """The sum of the `amounts` of each row, gaps left out. `np.bincount` would copy both in 64 bits."""
    totals = np.zeros(length)
    for e in range(len(rows)):
        amount = np.float64(amounts[e])
        totals[rows[e]] += amount if amount == amount else 0.0
    return totals


@compiled()
def _counting_sort(keys: Array, items: Array, length: int) -> Array:
    places = np.zeros(length + 1, np.int64)
    for key in keys:
        places[key + 1] += 1
    places = np.cumsum(places)
    result = np.empty_like(items)
    for e in range(len(keys)):
        result[places[keys[e]]] = items[e]
        places[keys[e]] += 1
    return result
