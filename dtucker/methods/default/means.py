"""A mean for each location, which a low-rank model would need a direction in every mode to hold."""

from math import prod

import numpy as np

from dtucker.algebra.products import Array
from dtucker.methods.default.holdout import Split
from dtucker.methods.solution import Geometry
from dtucker.terms.means import FibreSums, Sums

# The means must be few beside the data, and fit on the driver.
SHORTEST_MODE, MOST_MEANS = 8, 2**25
# Means are tried if, alone, they err by less than this many times as much as the low-rank model.
PROMISING = 1.5


def shrunk_means(sums: Sums) -> Array:
    """Each fibre's mean, drawn to zero as far as its few entries warrant."""
    counts, seen = sums.counts, sums.counts > 0
    between = float(np.sum(sums.totals[seen] ** 2 / counts[seen]))
    observed, fibres = int(counts.sum()), int(seen.sum())
    within = max(sums.squares - between, 0) / max(observed - fibres, 1)
    spread = max(between - fibres * within, 1e-6 * sums.squares, 1e-30) / observed
    return np.asarray(sums.totals / np.maximum(counts + within / spread, 1))


def most_telling_mode(split: Split, error: float, geometry: Geometry) -> tuple[int, ...]:
    """The mode, if any, along which means come near a model with held-out `error`."""
    values, lengths = split.training.values, [len(positions) for positions in geometry.positions]
    errors = {}
    for mode, length in enumerate(lengths):
        if length >= SHORTEST_MODE and prod(lengths) <= MOST_MEANS * length:
            sums = FibreSums(mode)(values)
            # A fibre with no entry has no mean. That is harmless only if it is not to be filled.
            if mode == geometry.land_along or sums.counts.all():
                misses = split.misses(np.broadcast_to(shrunk_means(sums), values.shape))
                errors[mode] = float(np.sqrt(np.mean(misses**2)))
    best = min(errors, key=errors.__getitem__, default=None)
    return (best,) if best is not None and errors[best] < PROMISING * error else ()
