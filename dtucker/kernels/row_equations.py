"""The least-squares problem of each row of one factor, with the rest of the model fixed."""

from dataclasses import dataclass, replace
from math import prod
from typing import Self

import numpy as np

from dtucker.algebra.products import Array, multiply, unfold
from dtucker.algebra.tucker import Box, Tucker, whole_box
from dtucker.kernels import listed_sweep
from dtucker.kernels.block import Block, Entries
from dtucker.kernels.packing import zero_gaps

# The most numbers that a design matrix, or its products of columns, may have.
DESIGN_CELLS = 2**20
MOST_MULTIPLIED = 32


@dataclass(frozen=True)
class Equations:
    """The normal equations of each slice along `mode`, for the design matrix D of the slice's cells.

    For each slice, `counts` is the number of observed entries, `grams` is `DᵀWD` and `rhs` is `DᵀWx`.
    `weight` and `sum_of_squares` are the sums of W and of `Wx²` over all slices.
    """

    mode: int
    weight: float
    sum_of_squares: float
    counts: Array
    grams: Array
    rhs: Array


@dataclass(frozen=True)
class RowEquations:
    """The kernel that gives the `Equations` of `mode`. Its memory is r² a slice, and a bounded design."""

    model: Tucker
    mode: int

    def crop(self, box: Box) -> Self:
        return replace(self, model=self.model.crop(box))

    def __call__(self, block: Block) -> Equations:
        if isinstance(block, Entries):
            return self._on_entries(block)
        values, weights = block.values, block.weights
        mode, rank = self.mode, self.model.rank[self.mode]
        # With few slices or a high rank, picking a slice's rows of the design beats pairing its columns.
        many = rank <= min(values.shape[mode], MOST_MULTIPLIED)
        longest = max((n for n in range(values.ndim) if n != mode), key=values.shape.__getitem__)
        length = values.shape[longest]
        if length > 1 and prod(values.shape) // values.shape[mode] * rank ** (1 + many) > DESIGN_CELLS:
            whole, sides = whole_box(values.shape), (slice(0, length // 2), slice(length // 2, length))
            boxes = [(*whole[:longest], side, *whole[longest + 1 :]) for side in sides]
            first, second = (self.crop(box)(block.crop(box)) for box in boxes)
            return self.merge(first, second, longest)
        design = unfold(multiply(self.model.core, self.model.factors, skip=mode), mode).T
        targets = unfold(values, mode).astype(np.float64)
        shares = (targets == targets).astype(np.float64)
        if weights is not None:
            shares *= unfold(weights, mode)
        if many:
            rows, columns = np.triu_indices(rank)
            grams = np.empty((len(shares), rank, rank))
            grams[:, rows, columns] = grams[:, columns, rows] = (
                shares @ (design.T[rows] * design.T[columns]).T
            )
        else:
            picked = (design[share > 0] * np.sqrt(share[share > 0, None]) for share in shares)
            grams = np.stack([rows.T @ rows for rows in picked])
        zero_gaps(targets)
        weighted, counts = targets if weights is None else targets * shares, np.count_nonzero(shares, axis=1)
        return Equations(
            mode, shares.sum(), float(np.einsum("ij,ij", weighted, targets)), counts, grams, weighted @ design
        )

    def _on_entries(self, entries: Entries) -> Equations:
        from scipy.sparse import csr_array

        model, mode = self.model, self.mode
        entries = entries.take(np.flatnonzero(entries.values == entries.values))
        length, rank, size = entries.shape[mode], model.rank[mode], len(entries.values)
        counts, grams, rhs = np.zeros(length, int), np.zeros((length, rank, rank)), np.zeros((length, rank))
        for start in range(0, size, step := max(DESIGN_CELLS // rank, 1)):
            part = entries.take(np.arange(start, min(start + step, size)))
            rows, indices = part.indices[mode], part.indices * (np.arange(part.ndim) != mode)[:, None]
            units = ((*model.factors[:mode], unit[None], *model.factors[mode + 1 :]) for unit in np.eye(rank))
            design = np.column_stack(
                [listed_sweep.predict(Tucker(model.core, u), indices, part.layout) for u in units]
            )
            shares = np.ones(len(rows)) if part.weights is None else part.weights
            total = csr_array((shares, (rows, np.arange(len(rows)))), (length, len(rows)))
            counts += np.bincount(rows[shares > 0], minlength=length)
            grams += np.stack([total @ (design * column[:, None]) for column in design.T], axis=1)
            rhs += total @ (design * part.values[:, None])
        shares = np.ones(size) if entries.weights is None else entries.weights
        return Equations(mode, shares.sum(), shares @ entries.values**2, counts, grams, rhs)

    @staticmethod
    def merge(first: Equations, second: Equations, mode: int) -> Equations:
        pairs = (first.counts, second.counts), (first.grams, second.grams), (first.rhs, second.rhs)
        sums = (np.concatenate(pair) if mode == first.mode else pair[0] + pair[1] for pair in pairs)
        return Equations(
            first.mode, first.weight + second.weight, first.sum_of_squares + second.sum_of_squares, *sums
        )


@dataclass(frozen=True)
class ProjectedSlices:
    mode: int
    slices: Array


@dataclass(frozen=True)
class ProjectSlices:
    """The kernel that multiplies each weighted, zero-filled slice by the other `factors` transposed.

    If `slices` of a core are given, the tensor that they make with the factors replaces the observed values.
    """

    factors: tuple[Array, ...]
    mode: int
    slices: Array | None = None

    def crop(self, box: Box) -> Self:
        slices = None if self.slices is None else self.slices[(slice(None),) * self.mode + (box[self.mode],)]
        return type(self)(
            tuple(f[side] for f, side in zip(self.factors, box, strict=True)), self.mode, slices
        )

    def __call__(self, block: Block) -> ProjectedSlices:
        block = block.dense()
        values, weights = block.values, block.weights
        given = values if self.slices is None else multiply(self.slices, self.factors, skip=self.mode)
        given = np.where(values == values, given if weights is None else given * weights, 0)
        return ProjectedSlices(
            self.mode, multiply(given, [factor.T for factor in self.factors], skip=self.mode)
        )

    @staticmethod
    def merge(first: ProjectedSlices, second: ProjectedSlices, mode: int) -> ProjectedSlices:
        a, b = first.slices, second.slices
        return ProjectedSlices(first.mode, np.concatenate([a, b], mode) if mode == first.mode else a + b)
