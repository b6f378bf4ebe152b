"""Where gaps are filled. Land, cells outside a given domain, and some empty slices stay missing."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from math import prod

import numpy as np

from dtucker.algebra.products import Array, along, crop_broadcast, take_broadcast
from dtucker.algebra.tucker import Box
from dtucker.kernels.scan import ScanResult

# The data has no land if random gaps would hide more than the share CHANCE_LAND of the locations at every
# step, and would account for the share EXPLAINED_LAND of those that are so hidden.
CHANCE_LAND, EXPLAINED_LAND = 0.02, 0.95
# A domain is part of the model, which one process holds.
LARGEST_DOMAIN = 2**28


@dataclass(frozen=True)
class Domain:
    """A gap is filled where all the boolean `masks`, which broadcast, are true. Any land is the first."""

    masks: tuple[Array, ...] = ()

    def inside(self, box: Box) -> Array:
        parts = (crop_broadcast(mask, box) for mask in self.masks)
        return np.asarray(reduce(np.logical_and, parts, np.ones((1,) * len(box), bool)))

    def outside_cells(self, shape: tuple[int, ...]) -> int:
        """Count the cells that stay missing, without an array of the data's size."""
        rows, rest = [np.ones(length, bool) for length in shape], np.ones((1,) * len(shape), bool)
        for mask in self.masks:
            if mask.size == max(mask.shape):
                rows[int(np.argmax(mask.shape))] &= mask.ravel()
            else:
                rest = rest & mask
        grid = [np.flatnonzero(kept) for kept in rows]
        repeats = prod(len(kept) for kept, side in zip(grid, rest.shape, strict=True) if side == 1)
        return prod(shape) - repeats * int(np.count_nonzero(take_broadcast(rest, grid)))

    def crop(self, mode: int, rows: slice) -> "Domain":
        side = (slice(None),) * mode + (rows,)
        return Domain(tuple(mask[side] if mask.shape[mode] > 1 else mask for mask in self.masks))

    def extend(
        self, shape: tuple[int, ...], mode: int, filled: Array, land_along: int | None, seen: Array | None
    ) -> "Domain":
        """Return the domain with new slices along `mode`, of which those that are not `filled` stay missing.

        `shape` is that of the old slices. Land is where neither they nor the new ones were ever observed
        along the mode `land_along`, and `seen` says where the new ones were.
        """
        masks, sea = list(self.masks), []
        if seen is not None:
            locations = tuple(1 if n == land_along else length for n, length in enumerate(shape))
            old = masks.pop(0) if masks and masks[0].shape == locations else np.ones(locations, bool)
            sea = [old | seen if mode == land_along else np.concatenate([old, seen], mode)]
        # A location that was ever to be filled is so in the new slices too.
        longer = [
            np.concatenate([mask, mask.any(mode, keepdims=True).repeat(len(filled), mode)], mode)
            if mask.shape[mode] > 1
            else mask
            for mask in masks
        ]
        slices = along(np.concatenate([np.ones(shape[mode], bool), filled]), mode, len(shape))
        return Domain(tuple(mask for mask in (*sea, *longer, slices) if not mask.all()))


def find_domain(scan: ScanResult, given: Array | None, smooth: Sequence[int]) -> tuple[Domain, list[int]]:
    """Return the domain, and for each mode the number of empty slices that are not all land or outside it.

    An empty slice of a `smooth` mode is filled from its neighbours. That of any other stays missing.
    """
    order = len(scan.counts)
    inside = _sea(scan) if given is None else given
    inside = np.ones((1,) * order, bool) if inside is None else inside
    masks, empty = [inside], []
    for mode, counts in enumerate(scan.counts):
        others = tuple(other for other in range(order) if other != mode)
        empty.append(int(np.count_nonzero((counts == 0) & inside.any(others))))
        if empty[-1] and mode not in smooth:
            masks.append(along(counts > 0, mode, order))
    return Domain(tuple(mask for mask in masks if not mask.all())), empty


def _sea(scan: ScanResult) -> Array | None:
    """Return the locations that were ever observed, unless chance alone explains the many others."""
    if (ever := scan.ever_observed) is None or scan.along is None:
        return None
    steps = int(np.count_nonzero(scan.counts[scan.along]))
    by_chance = (1 - scan.observed / (steps * ever.size)) ** steps
    return None if by_chance > max(CHANCE_LAND, EXPLAINED_LAND * (1 - ever.mean())) and steps > 1 else ever
