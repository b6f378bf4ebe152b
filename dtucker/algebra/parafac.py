"""The PARAFAC decomposition of a Tucker tensor, which is computed on its small core."""

from functools import reduce
from math import prod

import numpy as np

from dtucker.algebra.products import Array, unfold
from dtucker.algebra.tucker import Tucker, hosvd
from dtucker.errors import InputError

# Alternating least squares has local minima, so several starts run a little and the best one goes on.
STARTS, START_SWEEPS, MOST_SWEEPS = 8, 40, 3000
LEAST_GAIN = 1e-9


def parafac(model: Tucker, rank: int, rng: np.random.Generator) -> tuple[Array, list[Array]]:
    """Return descending `weights` and unit columns, with `Σᵣ weights[r] · factors[0][:, r] ∘ … ≈ model`.

    With orthonormal Tucker factors the distance is that between the cores. Signs are chosen so that columns
    sum to zero or more, in every mode but the first.
    """
    if isinstance(rank, bool) or not isinstance(rank, int | np.integer) or rank < 1:
        raise InputError(f"rank is {rank!r}. Give the number of components, a whole number of 1 or more.")
    model = hosvd(model)[0]
    # The scale is put back at the end, so that squares cannot overflow.
    scale = float(np.abs(model.core).max()) or 1.0
    unfoldings = [unfold(model.core / scale, mode) for mode in range(model.core.ndim)]
    starts = ([rng.standard_normal((side, rank)) for side in model.rank] for _ in range(STARTS))
    _, best = min((_alternate(unfoldings, start, START_SWEEPS) for start in starts), key=lambda fit: fit[0])
    small = _alternate(unfoldings, best, MOST_SWEEPS)[1]

    weights = scale * prod(np.linalg.norm(factor, axis=0) for factor in small)
    factors = [basis @ _unit(factor) for basis, factor in zip(model.factors, small, strict=True)]
    for factor in factors[1:]:
        signs = np.where(factor.sum(axis=0) < 0, -1, 1)
        factor *= signs
        factors[0] *= signs
    order = np.argsort(-np.asarray(weights), kind="stable")
    return np.asarray(weights)[order], [factor[:, order] for factor in factors]


def _alternate(unfoldings: list[Array], factors: list[Array], sweeps: int) -> tuple[float, list[Array]]:
    """Return the squared distance and the factors after at most `sweeps` of alternating least squares."""
    factors, distance = list(factors), np.inf
    for _ in range(sweeps):
        for mode, matrix in enumerate(unfoldings):
            factors = [_unit(factor) for factor in factors]
            others = factors[:mode] + factors[mode + 1 :]
            design = reduce(_khatri_rao, others)
            factors[mode] = matrix @ design @ np.linalg.pinv(design.T @ design, hermitian=True)
        last, distance = distance, float(np.sum((matrix - factors[-1] @ design.T) ** 2))
        if distance >= (1 - LEAST_GAIN) * last:
            break
    return distance, factors


def _khatri_rao(first: Array, second: Array) -> Array:
    product: Array = (first[:, None] * second).reshape(-1, first.shape[1])
    return product


def _unit(factor: Array) -> Array:
    lengths = np.linalg.norm(factor, axis=0)
    unit: Array = factor / np.where(lengths > 0, lengths, 1)
    return unit
