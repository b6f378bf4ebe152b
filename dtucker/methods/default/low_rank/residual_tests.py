"""What a fitted model and its residual say of the data: whether more than low rank is worth trying."""

from collections.abc import Sequence
from math import prod

import numpy as np

from dtucker.algebra.products import Array, around, mode_inner
from dtucker.algebra.tucker import Tucker, hosvd
from dtucker.kernels.scan import moments

# A mode is smooth if neighbouring slices share this much of what sets slices apart.
SMOOTH, FAINTLY_SMOOTH, SHORTEST_SMOOTH = 0.5, 0.25, 4
# Neighbouring residuals count as correlated above this, and above four standard errors.
CORRELATED = 0.05
# Gaussian noise has 3.
HIGHEST_KURTOSIS = 3.5
# A spectrum has ended, and has not merely sunk into the noise, if its last power is this far above it.
CLEAR = 6
# Slices are compared in pairs, at most so many of them, where a pair shares at least so many entries.
MOST_SLICES, FEWEST_SHARED = 192, 30


def neighbour_likeness(
    model: Tucker, counts: Sequence[Array], positions: Sequence[Array] = ()
) -> list[float]:
    """Return, for each mode, the correlation between the model's neighbouring slices."""
    ordered, spectra = hosvd(model)
    result = []
    for mode, (factor, spectrum, count) in enumerate(zip(ordered.factors, spectra, counts, strict=True)):
        rows = (factor * spectrum)[count > 0]
        if positions and positions[mode].ndim == 1:
            rows = rows[np.argsort(positions[mode][count > 0])]
        spread = float(rows.var(axis=0).sum()) if len(rows) >= SHORTEST_SMOOTH else 0.0
        result.append(
            1 - float(np.sum(np.diff(rows, axis=0) ** 2)) / (2 * (len(rows) - 1) * spread) if spread else 0.0
        )
    return result


def has_no_smooth_mode(model: Tucker, counts: Sequence[Array]) -> bool:
    """Return whether no mode is even faintly smooth."""
    return max(neighbour_likeness(model, counts)) < FAINTLY_SMOOTH


def is_correlated(residual: Array, mode: int) -> bool:
    """Return whether neighbours along `mode` in a residual with NaN gaps are alike."""
    along = np.moveaxis(residual, mode, 0)
    single, pairs = moments(residual), moments(along[1:] * along[:-1])
    return pairs.count > 0 and pairs.mean > single.power * max(CORRELATED, 4 / pairs.count**0.5)


def has_no_missing_direction(model: Tucker, residual: Array, share: float) -> bool:
    """Return whether a residual with zeros in its gaps holds no sign of a direction that `model` lacks.

    A missing component of any rank short of full makes slices alike, in each mode in which it is new. So
    their products outside the factor's span are held against those of independent noise. Data that is
    too thin to show this does not pass. One such mode may pass, since `missing_directions` sees what
    is new in one mode alone.
    """
    open_modes = [mode for mode, length in enumerate(model.shape) if model.rank[mode] < length]
    testable = [
        mode
        for mode in open_modes
        if share**2 * residual.size >= FEWEST_SHARED * model.shape[mode]
        and model.rank[mode] + 1 < min(model.shape[mode], MOST_SLICES)
    ]
    # Fitting ties the residual's entries to each other, by about the share of them that it uses up.
    slack = 1 + model.unknowns / (share * residual.size)
    return len(testable) >= len(open_modes) - 1 and not any(
        _slices_are_alike(residual, model.factors[mode], mode, slack) for mode in testable
    )


def _slices_are_alike(residual: Array, factor: Array, mode: int, slack: float) -> bool:
    """Return whether evenly spaced slices correlate more than noise would, or are too few to test."""
    slices = around(residual, mode)
    rows = np.flatnonzero(slices.any(axis=(0, 2)))
    rows = rows[np.linspace(0, len(rows) - 1, min(len(rows), MOST_SLICES), dtype=int)]
    if len(rows) <= factor.shape[1] + 1:
        return True
    if len(rows) < len(factor):
        slices, factor = slices.take(rows, 1), factor[rows]
    gram, squares = mode_inner(slices, slices, 1).astype(np.float64), np.square(slices)
    np.fill_diagonal(gram, 0)
    # The variance that an entry of the Gram matrix has if the residual's signs are independent.
    fibres, length = squares.sum(axis=1), len(factor)
    variance = float(np.vdot(fibres, fibres) - np.vdot(squares, squares)) / (length * (length - 1))
    outside = np.linalg.qr(factor, mode="complete")[0][:, factor.shape[1] :]
    values = np.linalg.eigvalsh(outside.T @ gram @ outside)
    values, size = values - values.mean(), len(values)
    # Noise gives Marchenko and Pastur's law. Many weak directions widen it, and strong ones stand outside it.
    edge = 2 + (size / fibres.size) ** 0.5 + 2 / size ** (2 / 3)
    widened = np.mean(values**2) > size * variance * (slack + 8 / size)
    return bool(widened or values[-1] > (size * variance) ** 0.5 * edge)


def is_model_plus_noise(model: Tucker, residual: Array, share: float) -> bool:
    """Return whether a `residual` on this `share` of the cells is Gaussian, beneath a spectral gap."""
    found = moments(residual)
    gaussian = found.fourth <= (HIGHEST_KURTOSIS + 20 / found.count**0.5) * found.power**2
    return gaussian and has_spectral_gap(model, found.power / share)


def has_spectral_gap(model: Tucker, noise: float) -> bool:
    """Return whether every direction of `model` stands clear of noise of variance `noise` in every cell."""
    for spectrum, length in zip(hosvd(model)[1], model.shape, strict=True):
        chance = (length**0.5 + (prod(model.rank) / len(spectrum)) ** 0.5) ** 2
        if spectrum[-1] ** 2 < CLEAR * noise * chance:
            return False
    return True
