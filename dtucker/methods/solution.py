"""What a solver is told of the data's dimensions, and what it gives back."""

from collections.abc import Hashable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Self

import numpy as np

from dtucker.algebra.products import Array, crop_broadcast, take_broadcast
from dtucker.algebra.tucker import Box, constant
from dtucker.kernels.scan import ScanResult
from dtucker.report import Choices, StopReason
from dtucker.terms.low_rank import LowRankTerm
from dtucker.terms.standard_error import ErrorModel
from dtucker.terms.term import Term
from dtucker.terms.transform import OPEN, Bounds, Transform


@dataclass(frozen=True)
class Geometry:
    """What the labels say. The rows of each mode stand at distinct `positions`, in any order.

    Positions on a line count usual steps. Those of stations are points on the unit sphere, a row for each.
    The modes `wraps` go right round, as longitude does. `periods` are the cycles, in steps, that the calendar
    suggests for the mode `time`, or that the caller gave. If it `is_stacked`, the last mode has variables.

    Gaps are filled where `domain`, which broadcasts, is true. Without one, a location that is never observed
    along the mode `land_along` is left alone. `valid` is the range that the data's attributes allow.
    """

    positions: tuple[Array, ...]
    dims: tuple[Hashable, ...] | None = None
    domain: Array | None = None
    land_along: int | None = None
    valid: Bounds = OPEN
    time: int | None = None
    periods: tuple[float, ...] = ()
    wraps: tuple[int, ...] = ()
    is_stacked: bool = False

    @property
    def point_modes(self) -> tuple[int, ...]:
        return tuple(mode for mode, positions in enumerate(self.positions) if positions.ndim > 1)

    @property
    def always_filled(self) -> tuple[int, ...]:
        """The modes whose empty slices are filled even if not smooth: time, or all within a domain."""
        return tuple(m for m in range(len(self.positions)) if m == self.time or self.domain is not None)

    def within(self, box: Box) -> Self:
        positions = tuple(rows[side] for rows, side in zip(self.positions, box, strict=True))
        wraps = tuple(mode for mode in self.wraps if len(positions[mode]) == len(self.positions[mode]))
        domain = None if self.domain is None else crop_broadcast(self.domain, box)
        return replace(self, positions=positions, domain=domain, wraps=wraps)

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
    """In the common units: the standard errors, the RMS error in all the gaps, and that of the mean.

    `pairs` has a row of some held-out values, and a row of what they were filled with.
    """

    model: ErrorModel
    rmse: float
    mean_fill_rmse: float | None = None
    pairs: Array | None = None


@dataclass(frozen=True)
class Solution:
    """A low-rank term in HOSVD form and any further `terms`, which describe the transformed data.

    The observations are `piled_up` at the ends of their range that are finite there. The empty slices of
    the `bridged_modes` are filled.
    """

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
    piled_up: Bounds = OPEN
    bridged_modes: tuple[int, ...] = ()
    spectra: tuple[tuple[float, ...], ...] | None = None
    duality_gap: float | None = None

    @property
    def shown_bounds(self) -> Bounds:
        """The values at which observations pile up, or else zero below for data that is never negative."""
        # An exact model needs no help, and may truly be negative where nothing was observed.
        if self.stop_reason is StopReason.EXACT:
            return OPEN
        return max(self.piled_up[0], -np.inf if self.scan.lowest < 0 else 0.0), self.piled_up[1]

    @classmethod
    def of_constant(cls, scan: ScanResult) -> Self:
        """Return the solution for data whose observed values are all the same."""
        term = LowRankTerm.of(constant([len(count) for count in scan.counts], scan.lowest))
        return cls(
            term, scan.observed, StopReason.EXACT, 0.0, errors=HeldOutErrors(ErrorModel(0.0), 0.0), scan=scan
        )
