"""Choosing entries to hold out that look like the data's own gaps.

Entries held out at random flatter a model that has to fill clouds. So the gaps are told apart: scattered
ones are imitated by random entries, and contiguous ones by patches of themselves, moved along one mode.
Where observations are islands among the gaps, such as the tracks of vehicles, a patch takes each island whole
or not at all, since no real gap has the rest of its own island to go by.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import ceil, log, prod
from typing import Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.kernels.block import take

# A run of gaps is contiguous if scattered gaps would make it at most this often.
CHANCE = 1e-4
# Gaps are all scattered if having two observed neighbours lowers the odds of one by less than this.
INDEPENDENT = 0.95
# A patch is this many runs long, so that most runs stay whole.
PATCH_RUNS = 4
# A patch hides at most this share of the observed entries.
LARGEST_PATCH = 0.2


@dataclass(frozen=True)
class GapPattern:
    """`contiguous` marks the gaps in long runs, which are the `contiguous_share` of the gaps to fill."""

    contiguous: Array | None = None
    contiguous_share: float = 0.0
    shift_mode: int = 0

    @classmethod
    def of(cls, values: Array, counts: Sequence[Array], outside: Array | None = None) -> Self:
        """Find the pattern of the gaps, leaving out empty slices and cells that are `outside` the domain."""
        gaps, rows = np.isnan(values), tuple(np.flatnonzero(count) for count in counts)
        wanted = gaps if outside is None else gaps & ~outside
        found = cls._of(take(gaps, rows), take(wanted, rows))
        if found.contiguous is None or found.contiguous.shape == gaps.shape:
            return found
        contiguous = np.zeros(gaps.shape, bool)
        contiguous[np.ix_(*rows)] = found.contiguous
        return replace(found, contiguous=contiguous)

    @classmethod
    def _of(cls, every: Array, gaps: Array) -> Self:
        total, modes = np.count_nonzero(gaps), [mode for mode, length in enumerate(gaps.shape) if length > 2]
        scatter = min((_lone_rate(every, mode) for mode in modes), default=1.0)
        if scatter * (every.size - np.count_nonzero(every) + total) >= INDEPENDENT * total:
            return cls()
        from scipy.ndimage import maximum_filter1d, minimum_filter1d

        run = max(ceil(log(CHANCE) / log(max(scatter, CHANCE))), 3) | 1
        contiguous = np.zeros(gaps.shape, bool)
        for mode in (mode for mode in modes if gaps.shape[mode] >= run):
            contiguous |= maximum_filter1d(minimum_filter1d(gaps, run, mode, mode="constant"), run, mode)
        if not contiguous.any():
            return cls()
        # Along the mode in which they change most, gaps land on observed entries and land stays on land.
        shift_mode = min(modes, key=lambda mode: _persistence(contiguous, mode))
        fixed = np.count_nonzero(contiguous.all(shift_mode)) * gaps.shape[shift_mode]
        return cls(
            contiguous, float(np.count_nonzero(contiguous) - fixed) / max(int(total - fixed), 1), shift_mode
        )

    def patches(self, observed: Array, wanted: int, fewest: float, rng: np.random.Generator) -> Array:
        """Return the flat positions of about `wanted` observed entries, under `fewest` patches or more."""
        if self.contiguous is None or wanted == 0:
            return np.zeros(0, np.intp)
        shape, mode = observed.shape, self.shift_mode
        # An empty slice has no pattern to give and no entries to hide, so the move passes over it.
        sources = np.arange(shape[mode])
        rows = sources[observed.any(tuple(m for m in range(len(shape)) if m != mode))]
        sources[rows] = np.roll(rows, rng.integers(max(len(rows) // 4, 1), len(rows) - len(rows) // 4))
        moved = self.contiguous.take(sources, mode) & ~self.contiguous
        positions, anchors = _anchored(observed, moved, wanted // 2)
        if len(positions) == 0:
            return positions
        most = max(wanted / fewest, LARGEST_PATCH * np.count_nonzero(observed))
        sides = _patch_sides(moved, *(observed.size * n / len(positions) for n in (wanted / fewest, most)))
        lots = rng.random([-(-n // side) for n, side in zip(shape, sides, strict=True)])
        places = zip(np.unravel_index(anchors, shape), sides, strict=True)
        drawn = lots[tuple(rows // side for rows, side in places)]
        return positions[drawn <= np.quantile(drawn, min(wanted / len(positions), 1))]


def _anchored(observed: Array, hidden: Array, largest: int) -> tuple[Array, Array]:
    """Return the flat positions of the observed entries whose anchors are `hidden`, and those anchors.

    The entries of an island of up to `largest` share its first one as their anchor. Any other is its own.
    """
    if 2 * np.count_nonzero(observed) > observed.size:
        return (positions := np.flatnonzero(observed & hidden)), positions
    from scipy.ndimage import label

    positions = np.flatnonzero(observed)
    islands = label(observed)[0].ravel()[positions] - 1
    firsts, sizes = np.unique(islands, return_index=True, return_counts=True)[1:]
    anchors = np.where(sizes[islands] <= largest, positions[firsts[islands]], positions)
    kept = hidden.ravel()[anchors]
    return positions[kept], anchors[kept]


def _lone_rate(gaps: Array, mode: int) -> float:
    """Return the share of gaps among the cells whose two neighbours along `mode` are observed."""
    along = np.moveaxis(gaps, mode, 0)
    framed = ~(along[2:] | along[:-2])
    # As if one more had been a gap, so that a handful of cells cannot claim that there are none.
    return float((np.count_nonzero(framed & along[1:-1]) + 1) / (np.count_nonzero(framed) + 1))


def _persistence(gaps: Array, mode: int) -> float:
    """Return the chance that a gap is followed by another along `mode`, taken as a circle."""
    return int(np.count_nonzero(gaps & np.roll(gaps, 1, mode))) / max(int(np.count_nonzero(gaps)), 1)


def _patch_sides(gaps: Array, wanted_cells: float, most_cells: float) -> list[int]:
    """Return the sides of a patch of about `wanted_cells`, or of up to `most_cells` if a run needs that.

    Part of a long outage is much easier to fill than all of it, so a patch must be as long as the runs are.
    """
    chance, sides, runs = np.count_nonzero(gaps) / gaps.size, [], []
    for mode, length in enumerate(gaps.shape):
        persistence = _persistence(gaps, mode)
        runs.append(1 / max(1 - persistence, 1 / length))
        sides.append(min(ceil(PATCH_RUNS * runs[-1]), length) if persistence > (1 + chance) / 2 else 1)
    while max(sides) > 1:
        mode = max(range(len(sides)), key=lambda mode: (sides[mode] > 1) * sides[mode] / runs[mode])
        has_room = prod(sides) <= (wanted_cells if sides[mode] >= 2 * runs[mode] else most_cells)
        if has_room:
            break
        sides[mode] = (sides[mode] + 1) // 2
    return sides
