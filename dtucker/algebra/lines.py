"""Bases and interpolation along one ordered mode, whose rows stand at `positions`."""

from functools import lru_cache

import numpy as np

from dtucker.algebra.products import Array


def wave_basis(positions: Array) -> Array:
    """Orthonormal columns from smooth to rough: the eigenvectors of the Laplacian of a line of points.

    Neighbours are coupled by the inverse of their distance. For even positions these are the cosines of
    the discrete cosine transform.
    """
    steps = np.abs(np.diff(positions))
    # Rounded, so that every tile of an even grid shares one basis.
    return _wave_basis(tuple(np.maximum(steps / np.median(steps), 0.01).round(2)) if len(steps) else ())


@lru_cache(maxsize=64)
def _wave_basis(steps: tuple[float, ...]) -> Array:
    differences = np.diff(np.eye(len(steps) + 1), axis=0)
    return np.linalg.eigh(differences.T / np.array(steps) @ differences)[1].astype(np.float32)


def interpolation(wanted: Array, known: Array) -> Array:
    """The matrix that interpolates linearly from the ascending positions `known` to `wanted`."""
    return np.stack([np.interp(wanted, known, unit) for unit in np.eye(len(known))], 1).astype(np.float32)


def log_hats(length: int, ratio: float) -> Array:
    """Linear interpolation to `length` indices from knots that grow by `ratio`."""
    knots = [0]
    while knots[-1] < length - 1:
        knots.append(min(length - 1, max(knots[-1] + 1, round(knots[-1] * ratio))))
    return interpolation(np.arange(length), np.array(knots))
