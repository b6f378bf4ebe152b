"""A Tucker tensor with a scalar offset, and the equivalent forms (gauges) in which it can be written."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from dtucker.algebra.products import Array, mode_inner, mode_product, multiply, unfold

Box = tuple[slice, ...]


def whole_box(shape: Sequence[int]) -> Box:
    return tuple(slice(0, length) for length in shape)


def with_side(box: Box, mode: int, side: slice) -> Box:
    return (*box[:mode], side, *box[mode + 1 :])


def relative(box: Box, outer: Box) -> Box:
    """Return `box` in the coordinates of a box that contains it."""
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(box, outer, strict=True))


def even_sides(lengths: Sequence[int], cells: float) -> list[int]:
    """Return the most even sides, none above its length, of a box of at most about `cells` cells."""
    result = list(lengths)
    for done, mode in enumerate(sorted(range(len(lengths)), key=lambda mode: lengths[mode])):
        result[mode] = max(1, min(lengths[mode], round(cells ** (1 / (len(lengths) - done)))))
        cells /= result[mode]
    return result


@dataclass(frozen=True)
class Tucker:
    """The tensor `offset + core ×₁ factors[0] … ×ₙ factors[n−1]`. Factor n is shape[n] × rank[n]."""

    core: Array
    factors: tuple[Array, ...]
    offset: float = 0.0

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(factor) for factor in self.factors)

    @property
    def rank(self) -> tuple[int, ...]:
        return self.core.shape

    @property
    def unknowns(self) -> int:
        """The number of free parameters, not counting changes of basis."""
        return prod(self.rank) + sum(r * max(n - r, 0) for n, r in zip(self.shape, self.rank, strict=True))

    def crop(self, rows: Sequence[slice | Array]) -> Self:
        """Return the same tensor on the given rows of each mode."""
        return replace(self, factors=tuple(f[r] for f, r in zip(self.factors, rows, strict=True)))

    def astype(self, dtype: DTypeLike) -> Self:
        factors = tuple([factor.astype(dtype, copy=False) for factor in self.factors])
        return type(self)(self.core.astype(dtype, copy=False), factors, self.offset)

    def dense(self) -> Array:
        result = multiply(self.core, self.factors)
        result += self.offset
        return result

    def flatten(self) -> Array:
        """Return the core, the factors and the offset as one vector of the core's type."""
        parts = [self.core, *self.factors, np.array(self.offset, self.core.dtype)]
        return np.concatenate([part.ravel() for part in parts], dtype=self.core.dtype)

    def unflatten(self, vector: Array) -> "Tucker":
        """Return a tensor of this one's shape and rank that is a view of `vector`."""
        parts, start = [], 0
        for part in (self.core, *self.factors):
            parts.append(vector[start : start + part.size].reshape(part.shape))
            start += part.size
        return Tucker(parts[0], tuple(parts[1:]), float(vector[-1]))


def hosvd(model: Tucker) -> tuple[Tucker, list[Array]]:
    """Return the same tensor with orthonormal, ordered factors, and the singular values of each mode."""
    bases, triangles = zip(*(np.linalg.qr(factor) for factor in model.factors), strict=True)
    core = multiply(model.core, triangles)
    rotations, spectra = [], []
    for mode in range(core.ndim):
        # A Gram matrix would lose the singular values below the square root of the precision.
        triangle = np.asarray(np.linalg.qr(unfold(core, mode).T, mode="r"))
        rotation, values, _ = np.linalg.svd(triangle.T, full_matrices=False)
        rotations.append(rotation)
        spectra.append(values)
    factors = tuple(basis @ rotation for basis, rotation in zip(bases, rotations, strict=True))
    return Tucker(multiply(core, [rotation.T for rotation in rotations]), factors, model.offset), spectra


def absorb(model: Tucker, addend: Array) -> Tucker:
    """Return `model + addend`, holding an `addend` that broadcasts in extra columns of the factors."""
    addend = addend.reshape((1,) * (len(model.shape) - addend.ndim) + addend.shape)
    bases = []
    for mode, factor in enumerate(model.factors):
        length = addend.shape[mode]
        if length**2 > addend.size:
            # The identity of a long mode would be far larger than the addend.
            basis = np.linalg.qr(unfold(addend, mode))[0]
            addend = mode_product(addend, basis.T, mode)
        else:
            basis = np.ones((len(factor), 1)) if length == 1 else np.eye(length)
        bases.append(basis)
    return add(model, Tucker(addend, tuple(bases)))


def truncate(model: Tucker, rank: Sequence[int]) -> Tucker:
    """Keep the first `rank[n]` directions of each mode."""
    core = np.ascontiguousarray(model.core[tuple(slice(r) for r in rank)])
    return Tucker(core, tuple(f[:, :r] for f, r in zip(model.factors, rank, strict=True)), model.offset)


def balance(model: Tucker, sweeps: int = 3) -> Tucker:
    """Return the same tensor in the gauge that minimises `‖G‖² + Σ‖Aₙ‖²`, where `AₙᵀAₙ = G₍ₙ₎G₍ₙ₎ᵀ`.

    The factors must have orthogonal columns. Each step is the exact minimum over one mode's basis.
    """
    core, factors = model.core, list(model.factors)
    norms = [float(np.linalg.norm(part)) for part in (core, *factors)]
    if min(norms) == 0:
        return model
    common = float(np.exp(np.mean(np.log(norms))))
    core = core * (common / norms[0])
    factors = [factor * (common / norm) for factor, norm in zip(factors, norms[1:], strict=True)]
    floor = np.finfo(core.dtype).eps
    for _ in range(sweeps):
        for mode, factor in enumerate(factors):
            lengths = np.linalg.norm(factor, axis=0)
            eigenvalues, rotation = np.linalg.eigh(lengths[:, None] * mode_inner(core, core, mode) * lengths)
            new_lengths = np.maximum(eigenvalues[::-1], floor * eigenvalues[-1]) ** 0.25
            rotation = rotation[:, ::-1]
            factors[mode] = factor @ (rotation * new_lengths / lengths[:, None])
            core = mode_product(core, (rotation * lengths[:, None] / new_lengths).T, mode)
    return Tucker(core, tuple(factors), model.offset)


def constant(shape: Sequence[int], value: float = 0.0) -> Tucker:
    """Return the tensor that is `value` everywhere, as an offset with a zero core of rank one."""
    factors = tuple(np.full((length, 1), length**-0.5) for length in shape)
    return Tucker(np.zeros((1,) * len(shape)), factors, value)


def add(first: Tucker, second: Tucker) -> Tucker:
    """Return the sum, whose factors have the columns of `first` and then those of `second`."""
    core = np.pad(first.core, [(0, r) for r in second.rank])
    core[tuple(slice(r, None) for r in first.rank)] = second.core
    factors = tuple(np.hstack(pair) for pair in zip(first.factors, second.factors, strict=True))
    return Tucker(core, factors, first.offset + second.offset)


def with_factor(model: Tucker, mode: int, factor: Array) -> Tucker:
    return replace(model, factors=(*model.factors[:mode], factor, *model.factors[mode + 1 :]))
