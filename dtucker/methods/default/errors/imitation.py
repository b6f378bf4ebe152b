"""Telling whether the held-out entries were like the real gaps, so that their error says much of those."""

import numpy as np

from dtucker.algebra.products import Array
from dtucker.methods.default.smoothness import Smoothness
from dtucker.methods.default.validation_tiles import HeldOut, ValidationTiles
from dtucker.terms.standard_error import ErrorModel

# The gaps are unlike the held-out entries if the error model finds their error this many times as large.
UNLIKE = 2.0
# The cells of one gap err together, so the error of fewer gaps than this is often off by a factor of two.
FEWEST_GAPS = 4
# Entries were held out of other slices than those with the gaps if the two overlap by less than this share.
OVERLAP = 0.1


def why_not_imitated(
    model: ErrorModel, tiles: ValidationTiles | None, smoothness: Smoothness, growth: float
) -> str | None:
    """Return a clause for a warning, or None. The gaps' error is `growth` times that of held-out entries."""
    if model.groups:
        return "the observations fall into groups that nothing relates to each other"
    if smoothness.lattice:
        return "the observations lie on a lattice, and none lies between its points"
    if growth > UNLIKE:
        return "they are further from the observations than any that could be held out"
    if tiles and tiles.complete and _held_out_gaps(tiles, model.modes) < FEWEST_GAPS:
        return "only a few gaps of their size could be held out"
    return None


def _held_out_gaps(tiles: ValidationTiles, modes: tuple[int, ...]) -> float:
    """Return the effective number of the held-out gaps that are not joined along `modes`, in all the folds.

    A slice of another mode counts as one gap, if the real gaps are in other slices.
    """
    from scipy.ndimage import generate_binary_structure, label

    weights = HeldOut.of(tiles.all).weights
    ends = np.cumsum([len(tile.positions) for tile in tiles.all])
    parts = list(zip(tiles.all, np.split(weights, ends[:-1]), strict=True))
    sizes, counts = [], []
    for k, (_, data) in enumerate(tiles.complete):
        held, joined = np.zeros(data.shape, np.float32), generate_binary_structure(data.ndim, 1)
        for tile, own in parts[k :: len(tiles.complete)]:
            held.flat[tile.positions] += own
        for mode in set(range(data.ndim)) - set(modes):
            np.moveaxis(joined, mode, 0)[[0, 2]] = False
            others = tuple(other for other in range(data.ndim) if other != mode)
            imitated, real = held.sum(others), np.isnan(data.values).sum(others)
            if np.minimum(imitated * real.sum(), real * imitated.sum()).sum() < (
                OVERLAP * real.sum() * imitated.sum()
            ):
                counts.append(_effective(imitated))
        sizes.append(np.bincount(label(held, joined)[0][held > 0], held[held > 0]))
    return min([*counts, _effective(np.concatenate(sizes))])


def _effective(sizes: Array) -> float:
    return float(sizes.sum() ** 2 / (sizes @ sizes))
