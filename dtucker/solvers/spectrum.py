"""Singular values and the truncated HOSVD of an array in a workspace, by warm-started subspace iteration."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker, hosvd
from dtucker.kernels.projection import Core, Project
from dtucker.kernels.workspace import Slot, Workspace

# Up to this length a whole basis, which is exact, costs about as much as a subspace.
SHORT = 32
# A basis may be this wide however long its mode is.
ALWAYS_HELD = 64
SPARE = 8
POWER_STEPS = 4


@dataclass(frozen=True)
class Spectrum:
    """The SVD of an unfolding within a subspace: `vectors = basis · rotation`, and `values` descend.

    Column i of `leak` is what the unfolding sends outside the subspace from right singular vector i.
    """

    values: Array
    vectors: Array
    rotation: Array
    leak: Array


def widest(space: Workspace, mode: int) -> int:
    """The most columns that a basis for `mode` may have."""
    length = space.shape[mode]
    return min(length, max(ALWAYS_HELD, min(prod(space.shape) // length + SPARE, space.room // length)))


def basis_for(wanted: int, known: Array, most: int, rng: np.random.Generator) -> Array:
    """An orthonormal basis that starts with the `known` directions, and is wide enough to find `wanted`."""
    length, width = len(known), wanted + max(SPARE, wanted // 4)
    width = length if most == length <= max(SHORT, 2 * width) else min(width, most)
    fresh = rng.standard_normal((length, max(width - known.shape[1], 0)))
    return np.asarray(np.linalg.qr(np.hstack([known[:, :width], fresh]))[0])


def decompose(space: Workspace, source: Slot, mode: int, basis: Array, into: Sequence[Slot] = ()) -> Spectrum:
    """One pass, which writes the coefficients of `source` in `basis` `into` a slot if there is one.

    A basis that is near the singular vectors grades the Gram matrix, so that small values survive in it.
    """
    sketch = space.sweep(Project(mode, basis.astype(space.dtype, copy=False)), [source], into, whole=mode)
    squares, rotation = np.linalg.eigh(sketch.gram)
    values, rotation = np.sqrt(np.maximum(squares[::-1], 0)), np.ascontiguousarray(rotation[:, ::-1])
    vectors = basis @ rotation
    if sketch.image is None:
        return Spectrum(values, vectors, rotation, np.zeros_like(vectors))
    outside = (sketch.image - basis @ (basis.T @ sketch.image)) @ rotation
    leak = np.divide(outside, values, out=np.zeros_like(outside), where=values > 0)
    return Spectrum(values, vectors, rotation, leak)


def next_basis(spectrum: Spectrum, wanted: int, most: int, rng: np.random.Generator) -> Array:
    """The basis after a power step, widened or narrowed for `wanted` directions."""
    if len(spectrum.values) == len(spectrum.vectors) <= max(SHORT, 2 * wanted):
        # One Newton step keeps the rounding of many rotations from adding up, for less than a QR.
        vectors = spectrum.vectors
        return np.asarray(1.5 * vectors - 0.5 * vectors @ (vectors.T @ vectors))
    return basis_for(wanted, spectrum.vectors * spectrum.values + spectrum.leak, most, rng)


def leading(
    space: Workspace, source: Slot, mode: int, limit: int, floor: float, rng: np.random.Generator
) -> Array:
    """The singular vectors of `mode` whose values are above `floor`: at least one, at most `limit`."""
    # With no floor the limit was asked for, and stands whatever the room.
    most, steps = widest(space, mode) if floor else space.shape[mode], 0
    basis = basis_for(min(limit, SHORT) if floor else limit, np.empty((space.shape[mode], 0)), most, rng)
    while True:
        spectrum = decompose(space, source, mode, basis)
        count = int(np.clip(np.sum(spectrum.values >= floor), 1, limit))
        cramped = count == basis.shape[1] < min(limit, most)
        # A whole basis needs its second step only to grade the Gram matrix.
        steps = 0 if cramped else steps + 1
        if steps >= (2 if basis.shape[0] == basis.shape[1] else POWER_STEPS):
            return spectrum.vectors[:, :count]
        basis = next_basis(spectrum, min(2 * count, limit) if cramped else count, most, rng)


def project(space: Workspace, source: Slot, factors: Sequence[Array]) -> Tucker:
    """The part of `source` that the orthonormal `factors` span, in HOSVD form."""
    core = space.sweep(Core(tuple(factor.astype(space.dtype) for factor in factors)), [source])
    return hosvd(Tucker(core.astype(np.float64), tuple(factors)))[0]
