"""Straight lines across the gaps: the fill that any other has to beat."""

import numpy as np

from dtucker.algebra.products import Array


def interpolate(values: Array, mode: int, positions: Array | None = None) -> Array:
    """Linearly along `mode`, whose rows stand at `positions`, and level beyond a fibre's outer entries.

    A fibre with no entry gets the mean of all.
    """
    fibres = np.moveaxis(values, mode, -1)
    length, seen = fibres.shape[-1], ~np.isnan(fibres)
    rows = np.arange(length, dtype=np.int32)
    before = np.maximum.accumulate(np.where(seen, rows, -1), -1)
    after = np.minimum.accumulate(np.where(seen, rows, length)[..., ::-1], -1)[..., ::-1]
    before = np.where(before < 0, after, before).clip(max=length - 1)
    after = np.where(after == length, before, after)
    places = rows if positions is None else positions
    share = (places - places[before]) / np.where(after > before, places[after] - places[before], np.inf)
    first, last = (np.take_along_axis(fibres, ends, -1) for ends in (before, after))
    lines = np.where(
        seen.any(-1, keepdims=True), first + share * (last - first), np.nanmean(values, dtype=float)
    )
    return np.asarray(np.moveaxis(lines, -1, mode))
