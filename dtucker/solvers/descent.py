"""Preconditioned L-BFGS at a fixed rank and penalty."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker
from dtucker.solvers.objective import Problem, evaluate
from dtucker.solvers.preconditioner import preconditioner

MEMORY = 8
REFRESH = 5
SUFFICIENT_DECREASE = 1e-4
BACKTRACKS = 4


@dataclass(frozen=True)
class Iterate:
    """The best point after a pass, where the solver would go next, and the drop in `squares` it expects."""

    model: Tucker
    squares: float
    proposal: Tucker
    gain: float


@dataclass(frozen=True)
class _Pair:
    step: Array
    change: Array
    curvature: float


def descend(
    problem: Problem, model: Tucker, penalty: float, overlap: float, free_offset: bool = True
) -> Iterator[Iterate]:
    """Yield after each pass, until rounding stops the descent. The caller decides when it is enough."""
    point = evaluate(problem, model, model.flatten(), penalty)
    pairs: deque[_Pair] = deque(maxlen=MEMORY)
    steps = 0
    while True:
        if steps % REFRESH == 0:
            precondition = preconditioner(problem, model, penalty, overlap, free_offset)
        direction = -_inverse_hessian(point.gradient, pairs, precondition)
        rate = float(point.gradient @ direction)
        length = 1.0
        for _ in range(BACKTRACKS):
            position = point.position + length * direction
            yield Iterate(model, point.squares, model.unflatten(position), -rate)
            if not rate < 0:
                return
            trial = evaluate(problem, model, position, penalty)
            excess = trial.value - point.value - length * rate
            if trial.value <= point.value + SUFFICIENT_DECREASE * length * rate:
                break
            # The minimum of the parabola through what is known.
            length *= max(0.1, -rate * length / (2 * excess)) if np.isfinite(excess) else 0.1
        else:
            yield Iterate(model, point.squares, model, 0.0)
            return
        step, change = trial.position - point.position, trial.gradient - point.gradient
        if (curvature := float(step @ change)) > 0:
            pairs.append(_Pair(step, change, curvature))
        point, model, steps = trial, model.unflatten(position), steps + 1


def _inverse_hessian(vector: Array, pairs: Sequence[_Pair], precondition: Callable[[Array], Array]) -> Array:
    """The two-loop recursion, with the preconditioner as the initial matrix."""
    vector, shares = vector.copy(), []
    for pair in reversed(pairs):
        shares.append(float(pair.step @ vector) / pair.curvature)
        vector -= shares[-1] * pair.change
    vector = precondition(vector)
    for pair, share in zip(pairs, reversed(shares), strict=True):
        vector += (share - float(pair.change @ vector) / pair.curvature) * pair.step
    return vector
