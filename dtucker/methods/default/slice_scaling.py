"""Finding a mode whose slices are in different units, and bringing them to common ones."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dtucker.algebra.products import Array
from dtucker.kernels.block import Entries
from dtucker.kernels.slice_moments import MeasureSlices, SliceMoments
from dtucker.methods.default.low_rank.rank_search import LowRankFit
from dtucker.methods.default.low_rank.residual_tests import neighbour_likeness
from dtucker.methods.default.sentinels_and_bounds import piled_up, plausible_range
from dtucker.methods.default.subsamples import FirstRead, Subsample, first_read
from dtucker.methods.default.training_data import FitProblem, TrainingData
from dtucker.terms.transform import OPEN, SliceScaling, Transform

Search = Callable[[FitProblem, FirstRead], LowRankFit]

# The errors of all slices count as this many entries towards those of each.
POOLED_ENTRIES = 4
# Scaling is tried if the usual slice's error is below that of all by this much, as a logarithm; or if a
# slice with enough held-out entries errs by this many times its own spread.
UNEVEN, FEWEST_HELD, NONSENSE = 0.1, 8, 3
# Slices that correlate with their neighbours by this much are taken to share their units.
ALIKE = 0.8
# It is kept if it lowers the usual slice's error by this much more than it changes the error of all, which
# says that the small slices were neglected. The error of all may rise by at most MOST_LOSS.
WORTH, MOST_LOSS = 0.02, 0.4
# Sentinels and piled-up values are looked for in each slice of a mode of up to this length.
MOST_SLICES = 4096


def choose_scaling(problem: FitProblem, read: FirstRead, search: Search) -> tuple[FitProblem, LowRankFit]:
    """Search the data as it is and, if its slices err unevenly, in common units too. Return the better."""
    monitor = problem.monitor
    given = monitor.options.scaled_modes(len(problem.limit), problem.geometry.dims)
    if given:
        return _search_scaled(problem, read, given[0], search)[:2]
    plain = search(problem, read)
    if given == () or monitor.halted or (mode := _uneven_mode(problem, plain)) is None:
        return problem, plain
    scaled_problem, scaled, scaling = _search_scaled(problem, read, mode, search)
    (counts, before), (others, after) = _slice_squares(plain, mode), _slice_squares(scaled, mode)
    before, after = before / counts.clip(1), after * scaling.scales**2 / others.clip(1)
    weights = np.minimum(counts, others) * (before > 0) * (after > 0)
    if monitor.halted or not weights.any():
        return problem, plain
    gain = np.average(np.log((before + 1e-300) / (after + 1e-300)), weights=weights) / 2
    loss = np.log((weights @ after) / (weights @ before)) / 2
    monitor.decide(
        f"Scaling the slices of mode {mode} multiplies the usual slice's held-out error by "
        f"{np.exp(-gain):.3g}, and that of all by {np.exp(loss):.3g}."
    )
    return (scaled_problem, scaled) if gain > WORTH + abs(loss) and loss < MOST_LOSS else (problem, plain)


def _search_scaled(
    problem: FitProblem, read: FirstRead, mode: int, search: Search
) -> tuple[FitProblem, LowRankFit, SliceScaling]:
    with problem.monitor.within("scaled "):
        scaling = problem.monitor.recall("slices", lambda: measure_slices(problem.data, read.subsample, mode))
        problem = problem.prepared(replace(problem.data.preparation or Transform(), by_slice=scaling))
        return problem, search(problem, first_read(problem)), scaling


def _held_out_errors(fit: LowRankFit) -> tuple[list[Array], Array, Array]:
    """Return the rows, the values and the errors of the held-out entries of the first fold."""
    (holdout,), scale = fit.folds.first(1), fit.transform.scale
    places = holdout.training.block.rows_at(holdout.positions)
    rows = [own[place] for own, place in zip(fit.subsample.grid, places, strict=True)]
    return rows, holdout.values * scale, fit.found.fits.errors[: len(holdout.values)] * scale


def _slice_squares(fit: LowRankFit, mode: int) -> tuple[Array, Array]:
    """Return each slice's number of held-out entries, and the sum of their squared errors."""
    rows, _, errors = _held_out_errors(fit)
    return np.bincount(rows[mode], minlength=fit.shape[mode]), np.bincount(
        rows[mode], errors**2, fit.shape[mode]
    )


def _uneven_mode(problem: FitProblem, fit: LowRankFit) -> int | None:
    """Return the mode whose slices differ most, of those along which the errors suggest different units."""
    (rows, values, errors), gains = _held_out_errors(fit), {}
    for mode in (mode for mode in range(len(rows)) if mode != problem.geometry.time and errors.any()):
        counts, squares = _slice_squares(fit, mode)
        slices = SliceMoments.of(rows[mode], values, len(counts))
        telling = (counts >= FEWEST_HELD) & (slices.spreads > 0)
        nonsense = (squares > NONSENSE**2 * slices.sums_of_squares)[telling].any()
        uneven = not fit.is_exact and _unevenness(counts, squares, np.mean(errors**2)) > UNEVEN
        if nonsense or (uneven and neighbour_likeness(fit.stage.model, fit.read.scan.counts)[mode] < ALIKE):
            gains[mode] = _unevenness(counts, slices.sums_of_squares, values.var())
    return max(gains, key=gains.__getitem__, default=None)


def _unevenness(counts: Array, squares: Array, overall: float) -> float:
    """Return the logarithm of the ratio between the RMS of all entries and that of the usual slice."""
    variances = (squares + POOLED_ENTRIES * overall) / (counts + POOLED_ENTRIES)
    return float(np.average(np.log((overall + 1e-300) / (variances + 1e-300)), weights=counts)) / 2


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
    centres = np.where(found.counts > 0, found.lowest, np.nanmedian(found.lowest))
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
