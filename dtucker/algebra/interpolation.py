"""Bases and interpolation along one mode, whose rows stand at `positions`.

Positions are a vector for rows on a line, and have a row of coordinates each for points in space.
"""

from functools import lru_cache

import numpy as np

from dtucker.algebra.products import Array

# A point is kriged from this many neighbours, with the best of these nuggets, in usual distances.
NEIGHBOURS, NUGGETS = 16, (0.01, 0.3, 3.0, 30.0)


def laplacian_basis(positions: Array) -> Array:
    """Return the eigenvectors of the Laplacian of the rows, as columns from smooth to rough.

    Neighbours on a line, which may come in any order, are coupled by the inverse of their distance. For even
    positions that gives the cosines of the discrete cosine transform. Points in space get the eigenvectors of
    an exponential covariance, whose inverse is such a Laplacian.
    """
    if positions.ndim > 1:
        return _point_basis(tuple(map(tuple, positions)))
    order = np.argsort(positions)
    steps = np.diff(positions[order])
    # The steps are rounded, so that every tile of an even grid shares one basis.
    basis = _laplacian_basis(tuple(np.maximum(steps / np.median(steps), 0.01).round(2)) if len(steps) else ())
    return basis[np.argsort(order)]


@lru_cache(maxsize=64)
def _laplacian_basis(steps: tuple[float, ...]) -> Array:
    differences = np.diff(np.eye(len(steps) + 1), axis=0)
    return np.linalg.eigh(differences.T / np.array(steps) @ differences)[1].astype(np.float32)


@lru_cache(maxsize=16)
def _point_basis(points: tuple[tuple[float, ...], ...]) -> Array:
    from scipy.spatial.distance import cdist

    distances = cdist(points, points)
    covariance = np.exp(-distances / (distances.mean() or 1))
    return np.ascontiguousarray(np.linalg.eigh(covariance)[1][:, ::-1], np.float32)


def kriged_rows(rows: Array, known: Array, positions: Array) -> Array:
    """Return the matrix `rows` with those that are not `known` kriged from their known neighbours.

    Each column has a say in how alike neighbours are in proportion to its variance.
    """
    result = rows.copy()
    if known.all() or not known.any():
        return result
    if positions.ndim == 1:
        result[~known] = _kriged_on_a_line(rows, known, positions)
    else:
        result[~known] = _kriged_in_space(rows[known], positions[known], positions[~known])
    return result


def _kriged_on_a_line(rows: Array, known: Array, positions: Array) -> Array:
    """Krige from the nearest row on either side, by the correlation that rows so many apart are seen to have.

    That is a straight line across a short gap, and falls back to the mean in a long one.
    """
    order, mean = np.argsort(positions), rows[known].mean(axis=0, dtype=float)
    places, wanted = np.flatnonzero(known[order]), np.argsort(order)[~known]
    rows, positions = rows[order[places]] - mean, positions[order]
    lags = np.unique(np.geomspace(1, max(len(rows) // 2, 1), 32).astype(int))[: len(rows) - 1]
    distances = [0, *(np.mean(places[lag:] - places[:-lag]) for lag in lags)]
    variogram = [0, *(np.sum((rows[lag:] - rows[:-lag]) ** 2) / (2 * (len(rows) - lag)) for lag in lags)]
    correlations = np.maximum(1 - np.maximum.accumulate(variogram) / (rows.var(axis=0).sum() or 1), 0)

    after = np.searchsorted(places, wanted)
    before, after = np.maximum(after - 1, 0), np.minimum(after, len(rows) - 1)
    back, ahead = (np.abs(positions[wanted] - positions[places[side]]) for side in (before, after))
    share = np.where(before < after, back / (back + ahead), 0)[:, None]
    with_before, with_after, across = (
        np.interp(np.abs(apart), distances, correlations)[:, None]
        for apart in (wanted - places[before], wanted - places[after], places[after] - places[before])
    )
    # The factor is that of a regression of the true row on the straight line between its neighbours.
    factor = ((1 - share) * with_before + share * with_after) / (1 - 2 * share * (1 - share) * (1 - across))
    return np.asarray(mean + np.minimum(factor, 1) * ((1 - share) * rows[before] + share * rows[after]))


def _kriged_in_space(rows: Array, points: Array, wanted: Array) -> Array:
    """Krige with the nugget under which the known rows best predict each other."""
    nugget = min(NUGGETS, key=lambda nugget: error_from_neighbours(rows, points, nugget))
    return _ordinary_kriging(rows, points, wanted, nugget, 0)


def error_from_neighbours(rows: Array, points: Array, nugget: float = NUGGETS[1]) -> float:
    """Return the RMS distance between the row of a point and that row as kriged from the other points."""
    some = slice(None, None, 1 + len(rows) // 500)
    kriged = _ordinary_kriging(rows, points, points[some], nugget, 1) if len(rows) > 1 else 0
    return float(np.sqrt(np.mean(np.sum((kriged - rows[some]) ** 2, axis=1))))


def _ordinary_kriging(rows: Array, points: Array, wanted: Array, nugget: float, skipped: int) -> Array:
    """Krige under a linear variogram, from the nearest points but for the `skipped` very nearest."""
    from scipy.spatial import KDTree

    tree = KDTree(points)
    distances, nearest = tree.query(wanted, range(1 + skipped, min(NEIGHBOURS + skipped, len(rows)) + 1))
    usual, count = float(np.median(distances[:, 0]) or distances.mean() or 1), nearest.shape[1]
    system = np.ones((len(wanted), count + 1, count + 1))
    between = np.linalg.norm(points[nearest][:, None] - points[nearest][:, :, None], axis=-1)
    system[:, :-1, :-1], system[:, -1, -1] = between / usual - nugget * np.eye(count), 0
    targets = np.column_stack([distances / usual, np.ones(len(wanted))])
    weights = np.linalg.solve(system, targets[..., None])[:, :-1, 0]
    return np.asarray(sum(share[:, None] * rows[k] for share, k in zip(weights.T, nearest.T, strict=True)))


def kriged_slices(array: Array, mode: int, known: Array, positions: Array) -> Array:
    """Do as `kriged_rows` does for the slices of `array` along `mode`, unless it broadcasts along that."""
    if array.shape[mode] != len(known) or known.all():
        return array
    slices = np.moveaxis(array, mode, 0)
    kriged = kriged_rows(slices.reshape(len(known), -1), known, positions).reshape(slices.shape)
    return np.ascontiguousarray(np.moveaxis(kriged, 0, mode))


def interpolation(wanted: Array, known: Array) -> Array:
    """Return the matrix that interpolates linearly from the ascending positions `known` to `wanted`."""
    places = np.interp(wanted, known, np.arange(len(known)))
    return np.asarray(np.maximum(1 - np.abs(places[:, None] - np.arange(len(known))), 0), np.float32)


@lru_cache(maxsize=64)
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
