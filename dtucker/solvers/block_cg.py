"""The method of Filipović and Jukić: from an HOSVD, conjugate gradients on one block at a time."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from math import prod, sqrt

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker, hosvd
from dtucker.kernels.gradient import Gradient
from dtucker.kernels.projection import Impute
from dtucker.kernels.seam import Tensor
from dtucker.kernels.workspace import DATA, OpenWorkspace, Slot, Workspace
from dtucker.report import Phase, StopReason
from dtucker.solvers.moments import Summary, summarise
from dtucker.solvers.monitor import Monitor
from dtucker.solvers.objective import Point, Problem, evaluate
from dtucker.solvers.rank import feasible
from dtucker.solvers.solution import Solution
from dtucker.solvers.spectrum import compress

# A block is left when its gradient has fallen to this share, or after this many steps. Closer solves
# cost more, and fit the gaps' first values into the directions that an overestimated rank leaves spare.
BLOCK_GRADIENT = 0.5
BLOCK_STEPS = 100
# The fit is stationary when a cycle over the blocks gains less than this share of the squared residual.
LEAST_GAIN = 1e-5


@dataclass(frozen=True)
class State:
    """The model between two cycles over its blocks."""

    model: Tucker
    squares: float


def solve(tensor: Tensor, limit: tuple[int, ...], monitor: Monitor, workspace: OpenWorkspace) -> Solution:
    """Fit a Tucker model of rank `limit`, with no penalty and no offset."""
    options = monitor.options
    monitor.enter(Phase.SCAN)
    with workspace(1) as space:
        summary = summarise(space)
        rng = np.random.default_rng(options.random_state)
        state = State(begin(space, summary, limit, options.start == "random", rng), np.inf)
    monitor.scale = summary.scale
    problem = Problem(summary.census.counts, lambda model: tensor.reduce(Gradient(model, 0.0, summary.scale)))
    exact = problem.observed * summary.floor(options.tolerance) ** 2

    monitor.enter(Phase.POLISH)
    reason = None
    while reason is None:
        last, state = state, cycle(state, problem, monitor)
        stationary = StopReason.STATIONARY if state.squares >= (1 - LEAST_GAIN) * last.squares else None
        reason = StopReason.EXACT if state.squares <= exact else monitor.halted or stationary
    model = hosvd(replace(state.model, core=state.model.core * summary.scale))[0]
    return Solution(
        model, problem.observed, reason, summary.scale * sqrt(state.squares / problem.observed), None
    )


def begin(
    space: Workspace, summary: Summary, rank: tuple[int, ...], random: bool, rng: np.random.Generator
) -> Tucker:
    """The truncated HOSVD of the data with its gaps set to the mean, or to normal draws about it."""
    filled, keys = Slot("filled"), tuple(rng.integers(2**64, size=n, dtype=np.uint64) for n in space.shape)
    space.sweep(Impute(summary.scale, summary.mean, summary.spread * random, keys), [DATA], [filled])
    return compress(space, filled, feasible(rank), 0.0, prod(rank), rng)


def cycle(state: State, problem: Problem, monitor: Monitor) -> State:
    """Minimise over each factor in turn, and then over the core."""
    # Orthonormal factors give the same tensor, and the core's block its best conditioning.
    model = hosvd(state.model)[0]
    ends = accumulate((block.size for block in (model.core, *model.factors)), initial=0)
    core, *factors = (slice(*pair) for pair in pairwise(ends))
    position = model.flatten()
    for block in (*factors, core):
        for point in _conjugate_gradients(problem, model, position, block):
            position = point.position
            monitor.passed(model.rank, sqrt(point.squares / problem.observed))
            if monitor.halted:
                return State(model.unflatten(position), point.squares)
    return State(model.unflatten(position), point.squares)


def _conjugate_gradients(problem: Problem, layout: Tucker, position: Array, block: slice) -> Iterator[Point]:
    """Polak–Ribière steps on `block`, with one point for each pass. Only that block's gradient is kept true.

    The loss is quadratic in a block, so the gradient at one trial point gives the exact line search, and the
    loss and gradient at its end.
    """
    point = evaluate(problem, layout, position, 0.0)
    yield point
    gradient, squares = point.gradient[block], point.squares
    direction, first = -gradient, float(gradient @ gradient)
    for _ in range(BLOCK_STEPS):
        size, rate = float(gradient @ gradient), float(gradient @ direction)
        if size <= BLOCK_GRADIENT**2 * first or rate >= 0:
            return
        # A trial of the block's own length keeps the difference of gradients well above rounding.
        reach = float(np.linalg.norm(position[block]) / np.linalg.norm(direction))
        trial = position.copy()
        trial[block] += reach * direction
        bend = (evaluate(problem, layout, trial, 0.0).gradient[block] - gradient) / reach
        curvature = float(direction @ bend)
        length = -rate / curvature if curvature > 0 else 0.0
        position = position.copy()
        position[block] += length * direction
        squares, gradient = max(squares + length * rate, 0), gradient + length * bend
        yield replace(point, position=position, squares=squares)
        if length == 0:
            return
        direction = max(length * float(gradient @ bend) / size, 0) * direction - gradient
