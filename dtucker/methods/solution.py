"""What a solver is told of the data's dimensions, and what it gives back."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dtucker.algebra.parts import Part
from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker, constant
from dtucker.kernels.scan import ScanResult
from dtucker.report import Choices, StopReason
from dtucker.terms.local_correction import LocalCorrection
from dtucker.terms.low_rank import LowRankTerm, take_broadcast
from dtucker.terms.standard_error import ErrorModel


@dataclass(frozen=True)
class Geometry:
    """What the labels say. The rows of each mode stand at distinct `positions`, in any order.

    Gaps are filled where `domain`, which broadcasts, is true. Without one, a location that is never observed
    along the mode `land_along` is left alone. `valid` is the range that the data's attributes allow.
    """

    positions: tuple[Array, ...]
    dims: tuple[Hashable, ...] | None = None
    domain: Array | None = None
    land_along: int | None = None
    valid: tuple[float, float] = (-np.inf, np.inf)

    @classmethod
    def plain(cls, shape: Sequence[int]) -> Self:
        return cls(tuple(np.arange(length, dtype=float) for length in shape))

    def outside(self, values: Array, grid: Sequence[Array]) -> Array | None:
        """Where the `values` on the rows `grid` are not to be filled, as far as they show it."""
        if self.domain is not None:
            return ~take_broadcast(self.domain, grid)
        if self.land_along is None:
            return None
        return np.asarray(np.isnan(values).all(self.land_along, keepdims=True))


@dataclass(frozen=True)
class WarmStart:
    """An earlier model to start from, in the data's units, and what was chosen for it."""

    surface: LowRankTerm
    choices: Choices | None


@dataclass(frozen=True)
class Solution:
    """A model in HOSVD form with its errors, all in the data's units. `means` adds to the model's offset."""

    model: Tucker
    observed: int
    stop_reason: StopReason
    training_rmse: float
    validation_rmse: float | None
    parts: tuple[Part, ...] = ()
    spectra: tuple[tuple[float, ...], ...] | None = None
    duality_gap: float | None = None
    census: ScanResult | None = None
    means: Array | None = None
    local: LocalCorrection | None = None
    spread: ErrorModel | None = None
    choices: Choices | None = None
    trivial_rmse: float | None = None
    outliers: int = 0
    held_out: Array | None = None

    @classmethod
    def of_constant(cls, census: ScanResult) -> Self:
        """For data whose observed values are all the same."""
        model = constant([len(count) for count in census.counts], census.lowest)
        return cls(model, census.observed, StopReason.EXACT, 0.0, 0.0, census=census, spread=ErrorModel(0.0))
