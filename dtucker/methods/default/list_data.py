"""Standardised entries on the driver, the passes over them, and the entries held out from them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker
from dtucker.kernels import listed_sweep as sparse
from dtucker.kernels.block import Entries, tally
from dtucker.kernels.compiling import compiled
from dtucker.kernels.gradient import LossAndGradient
from dtucker.kernels.protocols import Each
from dtucker.methods.lbfgs import Problem

HELD_SHARE, MOST_HELD = 0.1, 200_000
# Each part of a pass has its own copy of the gradient, which so many entries for each row make up for.
ENTRIES_PER_ROW, SMALLEST_PART = 4, 50_000
# In standard deviations: the width of Cauchy weights that loses 5% of the precision on normal noise.
CAUCHY = 2.385
MEDIAN_OF_NORMAL = 0.6745

T = TypeVar("T")


@dataclass(frozen=True)
class Pool:
    """The threads among which a pass is shared out."""

    each: Each = map
    threads: int = 1


@dataclass(frozen=True)
class Listing:
    """Standardised `entries`, whose weights have a mean of about one."""

    entries: Entries
    pool: Pool

    @cached_property
    def coarse(self) -> Entries:
        return self.entries.astype(np.float32)

    @cached_property
    def problem(self) -> Problem:
        coarse, fine, pool = self.coarse, self.entries, self.pool

        def slope(model: Tucker) -> LossAndGradient:
            entries = coarse if model.core.dtype == np.float32 else fine
            parts = _parts(pool, entries, lambda part: sparse.slope(model, entries, part))
            return LossAndGradient(
                sum(squares for squares, _ in parts), _total([gradient for _, gradient in parts])
            )

        if fine.weights is None:
            return Problem(fine.counts(), slope)
        weights = fine.weights * (fine.values == fine.values)
        sides = zip(fine.indices, fine.shape, strict=True)
        return Problem(tuple(tally(rows, weights, length) for rows, length in sides), slope)

    def holding(self, values: Array) -> "Listing":
        return Listing(self.entries.holding(values), self.pool)

    def contract(self, model: Tucker) -> Tucker:
        return _total(_parts(self.pool, self.entries, lambda part: sparse.contract(model, self.coarse, part)))

    def residual(self, model: Tucker | None, dtype: type[np.floating] = np.float32) -> Array:
        """The values less `model`."""
        if model is None:
            return self.entries.values.astype(dtype)
        predicted = sparse.predict(model.astype(dtype), self.entries.indices, self.entries.layout)
        return np.subtract(self.entries.values, predicted, out=predicted, casting="same_kind")

    def reweighted(self, model: Tucker | None, floor: float) -> "Listing":
        """With less weight on the entries that lie far from `model`."""
        given, distances = self.entries.weights, np.abs(self.residual(model, np.float64))
        if given is not None:
            distances *= np.sqrt(given)
        distances /= CAUCHY * max(typical_size(distances), floor)
        weights = np.nan_to_num(1 / (1 + distances**2), copy=False).astype(self.entries.dtype, copy=False)
        return Listing(
            replace(self.entries, weights=weights if given is None else weights * given), self.pool
        )


def typical_size(values: Array) -> float:
    """The standard deviation about zero, as far as outliers leave it to be seen."""
    sizes = np.abs(values[:: len(values) // MOST_HELD + 1])
    return float(np.nanmedian(sizes) / MEDIAN_OF_NORMAL or np.nanmean(sizes))


def _parts(pool: Pool, entries: Entries, work: Callable[[slice], T]) -> list[T]:
    """The results of `work` on even runs of the entries, one for each thread that is worth using."""
    size = len(entries.values)
    count = int(np.clip(size // max(SMALLEST_PART, ENTRIES_PER_ROW * sum(entries.shape)), 1, pool.threads))
    return list(pool.each(work, [slice(size * k // count, size * (k + 1) // count) for k in range(count)]))


def _total(parts: list[Tucker]) -> Tucker:
    return parts[0] if len(parts) == 1 else parts[0].unflatten(np.sum([part.flatten() for part in parts], 0))


@dataclass(frozen=True)
class Split:
    """`training` has gaps at the `positions` of the entries that are `held` out."""

    training: Listing
    held: Listing
    positions: Array


def hold_out(listing: Listing, seed: int) -> Split:
    """Which entries are held out depends only on their indices, their number and the seed."""
    entries = listing.entries
    share = min(HELD_SHARE, MOST_HELD / len(entries.values))
    seen = entries.values == entries.values
    chosen = seen & _chosen(entries.indices, np.uint64(seed % 2**64), share)
    positions = np.flatnonzero(chosen if np.count_nonzero(seen) >= 1 / HELD_SHARE else [])
    training = entries.values.copy()
    training[positions] = np.nan
    return Split(listing.holding(training), Listing(entries.take(positions), listing.pool), positions)


@compiled()
def _chosen(indices: Array, seed: np.uint64, share: float) -> Array:
    """Hash each entry with the finaliser of SplitMix64."""
    chosen = np.empty(indices.shape[1], np.bool_)
    for e in range(indices.shape[1]):
        state = seed
        for mode in range(indices.shape[0]):
            state += np.uint64(indices[mode, e]) + np.uint64(0x9E3779B97F4A7C15)
            state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
            state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
            state ^= state >> np.uint64(31)
        chosen[e] = state < share * 2.0**64
    return chosen
