"""The one form in which data reaches a kernel: values with optional weights, as a grid or as a list."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from math import prod
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.kernels.compiling import compiled
from dtucker.kernels.packing import hide, read_only

INDEX = np.int32

# The ascending rows that a sub-grid has in each mode.
Grid = tuple[Array, ...]


@dataclass(frozen=True)
class Block:
    """A grid of float `values` with NaN in its gaps.

    `weights` multiply the squared errors. They have the shape and type of the values, and are finite and
    not negative; in the gaps of the input they are one. Without them, every entry has a weight of one.

    Each of the `covariates` has the shape of the values and NaN in its own gaps, and may be a broadcast view.
    A map gets those of its input. A kernel can count on them only if it says that it `reads_covariates`.
    """

    values: Array
    weights: Array | None = None
    covariates: tuple[Array, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def dtype(self) -> np.dtype:
        return self.values.dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def arrays(self) -> tuple[Array, ...]:
        """The values, and the weights if there are any."""
        return (self.values,) if self.weights is None else (self.values, self.weights)

    def with_values(self, values: Array) -> Self:
        return replace(self, values=values)

    def with_only(self, positions: Array, values: Array) -> Self:
        """Return the block with these `values` at its flat `positions`, and with gaps elsewhere."""
        alone = np.full_like(self.values, np.nan)
        alone.flat[positions] = values
        return self.with_values(alone)

    def astype(self, dtype: DTypeLike) -> Self:
        weights = None if self.weights is None else self.weights.astype(dtype, copy=False)
        return replace(self, values=self.values.astype(dtype, copy=False), weights=weights)

    def counted(self) -> Self:
        """Return the block with gaps in place of the entries that have no weight."""
        return self if self.weights is None else self.with_values(hide(self.values, self.weights > 0))

    def dense(self) -> "Block":
        return self

    def each(self, function: Callable[..., Array], *others: "Block") -> "Block":
        """Return the grid of `function` of each of its arrays, together with the same one of the `others`."""
        blocks = self, *others
        return Block(
            function(*[block.values for block in blocks]),
            None if self.weights is None else function(*[block.weights for block in blocks]),
            tuple(map(function, *[block.covariates for block in blocks])),
        )

    def crop(self, box: Box) -> "Block":
        return self.each(lambda array: array[box])

    def subgrid(self, grid: Grid) -> "Block":
        return self.each(lambda array: take(array, grid))

    def rows_at(self, positions: Array) -> Sequence[Array]:
        """Return the row in each mode of the entries at the flat `positions` of the values."""
        return np.unravel_index(positions, self.shape)

    def spread_over(self, array: Array) -> Array:
        """Return an `array` that broadcasts against the block as one that broadcasts against its values."""
        return array

    def counts(self) -> tuple[Array, ...]:
        """Return the number of observed entries in each slice of each mode."""
        fibres, last = _count_matrix(read_only(self.values).reshape(-1, self.shape[-1]))
        return *_slice_sums(fibres.reshape(self.shape[:-1]), np.int64), last

    def weight_sums(self) -> tuple[Array, ...]:
        """Return the total weight of the observed entries in each slice of each mode."""
        if self.weights is None:
            return self.counts()
        return self._sums(np.where(self.values == self.values, self.weights, 0))

    def ever_observed(self, along: int) -> Array:
        """Return which fibres along a mode have an observed entry, as an array that broadcasts."""
        return np.asarray((self.values == self.values).any(along, keepdims=True))

    def _sums(self, amounts: Array) -> tuple[Array, ...]:
        return _slice_sums(amounts, np.float64)


@dataclass(frozen=True, kw_only=True)
class Entries(Block):
    """A block of shape `lengths` as a list: entry e is `values[e]` at `indices[:, e]`.

    Every cell that is not listed is a gap. The entries are in lexical order of the modes `layout`.
    """

    lengths: tuple[int, ...]
    indices: Array
    layout: tuple[int, ...]

    @classmethod
    def of(cls, block: Block) -> "Entries":
        """List the observed entries of a block."""
        if isinstance(block, Entries):
            return block
        flat = np.flatnonzero(block.values == block.values)
        return Entries(
            block.values.reshape(-1)[flat],
            None if block.weights is None else block.weights.reshape(-1)[flat],
            lengths=block.shape,
            indices=np.array(block.rows_at(flat), INDEX),
            layout=tuple(range(block.ndim)),
        )

    @classmethod
    def empty(cls, shape: tuple[int, ...], dtype: np.dtype, weighted: bool) -> Self:
        values, indices = np.empty(0, dtype), np.empty((len(shape), 0), INDEX)
        layout = tuple(range(len(shape)))
        return cls(values, values if weighted else None, lengths=shape, indices=indices, layout=layout)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.lengths

    def take(self, positions: Array) -> Self:
        """Return the entries at ascending `positions` in the list."""
        weights = None if self.weights is None else self.weights[positions]
        return replace(
            self, indices=self.indices.take(positions, 1), values=self.values[positions], weights=weights
        )

    def dense(self) -> Block:
        return self._placed(tuple(self.indices), self.shape, slice(None))

    def crop(self, box: Box) -> Block:
        sides = [range(length)[side] for side, length in zip(box, self.shape, strict=True)]
        start, stop = 0, len(self.values)
        for mode in self.layout:
            ends = np.array([sides[mode].start, sides[mode].stop], INDEX)
            start, stop = start + np.searchsorted(self.indices[mode, start:stop], ends)
            if len(sides[mode]) > 1:
                break
        shape = [len(side) for side in sides]
        local = self.indices[:, start:stop] - np.array([[side.start] for side in sides], INDEX)
        inside = np.flatnonzero(((local >= 0) & (local < np.array(shape)[:, None])).all(axis=0))
        return self._placed(tuple(local[:, inside]), shape, start + inside)

    def __getitem__(self, box: Box) -> Array:
        return self.crop(box).values

    def subgrid(self, grid: Grid) -> Block:
        pairs = list(zip(grid, self.indices, strict=True))
        inside = reduce(np.logical_and, (np.isin(rows, wanted) for wanted, rows in pairs))
        local = tuple(np.searchsorted(wanted, rows[inside]) for wanted, rows in pairs)
        return self._placed(local, list(map(len, grid)), inside)

    def rows_at(self, positions: Array) -> Sequence[Array]:
        return tuple(self.indices[:, positions])

    def spread_over(self, array: Array) -> Array:
        return np.asarray(
            array[tuple(rows if n > 1 else 0 for rows, n in zip(self.indices, array.shape, strict=True))]
        )

    def counts(self) -> tuple[Array, ...]:
        return tuple(total.astype(np.int64) for total in self._sums(self.values == self.values))

    def ever_observed(self, along: int) -> Array:
        ever = np.zeros([1 if mode == along else n for mode, n in enumerate(self.shape)], bool)
        seen = self.indices[:, self.values == self.values]
        seen[along] = 0
        ever[tuple(seen)] = True
        return ever

    def _sums(self, amounts: Array) -> tuple[Array, ...]:
        return tuple(sum_by_row(rows, amounts, n) for rows, n in zip(self.indices, self.shape, strict=True))

    def _placed(self, cells: tuple[Array, ...], shape: Sequence[int], which: Array | slice) -> Block:
        """Put the entries `which` in the `cells` of a grid. Text values have empty text in their gaps."""
        values = np.full(shape, "" if self.dtype.kind in "OU" else np.nan, self.dtype)
        values[cells] = self.values[which]
        if self.weights is None:
            return Block(values)
        weights = np.ones_like(values)
        weights[cells] = self.weights[which]
        return Block(values, weights)


def concatenate(first: Block, second: Block, mode: int) -> Block:
    """Join two grids along `mode`."""
    return first.each(lambda *pair: np.concatenate(pair, mode), second)


def take(values: Array, grid: Grid) -> Array:
    """Return the sub-grid of `values`, which is the array itself if the grid is whole."""
    # Early modes go first: they copy long runs, and leave less for the last one to pick from.
    for mode, rows in enumerate(grid):
        if len(rows) < values.shape[mode]:
            values = values.take(rows, mode)
    return values


def layout_for(shape: Sequence[int]) -> tuple[int, ...]:
    """Return the order of modes for a list. Short ones lead, so that many entries share a slice's work."""
    return tuple(np.argsort(shape, kind="stable").tolist())


def lexical_order(indices: Sequence[Array] | Array, shape: Sequence[int], modes: Sequence[int]) -> Array:
    """Return the stable order that sorts entries by `modes`, in time linear in their number."""
    order = np.arange(len(indices[0]), dtype=INDEX)
    for mode in reversed(modes):
        order = _counting_sort(indices[mode].astype(INDEX, copy=False)[order], order, shape[mode])
    return order


def repeats(indices: Iterable[Array]) -> Array:
    """Return which entries have the same indices as the one before them."""
    same = reduce(np.logical_and, (rows == np.roll(rows, 1) for rows in indices))
    same[:1] = False
    return np.asarray(same)


@compiled()
def sum_by_row(rows: Array, amounts: Array, length: int) -> Array:
    """Return the sum of the `amounts` of each row, without gaps. `np.bincount` would make 64-bit copies."""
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


def _slice_sums(amounts: Array, dtype: DTypeLike) -> tuple[Array, ...]:
    modes = range(amounts.ndim)
    return tuple(amounts.sum(tuple(other for other in modes if other != mode), dtype) for mode in modes)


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
