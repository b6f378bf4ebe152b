"""Factor rows, and means, for slices that arrive after a fit.

The rows that the model has are taken as draws from a normal distribution, which is then the prior of the
new ones. A slice with few entries so comes out like the usual one, in any units.
"""

from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from dtucker.algebra.products import Array
from dtucker.errors import InputError, check_finite
from dtucker.kernels.means import FibreSums
from dtucker.kernels.normal import Equations, Less, Normal, predict_at
from dtucker.kernels.seam import Tensor
from dtucker.kernels.surface import Surface
from dtucker.solvers.novelty import novelty, with_novelty

ALTERNATIONS = 3
# Keeps the equations of exact data solvable where a slice has fewer entries than unknowns.
LEAST_RIDGE = 1e-13
QUIETEST = 0.5


def usual_slices(surface: Surface, mode: int, length: int) -> Surface:
    """`length` slices along `mode` that are each the mean of those of `surface`."""
    factors = list(surface.tucker.factors)
    factors[mode] = np.tile(factors[mode].mean(axis=0), (length, 1))
    return Surface(replace(surface.tucker, factors=tuple(factors)), surface.offset.mean(mode, keepdims=True))


def new_slices(
    surface: Surface, tensor: Tensor, weighted: Any, mode: int, errors: tuple[float, float], room: int
) -> tuple[Surface, Array]:
    """The surface of the slices of `tensor`, and the number of entries in each.

    Its core is that of `surface`, and up to `room` more slices along `mode`. `errors` are the model's RMS
    errors on its own entries and on unseen ones. `weighted` is `tensor` with its weights.
    """
    noise = max(errors)
    old, length = surface.tucker.factors[mode], tensor.shape[mode]
    usual, offset = old.mean(axis=0), surface.offset.mean(mode, keepdims=True)
    # The last term allows for directions that the old rows do not vary in.
    covariance = (old - usual).T @ (old - usual) / len(old) + np.diag(np.mean(old**2, axis=0)) / len(old)
    ridge = noise**2 * np.linalg.pinv(covariance, hermitian=True)

    def surface_of(rows: Array, offset: Array) -> Surface:
        factors = (*surface.tucker.factors[:mode], rows, *surface.tucker.factors[mode + 1 :])
        return Surface(replace(surface.tucker, factors=factors), offset)

    rows = start = np.tile(usual, (length, 1))
    spread = float(surface.offset.var(mode).mean())
    offset = usual_offset = offset.repeat(length, mode) if surface.offset.shape[mode] > 1 else offset
    for _ in range(ALTERNATIONS if spread else 1):
        if spread:
            along = max(
                (n for n, side in enumerate(offset.shape) if side == 1 and n != mode),
                key=tensor.shape.__getitem__,
            )
            sums: Any = tensor.reduce(Less(FibreSums(along), surface_of(rows, usual_offset)))  # type: ignore[arg-type]
            offset = usual_offset + sums.totals / np.maximum(sums.counts + noise**2 / spread, 1)
        equations = _equations(surface_of(start, offset), tensor, weighted, mode)
        if not equations.counts.any():
            raise InputError("The new data has no observed entries. Check the variable and the mask.")
        check_finite(0, np.inf if not np.isfinite(equations.pulls).all() else 0)
        # The weights count as relative, as they do in a fit.
        weight = equations.weight / equations.counts.sum()
        diagonals = LEAST_RIDGE * np.einsum("nii->ni", equations.grams) + np.finfo(float).tiny ** 0.5
        systems = equations.grams + weight * ridge + diagonals[:, None] * np.eye(len(usual))
        rows = start + np.linalg.solve(systems, equations.pulls[..., None])[..., 0]
    counts, listed = equations.counts, getattr(tensor, "entries", None) is not None
    # The squared residual of the rows, for each entry that they did not use up.
    steps = rows - start
    gained = np.sum(steps * (2 * equations.pulls - np.einsum("nij,nj->ni", equations.grams, steps)))
    spare = max(counts.sum() - rows.size, counts.sum() / 2)
    left = (equations.squares - gained) / (weight * spare) - errors[0] ** 2
    if listed or not room or (variances := novelty(surface.tucker, mode, length, noise, left)) is None:
        return surface_of(rows, offset), counts
    # Much of the error on unseen entries is that novelty itself, and is no longer noise.
    quieter = weight * max(errors[0] / noise, QUIETEST) ** 2
    systems += (quieter - weight) * ridge
    penalties = quieter * noise**2 / np.maximum(variances, 1e-12 * variances.max())
    shares, begun = weight * counts * (length / prod(tensor.shape)), surface_of(start, offset)
    return with_novelty(
        begun, weighted or tensor, mode, systems, quieter * ridge, penalties, shares, room
    ), counts


def _equations(surface: Surface, tensor: Tensor, weighted: Any, mode: int) -> Equations:
    """Those of the step from `surface`."""
    normal, entries = Normal(surface.tucker, mode), getattr(tensor, "entries", None)
    with np.errstate(invalid="ignore"):
        if entries is not None:
            equations = normal.on_entries(
                entries.holding(entries.values - predict_at(surface, entries.indices))
            )
        else:
            kernel: Any = Less(normal, surface)
            equations = (weighted or tensor).reduce(kernel)
    return equations
