"""What new slices have that no combination of the old ones has.

Where a model's rank along a mode is near its length, a refit would give new slices directions of their own.
Here each gets its own slice of the core, whose prior is what the last old slices added to those before them.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dtucker.algebra.building import with_factor
from dtucker.algebra.products import Array, outer, unfold
from dtucker.algebra.tucker import Tucker
from dtucker.kernels.means import Less
from dtucker.kernels.normal import SlicePull
from dtucker.kernels.surface import Surface
from dtucker.solvers.observed import Observed

# Novelty is fitted if it is this share of the noise's variance or more, and its core has at most these cells.
WORTHWHILE, LARGEST = 0.1, 2**24
STEPS, TOLERANCE = 100, 1e-4
# The last old slices stand in for the new: as many as those, within these shares of all.
FEWEST_SHARE, MOST_SHARE = 0.05, 0.25


@dataclass(frozen=True)
class RowProblem:
    """For each new slice the Gram matrix of its row and its observed share, and the ridge on all the rows."""

    grams: Array
    ridge: Array
    shares: Array


def novelty(model: Tucker, mode: int, count: int, noise: float, unexplained: float) -> Array | None:
    """The variance of each entry of a slice's own core, as a product over the other modes; None if slight.

    There are `count` new slices. `noise` is the model's RMS error on unseen entries. `unexplained` is the
    mean square that the old slices leave of the new ones, beyond what the model leaves of its own.
    """
    rows, core = model.factors[mode], unfold(model.core, mode)
    length, cells = len(rows), np.prod(model.shape, dtype=float) / len(rows)
    last = max(int(np.clip(count, FEWEST_SHARE * length, MOST_SHARE * length)), 1)
    if length <= last or count * core.shape[1] > LARGEST:
        return None
    # Earlier slices explain a direction only as far as they show it above the noise.
    strengths, directions = np.linalg.svd(core, full_matrices=False)[1:]
    slices = rows @ (core @ directions.T)
    rounding = (np.finfo(np.float32).eps * strengths[0]) ** 2
    floor = noise**2 * cells + rounding
    if not floor:
        return None
    gram = slices[:-last].T @ slices[:-last] / floor + np.eye(len(strengths))
    squares = np.mean((np.linalg.solve(gram, slices[-last:].T).T @ directions) ** 2, axis=0)
    energy = max(squares.sum(), unexplained * cells)
    if energy <= WORTHWHILE * noise**2 * cells + 10 * rounding or not squares.any():
        return None
    squares = squares.reshape([r for n, r in enumerate(model.rank) if n != mode])
    modes = range(squares.ndim)
    margins = [squares.mean(tuple(m for m in modes if m != n)) / squares.mean() for n in modes]
    return np.asarray(energy / squares.size * outer(margins)).ravel()


def with_novelty(
    start: Surface, data: Observed, mode: int, problem: RowProblem, penalties: Array, most: int
) -> Surface:
    """Minimise `‖X − start − (steps·core + own)‖² + steps·ridge·steps + Σ penalties·own²` for each slice.

    `steps` move the slice's factor row, and `own` is its own slice of the core. The result has up to `most`
    more directions along `mode`.
    """
    model, ridge = start.tucker, problem.ridge
    core, rank = unfold(model.core, mode), model.rank[mode]
    others = [r for n, r in enumerate(model.rank) if n != mode]
    inverses = np.linalg.inv(problem.grams + ridge)

    def folded(slices: Array) -> Array:
        return np.moveaxis(slices.reshape(len(slices), *others), 0, mode)

    def pulled(kernel: Any) -> Array:
        pull = unfold(data.reduce_weighted(kernel).slices, mode)
        return np.hstack([pull @ core.T, pull])

    def precondition(vector: Array) -> Array:
        steps = np.einsum("nij,nj->ni", inverses, vector[:, :rank])
        return np.hstack([steps, vector[:, rank:] / (problem.shares[:, None] + penalties)])

    # Conjugate gradients, for all slices at once.
    residual = pulled(Less(SlicePull(model.factors, mode), start))
    solution, direction = np.zeros_like(residual), precondition(residual)
    first = size = np.sum(residual * direction, axis=1, keepdims=True)
    for _ in range(STEPS):
        slices = folded(direction[:, :rank] @ core + direction[:, rank:])
        curved = pulled(SlicePull(model.factors, mode, slices))
        curved += np.hstack([direction[:, :rank] @ ridge, direction[:, rank:] * penalties])
        step = _ratio(size, np.sum(direction * curved, axis=1, keepdims=True))
        solution, residual = solution + step * direction, residual - step * curved
        reduced = precondition(residual)
        before, size = size, np.sum(residual * reduced, axis=1, keepdims=True)
        if (size <= TOLERANCE**2 * first).all():
            break
        direction = reduced + _ratio(size, before) * direction

    left, values, right = np.linalg.svd(solution[:, rank:], full_matrices=False)
    rows = np.hstack([model.factors[mode] + solution[:, :rank], left[:, :most]])
    wider = folded(np.vstack([core, values[:most, None] * right[:most]]))
    return Surface(with_factor(replace(model, core=wider), mode, rows), start.offset)


def _ratio(top: Array, bottom: Array) -> Array:
    return np.asarray(np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0))
