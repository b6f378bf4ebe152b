"""Carrying the model of a subsample to every row of the data."""

from dataclasses import replace
from math import prod

import numpy as np

from dtucker.algebra.products import Array, around, mode_product, multiply, unfold
from dtucker.algebra.tucker import Tucker, balance, even_sides, hosvd, with_factor, with_side
from dtucker.kernels.block import Block, Grid
from dtucker.kernels.packing import zero_gaps
from dtucker.kernels.row_equations import RowEquations
from dtucker.kernels.scan import SumFibres
from dtucker.methods.default.low_rank.means import fit_means, shrunk_means
from dtucker.methods.default.low_rank.rank_search import LowRankFit
from dtucker.methods.default.low_rank.residual_tests import has_no_smooth_mode, is_correlated
from dtucker.methods.default.low_rank.stage import COARSE, Stage
from dtucker.methods.default.subsamples import within
from dtucker.methods.default.training_data import FitProblem
from dtucker.terms.low_rank import LowRankTerm

BATCH_CELLS = 2**20
# A slice does not fit if its residual is this many times the held-out error, even with some entries more.
MISFIT, MISFIT_ENTRIES = 2, 8
# The test takes about this many entries of each slice.
TESTED_ENTRIES = 200


def fit_remaining_rows(problem: FitProblem, fit: LowRankFit) -> LowRankFit:
    """Give `fit` the means and the factor rows of all the data, and test its residual for correlation."""
    monitor, found = problem.monitor, fit.found
    if found.has_means and (fit.is_whole or found.mean_along is None):
        fit = replace(fit, means=fit_means(fit.sample, found.mean_along))
    elif (along := found.mean_along) is not None:
        fit = replace(fit, means=monitor.recall(f"means {along}", lambda: _means(problem, fit, along)))
    may_correct = not (fit.is_exact or found.fits.error < COARSE or monitor.options.local is False)
    if fit.is_whole:
        # A thin grid has too few neighbours for its residual to show what its factors do.
        from_grid = fit.sample.is_listed and problem.data.entries is None
        smooth = from_grid and may_correct and not has_no_smooth_mode(fit.stage.model, fit.read.scan.counts)
        return replace(fit, is_correlated=smooth)
    stage, correlated, missed = _with_rows_from_arms(fit, fit.stage, may_correct)
    if any(map(len, missed)) and (fit.is_exact or found.leaves_noise):
        monitor.decide(
            f"The search goes on, since {sum(map(len, missed))} slices outside its sample do not fit."
        )
        return replace(fit, stage=stage, missed=missed)
    if correlated:
        monitor.decide("A local correction will be tried, since neighbouring residuals are alike.")
        if found.fits.not_overfitted:
            # The correction is learned from the residual, which a close fit leaves smaller than its errors.
            stage = _with_rows_from_arms(fit, found.fits.not_overfitted, False)[0]
    return replace(fit, stage=stage, is_correlated=correlated)


def _means(problem: FitProblem, fit: LowRankFit, along: int) -> LowRankTerm:
    """Return the means of all the data but for the entries that its tiles hold out."""
    sums = problem.data.reduce(SumFibres(along, fit.transform.centre, fit.transform.scale))
    counts, totals = sums.counts.copy(), sums.totals.copy()
    for tile in fit.read.reserved:
        held, fibres = SumFibres(along)(tile.held_block()), with_side(tile.box, along, slice(None))
        counts[fibres] -= held.counts
        totals[fibres] -= held.totals
    # Tiles that overlap may both hold out the few entries of a fibre.
    return shrunk_means(replace(sums, counts=counts.clip(0), totals=totals * (counts > 0)), fit.shape)


def _with_rows_from_arms(fit: LowRankFit, stage: Stage, tested: bool) -> tuple[Stage, bool, Grid]:
    """Return the stage with every row, whether its residual is `tested` and correlated, and missed rows."""
    subsample, shape = fit.subsample, fit.shape
    factors, correlated, missed = [], False, []
    cells = TESTED_ENTRIES * prod(shape) / fit.read.scan.observed
    for mode, length in enumerate(shape):
        grid, block = subsample.along(mode)
        block, model = fit.read.transformed(block), stage.model.crop(within(grid, subsample.grid))
        if fit.means is not None:
            block = block.with_values(fit.means.subgrid(grid).residual(block))
        factor = np.zeros((length, stage.model.rank[mode]))
        if mode in subsample.arms:
            factor[grid[mode]] = fold_in(model, block, mode, stage.penalty)
        factor[subsample.grid[mode]] = stage.model.factors[mode]
        factors.append(factor)
        # A slice that does not fit shows that on few of its cells, but correlation needs them all.
        across = [*block.shape[:mode], 1, *block.shape[mode + 1 :]]
        sides = across if tested and not correlated else even_sides(across, cells)
        box = tuple(slice(0, block.shape[m] if m == mode else side) for m, side in enumerate(sides))
        arm = with_factor(model, mode, factor[grid[mode]]).crop(box).astype(block.dtype)
        residual = block.values[box] - arm.dense()
        correlated = correlated or (tested and is_correlated(residual, mode))
        error = max(fit.found.fits.error, stage.error, 100 * fit.config.floor)
        missed.append(np.setdiff1d(grid[mode][_misfits(residual, mode, error)], subsample.grid[mode]))
    # Balancing the longer factors rescales the penalty that stands for the same prior.
    penalty = stage.penalty * (subsample.block.size / prod(shape)) ** (1 / (len(shape) + 1))
    model = balance(hosvd(replace(stage.model, factors=tuple(factors)))[0])
    return Stage(model, penalty, stage.error), correlated, tuple(missed)


def _misfits(residual: Array, mode: int, error: float) -> Array:
    """Return which slices of a residual with NaN gaps are far above the held-out `error`. This uses it up."""
    counts = Block(residual).counts()[mode]
    slices = around(zero_gaps(residual), mode)
    return np.asarray(
        np.einsum("ijk,ijk->j", slices, slices) > (MISFIT * error) ** 2 * (counts + MISFIT_ENTRIES)
    )


def fold_in(model: Tucker, block: Block, mode: int, penalty: float) -> Array:
    """Fit a factor row to each slice of `block` along `mode` by ridge regression on the rest of the model."""
    # A design with orthonormal columns keeps the normal equations well conditioned whatever the spectrum.
    triangles = [np.asarray(np.linalg.qr(factor, mode="r")) for factor in model.factors]
    design = unfold(multiply(model.core, triangles, skip=mode), mode)
    rotation, strengths, _ = np.linalg.svd(design, full_matrices=False)
    strengths = np.maximum(strengths, np.finfo(float).eps * strengths[0] + np.finfo(float).tiny ** 0.25)
    whitening = (rotation / strengths).T
    normal = RowEquations(replace(model, core=mode_product(model.core, whitening, mode)), mode)
    ridge = np.diag(np.maximum(penalty / strengths**2, 1e-14))

    length = block.shape[mode]
    batch, rows = max(1, BATCH_CELLS // max(block.size // length, ridge.size)), []
    for start in range(0, length, batch):
        slices = block.crop((slice(None),) * mode + (slice(start, start + batch),))
        equations = normal(slices.with_values(slices.values - np.float64(model.offset)))
        rows.append(np.linalg.solve(equations.grams + ridge, equations.rhs[..., None])[..., 0])
    return np.asarray(np.concatenate(rows) @ whitening)
