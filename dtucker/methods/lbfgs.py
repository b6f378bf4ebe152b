"""Preconditioned L-BFGS for a penalised Tucker model.

The objective is `½‖W ∗ (X − model)‖² + ½λ(‖G‖² + Σ‖Aₙ‖²)`, for the core G and the factors Aₙ. The
preconditioner inverts the blocks that the Hessian would have if the gaps were scattered.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from math import prod

import numpy as np

from dtucker.algebra.products import Array, mode_inner, multiply, outer, rotate
from dtucker.algebra.tucker import Tucker
from dtucker.kernels.compiling import compiled
from dtucker.kernels.gradient import LossAndGradient

# The number of steps that are remembered, and the number after which the preconditioner is made anew.
MEMORY, REFRESH = 8, 5
# A step must gain this share of what its slope promises, and is shortened up to so many times until it does.
SUFFICIENT_DECREASE, BACKTRACKS = 1e-4, 4
# The offset's curvature is a difference of large numbers, and is trusted down to this share of them.
FLATTEST_OFFSET = 1e-4


@dataclass(frozen=True)
class Problem:
    """The data as a solver sees it: the entries in each slice of each mode, and a pass for the gradient."""

    counts: tuple[Array, ...]
    loss_and_gradient: Callable[[Tucker], LossAndGradient]

    @cached_property
    def observed(self) -> int:
        return round(float(self.counts[0].sum()))

    @cached_property
    def share(self) -> float:
        return self.observed / prod(len(count) for count in self.counts)

    @cached_property
    def row_weights(self) -> tuple[Array, ...]:
        """For each mode, a column of the counts over their mean."""
        return tuple((count / count.mean())[:, None] for count in self.counts)


@dataclass(frozen=True)
class Point:
    """The objective and its gradient at a model, of which `position` is the flattened form."""

    model: Tucker
    position: Array
    sum_of_squares: float
    value: float
    gradient: Array


def evaluate(problem: Problem, model: Tucker, position: Array, penalty: float) -> Point:
    measured = problem.loss_and_gradient(model)
    shrinking = penalty * position
    shrinking[-1] = 0  # The offset is free.
    value = 0.5 * (measured.sum_of_squares + float(np.einsum("i,i", shrinking, position, dtype=np.float64)))
    return Point(
        model,
        position,
        measured.sum_of_squares,
        value,
        measured.gradient.flatten().astype(position.dtype) + shrinking,
    )


@dataclass(frozen=True)
class Iterate:
    """The best point after a pass, the solver's next proposal, and the fall that it expects in the loss."""

    model: Tucker
    sum_of_squares: float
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
        """Apply the two-loop recursion, with the preconditioner as the initial matrix."""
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
            yield Iterate(point.model, point.sum_of_squares, proposal, -rate)
            if not rate < 0:
                return
            trial = evaluate(problem, proposal, position, penalty)
            excess = trial.value - point.value - length * rate
            if trial.value <= point.value + SUFFICIENT_DECREASE * length * rate:
                break
            # Go to the minimum of the parabola through the two values and the slope.
            length *= max(0.1, -rate * length / (2 * excess)) if np.isfinite(excess) else 0.1
        else:
            yield Iterate(point.model, point.sum_of_squares, point.model, 0.0)
            return
        history.add(trial.position - point.position, trial.gradient - point.gradient)
        point = trial


@compiled(error_model="numpy", fastmath={"reassoc", "contract"})
def _project(
    vector: Array, onto: Array, along: Array, curvatures: Array, slots: Array, wanted: Array
) -> Array:
    """Move `vector` along each `along[k]` of `slots` in turn, until its share of `onto[k]` is `wanted[k]`.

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


@dataclass(frozen=True)
class _FactorBlocks:
    """The inverse blocks of one factor's rows, which share the eigenvectors `rotation`."""

    rotation: Array
    roots: Array
    span: Array
    repeated: Array

    def solve(self, gradient: Array) -> Array:
        step = gradient @ self.rotation * self.roots
        step -= self.span @ (self.span.T @ step * self.repeated)
        result: Array = step * self.roots @ self.rotation.T
        return result


def preconditioner(
    problem: Problem, model: Tucker, penalty: float, overlap: float, free_offset: bool
) -> Callable[[Array], Array]:
    """Return the function that applies the approximate inverse Hessian at `model` to a flat gradient.

    A factor that moves within its own span repeats what the core's step does, so only the share `overlap`
    of that motion is kept. Zero gives a Gauss-Newton step; a little lets unneeded directions die quickly.
    """
    dtype, share = model.core.dtype, problem.share
    weights = [weight.astype(dtype) for weight in problem.row_weights]
    grams = (factor.T @ (weight * factor) for factor, weight in zip(model.factors, weights, strict=True))
    spectra, bases = zip(*map(_eigen, grams), strict=True)
    inverse_bases = [basis.T for basis in bases]
    core_inverse = 1 / (share * outer(spectra) + penalty)
    weighted = rotate(model.core, inverse_bases) * outer([np.sqrt(spectrum) for spectrum in spectra])

    rows, spans = [], []
    for mode, (basis, spectrum, weight) in enumerate(zip(bases, spectra, weights, strict=True)):
        unweight = basis / np.sqrt(spectrum)
        curvature, rotation = _eigen(share * unweight @ mode_inner(weighted, weighted, mode) @ unweight.T)
        spans.append(model.factors[mode] @ unweight)
        roots = 1 / np.sqrt(weight * curvature + penalty)
        repeated = (1 - overlap) * curvature / (curvature + penalty)
        rows.append(_FactorBlocks(rotation, roots, spans[-1] * np.sqrt(weight), repeated))

    def solve_blocks(gradient: Tucker) -> Array:
        core = rotate(rotate(gradient.core, inverse_bases) * core_inverse, bases)
        return Tucker(core, tuple(r.solve(f) for r, f in zip(rows, gradient.factors, strict=True))).flatten()

    if not free_offset:
        return lambda vector: solve_blocks(model.unflatten(vector))

    # The Tucker part can often mimic a constant. Along the direction in which it cancels a rise of the
    # offset, the objective is far flatter than along either alone.
    constant = _gradient_of_constant(model, weights, spans, share)
    valley = -solve_blocks(constant)
    flatness = max(problem.observed + float(valley @ constant.flatten()), FLATTEST_OFFSET * problem.observed)
    valley[-1] = 1

    def apply(vector: Array) -> Array:
        return solve_blocks(model.unflatten(vector)) + float(valley @ vector) / flatness * valley

    return apply


def _eigen(gram: Array) -> tuple[Array, Array]:
    values, vectors = np.linalg.eigh(gram)
    limits = np.finfo(gram.dtype)
    return np.maximum(values, 100 * limits.eps * values[-1] + limits.tiny**0.5), vectors


def _gradient_of_constant(
    model: Tucker, weights: Sequence[Array], spans: Sequence[Array], share: float
) -> Tucker:
    """Return the gradient that a residual of ones gives the core, and the factors outside their spans."""
    sums = [weight.T @ factor for weight, factor in zip(weights, model.factors, strict=True)]
    factors = tuple(
        share * weight * (1 - span @ (span.T @ weight)) * multiply(model.core, sums, skip=mode).ravel()
        for mode, (weight, span) in enumerate(zip(weights, spans, strict=True))
    )
    return Tucker(share * outer([row.ravel() for row in sums]), factors)
