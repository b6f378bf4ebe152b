"""What a fitted model and its residual say of the data: whether more than low rank is worth trying."""

from collections.abc import Sequence
from math import prod

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker, hosvd
from dtucker.kernels.packing import zero_gaps

# A mode is smooth if neighbouring slices share this much of what sets slices apart.
SMOOTH, FAINTLY_SMOOTH, SHORTEST_SMOOTH = 0.5, 0.25, 4
# Neighbouring residuals count as correlated above this, and above four standard errors.
CORRELATED = 0.05
# Gaussian noise has 3.
HIGHEST_KURTOSIS = 3.5
# A spectrum has ended, and has not merely sunk into the noise, if its last power is this far above it.
CLEAR = 6


def neighbour_likeness(model: Tucker, counts: Sequence[Array]) -> list[float]:
    """For each mode, the correlation between the model's neighbouring slices, about their common mean."""
    ordered, spectra = hosvd(model)
    result = []
    for factor, spectrum, count in zip(ordered.factors, spectra, counts, strict=True):
        rows = (factor * spectrum)[count > 0]
        spread = float(rows.var(axis=0).sum()) if len(rows) >= SHORTEST_SMOOTH else 0.0
        result.append(
            1 - float(np.sum(np.diff(rows, axis=0) ** 2)) / (2 * (len(rows) - 1) * spread) if spread else 0.0
        )
    return result


def is_correlated(residual: Array, mode: int) -> bool:
    """Whether neighbours along `mode` in a residual with NaN gaps are alike."""
    along = np.moveaxis(residual, mode, 0)
    products = along[1:] * along[:-1]
    pairs = np.count_nonzero(products == products)
    power = float(np.square(zero_gaps(residual.copy())).sum()) / max(
        int(np.count_nonzero(residual == residual)), 1
    )
    return bool(zero_gaps(products).sum() > power * max(CORRELATED * pairs, 4 * pairs**0.5))


def is_plain(model: Tucker, residual: Array) -> bool:
    """Whether the data is `model` plus white Gaussian noise, so that nothing more is to be had from it."""
    squares = np.square(residual[residual == residual], dtype=np.float64)
    power = float(squares.mean())
    if np.mean(squares**2) > (HIGHEST_KURTOSIS + 20 / len(squares) ** 0.5) * power**2:
        return False
    noise = power * residual.size / len(squares)
    for spectrum, length in zip(hosvd(model)[1], model.shape, strict=True):
        chance = (length**0.5 + (prod(model.rank) / len(spectrum)) ** 0.5) ** 2
        if spectrum[-1] ** 2 < CLEAR * noise * chance:
            return False
    return True
