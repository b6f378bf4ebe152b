"""What the default method is given: all the data, through passes, and samples of it on the driver."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box, Tucker
from dtucker.kernels import listed_sweep
from dtucker.kernels.block import Block, Entries
from dtucker.kernels.gradient import Gradient, LossAndGradient, values_of
from dtucker.kernels.packing import hide
from dtucker.kernels.protocols import Kernel, LocalBackend, Result, Tensor, Wrapper
from dtucker.methods.lbfgs import Problem
from dtucker.methods.monitor import Monitor
from dtucker.methods.solution import Geometry, WarmStart
from dtucker.terms.low_rank import LowRankTerm
from dtucker.terms.transform import Transform

T = TypeVar("T")

# A grid is swept as a list if this share of it or less is observed, unless it has so few cells that a pass
# takes less time than loading the kernels for lists would.
SWEPT_AS_LIST, FEW_CELLS = 0.05, 2**18
# Each thread that sweeps a list has its own copy of the gradient, which this many entries make up for: in
# all, and for each factor row.
ENTRIES_PER_THREAD, ENTRIES_PER_ROW = 50_000, 4


@dataclass(frozen=True)
class Inliers:
    """The entries within `distance` of a `reference` in the data's units. The others are outliers."""

    reference: LowRankTerm
    distance: float

    def of(self, block: Block) -> Block:
        """Return a block of the reference's shape with gaps in place of its outliers."""
        return block.with_values(hide(block.values, np.abs(self.reference.residual(block)) <= self.distance))


@dataclass(frozen=True)
class TrainingData:
    """The entries that steer a fit, which are those that have some weight and are among the `inliers`.

    With `entries`, passes go over that list and never visit the gaps of `tensor`. A `preparation` first takes
    out sentinels and brings slices to common units, in which all that follows is measured.
    """

    tensor: Tensor
    entries: Entries | None = None
    inliers: Inliers | None = None
    preparation: Transform | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape

    def reduce(
        self, kernel: Kernel[Result], less: LowRankTerm | None = None, unit_weight: float | None = 1.0
    ) -> Result:
        """Make a pass over the values `less` a term, with the weights as `reweighted` gives them."""
        prepared = _Prepared(kernel, self.preparation, self.inliers, less, unit_weight)
        result: Result = self.tensor.reduce(prepared) if self.entries is None else prepared(self.entries)
        return result


@dataclass(frozen=True)
class _Prepared(Wrapper):
    preparation: Transform | None
    inliers: Inliers | None
    less: LowRankTerm | None
    unit_weight: float | None

    def crop(self, box: Box) -> Self:
        inliers = self.inliers and replace(self.inliers, reference=self.inliers.reference.within(box))
        preparation, less = (
            self.preparation and self.preparation.within(box),
            self.less and self.less.within(box),
        )
        return type(self)(self.kernel.crop(box), preparation, inliers, less, self.unit_weight)

    def __call__(self, block: Block) -> Any:
        if self.preparation:
            block = self.preparation.prepare(block)
        if self.inliers:
            block = self.inliers.of(block)
        if self.less:
            block = block.with_values(self.less.residual(block))
        return self.kernel(block if self.unit_weight == 1 else reweighted(block, self.unit_weight))


@dataclass(frozen=True)
class Transformed(Wrapper):
    """A kernel that sees the values as the model's terms do."""

    transform: Transform

    def __call__(self, block: Block) -> Any:
        return self.kernel(block.with_values(self.transform.forward(block.values)))


def reweighted(block: Block, unit_weight: float | None) -> Block:
    """Return the block with its weights over `unit_weight`, or without them if that is None."""
    if block.weights is None:
        return block
    return replace(block, weights=None if unit_weight is None else block.weights / unit_weight)


@dataclass(frozen=True)
class FitProblem:
    """One fit: its data, the highest rank of each mode, and perhaps an earlier model to start from."""

    data: TrainingData
    limit: tuple[int, ...]
    geometry: Geometry
    warm_start: WarmStart | None
    monitor: Monitor
    backend: LocalBackend
    has_covariates: bool = False
    # This takes the place of the option of the same name.
    fixed_shrinkage: float | None = None

    def prepared(self, preparation: Transform) -> Self:
        """Return the problem of the data as `preparation` leaves it."""
        start, scaling = self.warm_start, preparation.by_slice
        if start and scaling:
            start = replace(start, term=scaling.forward_term(start.term))
        return replace(self, data=replace(self.data, preparation=preparation), warm_start=start)

    @property
    def shrinkage(self) -> float | None:
        return self.fixed_shrinkage or self.monitor.options.shrinkage


@dataclass(frozen=True)
class Sample:
    """A grid or a list of transformed values on the driver. Any weights have a mean of about one."""

    block: Block
    backend: LocalBackend

    @property
    def is_listed(self) -> bool:
        return isinstance(self.block, Entries)

    @cached_property
    def single(self) -> Block:
        """The block in single precision."""
        return self.block.astype(np.float32)

    @cached_property
    def problem(self) -> Problem:
        sums = self.block.weight_sums()
        thin = self.block.size > FEW_CELLS and sums[0].sum() <= SWEPT_AS_LIST * self.block.size
        # The closure must not hold the sample, or only the garbage collector could free it.
        single, double = (_Swept(block, thin, self.backend) for block in (self.single, self.block))
        return Problem(sums, lambda model: (single if model.core.dtype == np.float32 else double)(model))

    def with_values(self, values: Array) -> "Sample":
        return Sample(self.block.with_values(values), self.backend)

    def less(self, term: LowRankTerm | None) -> "Sample":
        return self if term is None else self.with_values(term.residual(self.block))

    def predict(self, model: Tucker, dtype: type[np.floating] = np.float32) -> Array:
        """Return the model's value for each of the sample's values."""
        return values_of(model.astype(dtype), self.block)

    def residual(self, predicted: Array) -> Block:
        """Return the block less `predicted`, whose memory it takes over."""
        return self.block.with_values(
            np.subtract(self.block.values, predicted, out=predicted, casting="same_kind")
        )


@dataclass(frozen=True)
class _Swept:
    """The passes over one block, which is swept as a list if it is one or is `thin`."""

    block: Block
    thin: bool
    backend: LocalBackend

    @cached_property
    def _data(self) -> Entries | Tensor:
        listed = self.thin or isinstance(self.block, Entries)
        return Entries.of(self.block) if listed else self.backend(self.block)

    def __call__(self, model: Tucker) -> LossAndGradient:
        if not isinstance(data := self._data, Entries):
            return data.reduce(Gradient(model))
        runs = in_runs(data, self.backend, lambda run: listed_sweep.loss_and_gradient(model, data, run))
        return LossAndGradient(sum(squares for squares, _ in runs), total([gradient for _, gradient in runs]))


def in_runs(entries: Entries, backend: LocalBackend, work: Callable[[slice], T]) -> list[T]:
    """Return the results of `work` on even runs of the entries, one for each thread that is worth using."""
    size, least = len(entries.values), max(ENTRIES_PER_THREAD, ENTRIES_PER_ROW * sum(entries.shape))
    count = int(np.clip(size // least, 1, backend.threads()))
    return list(backend.each(work, [slice(size * k // count, size * (k + 1) // count) for k in range(count)]))


def total(gradients: list[Tucker]) -> Tucker:
    first, *others = gradients
    return first.unflatten(np.sum([gradient.flatten() for gradient in gradients], 0)) if others else first
