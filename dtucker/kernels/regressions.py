"""The normal equations of many small regressions on one design: one for each fibre, or for each slice."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from dtucker.algebra.products import Array, unfold
from dtucker.algebra.tucker import Box
from dtucker.kernels.block import Block
from dtucker.kernels.packing import zero_gaps

# The most numbers that the products of a design's columns may have at one time.
PRODUCT_CELLS = 2**22


@dataclass(frozen=True)
class Regressions:
    """For each regression of x on a design D with weights W: the sums of W and `Wx²`, `DᵀWD` and `DᵀWx`.

    The leading modes of all four arrays are those of the data, with a length of one where they are summed.
    """

    weights: Array
    sums_of_squares: Array
    grams: Array
    rhs: Array

    @classmethod
    def of(cls, targets: Array, weights: Array | None, design: Array) -> Self:
        """Regress each row of `targets`, which has NaN gaps, on the columns of `design`."""
        targets, design, size = targets.astype(np.float64), design.astype(np.float64), design.shape[1]
        shares = (targets == targets) * (1.0 if weights is None else weights)
        weighted, grams = zero_gaps(targets) * shares, np.zeros((len(targets), size**2))
        for start in range(0, len(design), step := max(PRODUCT_CELLS // size**2, 1)):
            part = design[start : start + step]
            grams += shares[:, start : start + step] @ (part[:, None] * part[..., None]).reshape(
                len(part), -1
            )
        squares = np.einsum("ij,ij->i", weighted, targets)
        return cls(shares.sum(axis=1), squares, grams.reshape(-1, size, size), weighted @ design)

    def each(self, function: Callable[..., Array], *others: "Regressions") -> "Regressions":
        """Apply `function` to each of the four arrays, together with the same array of the `others`."""
        return Regressions(*map(function, *(vars(one).values() for one in (self, *others))))

    def shaped(self, shape: tuple[int, ...]) -> "Regressions":
        return self.each(lambda array: array.reshape(shape + array.shape[self.weights.ndim :]))


@dataclass(frozen=True)
class RegressFibres:
    """The kernel that regresses each fibre along `mode` on `design`, which has a row for each slice."""

    mode: int
    design: Array

    def crop(self, box: Box) -> Self:
        return replace(self, design=self.design[box[self.mode]])

    def __call__(self, block: Block) -> Regressions:
        block = block.dense()
        weights = None if block.weights is None else unfold(block.weights, self.mode).T
        found = Regressions.of(unfold(block.values, self.mode).T, weights, self.design)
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
