"""Fitting the standard error of filled values to the errors on held-out entries."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dtucker.algebra.products import Array
from dtucker.methods.default.validation_tiles import Held, Probe
from dtucker.terms.standard_error import RADII, ErrorModel

# Errors are seldom Gaussian, so the scale is set to make ±1.645 standard errors cover this share.
COVERAGE, WIDTH = 0.9, 1.645
# An error grows at least this much with the emptiness around it, which held-out entries may not show.
LEAST_DEPTH = 0.03
# A coefficient of 1 costs as much as this many entries gain.
INERTIA = 5.0
FEWEST_ENTRIES, MOST_ENTRIES = 200, 50_000


def calibrate(
    probes: Sequence[Probe], misses: Array, modes: Sequence[int], floor: float | None
) -> ErrorModel:
    """The spread, in the probes' units, of a fill with the errors `misses` on their held-out entries."""
    held = Held.of(probes)
    if len(misses) < FEWEST_ENTRIES or not misses.any():
        return ErrorModel(held.rms(misses))
    squares = [np.nanmean((probe.window.values - probe.window.predicted) ** 2) for probe in probes]
    spread = ErrorModel(
        1.0, (), tuple(modes), max(float(np.sqrt(np.mean(squares))), 1e-12), floor, held.rms(misses)
    )
    features = np.concatenate(
        [
            np.stack(
                [probe.at(f) for f in spread.features(probe.window.values, probe.window.predicted)], axis=1
            )
            for probe in probes
        ]
    )
    # Wide boxes also hold other patches, which say little of this one and will be gone from the real data.
    features[:, 1 : len(RADII)] -= len(misses) / sum(probe.window.values.size for probe in probes)
    some = slice(None, None, 1 + len(misses) // MOST_ENTRIES)
    coefficients = _laplace_fit(features[some], np.abs(misses[some]), held.weights[some])
    ratios = np.abs(misses) / np.exp(features @ coefficients)
    usual = float(np.quantile(ratios, COVERAGE, weights=held.weights, method="inverted_cdf")) / WIDTH
    return replace(spread, usual=usual or held.rms(misses), coefficients=tuple(map(float, coefficients)))


def _laplace_fit(features: Array, sizes: Array, weights: Array) -> Array:
    """The likeliest coefficients if `sizes` are exponential, with a mean that is log-linear in `features`."""
    from scipy.optimize import minimize

    design = np.column_stack([features - features.mean(axis=0), np.ones(len(sizes))])
    sizes = sizes / sizes.mean()

    def cost(coefficients: Array) -> tuple[float, Array]:
        logs = np.clip(design @ coefficients, -30, 30)
        ratios = sizes * np.exp(-logs)
        value = weights @ (logs + ratios) + INERTIA / 2 * coefficients @ coefficients
        return value / len(sizes), (design.T @ (weights * (1 - ratios)) + INERTIA * coefficients) / len(sizes)

    bounds = [(LEAST_DEPTH if k < len(RADII) else None, None) for k in range(design.shape[1])]
    return np.asarray(minimize(cost, np.zeros(design.shape[1]), jac=True, bounds=bounds).x[:-1])
