"""Gradient-boosted regression trees, grown on binned features.

The trees are oblivious: all the nodes of one level ask the same question. A tree is then a few thresholds and
a table, which needs no branches to look up.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.kernels.compiling import compiled

DEPTH, BINS = 6, 64
# A tree takes this part of a full step, and each leaf is shrunk as if it had this many more entries of zero.
LEARNING_RATE, LEAF_PRIOR = 0.1, 20.0
# Entries are predicted in runs that stay in the first-level cache.
RUN = 512


@dataclass(frozen=True)
class Trees:
    """A sum of trees. Bit d of an entry's place in `leaves[t]` is `x[features[t, d]] > thresholds[t, d]`.

    A feature that is NaN exceeds no threshold, and the lowest threshold parts it from every number.
    """

    features: Array
    thresholds: Array
    leaves: Array

    @classmethod
    def joined(cls, parts: Sequence["Trees"]) -> Self:
        none = np.zeros((0, DEPTH), np.int32), np.zeros((0, DEPTH), np.float32), np.zeros((0, 2**DEPTH), "f4")
        return cls(*map(np.concatenate, zip(none, *(vars(part).values() for part in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.leaves)

    def predict(self, table: Array) -> Array:
        """Return the sum for each column of a float32 `table`, which has a row for each feature."""
        return _predict(np.ascontiguousarray(table), self.features, self.thresholds, self.leaves)


def boost(table: Array, targets: Array, weights: Array, rng: np.random.Generator) -> Iterator[Trees]:
    """Yield trees without end, each fitted by weighted least squares to what those before it left.

    Each level chooses among a random half of the features, which saves time and makes the trees differ more.
    """
    edges = np.stack([_edges(row) for row in table])
    bins = np.stack([np.searchsorted(own, row) * (row == row) for own, row in zip(edges, table, strict=True)])
    bins, residual, weights = bins.astype(np.uint8), targets.astype(np.float64), weights.astype(np.float64)
    while True:
        offered = rng.random((DEPTH, len(table))).argsort()[:, : (len(table) + 1) // 2]
        features, cuts, leaves = _grow(bins, offered.copy(), residual, weights)
        yield Trees(features[None], edges[features, cuts][None], leaves[None].astype(np.float32))


def _edges(values: Array) -> Array:
    """Return the thresholds between the bins of a feature, which are its quantiles. Bin 0 is for NaN."""
    known, lowest = values[values == values], np.finfo(np.float32).min
    quantiles = np.quantile(known if known.size else [0], np.linspace(0, 1, BINS)[1:-1], method="lower")
    return np.concatenate([[lowest], quantiles]).astype(np.float32)


@compiled(error_model="numpy")
def _grow(bins: Array, offered: Array, residual: Array, weights: Array) -> tuple[Array, Array, Array]:
    """Return the features, the cuts and the leaves of the best tree, and subtract it from `residual`."""
    features, cuts = np.zeros(DEPTH, np.int32), np.zeros(DEPTH, np.int32)
    places, weighted = np.zeros(len(residual), np.uint8), residual * weights
    for level in range(DEPTH):
        best = -1.0
        for feature in offered[level]:
            sums, row = np.zeros((1 << level, BINS, 2)), bins[feature]
            for i in range(len(places)):
                sums[places[i], row[i], 0] += weighted[i]
                sums[places[i], row[i], 1] += weights[i]
            gains = np.zeros(BINS - 1)
            for node in sums:
                total, weight, left, left_weight = node[:, 0].sum(), node[:, 1].sum(), 0.0, 0.0
                for cut in range(BINS - 1):
                    left, left_weight = left + node[cut, 0], left_weight + node[cut, 1]
                    gains[cut] += left**2 / (left_weight + LEAF_PRIOR)
                    gains[cut] += (total - left) ** 2 / (weight - left_weight + LEAF_PRIOR)
            if gains.max() > best:
                best, features[level], cuts[level] = gains.max(), feature, gains.argmax()
        row, cut = bins[features[level]], cuts[level]
        for i in range(len(places)):
            places[i] |= (row[i] > cut) << level
    leaves, totals = np.zeros(1 << DEPTH), np.full(1 << DEPTH, LEAF_PRIOR)
    for i in range(len(places)):
        leaves[places[i]] += weighted[i]
        totals[places[i]] += weights[i]
    leaves *= LEARNING_RATE / totals
    for i in range(len(places)):
        residual[i] -= leaves[places[i]]
    return features, cuts, leaves


@compiled()
def _predict(table: Array, features: Array, thresholds: Array, leaves: Array) -> Array:
    result, places = np.zeros(table.shape[1], np.float32), np.empty(RUN, np.uint32)
    for start in range(0, len(result), RUN):
        sums = result[start : start + RUN]
        for tree in range(len(leaves)):
            places[:] = 0
            for level in range(features.shape[1]):
                row, threshold = table[features[tree, level]][start : start + RUN], thresholds[tree, level]
                bit = np.uint32(1 << level)
                for i in range(len(row)):
                    places[i] |= bit if row[i] > threshold else np.uint32(0)
            own = leaves[tree]
            for i in range(len(sums)):
                sums[i] += own[places[i]]
    return result
