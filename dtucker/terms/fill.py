"""The fitted model as a whole, which writes the sum of its terms into the gaps of a block."""

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, Self, TypeVar

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box, relative, whole_box
from dtucker.errors import check_finite
from dtucker.kernels.block import Block
from dtucker.kernels.packing import hide
from dtucker.kernels.protocols import BlockMap, Each, Wrapper
from dtucker.kernels.reordering import in_order
from dtucker.terms.by_location import ByLocation
from dtucker.terms.covariates import CovariateTerm
from dtucker.terms.land_and_domain import Domain
from dtucker.terms.lattice import LatticeInterpolation
from dtucker.terms.local_correction import LocalCorrection
from dtucker.terms.low_rank import LowRankTerm, NewSlices
from dtucker.terms.term import Surroundings, Term
from dtucker.terms.transform import Transform

T = TypeVar("T")

# The kinds of term that can follow the low-rank one, in the order in which they are added.
TERMS: tuple[type[Term], ...] = (ByLocation, LatticeInterpolation, CovariateTerm, LocalCorrection)


@dataclass(frozen=True)
class Fill:
    """The observed values bit for bit, and in the gaps `transform.inverse(low_rank + Σ terms)`.

    A gap outside the `domain` stays missing.
    """

    transform: Transform
    low_rank: LowRankTerm
    terms: tuple[Term, ...]
    domain: Domain

    @property
    def shape(self) -> tuple[int, ...]:
        return self.low_rank.shape

    @property
    def preferred_block(self) -> tuple[int, ...] | None:
        blocks = [block for term in self.terms if (block := term.preferred_block)]
        return tuple(map(max, zip(*blocks, strict=True))) or None

    def with_halo(self, box: Box) -> Box:
        return reduce(lambda inner, term: term.with_halo(inner), reversed(self.terms), box)

    def __call__(self, block: Block, box: Box, each: Each = map) -> Array:
        outer = self.with_halo(box)
        if self.terms:
            values = block.counted().values
            check_finite(np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None))
        result = self._sum(len(self.terms), block, outer, each, box)
        if not (inside := self.domain.inside(box)).all():
            result = hide(result, inside)
        self.transform.within(box).fill_gaps(result, block.values[relative(box, outer)])
        return result

    @property
    def correction(self) -> LocalCorrection | None:
        return next((term for term in self.terms if isinstance(term, LocalCorrection)), None)

    def with_term(self, term: Term | None) -> "Fill":
        return replace(self, terms=(*self.terms, term)) if term else self

    def uncorrected(self) -> "Fill":
        """Return the fill without its local correction."""
        return replace(self, terms=tuple(term for term in self.terms if term is not self.correction))

    def predict(self, block: Block, box: Box) -> Array:
        """Return the sum of the terms, in the common units. `block` covers the box with its halo."""
        return self.transform.inverse(self._sum(len(self.terms), block, self.with_halo(box), map, box))

    def _sum(self, count: int, block: Block, outer: Box, each: Each, box: Box) -> Array:
        """Return the sum in `box` of the low-rank term and `count` more. `block` covers the box `outer`."""

        def observed(part: Box) -> Block:
            given = self.transform.within(part).prepare(block.crop(relative(part, outer)).counted())
            return given.with_values(self.transform.forward(given.values))

        def wanted(part: Box) -> Array:
            return np.asarray(np.isnan(block.values[relative(part, outer)]) & self.domain.inside(part))

        if not count:
            return self.low_rank.predict(box, block.dtype)
        term = self.terms[count - 1]
        around = term.with_halo(box)
        before = self._sum(count - 1, block, outer, each, around)

        def earlier(part: Box) -> Array:
            return before[relative(part, around)]

        total = earlier(box).copy() if term.preferred_block else before
        term.add_to(total, box, Surroundings(observed, earlier, self.low_rank, wanted, each))
        return total

    def crop(self, mode: int, rows: slice) -> "Fill":
        """Return the fill of a run of slices, whose terms see only those slices."""
        terms = tuple(filter(None, (term.crop(mode, rows) for term in self.terms)))
        transform, domain = self.transform.crop(mode, rows), self.domain.crop(mode, rows)
        return Fill(transform, self.low_rank.crop(mode, rows), terms, domain)

    def within(self, box: Box) -> "Fill":
        """Return the fill of a box, whose terms see only that box."""
        part = self
        for mode, side in enumerate(box):
            part = part.crop(mode, side) if side.stop - side.start < self.shape[mode] else part
        return part

    def extend(self, new: NewSlices, domain: Domain) -> "Fill":
        longer = Fill(self.transform, self.low_rank.extend(new), (), domain)
        for term in self.terms:
            builds_on_earlier = isinstance(term, CovariateTerm) and term.builds_on_earlier
            if extended := term.extend(longer._predicting(new) if builds_on_earlier else new):
                longer = replace(longer, terms=(*longer.terms, extended))
        return longer.as_saved()

    def _predicting(self, new: NewSlices) -> NewSlices:
        """Return the last slices of this fill, whose passes have its prediction as one more covariate."""
        own = self.crop(new.mode, slice(new.old.shape[new.mode], self.shape[new.mode]))
        return replace(new, reduce=lambda kernel: new.reduce(OnPrediction(kernel, own)))

    def as_saved(self) -> "Fill":
        """Round the offset as saving it in the common units does, so that a loaded model fills the same."""
        offset = self.transform.forward(self.transform.inverse(self.low_rank.offset))
        return replace(self, low_rank=replace(self.low_rank, offset=offset))

    def with_bounds(self, bounds: tuple[float, float]) -> "Fill":
        return replace(self, transform=replace(self.transform, bounds=bounds))


@dataclass(frozen=True)
class OnPrediction(Wrapper):
    """A kernel over transformed values that gets the sum of the terms of `fill` as one more covariate."""

    fill: Fill

    def crop(self, box: Box) -> Self:
        return type(self)(self.kernel.crop(box), self.fill.within(box))

    def __call__(self, block: Block) -> Any:
        predicted = replace(self.fill, transform=Transform()).predict(block, whole_box(block.shape))
        return self.kernel(replace(block, covariates=(*block.covariates, predicted)))


@dataclass(frozen=True)
class WasFilled:
    """The map that gives one in the gaps that are filled, and zero elsewhere, as int8."""

    domain: Domain
    preferred_block = None

    def with_halo(self, box: Box) -> Box:
        return box

    def __call__(self, block: Block, box: Box, each: Each = map) -> Array:
        return np.asarray(np.isnan(block.values) & self.domain.inside(box)).view(np.int8)


@dataclass(frozen=True)
class Transposed:
    """A map for data whose modes are in another order: its mode k is mode `order[k]` of `function`."""

    function: BlockMap
    order: tuple[int, ...]

    @property
    def preferred_block(self) -> tuple[int, ...] | None:
        return self.function.preferred_block and self._outward(self.function.preferred_block)

    def with_halo(self, box: Box) -> Box:
        return self._outward(self.function.with_halo(self._inward(box)))

    def __call__(self, block: Block, box: Box, each: Each = map) -> Array:
        inner = in_order(block, self.order)
        return np.ascontiguousarray(self.function(inner, self._inward(box), each).transpose(self.order))

    def _inward(self, sides: tuple[T, ...]) -> tuple[T, ...]:
        return tuple(sides[mode] for mode in np.argsort(self.order))

    def _outward(self, sides: tuple[T, ...]) -> tuple[T, ...]:
        return tuple(sides[mode] for mode in self.order)
