"""The spectral soft threshold of one mode, which every trace-norm model shares."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.kernels.protocols import ArrayName, Workspace
from dtucker.methods.convex.update_step import Shrinker
from dtucker.methods.large_hosvd import Spectrum, decompose, next_basis, widest

MOST_STEPS = 5


@dataclass(frozen=True)
class Thresholded:
    """The tensor `Z = softth(V)`, as a `shrinker` of stored `coefficients`, and its singular `values`.

    `V − Z` has a spectral norm of at most the threshold plus `excess`, which is zero for a whole basis and
    infinite if the subspace may have missed a direction. `basis` is the one for the next V.
    """

    shrinker: Shrinker
    coefficients: ArrayName
    values: Array
    excess: float
    basis: Array

    def cut(self, rank: int) -> Self:
        """Return the same with only the first `rank` singular values."""
        shrinker = replace(self.shrinker, left=self.shrinker.left[:, :rank], right=self.shrinker.right[:rank])
        return replace(self, shrinker=shrinker, values=self.values[:rank])


def threshold(
    space: Workspace,
    source: ArrayName,
    mode: int,
    basis: Array,
    level: float,
    unshrunk: int,
    accuracy: float,
    rng: np.random.Generator,
) -> Thresholded:
    """Drop the singular values up to `level`, and take it from the others but for the first `unshrunk`.

    A subspace that lags behind V makes ADMM oscillate, so it is iterated until `excess` is within `accuracy`.
    """
    for _ in range(MOST_STEPS):
        array = ArrayName(f"coefficients{mode}", mode, basis.shape[1])
        spectrum = decompose(space, source, mode, basis, [array])
        rank = int(np.sum(spectrum.values > level))
        excess = _excess(spectrum, rank, level)
        basis = next_basis(spectrum, 2 * rank if np.isinf(excess) else rank, widest(space, mode), rng)
        if excess <= accuracy:
            break
    kept = spectrum.values[:rank]
    values = kept - level * (np.arange(rank) >= unshrunk)
    right = (spectrum.rotation[:, :rank] * (values / kept)).T
    shrinker = Shrinker(mode, spectrum.vectors[:, :rank].astype(space.dtype), right.astype(space.dtype))
    return Thresholded(shrinker, array, values, excess, basis)


def _excess(spectrum: Spectrum, rank: int, level: float) -> float:
    """Return a bound on how far the spectral norm of `V − Z` exceeds the threshold."""
    length, width = spectrum.vectors.shape
    if width == length:
        return 0.0
    if rank == width:
        return np.inf
    leaks = np.linalg.norm(spectrum.leak[:, : rank + 1], axis=0)
    # The first direction that was dropped may be stronger than the subspace shows so far.
    return float(np.linalg.norm(leaks[:rank]) + max(np.hypot(spectrum.values[rank], leaks[rank]) - level, 0))
