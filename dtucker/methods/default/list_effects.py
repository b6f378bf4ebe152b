"""An effect for each row of each mode, which is all that a row with a few noisy entries can support."""

import numpy as np

from dtucker.algebra.tucker import Tucker
from dtucker.kernels.block import tally
from dtucker.methods.default.list_data import Listing

SWEEPS = 12


def fit_effects(listing: Listing) -> Tucker:
    """`mean + Σₙ bₙ[iₙ]`, each mode shrunk by the ratio of the noise to its effects that the data shows."""
    entries, counts = listing.entries, listing.problem.counts
    residual, observed = listing.residual(None, np.float64), listing.problem.observed
    weights = 1.0 if entries.weights is None else entries.weights
    effects = [np.zeros(length) for length in entries.shape]
    ridges, mean = np.ones(entries.ndim), 0.0
    for _ in range(SWEEPS):
        freedom = np.zeros(entries.ndim)
        for mode, rows in enumerate(entries.indices):
            shift = float(np.nansum(weights * residual)) / observed
            sums = tally(rows, weights * residual, len(counts[mode])) + counts[mode] * (effects[mode] - shift)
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
    return Tucker(core, tuple(np.column_stack([np.ones(len(effect)), effect]) for effect in effects), mean)
