"""The low-rank term of a model: an offset, a Tucker tensor, and the parts of a large convex answer."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from dtucker.algebra.interpolation import kriged_rows, kriged_slices
from dtucker.algebra.parts import Part
from dtucker.algebra.products import Array, crop_broadcast, mode_inner, multiply, take_broadcast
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

    def bridged(self, known: Mapping[int, Array], positions: Sequence[Array]) -> "LowRankTerm":
        """Return the term with the slices that are not `known`, in some modes, kriged from the others."""
        tucker, offset = self.tucker, self.offset
        for mode, rows in known.items():
            tucker = with_factor(tucker, mode, kriged_factor(tucker, mode, rows, positions[mode]))
            offset = kriged_slices(offset, mode, rows, positions[mode])
        return LowRankTerm(hosvd(tucker)[0] if known else tucker, offset)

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


def kriged_factor(tucker: Tucker, mode: int, known: Array, positions: Array) -> Array:
    """Return a factor whose rows that are not `known` are kriged, with each column at its true size."""
    grams = [factor.T @ factor for factor in tucker.factors]
    sizes = np.sqrt(np.abs(np.diag(mode_inner(multiply(tucker.core, grams, skip=mode), tucker.core, mode))))
    sizes = np.maximum(sizes, 1e-12 * sizes.max() or 1)
    return np.where(
        known[:, None],
        tucker.factors[mode],
        kriged_rows(tucker.factors[mode] * sizes, known, positions) / sizes,
    )


@dataclass(frozen=True)
class NewSlices:
    """Slices that follow those of the term `old` along `mode`.

    `fitted` is their own term, whose core begins with the old one. `positions` are those of all the slices,
    old and new, and those that are not `known` are to be bridged from their neighbours. `reduce` makes a pass
    of a kernel over the transformed new data, whose lowest value is `lowest`. `are_weighted` says whether
    its entries differ in weight.
    """

    mode: int
    old: LowRankTerm
    fitted: LowRankTerm
    positions: Array
    known: Array
    reduce: Callable[[Any], Any]
    lowest: float
    are_weighted: bool

    def positions_after(self, old: Array) -> Array:
        """Return the positions of all the slices on the scale of `old`, which are those of the old ones."""
        if old.ndim > 1 or self.positions.ndim > 1:
            return self.positions if old.ndim == self.positions.ndim else np.arange(len(self.positions) + 0.0)
        span = float(np.ptp(self.positions[: len(old)]))
        stretch = float(np.ptp(old)) / span if span else 1.0
        return np.asarray(old[0] + stretch * (self.positions - self.positions[0]))

    @property
    def all_rows(self) -> Array:
        """The factor rows of the old slices and then of the new ones."""
        old, new = (term.tucker.factors[self.mode] for term in (self.old, self.fitted))
        return np.vstack([np.pad(old, [(0, 0), (0, new.shape[1] - old.shape[1])]), new])

    def carry(self, vectors: Array) -> Array:
        """Extend columns over the old slices to the new ones, each of which is a combination of the old."""
        old, new = (term.tucker.factors[self.mode] for term in (self.old, self.fitted))
        return np.vstack([vectors, new[:, : old.shape[1]] @ (old.T @ vectors)])
