"""A robust fit: rounds of fitting, each without the entries that lie far from the round before."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import constant
from dtucker.kernels.scan import Scan, count
from dtucker.methods.default.grids import Grids
from dtucker.methods.default.low_rank import first_read, fit_low_rank
from dtucker.methods.default.subsamples import USUAL_CELLS, Level
from dtucker.methods.default.task import Task
from dtucker.methods.default.training_data import Observed
from dtucker.methods.solution import WarmStart
from dtucker.report import Choices
from dtucker.terms.low_rank import LowRankTerm, take_broadcast
from dtucker.terms.trimming import trim

# An outlier is this many standard deviations away. The median is a cruder reference than a model.
FROM_MODEL, FROM_MEDIAN = 4.5, 8.0
# The rounds end when one narrows the distance by less than this factor.
NARROWING, MOST_ROUNDS = 0.8, 12
# Three quarters of Gaussian errors are within this many standard deviations.
QUARTILE = 1.15
# A slice with fewer entries than this may be mostly outliers by chance.
TELLING = 8
# The rounds of `trimmed`, whose fits only solve for a few rows.
SHORT_ROUNDS = 3


def without_outliers(task: Task, usual: Level) -> Task:
    """The task for the entries that are no outliers, with the last round's model to start from."""
    monitor, shape, guess = task.monitor, task.data.shape, task.guess
    median, farthest = _first_cut(usual)
    data = replace(task.data, reference=LowRankTerm.of(constant(shape, median)), farthest=farthest)
    for turn in range(MOST_ROUNDS):
        with monitor.within(f"round {turn} "):
            found, farthest, exact = monitor.recall("result", partial(_round, replace(task, data=data)))
            monitor.note("scan", None)
        if found is None or (monitor.halted and turn):
            break
        settled = turn > 0 and farthest > NARROWING * data.farthest
        guess, data = found, replace(data, reference=found.surface, farthest=farthest)
        if exact or settled or monitor.halted:
            break
    return replace(task, data=data, guess=guess)


def trimmed(
    data: Observed, start: LowRankTerm, least: float, fit: Callable[[Observed], LowRankTerm]
) -> Observed:
    """`data` without its outliers, for a cheap `fit`. Errors are taken to spread by `least` or more."""
    grid = Grids.draw(data.shape, np.random.default_rng(0)).centre(USUAL_CELLS)
    (sample,) = data.reduce(Scan((grid,))).samples

    def near(surface: LowRankTerm) -> Observed:
        residual = sample - surface.tucker.crop(grid).dense() - take_broadcast(surface.offset, grid)
        deviation = max(_deviation(residual[residual == residual]), least)
        return replace(data, reference=surface, farthest=FROM_MODEL * deviation)

    kept = near(start)
    for _ in range(SHORT_ROUNDS):
        kept = near(fit(kept))
    return kept


def _first_cut(usual: Level) -> tuple[float, float]:
    """The median, and a distance from it within which every slice keeps most of its entries."""
    seen = usual.values[usual.values == usual.values].astype(np.float64)
    median = float(np.median(seen)) if len(seen) else 0.0
    farthest = FROM_MEDIAN * _deviation(seen - median) or np.inf
    for values in (usual.values, *(arm for _, arm in usual.arms.values())):
        counts = _slice_counts(values)
        needed = np.where(counts >= TELLING, counts / 2, 0)
        while np.any(_slice_counts(trim(values, np.array(median), farthest)) < needed):
            farthest *= 4
    return median, farthest


def _slice_counts(values: Array) -> Array:
    return np.concatenate(count(values))


def _round(task: Task) -> tuple[WarmStart | None, float, bool]:
    """One fit, the distance from it at which outliers begin, and whether it is exact."""
    grids, census, usual = first_read(task)
    if census.lowest == census.highest:
        return None, 0.0, True
    fit = fit_low_rank(task, grids, census, usual)
    # Held-out errors, since a close fit would otherwise call every entry that it has not seen an outlier.
    deviation = max(_deviation(fit.found.fits.misses) or fit.stage.error, 100 * fit.setting.floor)
    choices = Choices("", fit.stage.shrinkage_share(census.observed), fit.found.mean_along, (), False)
    guess = WarmStart(LowRankTerm.of(*fit.in_units(fit.stage.model)), choices)
    return guess, FROM_MODEL * deviation * fit.units.scale, fit.exact


def _deviation(errors: Array) -> float:
    return float(np.quantile(np.abs(errors), 0.75)) / QUARTILE if len(errors) else 0.0
