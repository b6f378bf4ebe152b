"""The mean of a Gaussian field in the gaps of a tile, given the tile's observed values.

The covariance is `(⊗Uₙ) diag(S) (⊗Uₙ)ᵀ`: a Tucker model of full rank with a variance for each core entry.
Its inverse Q has the same form, and the mean minimises `xᵀQx` over the gaps.

Each cell has a trust t, which is 0 in a gap and 1 where its value y is taken as it is. In between, y is taken
to have noise of variance `(1/t − 1) / q` beyond the field's own, where q is the mean of Q's diagonal.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np

from dtucker.algebra.interpolation import interpolation, laplacian_basis
from dtucker.algebra.products import Array, mode_product, rotate

# A mode is halved down to this length, if neighbours along it differ by less than this share of the variance.
SHORTEST_HALVED, ROUGHEST_HALVED = 20, 0.3
# A coarse cell counts as observed with this share of the usual number of observed children.
QUORUM = 0.4
# A coarser grid takes more steps, by this power of the ratio of the cells.
COARSE_STEPS = 0.7
# A step that gains less than this for each gap ends the descent; one draw from the field would cost 1.
SETTLED = 1e-6
# Waves count as long below this share of the mean precision.
LONG_WAVES = 0.02


@dataclass(frozen=True)
class Prior:
    """Each mode has a basis; an ordered one also has the `positions` that its basis comes from."""

    bases: tuple[Array, ...]
    positions: tuple[Array | None, ...]
    variances: Array

    def analyse(self, values: Array) -> Array:
        return rotate(values, [basis.T for basis in self.bases])

    def synthesise(self, coefficients: Array) -> Array:
        return rotate(coefficients, self.bases)

    @cached_property
    def precisions(self) -> Array:
        return 1 / self.variances

    @cached_property
    def coarser(self) -> "tuple[Prior, dict[int, tuple[Array, Array]]] | None":
        """The same field with its smoothest modes halved, and for each the matrices down and up."""
        lengths = self.variances.shape
        roughness = {
            mode: self._roughness(mode)
            for mode, positions in enumerate(self.positions)
            if positions is not None and lengths[mode] >= SHORTEST_HALVED
        }
        limit = min(2 * min(roughness.values(), default=0), ROUGHEST_HALVED)
        bases, positions, transfers = list(self.bases), list(self.positions), {}
        for mode in (mode for mode, value in roughness.items() if value <= limit):
            line = np.asarray(positions[mode], float)
            positions[mode], bases[mode], transfers[mode] = _halved((line - line[0]).tobytes())
        if not transfers:
            return None
        variances = self.variances[tuple(slice(len(basis)) for basis in bases)]
        shrink = variances.size / self.variances.size
        return Prior(tuple(bases), tuple(positions), variances * shrink), transfers

    def _roughness(self, mode: int) -> float:
        """Return half the mean squared difference of neighbours along `mode`, over the variance."""
        marginal = np.moveaxis(self.variances, mode, 0).reshape(len(self.bases[mode]), -1).sum(axis=1)
        return float(marginal @ (1 - np.cos(np.linspace(0, np.pi, len(marginal), False))) / marginal.sum())


@lru_cache(maxsize=64)
def _halved(positions: bytes) -> tuple[Array, Array, tuple[Array, Array]]:
    """Return the positions of the pairs of rows, their basis, and the matrices down to them and up."""
    fine = np.frombuffer(positions)
    pairs = np.argsort(np.argsort(fine)) // 2
    down = (pairs == np.arange((len(fine) + 1) // 2)[:, None]).astype(np.float32)
    down /= down.sum(axis=1, keepdims=True)
    coarse = down @ fine
    return coarse, laplacian_basis(coarse), (down, interpolation(fine, coarse))


def krige(values: Array, guess: Array, trust: Array, prior: Prior, steps: int) -> Array:
    """Return the field's mean given `values`, starting from a `guess` at every cell. All are finite float32.

    Conjugate gradients spread values only slowly across a wide gap, so the guess is first corrected on a
    coarser grid, where steps are cheap. Memory is about ten tiles.
    """
    if (trust == 1).all():
        return values.copy()
    if prior.coarser:
        coarser, transfers = prior.coarser
        sums, counts, mean = (values - guess) * trust, trust, guess
        for mode, (down, _) in transfers.items():
            sums, counts, mean = (mode_product(array, down, mode) for array in (sums, counts, mean))
        seen = (counts > QUORUM * counts.sum() / max(np.count_nonzero(counts), 1)).astype(np.float32)
        more = round(max(steps, 2) * (trust.size / seen.size) ** COARSE_STEPS)
        correction = krige(mean + sums / np.maximum(counts, 1e-6), mean, seen, coarser, more) - mean
        for mode, (_, up) in transfers.items():
            correction = mode_product(correction, up, mode)
        guess = guess + correction
    return _descend(values, guess, trust, prior, steps)


def _preconditioner(gaps: Array, prior: Prior) -> Array:
    """Estimate the inverse diagonal, in the prior's basis, of Q restricted to the gaps.

    A mask that changes often along a mode mixes the directions of that mode with each other. The
    longest waves are left to the coarser grid, since chasing them here would starve the short ones.
    """
    total, precisions = max(int(np.count_nonzero(gaps)), 1), prior.precisions
    if prior.coarser:
        precisions = precisions + LONG_WAVES * precisions.mean(axis=tuple(prior.coarser[1]), keepdims=True)
    for mode in range(gaps.ndim):
        along = np.moveaxis(gaps, mode, 0)
        starts = np.count_nonzero(along[1:] > along[:-1])
        mixed = np.float32((starts / total) ** 2)
        precisions = (1 - mixed) * precisions + mixed * precisions.mean(axis=mode, keepdims=True)
    return 1 / precisions


def _descend(values: Array, guess: Array, trust: Array, prior: Prior, steps: int) -> Array:
    """Minimise `xᵀQx + q Σ t u²` for `x = y + u √(1 − t)` by preconditioned conjugate gradients in u."""
    freedom, mean = 1 - trust, values * trust + guess * (1 - trust)
    # Without entries of partial trust, the second term vanishes and is not computed.
    partial = np.count_nonzero(freedom) + np.count_nonzero(trust) > trust.size
    precision = prior.precisions.mean()
    inverse, enough = _preconditioner(trust < 0.5, prior), SETTLED * float(freedom.sum())
    if partial:
        freedom = np.sqrt(freedom)

    def synthesised(coefficients: Array) -> Array:
        result = prior.synthesise(coefficients)
        result *= freedom
        return result

    gradient = synthesised(prior.analyse(mean) * prior.precisions)
    if partial:
        gradient += precision * trust * freedom * (guess - values)
    direction, previous = None, 1.0
    for left in reversed(range(steps)):
        coefficients = prior.analyse(gradient * freedom if partial else gradient)
        coefficients *= inverse
        step = synthesised(coefficients)
        if partial:
            step += gradient * trust / precision
        rate = float(np.vdot(gradient, step))
        if direction is not None:
            direction *= rate / previous
            step += direction
        direction, move = step, step * freedom if partial else step
        coefficients = prior.analyse(move)
        change, pull = coefficients * prior.precisions, precision * trust * direction if partial else None
        curvature = float(np.vdot(coefficients, change) + (0 if pull is None else np.vdot(direction, pull)))
        if not (rate > 0 and curvature > 0):
            break
        mean -= np.multiply(move, rate / curvature, out=coefficients if move.shape == change.shape else None)
        if not left or rate**2 / curvature < enough:
            break
        change *= rate / curvature
        gradient -= synthesised(change)
        if pull is not None:
            gradient -= rate / curvature * pull
        previous = rate
    return np.asarray(mean)


def prior_on(bases: Sequence[Array | None], positions: Sequence[Array], variances: Array) -> Prior:
    """Return the prior on a tile. A mode without a basis gets the Laplacian basis of its `positions`."""
    pairs = list(zip(bases, positions, strict=True))
    return Prior(
        tuple(laplacian_basis(line) if basis is None else basis for basis, line in pairs),
        tuple(line if basis is None and line.ndim == 1 else None for basis, line in pairs),
        variances,
    )
