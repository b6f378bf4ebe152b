"""Factor rows, and means, for slices that arrive after a fit.

The rows that the model has are taken as draws from a normal distribution, which is then the prior of the
new ones. A slice with few entries so comes out like the usual one, in any units.
"""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from dtucker.algebra.building import with_factor
from dtucker.algebra.products import Array
from dtucker.kernels.listed import predict_at
from dtucker.kernels.means import FibreSums, Less
from dtucker.kernels.normal import Equations, Normal
from dtucker.kernels.surface import Surface
from dtucker.solvers.novelty import RowProblem, novelty, with_novelty
from dtucker.solvers.observed import Observed

# New slices with means of their own get those and their rows in turn, so many times.
ALTERNATIONS = 3
# Keeps the equations of exact data solvable where a slice has fewer entries than unknowns.
LEAST_RIDGE = 1e-13
# Novelty may account for the error on unseen entries down to this share of it.
QUIETEST = 0.5


@dataclass(frozen=True)
class Errors:
    """A model's RMS errors on the entries that it was fitted to, and on unseen ones."""

    training: float
    unseen: float


def usual_slices(surface: Surface, mode: int, length: int) -> Surface:
    """`length` slices along `mode` that are each the mean of those of `surface`."""
    rows = np.tile(surface.tucker.factors[mode].mean(axis=0), (length, 1))
    offset = surface.offset.mean(mode, keepdims=True)
    if surface.offset.shape[mode] > 1:
        offset = offset.repeat(length, mode)
    return Surface(with_factor(surface.tucker, mode, rows), offset)


def new_slices(
    surface: Surface, data: Observed, mode: int, errors: Errors, room: int
) -> tuple[Surface, Array]:
    """The surface of the slices of `data`, whose values are finite, and the number of entries in each.

    Its core is that of `surface`, and up to `room` more slices along `mode`.
    """
    length, noise = data.shape[mode], errors.unseen
    ridge = noise**2 * _precision(surface.tucker.factors[mode])
    start = fitted = usual = usual_slices(surface, mode, length)
    variance = float(surface.offset.var(mode).mean())
    for _ in range(ALTERNATIONS if variance else 1):
        if variance:
            means = _means(Surface(fitted.tucker, usual.offset), data, mode, noise**2 / variance)
            start = Surface(usual.tucker, usual.offset + means)
        equations = _equations(start, data, mode)
        # The weights count as relative, as they do in a fit.
        weight = equations.weight / max(equations.counts.sum(), 1)
        least = LEAST_RIDGE * np.einsum("nii->ni", equations.grams) + np.finfo(float).tiny ** 0.5
        grams = equations.grams + least[:, None] * np.eye(len(ridge))
        steps = np.linalg.solve(grams + weight * ridge, equations.pulls[..., None])[..., 0]
        fitted = Surface(with_factor(usual.tucker, mode, usual.tucker.factors[mode] + steps), start.offset)
    if data.entries is not None or not room or not weight:
        return fitted, equations.counts

    unexplained = _mean_square(equations, steps) / weight - errors.training**2
    if (variances := novelty(surface.tucker, mode, length, noise, unexplained)) is None:
        return fitted, equations.counts
    # Much of the error on unseen entries is that novelty itself, and is no longer noise.
    quieter = weight * max(errors.training / noise, QUIETEST) ** 2
    penalties = quieter * noise**2 / np.maximum(variances, 1e-12 * variances.max())
    shares = weight * equations.counts * (length / prod(data.shape))
    problem = RowProblem(grams, quieter * ridge, shares)
    return with_novelty(start, data, mode, problem, penalties, room), equations.counts


def _precision(rows: Array) -> Array:
    """The inverse of the covariance of `rows`, widened for the directions in which they do not vary."""
    centred = rows - rows.mean(axis=0)
    covariance = (centred.T @ centred + np.diag(np.mean(rows**2, axis=0))) / len(rows)
    return np.linalg.pinv(covariance, hermitian=True)


def _means(surface: Surface, data: Observed, mode: int, doubt: float) -> Array:
    """The means of the data less `surface`, in the offset's shape, as if each also had `doubt` zeros."""
    flat_modes = (n for n, side in enumerate(surface.offset.shape) if side == 1 and n != mode)
    kernel: Any = Less(FibreSums(max(flat_modes, key=lambda n: data.shape[n])), surface)
    sums: Any = data.reduce(kernel)
    return np.asarray(sums.totals / np.maximum(sums.counts + doubt, 1))


def _equations(surface: Surface, data: Observed, mode: int) -> Equations:
    """The normal equations of the step from the rows of `surface`."""
    normal, entries = Normal(surface.tucker, mode), data.entries
    if entries is None:
        equations: Equations = data.reduce_weighted(Less(normal, surface))
    else:
        equations = normal.on_entries(entries.holding(entries.values - predict_at(surface, entries.indices)))
    return equations


def _mean_square(equations: Equations, steps: Array) -> float:
    """The weighted squared residual after `steps`, for each entry that the rows did not use up."""
    gained = np.sum(steps * (2 * equations.pulls - np.einsum("nij,nj->ni", equations.grams, steps)))
    observed = equations.counts.sum()
    return float((equations.squares - gained) / max(observed - steps.size, observed / 2))
