"""Preconditioned L-BFGS at a fixed rank and penalty."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker
from dtucker.kernels.compiling import compiled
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


class _History:
    """The last `MEMORY` steps and the changes of the gradient over them, in a ring."""

    def __init__(self, like: Array) -> None:
        self.steps, self.changes = np.empty((2, MEMORY, len(like)), like.dtype)
        self.curvatures, self.count = np.empty(MEMORY), 0

    def add(self, step: Array, change: Array) -> None:
        if (curvature := float(step @ change)) > 0:
            slot = self.count % MEMORY
            self.steps[slot], self.changes[slot], self.curvatures[slot] = step, change, curvature
            self.count += 1

    def solve(self, gradient: Array, precondition: Callable[[Array], Array]) -> Array:
        """The two-loop recursion, with the preconditioner as the initial matrix."""
        slots = np.arange(max(self.count - MEMORY, 0), self.count) % MEMORY
        vector = gradient.copy()
        shares = _project(
            vector, self.steps, self.changes, self.curvatures, slots[::-1].copy(), np.zeros(MEMORY)
        )
        vector = precondition(vector)
        _project(vector, self.changes, self.steps, self.curvatures, slots, shares)
        return vector


def descend(
    problem: Problem, model: Tucker, penalty: float, overlap: float, free_offset: bool = True
) -> Iterator[Iterate]:
    """Yield after each pass, until rounding stops the descent. The caller decides when it is enough."""
    position = model.flatten()
    point, history = evaluate(problem, model.unflatten(position), position, penalty), _History(position)
    for steps in count():
        if steps % REFRESH == 0:
            precondition = preconditioner(problem, point.model, penalty, overlap, free_offset)
        direction = -history.solve(point.gradient, precondition)
        rate = float(point.gradient @ direction)
        length = 1.0
        for _ in range(BACKTRACKS):
            position = point.position + length * direction
            proposal = model.unflatten(position)
            yield Iterate(point.model, point.squares, proposal, -rate)
            if not rate < 0:
                return
            trial = evaluate(problem, proposal, position, penalty)
            excess = trial.value - point.value - length * rate
            if trial.value <= point.value + SUFFICIENT_DECREASE * length * rate:
                break
            # The minimum of the parabola through what is known.
            length *= max(0.1, -rate * length / (2 * excess)) if np.isfinite(excess) else 0.1
        else:
            yield Iterate(point.model, point.squares, point.model, 0.0)
            return
        history.add(trial.position - point.position, trial.gradient - point.gradient)
        point = trial


@compiled(error_model="numpy", fastmath={"reassoc", "contract"})
def _project(
    vector: Array, onto: Array, along: Array, curvatures: Array, slots: Array, wanted: Array
) -> Array:
    """For each slot k in turn, move `vector` along `along[k]` until its share of `onto[k]` is `wanted[k]`.

    Return the shares that it had.
    """
    shares = np.zeros(len(curvatures))
    for k in slots:
        total = 0.0
        for i in range(len(vector)):
            total += onto[k, i] * vector[i]
        shares[k] = total / curvatures[k]
        length = vector.dtype.type(wanted[k] - shares[k])
        for i in range(len(vector)):
            vector[i] += length * along[k, i]
    return shares
