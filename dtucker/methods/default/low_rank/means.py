"""Means that a Tucker model would hold poorly: one for each location of a grid, or each row of a list."""

from math import prod

import numpy as np

from dtucker.algebra.tucker import Tucker, constant
from dtucker.kernels.block import Entries, sum_by_row
from dtucker.kernels.scan import FibreSums, SumFibres
from dtucker.methods.default.holdout import Holdout, rms
from dtucker.methods.default.training_data import Sample
from dtucker.methods.solution import Geometry
from dtucker.terms.low_rank import LowRankTerm

# The means must be few beside the data, and fit on the driver.
SHORTEST_MODE, MOST_MEANS = 8, 2**25
# Means are tried if, alone, they err by less than this many times as much as the low-rank model.
PROMISING = 1.5
SWEEPS = 12


def fit_means(sample: Sample, along: int | None) -> LowRankTerm:
    """Return the means of a grid `along` a mode, or the row effects of a list."""
    if along is None:
        return row_effects(sample)
    return shrunk_means(SumFibres(along)(sample.block), sample.block.shape)


def promising_means(holdout: Holdout, error: float, geometry: Geometry) -> list[int | None]:
    """Return the best choice for `fit_means`, if those means alone come near a model with this `error`."""
    block, lengths, errors = holdout.training.block, [len(line) for line in geometry.positions], {}
    modes = [m for m, n in enumerate(lengths) if n >= SHORTEST_MODE and prod(lengths) <= MOST_MEANS * n]
    for mode in [None] if holdout.training.is_listed else modes:
        # A fibre with no entry has no mean. That is harmless only if it is not to be filled.
        if mode is None or mode == geometry.land_along or block.ever_observed(mode).all():
            rest = holdout.less(fit_means(holdout.training, mode))
            errors[mode] = rms(rest.values * rest.sqrt_weights)
    return [mode for mode in sorted(errors, key=errors.__getitem__)[:1] if errors[mode] < PROMISING * error]


def shrunk_means(sums: FibreSums, shape: tuple[int, ...]) -> LowRankTerm:
    """Return each fibre's mean, drawn to zero as far as its few entries warrant."""
    counts, seen = sums.counts, sums.counts > 0
    between = float(np.sum(sums.totals[seen] ** 2 / counts[seen]))
    observed, fibres = int(counts.sum()), int(seen.sum())
    within = max(sums.sum_of_squares - between, 0) / max(observed - fibres, 1)
    spread = max(between - fibres * within, 1e-6 * sums.sum_of_squares, 1e-30) / observed
    return LowRankTerm.of(constant(shape), sums.totals / np.maximum(counts + within / spread, 1))


def row_effects(sample: Sample) -> LowRankTerm:
    """Fit `mean + Σₙ bₙ[iₙ]` to a list. Each mode is shrunk by its ratio of noise to effects in the data."""
    entries, counts = Entries.of(sample.block), sample.problem.counts
    residual, observed = entries.values.astype(np.float64), sample.problem.observed
    weights = 1.0 if entries.weights is None else entries.weights
    effects = [np.zeros(length) for length in entries.shape]
    ridges, mean = np.ones(entries.ndim), 0.0
    for _ in range(SWEEPS):
        freedom = np.zeros(entries.ndim)
        for mode, rows in enumerate(entries.indices):
            shift = float(np.nansum(weights * residual)) / observed
            sums = sum_by_row(rows, weights * residual, len(counts[mode])) + counts[mode] * (
                effects[mode] - shift
            )
            new = sums / (counts[mode] + ridges[mode])
            residual -= (new - effects[mode] + shift)[rows]
            effects[mode], mean = new, mean + shift
            freedom[mode] = np.sum(counts[mode] / (counts[mode] + ridges[mode]))
        # MacKay's update, which climbs the evidence.
        noise = float(np.nansum(weights * residual**2)) / max(observed - freedom.sum(), 1)
        squares = np.array([effect @ effect for effect in effects])
        ridges = np.clip(noise * freedom / np.maximum(squares, 1e-30), 1e-9, 1e9)
    core = np.zeros((2,) * entries.ndim)
    core[tuple(np.eye(entries.ndim, dtype=int))] = 1
    factors = tuple(np.column_stack([np.ones(len(effect)), effect]) for effect in effects)
    return LowRankTerm.of(Tucker(core, factors, mean))
