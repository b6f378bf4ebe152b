"""Raising the rank of a model of a grid, by the directions that its zero-filled residual asks for."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dtucker.algebra.products import Array, multiply, outer, unfold
from dtucker.algebra.subspace import leading_directions
from dtucker.algebra.tucker import Tucker, add, balance, hosvd, truncate
from dtucker.methods.pruning import limited, prune

LEAST_GROWTH = 4
# One stage admits directions down to this share of the strongest.
GROWTH_BAND = 0.6
# A residual is white if no direction in it is this much stronger than chance.
WHITE = 1.15


def spectral_start(filled: Array, share: float, rank: Sequence[int], rng: np.random.Generator) -> Tucker:
    """Return the truncated HOSVD of a tensor, estimated from a copy with zeros in its gaps."""
    bases = [leading_directions(unfold(filled, n), r, rng, share)[0] for n, r in enumerate(rank)]
    return Tucker(multiply(filled, [basis.T for basis in bases]) / share, tuple(bases))


@dataclass(frozen=True)
class Candidates:
    """New directions for one mode, the penalty below which each pays, and the curvature along each.

    `chance` is the strength that the best direction would have in white noise of unit variance.
    """

    directions: Array
    strengths: Array
    curvatures: Array
    chance: float


def missing_directions(
    model: Tucker, residual: Array, share: float, limit: Sequence[int], rng: np.random.Generator
) -> list[Candidates]:
    """Return the new directions that the zero-filled residual suggests for each mode that may grow.

    A new column and its core slice enter the model bilinearly, so they lower the objective exactly when a
    singular value of `R₍ₙ₎(⊗ₖ≠ₙAₖ)` exceeds the penalty.
    """
    weights = [np.einsum("ij,ij->j", factor, factor) for factor in model.factors]
    transposed = [factor.T for factor in model.factors]
    found = []
    for mode, factor in enumerate(model.factors):
        rank = model.rank[mode]
        room = min(limit[mode] - rank, max(rank, LEAST_GROWTH))
        if room <= 0:
            found.append(Candidates(factor[:, :0], np.zeros(0), np.zeros(0), 1.0))
            continue
        basis = np.linalg.qr(factor)[0]
        pull = unfold(multiply(residual, transposed, skip=mode), mode)
        pull = pull - basis @ (basis.T @ pull)
        directions, strengths = leading_directions(pull, room, rng)
        slices = (directions.T @ pull) ** 2
        others = outer(weights[:mode] + weights[mode + 1 :]).ravel()
        curvatures = share * (slices @ others) / np.maximum(slices.sum(axis=1), np.finfo(pull.dtype).tiny)
        chance = share**0.5 * float(np.sqrt(others.sum()) + np.sqrt(len(factor) * others.max()))
        found.append(Candidates(directions, strengths, curvatures, chance))
    return found


def missing_component(
    model: Tucker, residual: Array, share: float, limit: Sequence[int], least: float, rng: np.random.Generator
) -> tuple[Tucker, float] | None:
    """Add the leading part of the residual, if it stands out of noise. Return a penalty it survives too.

    A component that is new in several modes pulls on no single one, so `missing_directions` cannot see it.
    It must hold at least the share `least` of the squared residual.
    """
    if all(r >= most for r, most in zip(model.rank, limit, strict=True)):
        return None
    order = residual.ndim
    wanted = [max(LEAST_GROWTH, r // 2) for r in model.rank]
    extra = spectral_start(residual, share, wanted, rng)
    bases = [np.linalg.qr(factor)[0] for factor in model.factors]
    inside = tuple(old @ (old.T @ new) for old, new in zip(bases, extra.factors, strict=True))
    # What the model's own core could hold is only what shrinkage left.
    extra, spectra = hosvd(add(extra, Tucker(-extra.core, inside)))
    chance = np.linalg.norm(residual) / (share * residual.size**0.5) * sum(n**0.5 for n in residual.shape)
    rank = [int(np.sum(values > max(WHITE * chance, GROWTH_BAND * values[0]))) for values in spectra]
    extra = truncate(extra, rank)
    if share * np.sum(extra.core**2) <= least * np.linalg.norm(residual) ** 2:
        return None
    both = prune(add(model, extra), 0)
    # A balanced component of norm t has N + 1 parts of norm t^(1/(N+1)), and dies at λ = 0.4·p·t^(2N/(N+1)).
    weakest = min(float(values[r - 1]) for values, r in zip(spectra, rank, strict=True))
    penalty = 0.2 * share * weakest ** (2 * order / (order + 1))
    return balance(limited(both, limit)), penalty


def grow(model: Tucker, found: Sequence[Candidates], residual: Array, share: float, penalty: float) -> Tucker:
    """Add the candidates that pay at `penalty`, with the core entries that a ridge fit gives them."""
    factors = []
    for factor, new in zip(model.factors, found, strict=True):
        keep = new.strengths > penalty
        lengths = np.sqrt((new.strengths[keep] - penalty) / new.curvatures[keep])
        factors.append(np.hstack([factor, new.directions[:, keep] * lengths], dtype=factor.dtype))
    weights = outer([np.einsum("ij,ij->j", factor, factor) for factor in factors])
    core = multiply(residual, [factor.T for factor in factors]) / (share * weights + penalty)
    core[tuple(slice(r) for r in model.rank)] = model.core
    return balance(prune(Tucker(core, tuple(factors), model.offset), 0))
