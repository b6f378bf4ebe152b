"""Singular values and the truncated HOSVD of an array in a workspace, by warm-started subspace iteration."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Self

import numpy as np

from dtucker.algebra.products import Array, along, mode_inner, mode_product, multiply
from dtucker.algebra.tucker import Box, Tucker, hosvd
from dtucker.kernels.protocols import ArrayName, SameInEveryBox, Workspace, Writer, merge_sums

# Up to this length a whole basis, which is exact, costs about as much as a subspace.
SHORT = 32
# A basis may be ALWAYS_HELD columns wide however long its mode is. It has SPARE columns more than are wanted.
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
    """Return the most columns that a basis for `mode` may have."""
    length = space.shape[mode]
    return min(length, max(ALWAYS_HELD, min(prod(space.shape) // length + SPARE, space.room // length)))


def basis_for(wanted: int, known: Array, most: int, rng: np.random.Generator) -> Array:
    """Return an orthonormal basis that starts with the `known` directions and has room to find `wanted`."""
    length, width = len(known), wanted + max(SPARE, wanted // 4)
    width = length if most == length <= max(SHORT, 2 * width) else min(width, most)
    fresh = rng.standard_normal((length, max(width - known.shape[1], 0)))
    return np.asarray(np.linalg.qr(np.hstack([known[:, :width], fresh]))[0])


def decompose(
    space: Workspace, source: ArrayName, mode: int, basis: Array, into: Sequence[ArrayName] = ()
) -> Spectrum:
    """Return the SVD of `source` within `basis`, in one pass that writes the coefficients `into` an array.

    If the basis is near the singular vectors, the Gram matrix is graded, and small values survive rounding in
    it.
    """
    sketch = space.sweep(Project(mode, basis.astype(space.dtype, copy=False)), [source], into, whole=mode)
    eigenvalues, rotation = np.linalg.eigh(sketch.gram)
    values, rotation = np.sqrt(np.maximum(eigenvalues[::-1], 0)), np.ascontiguousarray(rotation[:, ::-1])
    vectors = basis @ rotation
    if sketch.image is None:
        return Spectrum(values, vectors, rotation, np.zeros_like(vectors))
    outside = (sketch.image - basis @ (basis.T @ sketch.image)) @ rotation
    leak = np.divide(outside, values, out=np.zeros_like(outside), where=values > 0)
    return Spectrum(values, vectors, rotation, leak)


def next_basis(spectrum: Spectrum, wanted: int, most: int, rng: np.random.Generator) -> Array:
    """Return the basis after a power step, widened or narrowed for `wanted` directions."""
    if len(spectrum.values) == len(spectrum.vectors) <= max(SHORT, 2 * wanted):
        # One Newton step keeps the rounding of many rotations from adding up, for less than a QR.
        vectors = spectrum.vectors
        return np.asarray(1.5 * vectors - 0.5 * vectors @ (vectors.T @ vectors))
    return basis_for(wanted, spectrum.vectors * spectrum.values + spectrum.leak, most, rng)


def leading(
    space: Workspace, source: ArrayName, mode: int, limit: int, floor: float, rng: np.random.Generator
) -> Array:
    """Return the singular vectors of `mode` with values above `floor`: at least one, at most `limit`."""
    # Without a floor, the user asked for the limit, so it holds however little room there is.
    most, steps = widest(space, mode) if floor else space.shape[mode], 0
    basis = basis_for(min(limit, SHORT) if floor else limit, np.empty((space.shape[mode], 0)), most, rng)
    while True:
        spectrum = decompose(space, source, mode, basis)
        count = int(np.clip(np.sum(spectrum.values >= floor), 1, limit))
        at_width_limit = count == basis.shape[1] < min(limit, most)
        # A whole basis needs its second step only to grade the Gram matrix.
        steps = 0 if at_width_limit else steps + 1
        if steps >= (2 if basis.shape[0] == basis.shape[1] else POWER_STEPS):
            return spectrum.vectors[:, :count]
        basis = next_basis(spectrum, min(2 * count, limit) if at_width_limit else count, most, rng)


def project(space: Workspace, source: ArrayName, factors: Sequence[Array]) -> Tucker:
    """Return the part of `source` that the orthonormal `factors` span, in HOSVD form."""
    core = space.sweep(Core(tuple(factor.astype(space.dtype) for factor in factors)), [source])
    return hosvd(Tucker(core.astype(np.float64), tuple(factors)))[0]


@dataclass(frozen=True)
class Sketch:
    """The products `gram = C Cᵀ` and `image = X₍ₖ₎Cᵀ` for `C = QᵀX₍ₖ₎`. A square Q needs no image."""

    gram: Array
    image: Array | None


@dataclass(frozen=True)
class Project(SameInEveryBox):
    """The kernel for one step of subspace iteration from the orthonormal `basis` Q.

    Its blocks are whole in `mode`, and it writes C. Its memory is one block, C for that block, and two arrays
    of Q's size.
    """

    mode: int
    basis: Array

    def __call__(self, blocks: Sequence[Array]) -> tuple[Sketch, Sequence[Array]]:
        coefficients = mode_product(blocks[0], self.basis.T, self.mode)
        gram = mode_inner(coefficients, coefficients, self.mode).astype(np.float64)
        if self.basis.shape[0] == self.basis.shape[1]:
            return Sketch(gram, None), [coefficients]
        return Sketch(gram, mode_inner(blocks[0], coefficients, self.mode).astype(np.float64)), [coefficients]

    @staticmethod
    def merge(first: Sketch, second: Sketch, mode: int) -> Sketch:
        image = None if first.image is None or second.image is None else first.image + second.image
        return Sketch(first.gram + second.gram, image)


@dataclass(frozen=True)
class Core:
    """The kernel that gives `X ×₁ A₁ᵀ … ×ₙ Aₙᵀ`. Its memory is one block and a few cores."""

    factors: tuple[Array, ...]

    def crop(self, box: Box) -> Self:
        return replace(self, factors=tuple(f[side] for f, side in zip(self.factors, box, strict=True)))

    def __call__(self, blocks: Sequence[Array]) -> tuple[Array, Sequence[Array]]:
        return multiply(blocks[0], [factor.T for factor in self.factors]), ()

    merge = staticmethod(merge_sums)


@dataclass(frozen=True)
class Impute(Writer):
    """The kernel that writes `values / scale`, with normal draws of a `mean` and `spread` in the gaps.

    `keys` has a random 64-bit number for each row of each mode. A draw is a hash of its cell's keys, so it
    does not depend on the blocks.
    """

    scale: float
    mean: float
    spread: float = 0.0
    keys: tuple[Array, ...] = ()

    def crop(self, box: Box) -> Self:
        return replace(self, keys=tuple(keys[side] for keys, side in zip(self.keys, box, strict=False)))

    def __call__(self, blocks: Sequence[Array]) -> tuple[None, Sequence[Array]]:
        values = blocks[0]
        guess = self.mean + self.spread * self._draws() if self.spread else self.mean
        return None, [np.where(values == values, values / self.scale, guess)]

    def _draws(self) -> Array:
        from scipy.special import ndtri

        bits: Array = np.zeros((), np.uint64)
        for mode, keys in enumerate(self.keys):
            bits = bits + along(keys, mode, len(self.keys))
        # This hash is the finaliser of SplitMix64.
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(multiplier)
        draws: Array = ndtri(((bits >> np.uint64(12)) + 0.5) / 2**52)
        return draws
