"""Running a trace-norm model to its stop, and turning its tensor-sized answer into a model."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, hypot, prod, sqrt

import numpy as np

from dtucker.algebra.parts import Part
from dtucker.algebra.tucker import Tucker, constant
from dtucker.errors import InputError, Stopped
from dtucker.kernels.gradient import Gradient
from dtucker.kernels.protocols import DATA, ArrayName, OpenWorkspace, Workspace
from dtucker.methods.convex.admm import AdmmState, ConvexProblem, IterationResult, begin, iterate
from dtucker.methods.convex.saved_states import StateSaver
from dtucker.methods.convex.threshold import Thresholded
from dtucker.methods.convex.update_step import Assemble, Extract, Misfit
from dtucker.methods.data_summary import DataSummary, summarise
from dtucker.methods.large_hosvd import leading, project, widest
from dtucker.methods.monitor import Monitor
from dtucker.methods.solution import Solution
from dtucker.report import Phase, StopReason
from dtucker.terms.low_rank import LowRankTerm

# Each penalised mode has three arrays: its old and new state, and coefficients that may grow as large.
COPIES = 3
# The distance that is left to the optimum, in lengths of the last step.
REMAINING_STEPS = 10
# The first iterations may pass through a higher rank than the answer has.
WIDTH_LIMIT_ITERATIONS = 50
# A step is put down to rounding if it is within this factor of it, and has not shortened for so many
# iterations.
NEAR_ROUNDING, STALLED_ITERATIONS = 30, 3


def solve(
    limit: tuple[int, ...],
    weights: Sequence[float],
    monitor: Monitor,
    along: int | None,
    workspace: OpenWorkspace,
) -> Solution:
    """Solve for the modes that have a weight. `limit` cuts only the answer, so the problem stays convex."""
    options, modes = monitor.options, tuple(mode for mode, weight in enumerate(weights) if weight)
    monitor.enter(Phase.SCAN)
    with workspace(COPIES * len(modes)) as space:
        shape, summary = space.shape, monitor.recall("summary", lambda: summarise(space, along))
        # A mode of length one has no rank to lower, and would only pull the gaps to zero.
        modes = tuple(mode for mode in modes if shape[mode] > 1) or modes
        problem = ConvexProblem(
            options.method == "constraint",
            modes,
            tuple(weights[k] for k in modes),
            tuple(ceil(round(options.unshrunk * min(shape[k], prod(shape) // shape[k]), 9)) for k in modes),
            options.penalty * summary.spread,
        )
        monitor.scale = summary.scale
        state, outcome, reason = _run(space, problem, summary, monitor)

        # A singular value below the error of the solution says nothing of its rank.
        norm = _norm(outcome.lows) or 1.0
        error = min(REMAINING_STEPS * state.residual, options.tolerance * norm)
        floor = max(error, REMAINING_STEPS * summary.precision * norm)
        lows = [low.cut(int(np.sum(low.values > floor))) for low in outcome.lows]
        model = _as_tucker(space, problem, state.arrays[0], lows, limit, floor, monitor.rng("answer"))
        if model is None:
            model = constant(shape)
            parts, sum_of_squares = _as_parts(space, problem, state.arrays, lows, limit, summary.scale)
        else:
            parts, sum_of_squares = (), space.reduce(Gradient(model, 0.0, summary.scale)).sum_of_squares
    spectra = {low.shrinker.mode: tuple(map(float, summary.scale * low.values)) for low in lows}
    observed = summary.scan.observed
    return Solution(
        LowRankTerm.of(replace(model, core=model.core * summary.scale), parts=parts),
        observed,
        reason,
        summary.scale * sqrt(sum_of_squares / observed),
        spectra=tuple(spectra.get(mode, ()) for mode in range(len(shape))),
        duality_gap=outcome.gap,
        scan=summary.scan,
    )


def _run(
    space: Workspace, problem: ConvexProblem, summary: DataSummary, monitor: Monitor
) -> tuple[AdmmState, IterationResult, StopReason]:
    """Iterate until a stop. An iteration leaves the arrays of its first state intact, so it can be saved."""
    seed, saver = monitor.options.random_state, StateSaver(space, monitor)
    state = saver.restore() or begin(space, problem, summary, seed)
    monitor.enter(Phase.POLISH)
    while True:
        try:
            following, outcome = iterate(state, space, problem, summary, seed)
            rank = {low.shrinker.mode: len(low.values) for low in outcome.lows}
            error = sqrt(outcome.sum_of_squares / summary.scan.observed)
            monitor.passed(tuple(rank.get(mode, 0) for mode in range(len(space.shape))), error)
        except Stopped:
            saver.save(state)
            raise
        if reason := _stop_reason(following, outcome, summary, monitor, prod(space.shape)):
            # The answer is in the scratch files, so a resumed job makes it again from the state before.
            saver.save(state)
            return following, outcome, reason
        state = following
        saver.offer(state)


def _stop_reason(
    state: AdmmState, outcome: IterationResult, summary: DataSummary, monitor: Monitor, cells: int
) -> StopReason | None:
    tol, rounding = monitor.options.tolerance, summary.precision * _norm(outcome.lows)
    if outcome.gap is not None and outcome.gap <= tol:
        return StopReason.GAP
    # A problem that is not convex has no gap, and stops on the length of its step.
    short = max(rounding, tol * summary.spread * sqrt(cells) if outcome.gap is None else 0)
    stalled = state.iteration - state.improved >= STALLED_ITERATIONS
    if state.residual <= short or (stalled and state.residual <= NEAR_ROUNDING * rounding):
        return StopReason.STATIONARY
    if state.at_width_limit > WIDTH_LIMIT_ITERATIONS and not monitor.halted:
        full = next(low for low in outcome.lows if np.isinf(low.excess))
        raise InputError(
            f"The answer has a rank above {len(full.values)} in mode {full.shrinker.mode}, too high to hold "
            f"for a mode of length {len(full.basis)}. Raise penalty, or give that mode a weight of 0."
        )
    return monitor.halted


def _norm(lows: Sequence[Thresholded]) -> float:
    return hypot(*(float(np.linalg.norm(low.values)) for low in lows))


def _as_tucker(
    space: Workspace,
    problem: ConvexProblem,
    spare: ArrayName,
    lows: Sequence[Thresholded],
    limit: Sequence[int],
    floor: float,
    rng: np.random.Generator,
) -> Tucker | None:
    """Return the answer's HOSVD, or None if the driver has no room for its core or one of its factors."""
    assemble = Assemble(tuple(low.shrinker for low in lows), 1 / len(lows) if problem.tied else 1.0)
    space.sweep(assemble, [low.coefficients for low in lows], [spare])
    found = {low.shrinker.mode: max(len(low.values), 1) for low in lows if problem.tied or len(lows) == 1}
    factors = []
    for mode, most in enumerate(limit):
        most = min(most, found.get(mode, most), prod(space.shape) // space.shape[mode])
        factors.append(leading(space, spare, mode, most, floor, rng))
        rank = [factor.shape[1] for factor in factors]
        if prod(rank) > space.room or widest(space, mode) == rank[-1] < most:
            return None
    return project(space, spare, factors)


def _as_parts(
    space: Workspace,
    problem: ConvexProblem,
    spares: Sequence[ArrayName],
    lows: Sequence[Thresholded],
    limit: Sequence[int],
    scale: float,
) -> tuple[tuple[Part, ...], float]:
    """Return the Z that are not zero, and their sum's squared error. Of tied Z, the smallest is enough."""
    lows, parts = [low.cut(limit[low.shrinker.mode]) for low in lows], []
    if problem.tied:
        lows = [min(lows, key=lambda low: len(low.values) / len(low.basis))]
    misfit = Misfit(Assemble(tuple(low.shrinker for low in lows), 1.0), scale)
    sum_of_squares = space.sweep(misfit, [DATA, *(low.coefficients for low in lows)])
    for low, spare in zip(lows, spares, strict=False):
        if rank := len(low.values):
            mode, array = low.shrinker.mode, replace(spare, mode=low.shrinker.mode, length=rank)
            space.sweep(Extract(mode, low.shrinker.right, scale), [low.coefficients], [array], mode)
            parts.append(Part(mode, low.shrinker.left, space.keep(array)))
    return tuple(parts), sum_of_squares
