"""Kernels for the HOSVD of an array in a workspace, and for making the arrays of which it is taken."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dtucker.algebra.products import Array, along, mode_inner, mode_product, multiply
from dtucker.algebra.tucker import Box
from dtucker.kernels.workspace import Writer


@dataclass(frozen=True)
class Sketch:
    """`gram = C Cᵀ` and `image = X₍ₖ₎Cᵀ` for `C = QᵀX₍ₖ₎`. A square Q needs no image."""

    gram: Array
    image: Array | None


@dataclass(frozen=True)
class Project:
    """One step of subspace iteration from the orthonormal `basis` Q, on blocks that are whole in `mode`.

    It writes C. Memory is one block, C for that block, and two arrays of Q's size.
    """

    mode: int
    basis: Array

    def crop(self, box: Box) -> Self:
        return self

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
    """`X ×₁ A₁ᵀ … ×ₙ Aₙᵀ`. Memory is one block and a few cores."""

    factors: tuple[Array, ...]

    def crop(self, box: Box) -> Self:
        return replace(self, factors=tuple(f[side] for f, side in zip(self.factors, box, strict=True)))

    def __call__(self, blocks: Sequence[Array]) -> tuple[Array, Sequence[Array]]:
        return multiply(blocks[0], [factor.T for factor in self.factors]), ()

    @staticmethod
    def merge(first: Array, second: Array, mode: int) -> Array:
        total: Array = first + second
        return total


@dataclass(frozen=True)
class Impute(Writer):
    """`values / scale`, with normal draws of the given `mean` and `spread` in the gaps.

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
        # The finaliser of SplitMix64.
        for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
            bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(multiplier)
        draws: Array = ndtri(((bits >> np.uint64(12)) + 0.5) / 2**52)
        return draws
