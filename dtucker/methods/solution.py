"""What a solver is told of the data's dimensions, and what it gives back."""

from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Self

import numpy as np

from dtucker.algebra.products import Array, take_broadcast
from dtucker.algebra.tucker import constant
from dtucker.kernels.scan import ScanResult
from dtucker.report import Choices, StopReason
from dtucker.terms.low_rank import LowRankTerm
from dtucker.terms.standard_error import ErrorModel
from dtucker.terms.term import Term
from dtucker.terms.transform import Transform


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
    """An earlier model to start from, in the data's units, with its shrinkage and the mode of its means.

    `mean_modes` is empty if the model has no means, and None if that is to be decided again.
    """

    term: LowRankTerm
    shrinkage: float = 1e-3
    mean_modes: tuple[int, ...] | None = None


@dataclass(frozen=True)
class HeldOutErrors:
    """In the data's units: the standard errors, the RMS error of the fill, and that of the mean.

    `pairs` has a row of some held-out values, and a row of what they were filled with.
    """

    model: ErrorModel
    rmse: float
    mean_fill_rmse: float | None = None
    pairs: Array | None = None


@dataclass(frozen=True)
class Solution:
    """A low-rank term in HOSVD form and any further `terms`, which describe the transformed data."""

    low_rank: LowRankTerm
    observed: int
    stop_reason: StopReason
    training_rmse: float
    _: KW_ONLY
    scan: ScanResult
    transform: Transform = field(default_factory=Transform)
    terms: tuple[Term, ...] = ()
    errors: HeldOutErrors | None = None
    choices: Choices | None = None
    outliers: int = 0
    spectra: tuple[tuple[float, ...], ...] | None = None
    duality_gap: float | None = None

    @classmethod
    def of_constant(cls, scan: ScanResult) -> Self:
        """Return the solution for data whose observed values are all the same."""
        term = LowRankTerm.of(constant([len(count) for count in scan.counts], scan.lowest))
        return cls(
            term, scan.observed, StopReason.EXACT, 0.0, errors=HeldOutErrors(ErrorModel(0.0), 0.0), scan=scan
        )
