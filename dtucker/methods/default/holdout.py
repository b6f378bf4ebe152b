"""Standardised values on the driver, and the entries held out from them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker
from dtucker.kernels.block import Entries
from dtucker.kernels.gradient import Gradient, LossAndGradient
from dtucker.kernels.held import LISTED_SHARE, apply
from dtucker.kernels.packing import zero_gaps
from dtucker.kernels.protocols import Kernel, Result, Tensor
from dtucker.kernels.scan import count
from dtucker.kernels.weighted import Beside, slice_sums
from dtucker.methods.default.gap_pattern import Gaps
from dtucker.methods.lbfgs import Problem

HELD_SHARE = 0.04
# Small data gives up to a tenth of its entries to reach this many.
HELD_WANTED = 500
# No slice gives up more than this share of its entries.
MOST_HELD = 0.75
# A draw has at least this many patches.
PATCHES = 8
# A pass over so few cells takes less time than loading the sparse kernels would.
SMALL_CELLS = 2**18


class Hold(Protocol):
    """The driver's own means: a tensor of an array in memory, and `map` on threads."""

    def __call__(self, values: Array, /) -> Tensor: ...

    def each(self, function: Callable[[Any], Any], items: Sequence[Any], /) -> Iterable[Any]: ...

    def threads(self) -> int: ...


@dataclass(frozen=True)
class _Listed:
    """A thin array, which a kernel gets as the list of its entries."""

    values: Array

    @cached_property
    def entries(self) -> Entries:
        return Entries.of_block(self.values)

    def reduce(self, kernel: Kernel[Result]) -> Result:
        return apply(kernel, self.entries)


@dataclass(frozen=True)
class Sample:
    """Standardised `values` with NaN gaps, and perhaps `weights` of mean one."""

    values: Array
    hold: Hold
    weights: Array | None = None

    @cached_property
    def coarse(self) -> Array:
        return self.values.astype(np.float32, copy=False)

    @cached_property
    def problem(self) -> Problem:
        if self.weights is not None:
            return self._weighted(np.where(np.isnan(self.values), 0, self.weights))
        counts = count(self.values)
        thin = counts[0].sum() <= LISTED_SHARE * self.values.size and self.values.size > SMALL_CELLS
        coarse, fine = (_Listed(array) if thin else self.hold(array) for array in (self.coarse, self.values))

        def slope(model: Tucker) -> LossAndGradient:
            return (coarse if model.core.dtype == np.float32 else fine).reduce(Gradient(model))

        return Problem(counts, slope)

    def _weighted(self, weights: Array) -> Problem:
        coarse = self.hold(self.coarse), weights.astype(np.float32, copy=False)
        fine = self.hold(self.values), weights

        def slope(model: Tucker) -> LossAndGradient:
            tensor, own = coarse if model.core.dtype == np.float32 else fine
            kernel: Any = Beside(Gradient(model), own)
            result: LossAndGradient = tensor.reduce(kernel)
            return result

        return Problem(slice_sums(weights), slope)

    def residual(self, predicted: Array) -> Array:
        """What the data asks of `predicted`, with zeros in the gaps. It takes the place of `predicted`."""
        residual = zero_gaps(np.subtract(self.values, predicted, out=predicted, casting="same_kind"))
        return residual if self.weights is None else np.multiply(residual, self.weights, out=residual)

    def less(self, means: Array) -> "Sample":
        return replace(self, values=self.values - means.astype(self.values.dtype))


@dataclass(frozen=True)
class Split:
    """A training sample, and the flat positions and values of the entries that it lacks.

    `solid` says which of those are in patches. They stand for the share `solid_share` of the gaps.
    """

    training: Sample
    positions: Array
    values: Array
    solid: Array
    solid_share: float

    @classmethod
    def keeping_all(cls, sample: Sample) -> "Split":
        return cls(sample, np.zeros(0, np.intp), np.zeros(0), np.zeros(0, bool), 0.0)

    @cached_property
    def emphasis(self) -> Array:
        weights = 1 if self.training.weights is None else self.training.weights.flat[self.positions]
        return np.sqrt(kind_weights(self.solid, self.solid_share) * weights)

    def misses(self, predicted: Array) -> Array:
        """The errors on the held-out entries, scaled so that their RMS is the one to expect in the gaps."""
        return np.asarray((predicted.ravel()[self.positions] - self.values) * self.emphasis, np.float64)

    def less(self, means: Array) -> "Split":
        shape = self.training.values.shape
        held = np.broadcast_to(means, shape)[np.unravel_index(self.positions, shape)]
        return replace(self, training=self.training.less(means), values=self.values - held)


def kind_weights(solid: Array, solid_share: float) -> Array:
    """Weights of mean one that give the entries in patches the share `solid_share` of the whole."""
    found = float(solid.mean()) if len(solid) else 0.0
    if not 0 < found < 1:
        return np.ones(len(solid))
    return np.where(solid, solid_share / found, (1 - solid_share) / (1 - found))


def hold_out(sample: Sample, gaps: Gaps, rng: np.random.Generator, parts: int = 1) -> Split:
    """Hide a few of the observed entries as `gaps` hides others, but none whose slice could be emptied.

    A sample that is one of several small `parts` of the data gives up more, in fewer and so wider patches.
    """
    seen = ~np.isnan(sample.values)
    observed = np.flatnonzero(seen)
    wanted = max(HELD_SHARE * len(observed), min(HELD_WANTED, len(observed) / 10))
    # A patch's entries err together, so it takes more of them to say as much. Even a rare kind of gap gets
    # enough entries to be heard.
    solid = gaps.patches(seen, int(2 * wanted * (parts * gaps.solid_share) ** 0.5), PATCHES / parts, rng)
    scattered = int(wanted * (1 - gaps.solid_share * (len(solid) > 0)) ** 0.5)
    positions = np.union1d(solid, rng.choice(observed, scattered, replace=False, shuffle=False))
    safe = np.ones(len(positions), bool)
    for rows, counts in zip(np.unravel_index(positions, seen.shape), count(sample.values), strict=True):
        safe &= (np.bincount(rows, minlength=len(counts)) <= MOST_HELD * counts)[rows]
    positions = positions[safe]
    training = sample.values.copy()
    training.flat[positions] = np.nan
    values, in_patch = sample.values.flat[positions], np.isin(positions, solid, assume_unique=True)
    return Split(replace(sample, values=training), positions, values, in_patch, gaps.solid_share)
