"""The one ADMM loop of the trace-norm models, its step size and its duality gap."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import hypot, prod, sqrt

import numpy as np

from dtucker.algebra.products import Array
from dtucker.kernels.protocols import DATA, ArrayName, Workspace
from dtucker.methods.convex.threshold import Thresholded, threshold
from dtucker.methods.convex.update_step import StepSums, Update
from dtucker.methods.data_summary import DataSummary
from dtucker.methods.large_hosvd import SPARE, Impute, basis_for, widest

# The first threshold of a convex problem, as a share of the norm that the tensor is expected to have.
FIRST_LEVEL = 0.1
RELAXATION = 1.6
# The error allowed in a thresholding, as a share of the last step.
ACCURACY = 0.3
# The threshold moves when one residual is this many times the other, and ever more rarely, so that the
# proof of convergence for a fixed step applies in the end.
IMBALANCE = 2.0
LONGEST_MOVE = 4.0
PAUSE = 0.05
MOST_SLACK = 10.0
# Unshrunk values make the problem non-convex. ADMM then settles only if the threshold keeps falling.
COOLING = 1.05


@dataclass(frozen=True)
class ConvexProblem:
    """The problem of minimising `‖Ω(Y − X)‖² / 2λ + Σ γₖ‖Zₖ₍ₖ₎‖⁎`.

    If the problem is `tied`, every `Zₖ = X`, and otherwise `ΣZₖ = X`. λ is `penalty`. `weights` (γ) and
    `unshrunk` have one entry for each of `modes`.
    """

    tied: bool
    modes: tuple[int, ...]
    weights: tuple[float, ...]
    unshrunk: tuple[int, ...]
    penalty: float

    @property
    def convex(self) -> bool:
        return not any(self.unshrunk)

    @property
    def lowest_level(self) -> float:
        """The lowest threshold. Below it the data counts ever less, and the steps only seem to settle."""
        count = len(self.modes)
        return self.penalty * (count if self.tied else 1 / count) / MOST_SLACK if self.convex else 0.0


@dataclass(frozen=True)
class AdmmState:
    """All that the next iteration needs, besides the contents of the workspace's `arrays`.

    Mode k is thresholded at `γₖ · level`. The level is multiplied by `rescale` in the next iteration, and
    last changed in iteration `moved`. `residual` is the length of the last step. `shortest` is that of the
    shortest step, which iteration `improved` took. `at_width_limit` counts the iterations in a row in which a
    basis was too narrow.
    """

    iteration: int
    arrays: tuple[ArrayName, ...]
    bases: tuple[Array, ...]
    level: float
    residual: float
    rescale: float = 1.0
    moved: int = 0
    shortest: float = np.inf
    improved: int = 0
    at_width_limit: int = 0


@dataclass(frozen=True)
class IterationResult:
    """The Z of an iteration, their squared error on the observed entries, and the relative duality gap."""

    lows: tuple[Thresholded, ...]
    sum_of_squares: float
    gap: float | None


def begin(space: Workspace, problem: ConvexProblem, summary: DataSummary, seed: int) -> AdmmState:
    """Start every mode from the mean-filled tensor, or its share of it, and from zero multipliers."""
    count, rng = 1 if problem.tied else len(problem.modes), np.random.default_rng(seed)
    start = _state_arrays(problem, 0)[0]
    space.sweep(Impute(summary.scale * count, summary.mean / count), [DATA], [start])
    bases = tuple(
        basis_for(SPARE, np.empty((space.shape[mode], 0)), widest(space, mode), rng) for mode in problem.modes
    )
    size = (summary.spread or 1) * sqrt(prod(space.shape))
    if problem.convex:
        level = max(FIRST_LEVEL * size / float(np.mean(problem.weights)), problem.lowest_level)
    else:
        # A direction that enters unshrunk stays, even if it is only the pattern of the mean-filled gaps. The
        # norm of that error is about `size` at most, so every mode's threshold starts there or above.
        level = size / min(problem.weights)
    return AdmmState(0, (start,) * len(bases), bases, level, size)


def iterate(
    state: AdmmState, space: Workspace, problem: ConvexProblem, summary: DataSummary, seed: int
) -> tuple[AdmmState, IterationResult]:
    """Make one pass to threshold each mode, and one more to update them all."""
    rng, iteration = np.random.default_rng([seed, state.iteration]), state.iteration + 1
    terms = zip(state.arrays, problem.modes, state.bases, problem.weights, problem.unshrunk, strict=True)
    lows = tuple(
        threshold(space, array, mode, basis, weight * state.level, unshrunk, ACCURACY * state.residual, rng)
        for array, mode, basis, weight, unshrunk in terms
    )
    update = Update(
        tuple(low.shrinker for low in lows),
        problem.tied,
        summary.scale,
        problem.penalty / state.level,
        RELAXATION if problem.convex else 1.0,
        state.rescale,
    )
    arrays = _state_arrays(problem, iteration)
    sums = space.sweep(update, [DATA, *state.arrays, *(low.coefficients for low in lows)], arrays)

    primal, dual = sqrt(sums.primal.sum()), sqrt(sums.dual.sum())
    rescale, moved = _balance_residuals(state, primal, dual) if problem.convex else (1 / COOLING, iteration)
    gap = duality_gap(problem, lows, sums, state.level, space.shape) if problem.convex else None
    residual, level = hypot(primal, dual), state.level * state.rescale
    following = AdmmState(
        iteration,
        arrays,
        tuple(low.basis for low in lows),
        level,
        residual,
        max(rescale, problem.lowest_level / level),
        moved,
        min(residual, state.shortest),
        iteration if residual < state.shortest else state.improved,
        state.at_width_limit + 1 if any(np.isinf(low.excess) for low in lows) else 0,
    )
    return following, IterationResult(lows, float(sums.observed[2]), gap)


def duality_gap(
    problem: ConvexProblem, lows: Sequence[Thresholded], sums: StepSums, level: float, shape: Sequence[int]
) -> float:
    """Return a bound on how far the objective is above its minimum, as a share of it, from sums alone.

    Z + P is feasible, and `‖Z + P‖⁎ ≤ ‖Z‖⁎ + √rank·‖P‖`. A + D is feasible for the dual once it is scaled to
    a spectral norm within the threshold, and `‖A + D‖₂ ≤ ‖A‖₂ + ‖D‖`.
    """
    reward, size, _, loss = map(float, sums.observed)
    upper, scaling = loss / (2 * problem.penalty) if problem.penalty else 0.0, 1.0
    terms = zip(problem.modes, problem.weights, lows, sums.primal, sums.dual, strict=True)
    for mode, weight, low, primal, dual in terms:
        full_rank = min(shape[mode], prod(shape) // shape[mode])
        upper += weight * (float(low.values.sum()) + sqrt(full_rank * primal))
        scaling = min(scaling, weight * level / (weight * level + low.excess + sqrt(dual)))
    lower = scaling * reward / level - problem.penalty * size * (scaling / level) ** 2 / 2
    return max(1 - max(lower, 0) / upper, 0) if upper else 0.0


def _balance_residuals(state: AdmmState, primal: float, dual: float) -> tuple[float, int]:
    """Balance the residuals: a lower threshold favours agreement, a higher one low rank."""
    resting = state.iteration - state.moved < 2 + PAUSE * state.iteration
    if resting or max(primal, dual) <= IMBALANCE * min(primal, dual):
        return 1.0, state.moved
    ratio = sqrt(dual / primal) if primal else LONGEST_MOVE
    return float(np.clip(ratio, 1 / LONGEST_MOVE, LONGEST_MOVE)), state.iteration


def _state_arrays(problem: ConvexProblem, iteration: int) -> tuple[ArrayName, ...]:
    return tuple(ArrayName(f"state{mode}-{iteration % 2}") for mode in problem.modes)
