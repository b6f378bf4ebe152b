"""A Tucker model with no negative entry in its core or factors, by L-BFGS-B on the shared objective."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import prod, sqrt

import numpy as np
from scipy.optimize import Bounds, minimize

from dtucker.algebra.products import Array, mode_inner, multiply, outer, unfold
from dtucker.algebra.tucker import Tucker, absorb, hosvd
from dtucker.kernels.gradient import Gradient, LossAndGradient
from dtucker.kernels.protocols import Tensor
from dtucker.methods.data_summary import summarise
from dtucker.methods.lbfgs import Problem
from dtucker.methods.monitor import Monitor
from dtucker.methods.pruning import prune
from dtucker.methods.solution import Solution
from dtucker.report import StopReason
from dtucker.terms.low_rank import LowRankTerm

# The unknowns are scaled afresh after this many passes.
ROUND_PASSES = 100
# A round that gains less than this share of the squared residual is the last.
LEAST_GAIN = 1e-3
# Approximating the unconstrained model reads no data, so several starts are tried on it first.
STARTS, START_ROUNDS = 4, 3
# The best start then runs LEGS legs of LEG_ROUNDS rounds, or twice as many legs if it sees only some rows.
LEGS, LEG_ROUNDS = 10, 3
# A start sees at first this many rows of a long mode, or this many for each column if that is more.
FEWEST_ROWS, ROWS_PER_COLUMN = 200, 20


@dataclass(frozen=True)
class RoundState:
    """The model between two rounds."""

    model: Tucker
    sum_of_squares: float = np.inf
    settled: bool = False


class _Halt(Exception):
    """Raised to stop SciPy between two passes of a line search, for which it has no other way."""


def without_offset(free: Solution) -> Tucker:
    """Return an unconstrained fit as an HOSVD with no offset, whose rank is the one to look for."""
    term = free.transform.inverse_term(free.low_rank)
    model = replace(term.tucker, offset=term.offset.item())
    if not model.offset:
        return model
    # The offset needs a direction in each mode, unless it is lost in the noise or in rounding.
    margin = 1e4 if free.stop_reason is StopReason.EXACT else 10
    rounding = 1e-8 * float(np.linalg.norm(model.core)) / sqrt(free.observed)
    noise = margin * max(free.training_rmse, rounding) ** 2 * prod(model.shape) / free.observed
    return prune(absorb(replace(model, offset=0.0), np.array(model.offset)), noise)


def solve(
    tensor: Tensor, free: Tucker, rank: tuple[int, ...], monitor: Monitor, along: int | None
) -> Solution:
    """Fit a non-negative model of rank `rank`, from an unconstrained HOSVD `free` with no offset."""
    summary = monitor.recall("summary", lambda: summarise(tensor, along))
    monitor.scale, floor = summary.scale, summary.floor(monitor.options.tolerance)
    problem = Problem(summary.scan.counts, lambda model: tensor.reduce(Gradient(model, 0.0, summary.scale)))

    def passed(best: RoundState, sum_of_squares: float) -> bool:
        monitor.passed(rank, sqrt(sum_of_squares / problem.observed))
        exact = sum_of_squares <= problem.observed * floor**2
        monitor.note("nonnegative", replace(best, settled=exact))
        return monitor.halted is not None or exact

    target = replace(free, core=free.core / summary.scale)
    state = monitor.recall(
        "nonnegative", lambda: RoundState(_start(target, rank, monitor.rng("nonnegative")))
    )
    if monitor.halted:
        state = replace(state, sum_of_squares=problem.loss_and_gradient(state.model).sum_of_squares)
    while not (state.settled or monitor.halted):
        state = advance(state, problem, passed)
        monitor.note("nonnegative", state)
    error, model = sqrt(state.sum_of_squares / problem.observed), _normalise(state.model)
    reason = StopReason.EXACT if error <= floor else monitor.halted or StopReason.STATIONARY
    model = replace(model, core=model.core * summary.scale)
    return Solution(LowRankTerm.of(model), problem.observed, reason, error * summary.scale, scan=summary.scan)


def advance(state: RoundState, problem: Problem, passed: Callable[[RoundState, float], bool]) -> RoundState:
    """Run one round, in units in which the Hessian has about a unit diagonal and the loss starts at one.

    `passed` is told the best state and each pass's squared residual, and ends the fit by returning True.
    """
    model = _normalise(state.model)
    start, curvature = model.flatten(), _curvature(model, problem)
    size = state.sum_of_squares if 0 < state.sum_of_squares < np.inf else float(problem.observed)
    unit, best = np.sqrt(size / curvature), RoundState(model)

    def objective(scaled: Array) -> tuple[float, Array]:
        nonlocal best
        trial = model.unflatten(np.append(scaled * unit, 0.0))
        measured = problem.loss_and_gradient(trial)
        if measured.sum_of_squares < best.sum_of_squares:
            best = RoundState(trial, measured.sum_of_squares)
        if passed(best, measured.sum_of_squares):
            raise _Halt
        return measured.sum_of_squares / size / 2, measured.gradient.flatten()[:-1] * unit / size

    limits = {"maxfun": ROUND_PASSES, "ftol": 0, "gtol": 0}
    try:
        minimize(objective, start[:-1] / unit, jac=True, method="L-BFGS-B", bounds=Bounds(0), options=limits)
    except _Halt:
        return replace(best, settled=True)
    return replace(best, settled=best.sum_of_squares >= (1 - LEAST_GAIN) * state.sum_of_squares)


def _start(target: Tucker, rank: tuple[int, ...], rng: np.random.Generator) -> Tucker:
    """Return the best of several non-negative approximations of `target`.

    A long mode is thinned, so the cost hardly depends on its length. Few of its rows constrain the answer:
    those that would turn negative, which are added after each leg.
    """
    sizes = [max(FEWEST_ROWS, ROWS_PER_COLUMN * r) for r in target.rank]
    rows = [
        np.arange(length) if length <= 2 * size else rng.choice(length, size, replace=False)
        for length, size in zip(target.shape, sizes, strict=True)
    ]
    thin = hosvd(target.crop(rows))[0]
    starts = [_approximate(thin, RoundState(_draw(thin, rank, rng)), START_ROUNDS) for _ in range(STARTS)]
    state = min(starts, key=lambda start: start.sum_of_squares)
    for _ in range(LEGS if thin.shape == target.shape else 2 * LEGS):
        state = _approximate(thin, state, LEG_ROUNDS)
        factors = list(state.model.factors)
        for mode, basis in enumerate(target.factors):
            if len(rows[mode]) < len(basis):
                whole = basis @ np.linalg.lstsq(basis[rows[mode]], factors[mode], rcond=None)[0]
                lowest = np.argsort(whole.min(axis=1))[: sizes[mode] // 4]
                factors[mode], rows[mode] = np.maximum(whole, 0), np.union1d(rows[mode], lowest)
        model = Tucker(state.model.core, tuple(factors))
        if thin.shape != target.shape:
            thin, state = hosvd(target.crop(rows))[0], RoundState(model.crop(rows))
    return model


def _approximate(target: Tucker, state: RoundState, rounds: int) -> RoundState:
    """Run up to `rounds` rounds towards `target`, whose factors are orthonormal."""
    cells = prod(target.shape)
    problem = Problem(tuple(np.full(n, cells // n) for n in target.shape), partial(_distance, target))
    # The distance is a difference of squares, which rounding hides below about this.
    floor = 1e-13 * float(np.sum(target.core**2))
    for _ in range(rounds):
        if not state.settled:
            state = advance(state, problem, lambda _, sum_of_squares: sum_of_squares <= floor)
    return state


def _draw(target: Tucker, rank: tuple[int, ...], rng: np.random.Generator) -> Tucker:
    """Return a random model of the target's norm. Skewed draws keep its columns apart."""
    factors = tuple(rng.random((n, r)) ** 3 for n, r in zip(target.shape, rank, strict=True))
    core = rng.random(rank) ** 3
    sum_of_squares = np.sum(core * multiply(core, [factor.T @ factor for factor in factors]))
    return Tucker(core * np.sqrt(np.sum(target.core**2) / sum_of_squares), factors)


