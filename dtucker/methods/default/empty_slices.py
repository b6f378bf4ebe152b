"""Finding the smooth modes, filling their empty slices from the neighbours, and how far off that is."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import hypot, log2, prod

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker, hosvd
from dtucker.methods.default.low_rank.rank_search import LowRankFit
from dtucker.methods.default.low_rank.residual_tests import SMOOTH, neighbour_likeness
from dtucker.methods.default.training_data import FitProblem
from dtucker.terms.standard_error import ErrorModel


@dataclass(frozen=True)
class Smoothness:
    """How alike the neighbouring slices of each mode are, and which `modes` count as smooth.

    `possible_modes` are those, or all the modes if the model explains too little to tell.
    """

    likeness: Sequence[float]
    modes: tuple[int, ...]
    possible_modes: tuple[int, ...]


def smooth_modes(problem: FitProblem, fit: LowRankFit) -> Smoothness:
    """Measure the smoothness of the factors. The caller's choice stands, and a thin list has none."""
    likeness = neighbour_likeness(fit.stage.model, fit.read.scan.counts, problem.geometry.positions)
    given = problem.monitor.options.smooth_modes(len(likeness), problem.geometry.dims)
    if given is not None or problem.data.entries is not None:
        return Smoothness(likeness, given or (), given or ())
    modes = tuple(mode for mode, value in enumerate(likeness) if value > SMOOTH)
    figures = ", ".join(f"{value:.2f}" for value in likeness)
    problem.monitor.decide(f"The smooth modes are {modes}, since neighbouring slices correlate by {figures}.")
    return Smoothness(likeness, modes, modes if fit.explains_the_data else tuple(range(len(likeness))))


def bridged_rows(rows: Array, known: Array, positions: Array) -> Array:
    """`rows`, with those that are not `known` interpolated from those at the nearest `positions`."""
    order = np.flatnonzero(known)[np.argsort(positions[known])]
    return np.stack([np.interp(positions, positions[order], column) for column in rows[order].T], axis=1)


def bridge(
    model: Tucker, counts: Sequence[Array], smooth: Sequence[int], positions: Sequence[Array]
) -> Tucker:
    """Give the empty slices of the `smooth` modes rows that lie between those of their neighbours."""
    factors = list(model.factors)
    for mode in smooth:
        if not (known := counts[mode] > 0).all():
            factors[mode] = bridged_rows(factors[mode], known, positions[mode])
    return Tucker(model.core, tuple(factors), model.offset)


def with_bridges(
    errors: ErrorModel | None, model: Tucker, mode: int, empty: Array, positions: Array, residual: float
) -> ErrorModel | None:
    """`errors` with the errors of the `empty` slices: those of bridging known slices over like distances.

    No local correction reaches into such a slice reliably, so the model's `residual` adds to its error.
    """
    if errors is None or not empty.any():
        return errors
    ordered, spectra = hosvd(model)
    # Scaled so that the distance between two rows is the RMS difference of their slices.
    rows = ordered.factors[mode] * (spectra[mode] / (prod(model.shape) / len(empty)) ** 0.5)
    # From here on the slices are in the order of their positions.
    order = np.argsort(positions)
    rows, empty, positions = rows[order], empty[order], positions[order]
    known = np.flatnonzero(~empty)

    @cache
    def miss(back: int, ahead: int) -> float:
        """From the slices `back` before and `ahead` after; zero says that there is none on that side."""
        at = known[(known >= back) & (known + ahead < len(empty))]
        at = at[~empty[at - back] & ~empty[at + ahead]]
        if len(at) == 0:
            return float(np.sqrt(2 * rows[known].var(axis=0).sum()))
        before, after = at - back, at + ahead
        share = (positions[at] - positions[before]) / (positions[after] - positions[before])
        share = share[:, None] if back and ahead else float(not back)
        guess = (1 - share) * rows[before] + share * rows[after]
        return float(np.linalg.norm(guess - rows[at]) / len(at) ** 0.5)

    done, added = {row for m, row, _ in errors.bridges if m == mode}, []
    for row in (row for row in np.flatnonzero(empty).tolist() if order[row] not in done):
        k = int(np.searchsorted(known, row))
        back, ahead = row - known[k - 1] if k else 0, known[k] - row if k < len(known) else 0
        added.append((mode, int(order[row]), hypot(miss(_rounded(back), _rounded(ahead)), residual)))
    return replace(errors, bridges=(*errors.bridges, *added))


def _rounded(distance: int) -> int:
    """The nearest of 0, 1, 2, 3, 4, 6, 8, 11, 16 and so on, so that a long outage needs few measurements."""
    return round(2 ** (round(2 * log2(distance)) / 2)) if distance else 0
