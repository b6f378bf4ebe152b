"""Finding a mode whose slices are in different units, and bringing them to common ones."""

from collections.abc import Callable
from dataclasses import replace
from math import prod

import numpy as np

from dtucker.algebra.products import Array, around
from dtucker.kernels.block import Block, Entries
from dtucker.kernels.slice_moments import MeasureSlices, SliceMoments
from dtucker.methods.default.low_rank.rank_search import LowRankFit
from dtucker.methods.default.low_rank.residual_tests import neighbour_likeness
from dtucker.methods.default.sentinels_and_bounds import piled_up, plausible_range
from dtucker.methods.default.subsamples import FirstRead, Subsample, first_read
from dtucker.methods.default.training_data import FitProblem, TrainingData
from dtucker.terms.transform import OPEN, SliceScaling, Transform

Search = Callable[[FitProblem, FirstRead], LowRankFit]

# A slice stands out if its spread is WIDER times the usual one, if its mean is FAR usual spreads from the
# usual mean, or if the model's error is NONSENSE times its spread, which noise of one size could not cause.
WIDER, FAR, NONSENSE = 4, 8, 2
# A mode is smooth if its slices correlate with the next by ALIKE, and slices are grossly unlike by GROSS.
ALIKE, GROSS = 0.8, 30
# A slice is measured on about MEASURED_ENTRIES of its entries, and says nothing with under FEWEST_ENTRIES.
MEASURED_ENTRIES, FEWEST_ENTRIES = 128, 12
# Scaling is kept if it lowers the slices' errors, each in its own spread, by WORTH as a logarithm. It may
# raise the error in the data's units by the share TRADE of that.
WORTH, TRADE = 0.02, 0.1
# Chance makes a slice's mean and spread differ from the usual ones by up to this many standard errors.
CHANCE = 4
# Sentinels and piled-up values are looked for in each slice of a mode of up to this length.
MOST_SLICES = 4096


def choose_scaling(problem: FitProblem, read: FirstRead, search: Search) -> tuple[FitProblem, LowRankFit]:
    """Search the data as it is and, if some slice stands out, in common units too. Return the better."""
    monitor = problem.monitor
    given = monitor.options.scaled_modes(len(problem.limit), problem.geometry.dims)
    if given:
        return _search_scaled(problem, read, given[0], search)[:2]
    plain = search(problem, read)
    if given == () or monitor.halted or (mode := _uneven_mode(problem, plain)) is None:
        return problem, plain
    scaled_problem, scaled, scaling = _search_scaled(problem, read, mode, search)
    (counts, before), (others, after) = _slice_squares(plain, mode), _slice_squares(scaled, mode)
    scales = scaling.scales * (scaled.transform.scale / plain.transform.scale)
    # A slice without held-out entries counts as one entry with the error of the whole fit.
    before = np.where(counts > 0, before / counts.clip(1), plain.found.fits.error**2)
    after = np.where(others > 0, after / others.clip(1), scaled.found.fits.error**2) * scales**2
    weights = np.minimum(counts, others).clip(1) * (read.scan.counts[mode] > 0)
    if monitor.halted or not (weights @ before and weights @ after):
        return problem, plain
    own, overall = (np.sqrt((w @ after) / (w @ before)) for w in (weights / scaling.scales**2, weights))
    monitor.decide(
        f"Scaling the slices of mode {mode} multiplies the held-out error by {own:.3g} in their own spreads, "
        f"and by {overall:.3g} in the data's units."
    )
    # The error in the data's units may rest on a few entries of one large slice, and so be unsure.
    doubt = np.sqrt(weights @ before**2) / (weights @ before)
    pays = -np.log(own) > WORTH + max(np.log(overall) - doubt, 0) / TRADE
    return (scaled_problem, scaled) if pays else (problem, plain)


def _search_scaled(
    problem: FitProblem, read: FirstRead, mode: int, search: Search
) -> tuple[FitProblem, LowRankFit, SliceScaling]:
    with problem.monitor.within("scaled "):
        scaling = problem.monitor.recall("slices", lambda: measure_slices(problem.data, read.subsample, mode))
        problem = problem.prepared(replace(problem.data.preparation or Transform(), by_slice=scaling))
        return problem, search(problem, first_read(problem)), scaling


def _slice_squares(fit: LowRankFit, mode: int) -> tuple[Array, Array]:
    """Return each slice's number of held-out entries in the first fold, and their squared errors' sum."""
    (holdout,), length = fit.folds.first(1), fit.shape[mode]
    rows = fit.subsample.grid[mode][holdout.training.block.rows_at(holdout.positions)[mode]]
    errors = fit.found.fits.errors[: len(rows)].astype(float)
    return np.bincount(rows, minlength=length), np.bincount(rows, errors**2, length)


