"""The account of a fill's error: measured on held-out entries, and carried over to the real gaps."""

from dataclasses import replace
from math import hypot, prod

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import whole_box
from dtucker.methods.default.errors.empty_slices import bridging_errors
from dtucker.methods.default.errors.imitation import why_not_imitated
from dtucker.methods.default.errors.regression import Misses, own_factors, regress_errors, residual_of
from dtucker.methods.default.errors.texture import pile_shifts, with_texture
from dtucker.methods.default.errors.unsupported import thin_slice_errors, unrelated_groups
from dtucker.methods.default.holdout import gap_weights, rms
from dtucker.methods.default.local_correction import window_on
from dtucker.methods.default.low_rank.rank_search import LowRankFit
from dtucker.methods.default.smoothness import Smoothness
from dtucker.methods.default.training_data import FitProblem
from dtucker.methods.default.validation_tiles import HeldOut, ValidationTiles
from dtucker.methods.solution import HeldOutErrors
from dtucker.terms.fill import Fill
from dtucker.terms.land_and_domain import Domain, find_domain
from dtucker.terms.standard_error import ErrorModel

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
    scan, scale, geometry, tucker = (
        fit.read.scan,
        fit.transform.scale,
        problem.geometry,
        uncorrected.low_rank.tucker,
    )
    misses = _of_the_search(fit) if tiles is None else _of_the_tiles(fit, tiles, change)
    if len(misses.values) == 0:
        return None
    domain, empty = find_domain(scan, geometry.domain, smoothness.bridged_modes)
    bridges = {
        mode: bridging_errors(tucker, mode, ~rows, geometry.positions[mode], fit.stage.error)
        for mode, rows in smoothness.known(scan.counts).items()
        if empty[mode]
    }

    # What the held-out entries show.
    if tiles is None:
        held_out, growth = fit.found.fits.error, 1.0
        model = ErrorModel(held_out, factors=own_factors(problem, misses, misses.errors / (held_out or 1)))
        sizes = np.full(len(misses.values), held_out)
        trivial = rms(fit.folds.first(1)[0].sqrt_weights * misses.values)
    else:
        held = HeldOut.of(tiles.all)
        held_out, trivial, before = (
            _typical(tiles, errors * held.sqrt_entry_weights)
            for errors in (misses.filled - held.values, held.values, held.predicted - held.values)
        )
        found = regress_errors(problem, fit, tucker, tiles, misses, smoothness, bridges, domain)
        growth = found.in_gaps / _typical(tiles, found.held_out) if found.in_gaps else 1.0
        model, sizes, bridges = found.model, found.held_out, found.other_bridges
        residual = _final_residual(problem, fit, uncorrected, tiles, model)
        model = replace(model, residual=residual, uncorrected=None if change is None else before)
        if tiles.are_local and found.shallow is not None:
            model = with_texture(model, tiles.all, misses, sizes, found.shallow, fit.shape)
    if not fit.is_exact:
        model = replace(model, piles=pile_shifts(misses, sizes))

    # What they cannot show. A list's gaps are nearly all of its cells, and its error is that of its entries.
    for mode, errors in bridges.items():
        model = model.with_bridges(mode, errors)
    if not fit.sample.is_listed:
        for mode in range(len(fit.shape)):
            model = model.with_bridges(mode, thin_slice_errors(fit, tucker, mode, held_out))
        model = replace(model, groups=unrelated_groups(fit, smoothness.modes), spread=trivial)
    if reason := why_not_imitated(model, tiles, smoothness, growth):
        problem.monitor.warn(
            f"The gaps could not be imitated, since {reason}. The stated error may be far too small. "
            "Compare some of the fills with values from another source."
        )
    rmse = hypot(held_out * growth, _rms_of_doubts(model, fit, domain))
    some = slice(None, None, -(-len(misses.values) // MOST_PAIRS))
    pairs = fit.transform.inverse(np.stack([misses.values[some], misses.filled[some]], dtype=np.float64))
    return HeldOutErrors(model.in_units_of(fit.transform), rmse * scale, trivial * scale, pairs)


def _of_the_search(fit: LowRankFit) -> Misses:
    (holdout,) = fit.folds.first(1)
    errors, share = fit.found.fits.errors[: len(holdout.values)], holdout.contiguous_share
    errors = errors / np.maximum(holdout.sqrt_weights, 1e-30)
    rows = zip(fit.subsample.grid, holdout.training.block.rows_at(holdout.positions), strict=True)
    return Misses(
        holdout.values,
        holdout.values + errors,
        errors * np.sqrt(holdout.entry_weights),
        gap_weights(holdout.contiguous.astype(int), (1 - share, share)),
        [grid[own] for grid, own in rows],
    )


def _of_the_tiles(fit: LowRankFit, tiles: ValidationTiles, change: Array | None) -> Misses:
    held = HeldOut.of(tiles.all)
    filled = held.predicted + (0 if change is None else change)
    filled = filled if fit.read.scan.lowest < 0 else np.maximum(filled, fit.transform.zero)
    places = [
        np.add(np.unravel_index(tile.positions, tile.window.data.shape), [[side.start] for side in tile.box])
        for tile in tiles.all
    ]
    rows = list(np.hstack(places))
    if not tiles.are_local:
        rows = [grid[own] for grid, own in zip(fit.subsample.grid, rows, strict=True)]
    return Misses(held.values, filled, (filled - held.values) * held.sqrt_entry_weights, held.weights, rows)


def _typical(tiles: ValidationTiles, errors: Array) -> float:
    """Return the RMS of `errors`, in which no fold counts for much more than the usual one."""
    folds = [HeldOut.of(fold) for fold in tiles.folds]
    parts = np.split(errors, np.cumsum([len(held.values) for held in folds])[:-1])
    sizes = [held.rms(part) for held, part in zip(folds, parts, strict=True)]
    return rms(np.minimum(sizes, WORST_FOLD * np.median(sizes)))


def _final_residual(
    problem: FitProblem, fit: LowRankFit, fill: Fill, tiles: ValidationTiles, model: ErrorModel
) -> float:
    """The final model may be much closer to the data than those of the folds, without being better."""
    if tiles.complete:
        return residual_of([window_on(box, data, fill, problem) for box, data in tiles.complete])
    closer = fit.stage.error / np.mean([stage.error for stage in fit.found.fits.stages])
    return model.residual * (1.0 if tiles.are_local else float(closer))


def _rms_of_doubts(model: ErrorModel, fit: LowRankFit, domain: Domain) -> float:
    """Return the RMS, over all the gaps, of the errors that no held-out entry measured."""
    if not (doubts := model.doubts(whole_box(fit.shape))):
        return 0.0
    # A slice that has such an error is taken to be all gaps, and to have the usual share of land.
    inside = prod(fit.shape) - domain.outside_cells(fit.shape)
    squares = inside * sum(float(np.mean(doubt**2)) for doubt in doubts)
    return float(np.sqrt(squares / max(inside - fit.read.scan.observed, 1)))
