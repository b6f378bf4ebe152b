"""Bases and interpolation along one ordered mode, whose rows stand at `positions`."""

from functools import lru_cache

import numpy as np

from dtucker.algebra.products import Array


def laplacian_basis(positions: Array) -> Array:
    """Return the eigenvectors of the Laplacian of a line of points, as columns from smooth to rough.

    Neighbours are coupled by the inverse of their distance. For even positions these are the cosines of
    the discrete cosine transform. The positions may come in any order.
    """
    order = np.argsort(positions)
    steps = np.diff(positions[order])
    # The steps are rounded, so that every tile of an even grid shares one basis.
    basis = _laplacian_basis(tuple(np.maximum(steps / np.median(steps), 0.01).round(2)) if len(steps) else ())
    return basis[np.argsort(order)]


@lru_cache(maxsize=64)
def _laplacian_basis(steps: tuple[float, ...]) -> Array:
    differences = np.diff(np.eye(len(steps) + 1), axis=0)
    return np.linalg.eigh(differences.T / np.array(steps) @ differences)[1].astype(np.float32)


def interpolation(wanted: Array, known: Array) -> Array:
    """Return the matrix that interpolates linearly from the ascending positions `known` to `wanted`."""
    return np.stack([np.interp(wanted, known, unit) for unit in np.eye(len(known))], 1).astype(np.float32)


def log_spaced_interpolation(length: int, ratio: float) -> Array:
    """Return the matrix that interpolates linearly to `length` indices from knots that grow by `ratio`."""
    knots = [0]
    while knots[-1] < length - 1:
        knots.append(min(length - 1, max(knots[-1] + 1, round(knots[-1] * ratio))))
    return interpolation(np.arange(length), np.array(knots))


def interpolate_gaps(values: Array, mode: int, positions: Array | None = None) -> Array:
    """Return `values` with straight lines across the gaps along `mode`.

    A fibre stays level beyond its outermost entries. A fibre with no entry gets the mean of all values.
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
