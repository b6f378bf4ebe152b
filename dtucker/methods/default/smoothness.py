"""Finding the modes along which neighbours are alike, also where the data is observed on a lattice."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dtucker.algebra.products import Array, around
from dtucker.methods.default.low_rank.rank_search import LowRankFit
from dtucker.methods.default.low_rank.residual_tests import SMOOTH, neighbour_likeness
from dtucker.methods.default.training_data import FitProblem
from dtucker.terms.lattice import LatticeInterpolation

# Cells at some distance are never observed together if they are so this share as often as chance has it.
NEVER, WIDEST_SPACING, FEWEST_PAIRS = 0.05, 4, 100
# A mode is tested for a lattice on about this many cells.
TESTED_CELLS = 2**16


@dataclass(frozen=True)
class Smoothness:
    """How alike the neighbouring slices of each mode are, and which `modes` count as smooth.

    `possible_modes` are those, or all the modes if the model explains too little to tell. Smooth data that
    is observed on a `lattice` has that term. Empty slices are filled in the smooth modes, and in those
    that are `also_filled`.
    """

    likeness: Sequence[float]
    modes: tuple[int, ...]
    possible_modes: tuple[int, ...]
    lattice: LatticeInterpolation | None = None
    also_filled: tuple[int, ...] = ()

    @property
    def bridged_modes(self) -> tuple[int, ...]:
        return tuple(sorted({*self.modes, *self.also_filled}))

    def known(self, counts: Sequence[Array]) -> dict[int, Array]:
        """Return which slices have entries, for the bridged modes in which some have none."""
        return {mode: counts[mode] > 0 for mode in self.bridged_modes if not counts[mode].all()}


def smooth_modes(problem: FitProblem, fit: LowRankFit) -> Smoothness:
    """Measure the smoothness of the factors. The caller's choice stands, and a thin list has none."""
    geometry, options, order = problem.geometry, problem.monitor.options, len(fit.shape)
    likeness = neighbour_likeness(fit.stage.model, fit.read.scan.counts, geometry.positions)
    given = options.smooth_modes(order, geometry.dims)
    if problem.data.entries is not None:
        return Smoothness(likeness, (), ())
    lines = [m for m in (range(order) if given is None else given) if m not in geometry.point_modes]
    spacing = tuple(_lattice_spacing(fit, mode) if mode in lines else 1 for mode in range(order))
    lattice = (
        LatticeInterpolation(fit.shape, spacing) if max(spacing) > 1 and options.local is not False else None
    )
    if lattice:
        problem.monitor.decide(
            f"Gaps start from their neighbours, since the entries are on a lattice {spacing}."
        )
    if given is not None:
        return Smoothness(likeness, given, given, lattice)
    # Stations are related by their places, and fall back to the mean as far as their neighbours differ.
    modes = tuple(m for m in range(order) if likeness[m] > SMOOTH or spacing[m] > 1 or m not in lines)
    if problem.has_covariates and geometry.time is not None and not fit.read.scan.counts[geometry.time].all():
        # Covariates can tell of an empty step, however little its neighbours do.
        modes = tuple(sorted({*modes, geometry.time}))
    figures = ", ".join(f"{value:.2f}" for value in likeness)
    problem.monitor.decide(f"The smooth modes are {modes}, since neighbouring slices correlate by {figures}.")
    possible = modes if fit.explains_the_data else tuple(range(order))
    return Smoothness(likeness, modes, possible, lattice, geometry.always_filled)


def _lattice_spacing(fit: LowRankFit, mode: int) -> int:
    """Return the least distance at which cells are observed together, if they are alike there, or else 1."""
    block = fit.subsample.along(mode)[1]
    if fit.sample.is_listed:
        return 1
    fibres = around(block.values, mode)
    most = max(TESTED_CELLS // fibres.shape[1], 1)
    fibres = fibres[:: 1 + len(fibres) // most]
    fibres = fibres[..., :: (1 + len(fibres) * fibres.shape[2] // most) | 1]
    seen = fibres == fibres
    # An empty slice is filled from its neighbours anyway.
    fibres, seen = (array[:, seen.any(axis=(0, 2))] for array in (fibres, seen))
    chance = float(np.sum(seen.sum(axis=1) ** 2)) / max(seen.shape[1], 1)
    for distance in range(1, min(WIDEST_SPACING + 1, seen.shape[1] // 2)):
        pairs = seen[:, distance:] & seen[:, :-distance]
        if chance < FEWEST_PAIRS or np.count_nonzero(pairs) > NEVER * chance:
            if distance == 1:
                return 1
            centred = fibres - np.nansum(fibres, 1, float, keepdims=True) / seen.sum(1, keepdims=True).clip(1)
            after, before = centred[:, distance:][pairs], centred[:, :-distance][pairs]
            return distance if after @ before > SMOOTH * (after @ after + before @ before) / 2 else 1
    return 1
