"""A robust fit: rounds of fitting, each without the entries that lie far from the round before."""

from dataclasses import replace

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker
from dtucker.kernels.surface import Surface
from dtucker.solvers.low_rank import Task, first_read, fit_low_rank
from dtucker.solvers.observed import Observed

# An outlier is this many standard deviations away. The median is a cruder reference than a model.
FROM_MODEL, FROM_MEDIAN = 4.5, 8.0
# The rounds end when one narrows the distance by less than this factor.
NARROWING, MOST_ROUNDS = 0.8, 12
# Three quarters of Gaussian errors are within this many standard deviations.
QUARTILE = 1.15


def without_outliers(task: Task, sample: Array) -> Observed:
    """`sample` is a sub-grid of the data's values."""
    monitor, shape, seen = task.monitor, task.data.shape, sample[sample == sample].astype(np.float64)
    median = float(np.median(seen)) if len(seen) else 0.0
    flat = Tucker(np.zeros((1,) * len(shape)), tuple(np.ones((n, 1)) for n in shape), median)
    reference, farthest = Surface.of(flat), FROM_MEDIAN * _deviation(seen - median) or np.inf
    scope = monitor.scope
    for turn in range(MOST_ROUNDS):
        monitor.scope = f"{scope}round {turn} "
        trimmed = replace(task, data=replace(task.data, reference=reference, farthest=farthest))
        before, (reference, farthest, done) = farthest, monitor.recall("result", lambda: _round(trimmed))  # noqa: B023
        monitor.note("scan", None)
        if done or monitor.halted or (turn and farthest > NARROWING * before):
            break
    monitor.scope = scope
    return replace(task.data, reference=reference, farthest=farthest)


def _round(task: Task) -> tuple[Surface, float, bool]:
    grids, census, usual = first_read(task)
    assert task.data.reference is not None
    if census.lowest == census.highest:
        return task.data.reference, task.data.farthest, True
    fit = fit_low_rank(task, grids, census, usual)
    # Held-out errors, since a close fit would otherwise call every entry that it has not seen an outlier.
    deviation = max(_deviation(fit.found.fits.misses) or fit.stage.error, 100 * fit.setting.floor)
    return Surface.of(*fit.in_units(fit.stage.model)), FROM_MODEL * deviation * fit.units.scale, fit.exact


def _deviation(errors: Array) -> float:
    return float(np.quantile(np.abs(errors), 0.75)) / QUARTILE if len(errors) else 0.0
