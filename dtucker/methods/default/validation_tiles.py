"""Tiles with held-out entries, on which a local correction and the uncertainty are learned and judged."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from dtucker.algebra.products import Array, outer
from dtucker.algebra.tucker import Box, whole_box
from dtucker.methods.default.holdout import Split, kind_weights
from dtucker.terms.local_correction import Window, window_at
from dtucker.terms.low_rank import LowRankTerm, crop_broadcast
from dtucker.terms.tiles import Tile, Tiling

# The cells that are scored, and that are drawn to find them among; at least so many tiles in any case.
SCORED_CELLS, DRAWN_CELLS, FEWEST_TILES = 1_500_000, 2**23, 3


@dataclass(frozen=True)
class Probe:
    """A window that lacks the entries `values` at its flat `positions`. The rest is as in `Split`."""

    window: Window
    positions: Array
    values: Array
    solid: Array
    solid_share: float

    def at(self, array: Array) -> Array:
        return np.asarray(array.ravel()[self.positions], np.float64)


@dataclass(frozen=True)
class Held:
    """The held-out entries of several probes in a row. `weights` make them stand for the real gaps."""

    values: Array
    predicted: Array
    solid: Array
    weights: Array

    @classmethod
    def of(cls, probes: Sequence[Probe]) -> "Held":
        solid = np.concatenate([probe.solid for probe in probes])
        share = float(np.mean([probe.solid_share for probe in probes]))
        values = np.concatenate([probe.values for probe in probes]).astype(np.float64)
        predicted = np.concatenate([probe.at(probe.window.predicted) for probe in probes])
        return cls(values, predicted, solid, kind_weights(solid, share))

    def rms(self, misses: Array) -> float:
        return float(np.sqrt(np.mean(self.weights * misses**2)))


def draw_tiles(tiling: Tiling, rng: np.random.Generator) -> list[Tile]:
    counts = [len(axis.tiles(slice(0, axis.length))) for axis in tiling.axes]
    wanted = min(max(DRAWN_CELLS // prod(tiling.shape), 2 * FEWEST_TILES), prod(counts))
    drawn = rng.choice(prod(counts), wanted, replace=False)
    return [tiling.tile([int(k) for k in np.unravel_index(flat, counts)]) for flat in drawn]


def well_observed(values: Sequence[Array]) -> list[int]:
    """Enough of the tiles with these `values` for a score, leaving out those that are nearly empty."""
    observed = [np.count_nonzero(array == array) for array in values]
    good = [k for k, count in enumerate(observed) if count > max(observed) / 4]
    return good[: max(SCORED_CELLS // values[0].size, FEWEST_TILES)]


def window_of(values: Array, box: Box, surface: LowRankTerm, positions: tuple[Array, ...]) -> Window:
    arrays = values, surface.predict(box, np.float32), crop_broadcast(surface.offset, box)
    return window_at(box, arrays, positions, 0.0, 1.0)


def probe_within(split: Split, tile: Tile, surface: LowRankTerm, positions: tuple[Array, ...]) -> Probe:
    """The probe on one tile of a split of all the data, with the held-out entries that it answers for."""
    rows = np.unravel_index(split.positions, split.training.values.shape)
    inside = np.logical_and.reduce(
        [(r >= s.start) & (r < s.stop) for r, s in zip(rows, tile.box, strict=True)]
    )
    own = outer(tile.weights) > 0.25
    flat = np.ravel_multi_index([r[inside] - s.start for r, s in zip(rows, tile.box, strict=True)], own.shape)
    kept = own.ravel()[flat]
    window = window_of(split.training.values[tile.box], tile.box, surface, positions)
    return Probe(window, flat[kept], split.values[inside][kept], split.solid[inside][kept], split.solid_share)


def probe_of(split: Split, box: Box | None, surface: LowRankTerm, positions: tuple[Array, ...]) -> Probe:
    """The probe on a split of the values in `box`, or of all that `surface` covers."""
    values = split.training.values
    window = window_of(values, box or whole_box(values.shape), surface, positions)
    return Probe(window, split.positions, split.values, split.solid, split.solid_share)
