"""Running a trace-norm model to its stop, and turning its tensor-sized answer into a model."""

from collections.abc import Sequence
from dataclasses import replace
from math import ceil, hypot, prod, sqrt

import numpy as np

from dtucker.algebra.parts import Part
from dtucker.algebra.tucker import Tucker
from dtucker.errors import InputError
from dtucker.kernels.admm import Assemble, Extract, Misfit
from dtucker.kernels.gradient import Gradient
from dtucker.kernels.workspace import DATA, OpenWorkspace, Slot, Workspace
from dtucker.report import Phase, StopReason
from dtucker.solvers.convex.admm import Outcome, Program, State, begin, copies_needed, iterate
from dtucker.solvers.convex.threshold import Thresholded
from dtucker.solvers.moments import Summary, summarise
from dtucker.solvers.monitor import Monitor
from dtucker.solvers.solution import Solution
from dtucker.solvers.spectrum import compress

# The distance that is left to the optimum, in lengths of the last step.
REMAINING_STEPS = 10
# The first iterations may pass through a higher rank than the answer has.
CRAMPED_ITERATIONS = 50


def solve(
    shape: tuple[int, ...],
    limit: tuple[int, ...],
    weights: Sequence[float],
    monitor: Monitor,
    workspace: OpenWorkspace,
) -> Solution:
    """Solve for the modes that have a weight. `limit` cuts only the answer, so the problem stays convex."""
    options = monitor.options
    modes = tuple(mode for mode, weight in enumerate(weights) if weight)
    unshrunk = tuple(ceil(round(options.unshrunk * min(shape[k], prod(shape) // shape[k]), 9)) for k in modes)
    program = Program(options.method == "constraint", modes, tuple(weights[k] for k in modes), unshrunk, 0.0)
    monitor.enter(Phase.SCAN)
    with workspace(copies_needed(program)) as space:
        summary = summarise(space)
        monitor.scale = summary.scale
        program = replace(program, penalty=options.penalty * summary.spread)
        monitor.enter(Phase.POLISH)
        state, outcome, reason = _run(space, program, summary, monitor)

        # What is weaker than the error of the solution says nothing of its rank.
        norm = _norm(outcome.lows) or 1.0
        error = min(REMAINING_STEPS * state.residual, options.tolerance * norm)
        floor = max(error, REMAINING_STEPS * summary.precision * norm)
        lows = [low.cut(int(np.sum(low.values > floor))) for low in outcome.lows]
        if program.tied or prod(shape) <= space.room:
            rng = np.random.default_rng(options.random_state)
            model, parts, squares = _as_tucker(
                space, program, state.slots[0], lows, limit, floor, summary, rng
            )
        else:
            model, parts, squares = _as_parts(space, state.slots, lows, limit, summary)
    spectra = {low.shrinker.mode: tuple(map(float, summary.scale * low.values)) for low in lows}
    observed = summary.census.observed
    return Solution(
        model,
        observed,
        reason,
        summary.scale * sqrt(squares / observed),
        None,
        parts=parts,
        spectra=tuple(spectra.get(mode, ()) for mode in range(len(shape))),
        duality_gap=outcome.gap,
    )


def _run(
    space: Workspace, program: Program, summary: Summary, monitor: Monitor
) -> tuple[State, Outcome, StopReason]:
    seed, tol, cramped = monitor.options.random_state, monitor.options.tolerance, 0
    state = begin(space, program, summary, seed)
    while True:
        state, outcome = iterate(state, space, program, summary, seed)
        rank = {low.shrinker.mode: len(low.values) for low in outcome.lows}
        error = sqrt(outcome.squares / summary.census.observed)
        monitor.passed(tuple(rank.get(mode, 0) for mode in range(len(space.shape))), error)
        if outcome.gap is not None and outcome.gap <= tol:
            return state, outcome, StopReason.GAP
        if state.residual <= max(summary.precision, 0 if program.convex else tol) * _norm(outcome.lows):
            return state, outcome, StopReason.STATIONARY
        if monitor.halted:
            return state, outcome, monitor.halted
        full = [low.shrinker.mode for low in outcome.lows if np.isinf(low.excess)]
        cramped = cramped + 1 if full else 0
        if cramped > CRAMPED_ITERATIONS:
            raise InputError(
                f"The answer has a rank above {rank[full[0]]} in mode {full[0]}, too high to hold for "
                f"a mode of length {space.shape[full[0]]}. Raise penalty, or leave that mode out."
            )


def _norm(lows: Sequence[Thresholded]) -> float:
    return hypot(*(float(np.linalg.norm(low.values)) for low in lows))


def _as_tucker(
    space: Workspace,
    program: Program,
    spare: Slot,
    lows: Sequence[Thresholded],
    limit: Sequence[int],
    floor: float,
    summary: Summary,
    rng: np.random.Generator,
) -> tuple[Tucker, tuple[Part, ...], float]:
    """The HOSVD of the answer, and its squared error."""
    assemble = Assemble(tuple(low.shrinker for low in lows), 1 / len(lows) if program.tied else 1.0)
    space.sweep(assemble, [low.coefficients for low in lows], [spare])
    found = {low.shrinker.mode: max(len(low.values), 1) for low in lows if program.tied}
    limit = [min(most, found.get(mode, most)) for mode, most in enumerate(limit)]
    model = compress(space, spare, limit, floor, space.room, rng)
    squares = space.reduce(Gradient(model, 0.0, summary.scale)).squares
    return replace(model, core=model.core * summary.scale), (), squares


def _as_parts(
    space: Workspace,
    spares: Sequence[Slot],
    lows: Sequence[Thresholded],
    limit: Sequence[int],
    summary: Summary,
) -> tuple[Tucker, tuple[Part, ...], float]:
    """A zero Tucker tensor and the Z that are not zero, for a sum whose core the driver could not hold."""
    lows, parts = [low.cut(limit[low.shrinker.mode]) for low in lows], []
    misfit = Misfit(Assemble(tuple(low.shrinker for low in lows), 1.0), summary.scale)
    squares = space.sweep(misfit, [DATA, *(low.coefficients for low in lows)])
    for low, spare in zip(lows, spares, strict=True):
        if rank := len(low.values):
            mode, slot = low.shrinker.mode, replace(spare, mode=low.shrinker.mode, length=rank)
            space.sweep(Extract(mode, low.shrinker.right, summary.scale), [low.coefficients], [slot], mode)
            parts.append(Part.of(mode, low.shrinker.left, space.keep(slot)))
    factors = tuple(np.full((length, 1), length**-0.5) for length in space.shape)
    return Tucker(np.zeros((1,) * len(factors)), factors), tuple(parts), squares
