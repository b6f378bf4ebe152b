"""Standardised values on the driver, and the entries held out from them."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker
from dtucker.kernels.gradient import Gradient, Slope
from dtucker.kernels.seam import Tensor
from dtucker.kernels.survey import count
from dtucker.solvers.objective import Problem

HELD_SHARE = 0.04
# Small data gives up to a tenth of its entries to reach this many.
HELD_WANTED = 500

Hold = Callable[[Array], Tensor]


@dataclass(frozen=True)
class Sample:
    """Standardised `values` with NaN gaps. `hold` makes a tensor of an array in memory."""

    values: Array
    hold: Hold

    @cached_property
    def coarse(self) -> Array:
        return self.values.astype(np.float32, copy=False)

    @cached_property
    def problem(self) -> Problem:
        coarse, fine = self.hold(self.coarse), self.hold(self.values)

        def slope(model: Tucker) -> Slope:
            return (coarse if model.core.dtype == np.float32 else fine).reduce(Gradient(model))

        return Problem(count(self.values), slope)


@dataclass(frozen=True)
class Split:
    """A training sample, and the flat positions and values of the entries that it lacks."""

    training: Sample
    positions: Array
    values: Array


def hold_out(sample: Sample, rng: np.random.Generator) -> Split:
    """Hide a random few of the observed entries, but none whose slice could be emptied."""
    observed = np.flatnonzero(~np.isnan(sample.values))
    wanted = int(max(HELD_SHARE * len(observed), min(HELD_WANTED, len(observed) / 10)))
    positions = np.sort(rng.choice(observed, wanted, replace=False, shuffle=False))
    safe = np.ones(wanted, bool)
    for rows, counts in zip(
        np.unravel_index(positions, sample.values.shape), count(sample.values), strict=True
    ):
        safe &= (np.bincount(rows, minlength=len(counts)) < counts)[rows]
    positions = positions[safe]
    training = sample.values.copy()
    training.flat[positions] = np.nan
    return Split(Sample(training, sample.hold), positions, sample.values.flat[positions])
