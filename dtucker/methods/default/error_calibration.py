"""Measuring the error of a fill on held-out entries, and fitting the standard errors to it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from dtucker.algebra.products import Array
from dtucker.methods.default.holdout import rms
from dtucker.methods.default.local_correction import window_on
from dtucker.methods.default.low_rank.rank_search import LowRankFit
from dtucker.methods.default.smoothness import Smoothness
from dtucker.methods.default.training_data import FitProblem
from dtucker.methods.default.validation_tiles import IN_SLICE, HeldOut, ValidationTile, ValidationTiles
from dtucker.methods.solution import HeldOutErrors
from dtucker.terms.fill import Fill
from dtucker.terms.standard_error import RADII, ErrorModel
from dtucker.terms.window import Window

# Errors are seldom Gaussian, so the scale is set to make ±1.645 standard errors cover this share.
COVERAGE, WIDTH = 0.9, 1.645
# An error grows at least this much with the emptiness around it, which held-out entries may not show.
LEAST_DEPTH = 0.03
# A coefficient of 1 costs as much as this many entries gain.
INERTIA = 5.0
FEWEST_ENTRIES, MOST_ENTRIES = 200, 50_000
# One patch of outliers can multiply the error of a fold, so none counts for more than this times the median.
WORST_FOLD = 1.5
# A model keeps at most this many held-out values, to be plotted.
MOST_PAIRS = 2000


def measure_errors(
    problem: FitProblem,
    fit: LowRankFit,
    uncorrected: Fill,
    tiles: ValidationTiles | None,
    change: Array | None,
    smoothness: Smoothness,
) -> HeldOutErrors | None:
    """Return the errors of the fill that adds `change` to the tiles' predictions of held-out entries."""
    if tiles is None:
        return _uniform_errors(fit)
    held, scale = HeldOut.of(tiles.all), fit.transform.scale
    floor = None if fit.read.scan.lowest < 0 else fit.transform.zero
    filled = np.maximum(
        held.predicted + (0 if change is None else change), -np.inf if floor is None else floor
    )
    errors, before, trivial = (
        (values - held.values) * held.sqrt_entry_weights for values in (filled, held.predicted, 0)
    )
    lines = tuple(mode for mode in smoothness.modes if mode not in problem.geometry.point_modes)
    model, is_for_all = _calibrate(tiles.all, errors, lines if tiles.are_local else (), floor)
    # The final model may be much closer to the data than those of the folds, without being better.
    if tiles.complete:
        residual = _residual([window_on(box, data, uncorrected, problem) for box, data in tiles.complete])
    else:
        closer = fit.stage.error / np.mean([stage.error for stage in fit.found.fits.stages])
        residual = model.residual * (1.0 if tiles.are_local else float(closer))
    model = replace(
        model,
        usual=model.usual * scale,
        residual=residual * scale,
        step=model.step * scale,
        floor=None if floor is None else 0.0,
        uncorrected=None if change is None else _typical(tiles, before) * scale,
    )
    rmse, mean_fill_rmse = (_typical(tiles, each) * scale for each in (errors, trivial))
    pairs = _pairs(fit, held.values, filled)
    left = 1.0
    if (in_slices := held.kinds == IN_SLICE).any():
        left = 0.0 if is_for_all else rms((filled - held.values)[in_slices]) / (tiles.bridging_error or 1)
    return HeldOutErrors(model, rmse, mean_fill_rmse, pairs, left)


def _residual(windows: Sequence[Window]) -> float:
    squares = [np.nanmean((window.data.values - window.predicted) ** 2) for window in windows]
    return max(float(np.sqrt(np.mean(squares))), 1e-12)


def _uniform_errors(fit: LowRankFit) -> HeldOutErrors | None:
    """Give every gap the same standard error, which is the RMS error of the search's held-out entries."""
    fits, (holdout,), scale = fit.found.fits, fit.folds.first(1), fit.transform.scale
    if len(holdout.values) == 0:
        return None
    filled = holdout.values + fits.errors[: len(holdout.values)] / np.maximum(holdout.sqrt_weights, 1e-30)
    error, trivial = fits.error * scale, rms(holdout.values * holdout.sqrt_weights) * scale
    return HeldOutErrors(ErrorModel(error), error, trivial, _pairs(fit, holdout.values, filled))


def _pairs(fit: LowRankFit, values: Array, filled: Array) -> Array:
    some = slice(None, None, -(-len(values) // MOST_PAIRS))
    return fit.transform.inverse(np.stack([values[some], filled[some]], dtype=np.float64))


def _typical(tiles: ValidationTiles, errors: Array) -> float:
    """Return the RMS of `errors`, in which no fold counts for much more than the usual one."""
    folds = [HeldOut.of(fold) for fold in tiles.folds]
    parts = np.split(errors, np.cumsum([len(held.values) for held in folds])[:-1])
    sizes = [held.rms(part) for held, part in zip(folds, parts, strict=True)]
    return rms(np.minimum(sizes, WORST_FOLD * np.median(sizes)))


def _calibrate(
    tiles: Sequence[ValidationTile], errors: Array, modes: tuple[int, ...], floor: float | None
) -> tuple[ErrorModel, bool]:
    """Return the error model of a fill with these held-out `errors`, and whether it is for all of them."""
    held = HeldOut.of(tiles)
    if len(errors) < FEWEST_ENTRIES or not errors.any():
        return ErrorModel(held.rms(errors)), True
    model = ErrorModel(1.0, (), modes, _residual([tile.window for tile in tiles]), floor, held.rms(errors))
    features = np.concatenate(
        [
            np.stack(list(map(t.at, model.features(t.window.data.values, t.window.predicted))), axis=1)
            for t in tiles
        ]
    )
    # Wide boxes also hold other patches, which say little of this one and will be gone from the real data.
    features[:, 1 : len(RADII)] -= len(errors) / sum(tile.window.data.size for tile in tiles)
    # What surrounds a cell does not show that its whole slice is missing, so such cells are measured apart.
    in_slices = held.kinds == IN_SLICE
    others = np.flatnonzero(~in_slices | (np.count_nonzero(errors[~in_slices]) < FEWEST_ENTRIES))
    some = others[:: 1 + len(others) // MOST_ENTRIES]
    coefficients = _laplace_fit(features[some], np.abs(errors[some]), held.weights[some])
    sizes = np.exp(features @ coefficients)
    ratios, weights = (np.abs(errors) / sizes)[others], held.weights[others]
    usual = float(np.quantile(ratios, COVERAGE, weights=weights, method="inverted_cdf")) / WIDTH
    model = replace(model, usual=usual or held.rms(errors), coefficients=tuple(map(float, coefficients)))
    return model, len(others) == len(errors)


def _laplace_fit(features: Array, sizes: Array, weights: Array) -> Array:
    """Return the likeliest coefficients for exponential `sizes` whose mean is log-linear in `features`."""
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
