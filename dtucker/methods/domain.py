"""Where a fill is allowed, and which values it may take."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np

from dtucker.algebra.products import Array, along
from dtucker.errors import InputError
from dtucker.kernels.scan import ScanResult
from dtucker.methods.solution import Geometry, Solution
from dtucker.report import StopReason
from dtucker.terms.low_rank import take_broadcast

# The share of the data's range by which it may leave the valid range through rounding.
ROUNDING = 1e-3
# There is no land if random gaps would hide the share MANY of the locations for good, and EXPLAINED of those
# that are hidden.
MANY, EXPLAINED = 0.02, 0.95


@dataclass(frozen=True)
class Extent:
    """`domain` and `bounds` are as in `Fill`; the counts are as in `Report`."""

    domain: tuple[Array, ...]
    bounds: tuple[float, float]
    outside_cells: int
    empty_slices: int
    bridged_slices: int

    @classmethod
    def of(
        cls, solution: Solution, census: ScanResult, geometry: Geometry, bounds: tuple[float, float] | None
    ) -> Self:
        shape = solution.model.shape
        given = _sea(census) if geometry.domain is None else geometry.domain
        inside = np.ones((1,) * len(shape), bool) if given is None else given
        smooth = solution.choices.smooth if solution.choices else ()
        domain, empty, bridged = [inside], 0, 0
        for mode, counts in enumerate(census.counts):
            others = tuple(other for other in range(len(shape)) if other != mode)
            wanted = int(np.count_nonzero((counts == 0) & inside.any(others)))
            empty += wanted
            if mode in smooth:
                bridged += wanted
            elif wanted:
                domain.append(along(counts > 0, mode, len(shape)))
        if bounds is None:
            # An exact model needs no help, and may truly be negative where nothing was observed.
            signed = census.lowest < 0 or solution.stop_reason is StopReason.EXACT
            bounds = (-np.inf if signed else 0.0, np.inf)
        # A range that the data itself leaves by more than rounding is left over from other units.
        slack = ROUNDING * (census.highest - census.lowest)
        if geometry.valid[0] - slack <= census.lowest and census.highest <= geometry.valid[1] + slack:
            bounds = narrowed(bounds, geometry.valid)
        limiting = tuple(part for part in domain if not part.all())
        return cls(limiting, bounds, outside_cells(limiting, shape), empty, bridged)


def _sea(census: ScanResult) -> Array | None:
    """The locations that were ever observed, unless the others are many and chance alone explains them."""
    if census.ever is None or census.along is None:
        return None
    steps = int(np.count_nonzero(census.counts[census.along]))
    by_chance = (1 - census.observed / (steps * census.ever.size)) ** steps
    return None if by_chance > max(MANY, EXPLAINED * (1 - census.ever.mean())) and steps > 1 else census.ever


def narrowed(bounds: tuple[float, float], valid: tuple[float, float]) -> tuple[float, float]:
    low, high = max(bounds[0], valid[0]), min(bounds[1], valid[1])
    if low > high:
        raise InputError(
            f"bounds is {bounds}, which has nothing in common with the data's valid range, {valid}. "
            "Give bounds in the data's units."
        )
    return low, high


def outside_cells(domain: Sequence[Array], shape: tuple[int, ...]) -> int:
    """The cells in which some part of `domain` is false, counted without an array of the data's size."""
    rows, rest = [np.ones(length, bool) for length in shape], np.ones((1,) * len(shape), bool)
    for part in domain:
        if part.size == max(part.shape):
            rows[int(np.argmax(part.shape))] &= part.ravel()
        else:
            rest = rest & part
    grid = [np.flatnonzero(kept) for kept in rows]
    repeats = prod(len(kept) for kept, side in zip(grid, rest.shape, strict=True) if side == 1)
    return prod(shape) - repeats * int(np.count_nonzero(take_broadcast(rest, grid)))
