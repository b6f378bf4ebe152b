"""The normal equations of many small regressions on one design: one for each fibre, or for each slice."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import itemgetter
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from dtucker.algebra.products import Array, unfold
from dtucker.algebra.tucker import Box
from dtucker.kernels.block import Block
from dtucker.kernels.packing import zero_gaps

# The most numbers that the arrays of one batch of regressions may have.
BATCH_CELLS = 2**20


@dataclass(frozen=True)
class Regressions:
    """For each regression of x on a design D with weights W: the sums of W and `Wx²`, `DᵀWD` and `DᵀWx`.

    The leading modes of all four arrays are those of the data, with a length of one where they are summed.
    Of `DᵀWD` only the lower `triangles` are kept, row after row.
    """

    weights: Array
    sums_of_squares: Array
    triangles: Array
    rhs: Array

    @classmethod
    def of(cls, targets: Array, weights: Array | None, design: Array, dtype: DTypeLike = np.float64) -> Self:
        """Regress each row of `targets`, which has NaN gaps, on the columns of `design`."""
        design, (rows, columns) = design.astype(dtype), np.tril_indices(design.shape[1])
        found = cls(*(np.zeros((len(targets), *n), dtype) for n in [(), (), rows.shape, design.shape[1:]]))
        for steps in _batches(len(design), len(rows) if len(targets) > design.shape[1] else design.shape[1]):
            part = design[steps]
            # The products of the columns are worth forming if many regressions share them.
            products = part[:, rows] * part[:, columns] if len(targets) > design.shape[1] else None
            for some in _batches(len(targets), part.size if products is None else 4 * len(part)):
                values = targets[some, steps].astype(dtype)
                shares = (values == values).astype(dtype)
                zero_gaps(values)
                if weights is not None:
                    shares *= np.broadcast_to(weights, targets.shape)[some, steps]
                weighted = values * shares
                found.weights[some] += shares.sum(axis=1)
                found.sums_of_squares[some] += np.einsum("ij,ij->i", weighted, values)
                found.rhs[some] += weighted @ part
                found.triangles[some] += (
                    lower_triangles(part.T * shares[:, None] @ part)
                    if products is None
                    else shares @ products
                )
        return found

    @cached_property
    def grams(self) -> Array:
        rows = np.arange(self.rhs.shape[-1])
        later, earlier = np.maximum.outer(rows, rows), np.minimum.outer(rows, rows)
        return np.asarray(self.triangles.take(later * (later + 1) // 2 + earlier, -1), np.float64)

    def each(self, function: Callable[..., Array], *others: "Regressions") -> "Regressions":
        """Apply `function` to each of the four arrays, together with the same array of the `others`."""
        arrays = ((one.weights, one.sums_of_squares, one.triangles, one.rhs) for one in (self, *others))
        return Regressions(*map(function, *arrays))

    def in_batches(self) -> "Iterator[Regressions]":
        """Yield the regressions in a row, so few at a time that their whole matrices stay small."""
        flat = self.shaped((-1,))
        for some in _batches(self.weights.size, self.rhs.shape[-1] ** 2):
            yield flat.each(itemgetter(some))

    def shaped(self, shape: tuple[int, ...]) -> "Regressions":
        return self.each(lambda array: array.reshape(shape + array.shape[self.weights.ndim :]))


def lower_triangles(matrices: Array) -> Array:
    return matrices[..., *np.tril_indices(matrices.shape[-1])]


def numbers_in_equations(columns: int) -> int:
    return 2 + columns * (columns + 3) // 2


def _batches(length: int, cells_each: int) -> Iterator[slice]:
    step = max(BATCH_CELLS // max(cells_each, 1), 1)
    return (slice(start, start + step) for start in range(0, length, step))


@dataclass(frozen=True)
class RegressFibres:
    """The kernel that regresses each fibre along `mode` on `design`, which has a row for each slice."""

    mode: int
    design: Array
    dtype: DTypeLike = np.float64

    @property
    def sums_along(self) -> int:
        return self.mode

    def crop(self, box: Box) -> Self:
        return replace(self, design=self.design[box[self.mode]])

    def __call__(self, block: Block) -> Regressions:
        block = block.dense()
        weights = None if block.weights is None else unfold(block.weights, self.mode).T
        found = Regressions.of(unfold(block.values, self.mode).T, weights, self.design, self.dtype)
        return found.shaped(tuple(1 if mode == self.mode else n for mode, n in enumerate(block.shape)))

    @property
    def merge(self) -> Callable[[Regressions, Regressions, int], Regressions]:
        return partial(_merge, self.mode, False)


@dataclass(frozen=True)
class RegressSlices:
    """The kernel that regresses each slice along `mode` on the slices of `design` along that mode."""

    mode: int
    design: Array

    def crop(self, box: Box) -> Self:
        return replace(self, design=self.design[(*box[: self.mode], slice(None), *box[self.mode + 1 :])])

    def __call__(self, block: Block) -> Regressions:
        block = block.dense()
        weights = None if block.weights is None else unfold(block.weights, self.mode)
        found = Regressions.of(unfold(block.values, self.mode), weights, unfold(self.design, self.mode).T)
        return found.shaped(tuple(n if mode == self.mode else 1 for mode, n in enumerate(block.shape)))

    @property
    def merge(self) -> Callable[[Regressions, Regressions, int], Regressions]:
        return partial(_merge, self.mode, True)


def _merge(own: int, of_slices: bool, first: Regressions, second: Regressions, mode: int) -> Regressions:
    if (mode == own) == of_slices:
        return first.each(lambda a, b: np.concatenate([a, b], mode), second)
    return first.each(np.add, second)
