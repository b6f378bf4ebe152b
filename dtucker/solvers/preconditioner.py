"""An approximate inverse Hessian of the objective, exact if the gaps are independent across modes.

With `Cₖ = AₖᵀAₖ`, rows weighted by how well they are observed, the block of row i of factor n is
`pᵢ·G₍ₙ₎(⊗ₖ≠ₙCₖ)G₍ₙ₎ᵀ + λ` and that of the core is `p·⊗Cₖ + λ`, p being an observed share.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dtucker.algebra.products import Array, mode_inner, multiply, outer, rotate
from dtucker.algebra.tucker import Tucker
from dtucker.solvers.objective import Problem

# The offset's curvature is a difference of large numbers, trusted down to this share of them.
FLATTEST_OFFSET = 1e-4


@dataclass(frozen=True)
class _Rows:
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
    """The inverse at `model`, as a function of a flattened gradient.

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
        rows.append(_Rows(rotation, roots, spans[-1] * np.sqrt(weight), repeated))

    def solve_blocks(gradient: Tucker) -> Array:
        core = rotate(rotate(gradient.core, inverse_bases) * core_inverse, bases)
        return Tucker(core, tuple(r.solve(f) for r, f in zip(rows, gradient.factors, strict=True))).flatten()

    if not free_offset:
        return lambda vector: solve_blocks(model.unflatten(vector))

    # The Tucker part can often mimic a constant. Along the direction in which it cancels a rise of the
    # offset, the objective is far flatter than along either alone.
    constant = _pull_of_constant(model, weights, spans, share)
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


def _pull_of_constant(
    model: Tucker, weights: Sequence[Array], spans: Sequence[Array], share: float
) -> Tucker:
    """The gradient that a residual of ones gives the core, and the factors outside their own spans."""
    sums = [weight.T @ factor for weight, factor in zip(weights, model.factors, strict=True)]
    factors = tuple(
        share * weight * (1 - span @ (span.T @ weight)) * multiply(model.core, sums, skip=mode).ravel()
        for mode, (weight, span) in enumerate(zip(weights, spans, strict=True))
    )
    return Tucker(share * outer([row.ravel() for row in sums]), factors)
