"""The low-rank term of a model: an offset, a Tucker tensor, and the parts of a large convex answer."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import DTypeLike

from dtucker.algebra.parts import Part
from dtucker.algebra.products import Array, crop_broadcast, multiply, take_broadcast
from dtucker.algebra.tucker import Box, Tucker, hosvd, whole_box, with_factor
from dtucker.kernels.block import INDEX, Block, Entries, Grid, layout_for, lexical_order
from dtucker.kernels.gradient import values_of


@dataclass(frozen=True)
class LowRankTerm:
    """`offset + tucker + Σ parts`. The offset broadcasts, and `tucker` has no offset of its own."""

    tucker: Tucker
    offset: Array
    parts: tuple[Part, ...] = ()

    @classmethod
    def of(cls, model: Tucker, means: Array | None = None, parts: tuple[Part, ...] = ()) -> "LowRankTerm":
        offset = np.full((1,) * len(model.shape), model.offset)
        return cls(Tucker(model.core, model.factors), offset if means is None else offset + means, parts)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tucker.shape

    def predict(self, box: Box, dtype: DTypeLike) -> Array:
        tucker = self.tucker.crop(box).astype(dtype)
        result = multiply(tucker.core, tucker.factors)
        result += crop_broadcast(self.offset, box).astype(dtype)
        for part in self.parts:
            result += part.predict(box, dtype)
        return result

    def residual(self, block: Block) -> Array:
        """Return the values of a block of the term's shape, less the term, which must have no parts."""
        residual = block.values - block.spread_over(self.offset).astype(block.dtype)
        if self.tucker.core.any():
            residual -= values_of(self.tucker.astype(block.dtype), block)
        return np.asarray(residual)

    def predict_at(self, indices: Array) -> Array:
        """Return the term, which must have no parts, at `indices` of shape (order, entries), in float64."""
        layout = layout_for(self.shape)
        order, result = lexical_order(indices, self.shape, layout), np.empty(indices.shape[1])
        cells = Entries(
            result, lengths=self.shape, indices=indices.astype(INDEX).take(order, 1), layout=layout
        )
        result[order] = values_of(self.tucker.astype(np.float64), cells) + cells.spread_over(self.offset)
        return result

    def within(self, box: Box) -> "LowRankTerm":
        return LowRankTerm(self.tucker.crop(box), crop_broadcast(self.offset, box))

    def subgrid(self, grid: Grid) -> "LowRankTerm":
        return LowRankTerm(self.tucker.crop(grid), take_broadcast(self.offset, grid))

    def transpose(self, order: Sequence[int]) -> "LowRankTerm":
        tucker = Tucker(self.tucker.core.transpose(order), tuple(self.tucker.factors[mode] for mode in order))
        return LowRankTerm(tucker, self.offset.transpose(order))

    def crop(self, mode: int, rows: slice) -> "LowRankTerm":
        """Return the term for a run of slices, with orthonormal factors."""
        part = self.within(tuple(rows if n == mode else side for n, side in enumerate(whole_box(self.shape))))
        return replace(part, tucker=hosvd(part.tucker)[0])

    def extend(self, new: "NewSlices") -> "LowRankTerm":
        """Return the term with new slices after its own, and with orthonormal factors."""
        mode, offset = new.mode, self.offset
        if offset.shape[mode] > 1:
            offset = np.concatenate([offset, new.fitted.offset], mode)
        return LowRankTerm(hosvd(with_factor(new.fitted.tucker, mode, new.all_rows))[0], offset)


@dataclass(frozen=True)
class NewSlices:
    """Slices that follow those of the term `old` along `mode`.

    `fitted` is their own term, whose core begins with the old one. `positions` are those of all the slices,
    old and new. `lowest` is the lowest new value, in the data's units, and `are_weighted` says
    whether the new entries differ in weight.
    """

    mode: int
    old: LowRankTerm
    fitted: LowRankTerm
    positions: Array
    lowest: float
    are_weighted: bool

    @property
    def all_rows(self) -> Array:
        """The factor rows of the old slices and then of the new ones."""
        old, new = (term.tucker.factors[self.mode] for term in (self.old, self.fitted))
        return np.vstack([np.pad(old, [(0, 0), (0, new.shape[1] - old.shape[1])]), new])

    def carry(self, vectors: Array) -> Array:
        """Extend columns over the old slices to the new ones, each of which is a combination of the old."""
        old, new = (term.tucker.factors[self.mode] for term in (self.old, self.fitted))
        return np.vstack([vectors, new[:, : old.shape[1]] @ (old.T @ vectors)])
