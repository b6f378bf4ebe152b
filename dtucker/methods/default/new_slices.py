"""Factor rows, and means, for slices that arrive after a fit.

The rows that the model has are taken as draws from a normal distribution, which is then the prior of the
new ones. A slice with few entries so comes out like the usual one, in any units.
"""

from dataclasses import dataclass, replace
from math import prod

import numpy as np

from dtucker.algebra.products import Array, outer, unfold
from dtucker.algebra.tucker import Tucker, with_factor
from dtucker.kernels.row_equations import Equations, ProjectSlices, RowEquations
from dtucker.kernels.scan import SumFibres
from dtucker.methods.default.outliers import Round, standard_deviation, trim_in_rounds
from dtucker.methods.default.subsamples import RandomGrids, keep_subsample
from dtucker.methods.default.training_data import TrainingData
from dtucker.methods.solution import WarmStart
from dtucker.terms.low_rank import LowRankTerm

# New slices with means of their own get those and their rows in turn, so many times.
ALTERNATIONS = 3
# Keeps the equations of exact data solvable where a slice has fewer entries than unknowns.
LEAST_RIDGE = 1e-13
# Novelty may account for the error on unseen entries down to this share of it.
QUIETEST = 0.5


@dataclass(frozen=True)
class ModelErrors:
    """A model's RMS errors on the entries that it was fitted to, and on unseen ones."""

    training: float
    unseen: float


def _usual_slices(term: LowRankTerm, mode: int, length: int) -> LowRankTerm:
    """Return `length` slices along `mode` that are each the mean of those of `term`."""
    rows = np.tile(term.tucker.factors[mode].mean(axis=0), (length, 1))
    offset = term.offset.mean(mode, keepdims=True)
    if term.offset.shape[mode] > 1:
        offset = offset.repeat(length, mode)
    return LowRankTerm(with_factor(term.tucker, mode, rows), offset)


def fit_new_slices(
    term: LowRankTerm, data: TrainingData, mode: int, errors: ModelErrors, room: int
) -> tuple[LowRankTerm, Array]:
    """Return the term of the slices of `data`, whose values are finite, and the number of entries in each.

    Its core is that of `term`, and up to `room` more slices along `mode`.
    """
    length, noise = data.shape[mode], errors.unseen
    ridge = noise**2 * _precision(term.tucker.factors[mode])
    start = fitted = usual = _usual_slices(term, mode, length)
    variance = float(term.offset.var(mode).mean())
    for _ in range(ALTERNATIONS if variance else 1):
        if variance:
            means = _means(LowRankTerm(fitted.tucker, usual.offset), data, mode, noise**2 / variance)
            start = LowRankTerm(usual.tucker, usual.offset + means)
        equations = data.reduce(RowEquations(start.tucker, mode), less=start)
        # The weights count as relative, as they do in a fit.
        weight = equations.weight / max(equations.counts.sum(), 1)
        least = LEAST_RIDGE * np.einsum("nii->ni", equations.grams) + np.finfo(float).tiny ** 0.5
        grams = equations.grams + least[:, None] * np.eye(len(ridge))
        steps = np.linalg.solve(grams + weight * ridge, equations.rhs[..., None])[..., 0]
        fitted = LowRankTerm(
            with_factor(usual.tucker, mode, usual.tucker.factors[mode] + steps), start.offset
        )
    if data.entries is not None or not room or not weight:
        return fitted, equations.counts

    unexplained = _mean_square(equations, steps) / weight - errors.training**2
    if (variances := novelty(term.tucker, mode, length, noise, unexplained)) is None:
        return fitted, equations.counts
    # Much of the error on unseen entries is that novelty itself, and is no longer noise.
    quieter = weight * max(errors.training / noise, QUIETEST) ** 2
    penalties = quieter * noise**2 / np.maximum(variances, 1e-12 * variances.max())
    shares = weight * equations.counts * (length / prod(data.shape))
    problem = RowProblem(grams, quieter * ridge, shares)
    return with_novelty(start, data, mode, problem, penalties, room), equations.counts


def without_new_outliers(
    term: LowRankTerm, data: TrainingData, mode: int, errors: ModelErrors, least_deviation: float
) -> TrainingData:
    """Return new slices without their outliers. Their errors are taken to be no smaller than the model's."""
    subsample = keep_subsample(data, RandomGrids.draw(data.shape, np.random.default_rng(0)))[1]

    def fit_round(inliers: TrainingData, turn: int) -> Round:
        fitted = fit_new_slices(term, inliers, mode, errors, 0)[0]
        deviation = standard_deviation(fitted.subgrid(subsample.grid).residual(subsample.block.counted()))
        return Round(WarmStart(fitted), max(deviation, errors.unseen, least_deviation))

    return trim_in_rounds(data, subsample, fit_round)[0]


def _precision(rows: Array) -> Array:
    """Return the inverse covariance of `rows`, widened for the directions in which they do not vary."""
    centred = rows - rows.mean(axis=0)
    covariance = (centred.T @ centred + np.diag(np.mean(rows**2, axis=0))) / len(rows)
    return np.linalg.pinv(covariance, hermitian=True)


def _means(term: LowRankTerm, data: TrainingData, mode: int, doubt: float) -> Array:
    """Return the means of the data less `term`, each shrunk as if it also had `doubt` zeros."""
    flat_modes = (n for n, side in enumerate(term.offset.shape) if side == 1 and n != mode)
    sums = data.reduce(SumFibres(max(flat_modes, key=lambda n: data.shape[n])), less=term)
    return np.asarray(sums.totals / np.maximum(sums.counts + doubt, 1))


def _mean_square(equations: Equations, steps: Array) -> float:
    """Return the mean squared residual after `steps`, allowing for the entries that the rows use up."""
    gained = np.sum(steps * (2 * equations.rhs - np.einsum("nij,nj->ni", equations.grams, steps)))
    observed = equations.counts.sum()
    return float((equations.sum_of_squares - gained) / max(observed - steps.size, observed / 2))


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
    """Return the prior variance of each entry of a new slice's own core, or None if that is slight.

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
    start: LowRankTerm, data: TrainingData, mode: int, problem: RowProblem, penalties: Array, most: int
) -> LowRankTerm:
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

    def pulled(kernel: ProjectSlices, less: LowRankTerm | None = None) -> Array:
        pull = unfold(data.reduce(kernel, less).slices, mode)
        return np.hstack([pull @ core.T, pull])

    def precondition(vector: Array) -> Array:
        steps = np.einsum("nij,nj->ni", inverses, vector[:, :rank])
        return np.hstack([steps, vector[:, rank:] / (problem.shares[:, None] + penalties)])

    # Conjugate gradients, for all slices at once.
    residual = pulled(ProjectSlices(model.factors, mode), start)
    solution, direction = np.zeros_like(residual), precondition(residual)
    first = size = np.sum(residual * direction, axis=1, keepdims=True)
    for _ in range(STEPS):
        slices = folded(direction[:, :rank] @ core + direction[:, rank:])
        curved = pulled(ProjectSlices(model.factors, mode, slices))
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
    return LowRankTerm(with_factor(replace(model, core=wider), mode, rows), start.offset)


def _ratio(top: Array, bottom: Array) -> Array:
    return np.asarray(np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0))
