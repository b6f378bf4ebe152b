"""Where a fill is allowed, and which values it may take."""

from dataclasses import dataclass
from math import prod
from typing import Self

import numpy as np

from dtucker.algebra.products import Array, along
from dtucker.errors import InputError
from dtucker.kernels.survey import Census
from dtucker.report import StopReason
from dtucker.solvers.solution import Geometry, Solution

ROUNDING = 1e-3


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
        cls, solution: Solution, census: Census, geometry: Geometry, bounds: tuple[float, float] | None
    ) -> Self:
        shape = solution.model.shape
        given = census.ever if geometry.domain is None else geometry.domain
        inside = np.ones((1,) * len(shape), bool) if given is None else given
        smooth = solution.choices.smooth if solution.choices else ()
        domain, empty, bridged = [inside], 0, 0
        for mode, counts in enumerate(census.counts):
            others = tuple(other for other in range(len(shape)) if other != mode)
            wanted = int(np.count_nonzero((counts == 0) & inside.any(others)))
            empty, bridged = empty + wanted, bridged + wanted * (mode in smooth)
            if wanted and mode not in smooth:
                domain.append(along(counts > 0, mode, len(shape)))
        if bounds is None:
            # An exact model needs no help, and may truly be negative where nothing was observed.
            signed = census.lowest < 0 or solution.stop_reason is StopReason.EXACT
            bounds = (-np.inf if signed else 0.0, np.inf)
        # A range that the data itself leaves by more than rounding is left over from other units.
        slack = ROUNDING * (census.highest - census.lowest)
        if geometry.valid[0] - slack <= census.lowest and census.highest <= geometry.valid[1] + slack:
            bounds = narrowed(bounds, geometry.valid)
        outside = prod(shape) - _count_inside(domain, shape)
        return cls(
            tuple(part for part in domain if not part.all()),
            bounds,
            outside,
            empty,
            bridged,
        )


def narrowed(bounds: tuple[float, float], valid: tuple[float, float]) -> tuple[float, float]:
    low, high = max(bounds[0], valid[0]), min(bounds[1], valid[1])
    if low > high:
        raise InputError(
            f"bounds is {bounds}, which has nothing in common with the data's valid range, {valid}. "
            "Give bounds in the data's units."
        )
    return low, high


def _count_inside(domain: list[Array], shape: tuple[int, ...]) -> int:
    """All parts but the first vary along one mode only, so nothing larger than the first is made."""
    inside, repeats = domain[0], [n if m == 1 else 1 for n, m in zip(shape, domain[0].shape, strict=True)]
    for part in domain[1:]:
        mode = int(np.argmax(part.shape))
        if inside.shape[mode] > 1:
            inside = inside & part
        else:
            repeats[mode] = int(np.count_nonzero(part))
    return int(np.count_nonzero(inside)) * prod(repeats)