def _uneven_mode(problem: FitProblem, fit: LowRankFit) -> int | None:
    """Return the mode whose slices differ most, of those in which some slice stands out."""
    if fit.is_exact:
        return None
    error, unevenness = fit.found.fits.error, {}
    likeness = neighbour_likeness(fit.stage.model, fit.read.scan.counts)
    for mode in range(len(fit.shape)):
        found = _measured(fit.read, mode)
        telling = (found.counts >= FEWEST_ENTRIES) & (found.spreads > 0)
        if np.count_nonzero(telling) < 2:
            continue
        means, spreads = found.means[telling], found.spreads[telling]
        mean, spread = np.quantile([means, spreads], 0.5, axis=1, method="lower")
        is_large = spreads.max() > WIDER * spread or np.abs(means - mean).max() > FAR * spread
        # The slices of a smooth mode share their units, unless two neighbours are grossly unlike.
        jump = max(np.exp(np.abs(np.diff(np.log(spreads))).max()), np.abs(np.diff(means)).max() / spread)
        is_abrupt = jump > GROSS or likeness[mode] < ALIKE
        if mode == problem.geometry.time:
            # Storms and calms are in the same units, so a step must be far beyond the wide ones.
            is_abrupt = max(spreads.max(), np.abs(means - mean).max()) > GROSS * np.quantile(spreads, 0.9)
        if is_abrupt and ((is_large and not fit.found.leaves_noise) or NONSENSE * spreads.min() < error):
            unevenness[mode] = np.log(np.mean(spreads**2) + means.var()) / 2 - np.log(spreads).mean()
    return max(unevenness, key=unevenness.__getitem__, default=None)


def _measured(read: FirstRead, mode: int) -> SliceMoments:
    """Return the moments of each slice of the transformed subsample, from some of its cells."""
    block, scan = read.subsample.along(mode)[1], read.scan
    if isinstance(block, Entries):
        return MeasureSlices(mode)(read.transformed(block))
    share = scan.observed / prod(map(len, scan.counts))
    slices, rng = around(block.values, mode), np.random.default_rng(0)
    cells = slices.shape[0] * slices.shape[2]
    before, after = np.divmod(
        rng.choice(cells, min(int(MEASURED_ENTRIES / share), cells), False), slices.shape[2]
    )
    return MeasureSlices(1)(read.transformed(Block(slices[before, :, after])))


def measure_slices(
    data: TrainingData, subsample: Subsample, mode: int, unit: float | None = None
) -> SliceScaling:
    """Return the scaling that starts each slice at zero and gives it the spread `unit`, or their RMS spread.

    Starting at the lowest value, and not at the mean, keeps counts and the like from being negative.
    """
    found, samples = data.reduce(MeasureSlices(mode)), _by_slice(subsample, mode, data.shape[mode])
    plausible = np.tile(np.array(OPEN)[:, None], data.shape[mode])
    for row, sample in samples.items():
        plausible[:, row] = plausible_range(sample, found.lowest[row], found.highest[row])
    if np.isfinite(plausible).any():
        as_given = SliceScaling(mode, 0 * found.means, np.ones(len(found.means)), plausible, plausible)
        preparation = replace(data.preparation or Transform(), by_slice=as_given)
        found = replace(data, preparation=preparation).reduce(MeasureSlices(mode))
    varies = found.spreads > 0
    spreads = np.where(varies, found.spreads, np.median(found.spreads[varies]) if varies.any() else 1)
    # If all the slices are constant, their levels are all that there is to fit.
    centres = np.where(found.counts > 0, found.lowest, np.nanmedian(found.lowest)) * varies.any()
    # Slices that differ from the usual one only by chance keep their units in common.
    mean, spread = np.median(found.means[found.counts > 0]), np.median(spreads)
    deviations = np.hypot((found.means - mean) / spread, 2**0.5 * np.log(spreads / spread))
    if (usual := varies & (deviations * np.sqrt(found.counts) < CHANCE)).any():
        # The others get the mean of those, unless they start at a zero of their own.
        start = centres[usual].min()
        matched = np.fmin(found.means - (mean - start) * spreads / spread, centres)
        centres = np.where(usual, start, np.where(varies & (centres != 0), matched, centres))
        spreads = np.where(usual, spread, spreads)
    bounds = np.stack([np.where(found.lowest >= 0, 0, -np.inf), np.full(len(centres), np.inf)])
    for row, sample in samples.items():
        low, bounds[1, row] = piled_up(sample, found.lowest[row], found.highest[row])
        bounds[0, row] = max(bounds[0, row], low)
    unit = unit or float(np.sqrt(np.mean(spreads**2)))
    return SliceScaling(mode, centres, spreads / unit, bounds, plausible, unit)


def _by_slice(subsample: Subsample, mode: int, length: int) -> dict[int, Array]:
    """Return the subsample's observed values in each slice that has any, unless the slices are too many."""
    if length > MOST_SLICES:
        return {}
    grid, block = subsample.along(mode)
    entries = Entries.of(block)
    order = np.argsort(entries.indices[mode], kind="stable")
    rows, starts = np.unique(entries.indices[mode][order], return_index=True)
    return dict(zip(grid[mode][rows].tolist(), np.split(entries.values[order], starts[1:]), strict=False))