def _distance(target: Tucker, model: Tucker) -> LossAndGradient:
    """Return what `Gradient` would give on all of `target`, from the factors' inner products alone."""
    grams = [factor.T @ factor for factor in model.factors]
    crosses = [factor.T @ other for factor, other in zip(model.factors, target.factors, strict=True)]
    own, shared = multiply(model.core, grams), multiply(target.core, crosses)
    factors = tuple(
        factor @ mode_inner(multiply(model.core, grams, skip=mode), model.core, mode)
        - other @ mode_inner(multiply(target.core, crosses, skip=mode), model.core, mode)
        for mode, (factor, other) in enumerate(zip(model.factors, target.factors, strict=True))
    )
    sum_of_squares = float(np.sum(model.core * (own - 2 * shared)) + np.sum(target.core**2))
    return LossAndGradient(max(sum_of_squares, 0.0), Tucker(own - shared, factors))


def _curvature(model: Tucker, problem: Problem) -> Array:
    """Return the Hessian's diagonal for scattered gaps, in the order of `flatten` and without the offset."""
    grams = [factor.T @ factor for factor in model.factors]
    blocks = [outer([np.diag(gram) for gram in grams])]
    for mode, factor in enumerate(model.factors):
        columns = np.diag(mode_inner(multiply(model.core, grams, skip=mode), model.core, mode))
        blocks.append(np.broadcast_to(columns, factor.shape))
    # A column that has died must be able to come back without a huge step.
    floors = (np.maximum(block, 1e-6 * block.max() or 1.0).ravel() for block in blocks)
    return np.asarray(problem.share * np.concatenate(list(floors)))


def _normalise(model: Tucker) -> Tucker:
    """Return the same tensor with columns of unit length, the one with the strongest core slice first."""
    lengths = [np.linalg.norm(factor, axis=0) for factor in model.factors]
    core = model.core * outer(lengths)
    orders = [np.argsort(-np.linalg.norm(unfold(core, n), axis=1), kind="stable") for n in range(core.ndim)]
    factors = tuple(
        np.where(length > 0, factor / np.where(length > 0, length, 1), len(factor) ** -0.5)[:, order]
        for factor, length, order in zip(model.factors, lengths, orders, strict=True)
    )
    return Tucker(core[np.ix_(*orders)], factors)
