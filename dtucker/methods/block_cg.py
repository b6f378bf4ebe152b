"""The method of Filipović and Jukić, which starts from an HOSVD and improves one block at a time.

A block is one factor or the core. The loss is quadratic in each, and is lowered by conjugate gradients.
"""

from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from math import sqrt

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker, hosvd
from dtucker.kernels.gradient import Gradient
from dtucker.kernels.protocols import DATA, ArrayName, OpenWorkspace, Tensor, Workspace
from dtucker.methods.data_summary import DataSummary, summarise
from dtucker.methods.large_hosvd import Impute, leading, project
from dtucker.methods.monitor import Monitor
from dtucker.methods.pruning import feasible
from dtucker.methods.solution import Solution
from dtucker.report import Phase, StopReason
from dtucker.terms.low_rank import LowRankTerm

# The workspace holds one array besides the data: the filled tensor, of which the first HOSVD is taken.
COPIES = 1
# A block is left when its gradient has fallen to this share, or after this many steps. Much closer solves
# cost more passes, and looser ones let a spare direction settle on a single slice.
BLOCK_GRADIENT = 0.15
BLOCK_STEPS = 100
# A factor that the data determines well can safely be solved more closely. Its share is this number times its
# unknowns for each observed entry. Spare directions then vanish several times sooner.
FACTOR_GRADIENT = 3.0
# The fit is stationary when a cycle over the blocks gains less than this share of the squared residual.
LEAST_GAIN = 1e-5


@dataclass(frozen=True)
class BlockSearch:
    """The conjugate gradients of one block. They end when the squared gradient has fallen to `goal`."""

    gradient: Array
    direction: Array
    goal: float
    steps: int = 0

    @property
    def finished(self) -> bool:
        small = float(self.gradient @ self.gradient) <= self.goal
        return small or self.steps >= BLOCK_STEPS or float(self.gradient @ self.direction) >= 0


@dataclass(frozen=True)
class CgState:
    """The state of the fit between two passes. The blocks are the factors in turn, and then the core.

    `before` is the squared residual with which the cycle over them began.
    """

    model: Tucker
    sum_of_squares: float = np.inf
    block: int = 0
    search: BlockSearch | None = None
    before: float = np.inf
    stationary: bool = False


def solve(
    tensor: Tensor, limit: tuple[int, ...], monitor: Monitor, along: int | None, workspace: OpenWorkspace
) -> Solution:
    """Fit a Tucker model of rank `limit`, with no penalty and no offset."""

    def first() -> tuple[DataSummary, CgState]:
        monitor.enter(Phase.SCAN)
        with workspace(COPIES) as space:
            summary = summarise(space, along)
            start = begin(space, summary, limit, monitor.options.start == "random", monitor.rng("start"))
        return summary, CgState(start)

    summary, state = monitor.recall("block-cg", first)
    observed, floor = summary.scan.observed, summary.floor(monitor.options.tolerance)
    monitor.scale = summary.scale
    monitor.enter(Phase.POLISH)
    while True:
        monitor.note("block-cg", (summary, state))
        state = step(state, tensor, summary)
        error = sqrt(state.sum_of_squares / observed)
        monitor.passed(state.model.rank, error)
        # Within a block the residual is only inferred, so an exact fit is judged where it is measured.
        exact = error <= floor and not (state.search and state.search.steps)
        if exact or monitor.halted or state.stationary:
            break
    reason = StopReason.EXACT if exact else monitor.halted or StopReason.STATIONARY
    model = hosvd(state.model)[0]
    model = replace(model, core=model.core * summary.scale)
    return Solution(LowRankTerm.of(model), observed, reason, summary.scale * error, scan=summary.scan)


def begin(
    space: Workspace, summary: DataSummary, rank: tuple[int, ...], random: bool, rng: np.random.Generator
) -> Tucker:
    """Return the truncated HOSVD of the data with its gaps set to the mean, or to normal draws about it."""
    filled = ArrayName("filled")
    keys = tuple(rng.integers(2**64, size=n, dtype=np.uint64) for n in space.shape)
    space.sweep(Impute(summary.scale, summary.mean, summary.spread * random, keys), [DATA], [filled])
    factors = [leading(space, filled, mode, r, 0.0, rng) for mode, r in enumerate(feasible(rank))]
    return project(space, filled, factors)


def step(state: CgState, tensor: Tensor, summary: DataSummary) -> CgState:
    """Make one pass, for the gradient of a new block or for a Polak–Ribière step in the present one.

    The loss is quadratic in a block, so the gradient at one trial point gives the exact line search, and the
    loss and gradient at its end.
    """
    if state.search is None or state.search.finished:
        return _next_block(state, tensor, summary)
    search, block, position = state.search, _span(state), state.model.flatten()
    gradient, direction = search.gradient, search.direction
    # A trial of the block's own length keeps the difference of gradients well above rounding.
    trial_length = float(np.linalg.norm(position[block]) / np.linalg.norm(direction)) or 1.0
    trial = position.copy()
    trial[block] += trial_length * direction
    measured = tensor.reduce(Gradient(state.model.unflatten(trial), 0.0, summary.scale))
    hessian_product = (measured.gradient.flatten()[block] - gradient) / trial_length
    rate, curvature = float(gradient @ direction), float(direction @ hessian_product)
    if curvature <= 0:
        return replace(state, search=replace(search, steps=BLOCK_STEPS))
    length = -rate / curvature
    position[block] += length * direction
    following = gradient + length * hessian_product
    beta = max(length * float(following @ hessian_product) / float(gradient @ gradient), 0)
    search = BlockSearch(following, beta * direction - following, search.goal, search.steps + 1)
    sum_of_squares = max(state.sum_of_squares + length * rate, 0)
    return replace(state, model=state.model.unflatten(position), sum_of_squares=sum_of_squares, search=search)


def _next_block(state: CgState, tensor: Tensor, summary: DataSummary) -> CgState:
    block = 0 if state.search is None else (state.block + 1) % (len(state.model.factors) + 1)
    # Orthonormal factors give the same tensor, and the core's block its best conditioning.
    state = replace(state, block=block, model=state.model if block else hosvd(state.model)[0])
    measured = tensor.reduce(Gradient(state.model, 0.0, summary.scale))
    gradient = measured.gradient.flatten()[_span(state)]
    share = BLOCK_GRADIENT
    if block < len(state.model.factors):
        share = min(share, FACTOR_GRADIENT * len(gradient) / summary.scan.observed)
    search = BlockSearch(gradient, -gradient, share**2 * float(gradient @ gradient))
    state = replace(state, sum_of_squares=measured.sum_of_squares, search=search)
    if block:
        return state
    return replace(
        state,
        before=measured.sum_of_squares,
        stationary=measured.sum_of_squares >= (1 - LEAST_GAIN) * state.before,
    )


def _span(state: CgState) -> slice:
    """Return where the present block lies in the flattened model."""
    ends = accumulate((part.size for part in (state.model.core, *state.model.factors)), initial=0)
    core, *factors = (slice(*pair) for pair in pairwise(ends))
    return (*factors, core)[state.block]
