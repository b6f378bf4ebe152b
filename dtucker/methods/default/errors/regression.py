"""Fitting the size of the held-out errors to what surrounds each of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker
from dtucker.methods.default.errors.empty_slices import bridging_errors
from dtucker.methods.default.holdout import rms
from dtucker.methods.default.low_rank.rank_search import LowRankFit
from dtucker.methods.default.smoothness import Smoothness
from dtucker.methods.default.training_data import FitProblem
from dtucker.methods.default.validation_tiles import IN_SLICE, HeldOut, ValidationTile, ValidationTiles
from dtucker.terms.land_and_domain import Domain
from dtucker.terms.standard_error import ErrorModel, OfSlices, of_slices
from dtucker.terms.window import Window

# Errors are seldom Gaussian, so the scale is set to make ±1.645 standard errors cover this share.
COVERAGE, WIDTH = 0.9, 1.645
# The coefficient to expect, and the highest, of the error of bridging, the depth, the energy and the level.
EXPECTED, HIGHEST = (1.0, 0.5, 0.15, 0.3), (1.0, 1.5, 0.5, None)
# A coefficient that is off by 1 costs as much as INERTIA entries gain, if a box of this side counts as one.
INERTIA, ALIKE_SIDE = 10.0, 8
# No feature is followed below the first of these quantiles of the held-out entries, and the level is not
# followed above the second. An error that is too small does more harm than one that is too large.
TRUSTED = 0.1, 0.998
# A scale needs about FEWEST_ENTRIES, and the coefficients gain nothing from more than MOST_ENTRIES.
FEWEST_ENTRIES, MOST_ENTRIES = 30, 50_000


@dataclass(frozen=True)
class Misses:
    """The held-out `values`, what they were `filled` with, and their `rows` in each mode of the data.

    `errors` are those of entries of average weight, and `weights` make them stand for the real gaps.
    """

    values: Array
    filled: Array
    errors: Array
    weights: Array
    rows: Sequence[Array]


@dataclass(frozen=True)
class Regression:
    """The `model` of transformed values, and its standard errors at the `held_out` entries.

    `shallow` is the share of each that it would have at the usual depth.
    `in_gaps` is their RMS in the real gaps, if known. The model lacks the `other_bridges`, which are those of
    the modes in which no slices were held out.
    """

    model: ErrorModel
    held_out: Array
    in_gaps: float | None
    other_bridges: dict[int, Array]
    shallow: Array | None = None


def regress_errors(
    problem: FitProblem,
    fit: LowRankFit,
    tucker: Tucker,
    tiles: ValidationTiles,
    misses: Misses,
    smoothness: Smoothness,
    bridges: dict[int, Array],
    domain: Domain,
) -> Regression:
    """Fit the error model. `bridges` are the errors of `tucker` alone in each mode's empty slices."""
    errors, weights, scan = np.abs(misses.errors), misses.weights, fit.read.scan
    step = rms(errors * weights**0.5)
    if len(errors) < FEWEST_ENTRIES or not step:
        return Regression(ErrorModel(step), np.full(len(errors), step), None, bridges)
    model = _neighbourhoods(problem, fit, tiles, smoothness, step)
    features = (model.features(tile.window.data.values, tile.window.predicted) for tile in tiles.all)
    first = [next(features) for _ in tiles.folds[0]]
    pairs = zip(tiles.all, chain(first, features), strict=True)
    table = np.hstack([list(map(tile.at, own)) for tile, own in pairs])
    ends = [np.quantile(row, TRUSTED, weights=weights, method="inverted_cdf").tolist() for row in table]
    limits = tuple(
        (low, None if most else high) for (low, high), most in zip(ends, HIGHEST[1:], strict=False)
    )
    table = np.stack([np.clip(row, *own) for row, own in zip(table, limits, strict=True)])

    # What surrounds a cell does not show that its whole slice is missing, so such cells have a scale of their
    # own, and the error of bridging their slices as one more feature.
    bridged, modes = _held_out_bridges(problem, fit, tucker, tiles, misses, [*bridges])
    usual_bridge = rms(bridged[bridged > 0]) if modes else 1.0
    table = np.vstack([np.log(np.where(bridged > 0, bridged / usual_bridge, 1)), table])
    apart = (bridged > 0) & (FEWEST_ENTRIES <= np.count_nonzero(bridged) <= len(errors) - FEWEST_ENTRIES)
    power, *coefficients = _laplace_fit(table, apart, misses, model.modes)
    sizes = np.exp([power, *coefficients] @ table)
    usual, of_bridged = (
        _covering((errors / sizes)[own], weights[own]) or step / rms(sizes)
        for own in (~apart, apart if apart.any() else ~apart)
    )
    sizes *= np.where(apart, of_bridged, usual)
    factors = own_factors(problem, misses, errors / sizes)
    for mode, row, factor in factors:
        sizes[misses.rows[mode] == row] *= factor
    for mode in modes:
        own = (bridges[mode] / usual_bridge) ** power * (of_bridged / usual)
        factors += of_slices(mode, np.where(bridges[mode] > 0, own, 1), 1)

    # No values within the data's range have a larger standard deviation than half of it.
    ceiling = max((scan.highest / fit.transform.scale - scan.lowest / fit.transform.scale) / 2, step)
    model = replace(
        model, usual=usual, coefficients=tuple(coefficients), limits=limits, factors=factors, ceiling=ceiling
    )
    model = replace(
        model, usual_depth=float(np.average(table[1], weights=weights)), broadening=coefficients[0]
    )
    sizes, shallow, in_gaps = np.minimum(sizes, ceiling), model.shallow_share_at(table[1]), None
    if tiles.are_local and (real := _in_real_gaps(model, tiles.folds[0], first, domain)).size:
        # The real gaps are no rougher than the held-out ones, so what else the deep ones gain is broad too.
        in_gaps, (some, depths) = rms(real[0]), real[:, :: 1 + real.shape[1] // MOST_ENTRIES]
        rough = rms(sizes * shallow * weights**0.5)
        while model.broadening < 2 * coefficients[0] and rms(some * model.shallow_share_at(depths)) > rough:
            model = replace(model, broadening=model.broadening + coefficients[0] / 10)
    others = {mode: own for mode, own in bridges.items() if mode not in modes}
    return Regression(model, sizes, in_gaps, others, shallow)


def _neighbourhoods(
    problem: FitProblem, fit: LowRankFit, tiles: ValidationTiles, smoothness: Smoothness, step: float
) -> ErrorModel:
    """Return an error model that can give features, and has no coefficients yet."""
    geometry, window = problem.geometry, tiles.all[0].window
    modes = tuple(m for m in smoothness.modes if m not in geometry.point_modes and tiles.are_local)
    residual, usual, precisions = (
        window.data.values - window.predicted,
        residual_of([t.window for t in tiles.all]),
        [],
    )
    for mode in modes:
        steps = np.diff(residual, axis=mode)
        steps = steps[steps == steps]
        precisions.append(((len(steps) and rms(steps)) or usual) ** -2)
    return ErrorModel(
        1.0,
        modes=modes,
        residual=usual,
        floor=None if fit.read.scan.lowest < 0 else fit.transform.zero,
        step=step,
        likeness=tuple(precision / sum(precisions) for precision in precisions),
        # Each map of a sequence has weather of its own.
        time=geometry.time if geometry.time in modes and len(modes) > 2 else None,
    )


def residual_of(windows: Sequence[Window]) -> float:
    squares = [np.nanmean((window.data.values - window.predicted) ** 2) for window in windows]
    return max(float(np.sqrt(np.mean(squares))), 1e-12)


def _held_out_bridges(
    problem: FitProblem,
    fit: LowRankFit,
    tucker: Tucker,
    tiles: ValidationTiles,
    misses: Misses,
    modes: list[int],
) -> tuple[Array, list[int]]:
    """Return the error of bridging each entry's slice, if that was held out, and the modes that have any."""
    found, imitated, in_slices = np.zeros(len(misses.errors)), set(), HeldOut.of(tiles.all).kinds == IN_SLICE
    folds = np.repeat(range(len(tiles.folds)), [sum(len(t.values) for t in fold) for fold in tiles.folds])
    for k, known in enumerate(tiles.known):
        for mode in (mode for mode in modes if mode in known):
            if (own := in_slices & (folds == k) & ~known[mode][misses.rows[mode]]).any():
                positions, rows = problem.geometry.positions[mode], misses.rows[mode][own]
                # All the stations say more of the next one than do the few that were held out.
                found[own] = (
                    tiles.bridging_error
                    if positions.ndim > 1
                    else bridging_errors(tucker, mode, ~known[mode], positions, fit.stage.error)[rows]
                )
                imitated.add(mode)
    return found, sorted(imitated) if found.any() else []


def _laplace_fit(features: Array, apart: Array, misses: Misses, modes: tuple[int, ...]) -> list[float]:
    """Return the likeliest coefficients for Laplace errors whose size is log-linear in the `features`.

    The entries that are `apart` have an intercept of their own. Neighbours along `modes` err together.
    """
    from scipy.optimize import minimize

    count, some = len(features), slice(None, None, 1 + len(apart) // MOST_ENTRIES)
    boxes = [rows[some] // (ALIKE_SIDE if mode in modes else 1) for mode, rows in enumerate(misses.rows)]
    independent = len(np.unique(np.ravel_multi_index(boxes, [rows.max() + 1 for rows in boxes])))
    design = np.column_stack([features.T - features.mean(axis=1), apart, np.ones(len(apart))])[some]
    sizes, weights = np.abs(misses.errors), misses.weights[some] / len(design)
    sizes, expected = sizes[some] / sizes.mean(), np.array([*EXPECTED[:count], 0, 0])
    inertia = np.array([INERTIA] * count + [0.01] * 2) / independent

    def cost(coefficients: Array) -> tuple[float, Array]:
        logs, off = np.clip(design @ coefficients, -30, 30), coefficients - expected
        ratios = sizes * np.exp(-logs)
        value = weights @ (logs + ratios) + inertia @ off**2 / 2
        return value, design.T @ (weights * (1 - ratios)) + inertia * off

    bounds = [*((0, most) for most in HIGHEST[:count]), (None, None), (None, None)]
    return list(map(float, minimize(cost, expected, jac=True, bounds=bounds).x[:count]))


def _covering(ratios: Array, weights: Array) -> float:
    """Return the factor by which standard errors cover errors that are these `ratios` of them."""
    return float(np.quantile(np.abs(ratios), COVERAGE, weights=weights, method="inverted_cdf")) / WIDTH


def own_factors(problem: FitProblem, misses: Misses, ratios: Array) -> OfSlices:
    """Return a factor for each slice that has units of its own, such as each variable of a joint fit."""
    if not (scaling := problem.data.preparation and problem.data.preparation.by_slice):
        return ()
    rows, factors = misses.rows[scaling.mode], np.ones(len(scaling.scales))
    order = np.argsort(rows, kind="stable")
    found, starts = np.unique(rows[order], return_index=True)
    for row, own in zip(found, np.split(order, starts[1:]), strict=True):
        weights = misses.weights[own]
        count = weights.sum() ** 2 / (weights @ weights)
        factors[row] = (_covering(ratios[own], weights) or 1) ** (count / (count + FEWEST_ENTRIES))
    return of_slices(scaling.mode, factors, 1)


def _in_real_gaps(
    model: ErrorModel, tiles: Sequence[ValidationTile], features: Sequence[list[Array]], domain: Domain
) -> Array:
    """Return a row of the standard errors in the tiles' own gaps, and a row of their depths."""
    found = []
    for tile, own in zip(tiles, features, strict=True):
        gaps = np.isnan(tile.window.data.values) & domain.inside(tile.box)
        gaps.flat[tile.positions] = False
        found.append([model.sizes(own, tile.box)[gaps], own[0][gaps]])
    return np.hstack(found)
