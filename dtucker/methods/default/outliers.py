"""A robust fit: rounds of fitting, each without the entries that lie far from the round before."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import constant, hosvd
from dtucker.kernels.block import Block
from dtucker.methods.default.low_rank.rank_search import LowRankFit
from dtucker.methods.default.subsamples import FirstRead, Subsample, first_read
from dtucker.methods.default.training_data import FitProblem, Inliers, TrainingData
from dtucker.methods.solution import WarmStart
from dtucker.terms.low_rank import LowRankTerm

# An outlier is this many standard deviations from the last round's model, or at first from the median. A good
# entry that is left out comes back in the next round, whereas a bad one that is fitted looks good for ever.
DEVIATIONS = 4.5
# The first round's model is shrunk this much, or it would grow directions to fit the outliers that are left.
FIRST_SHRINKAGE = 0.3
# The rounds end when one narrows the distance by less than the factor NARROWING, and changes its verdict on
# less than the share CHANGED of the entries.
NARROWING, CHANGED, MOST_ROUNDS = 0.8, 0.005, 12
# Three quarters of Gaussian errors are within this many standard deviations.
QUARTILE = 1.15
# A slice with fewer entries than this may be mostly outliers by chance.
FEWEST_ENTRIES = 8


@dataclass(frozen=True)
class Round:
    """The model of one round, the standard deviation of its errors, and whether a next one could improve."""

    model: WarmStart
    deviation: float
    is_last: bool = False


def trim_in_rounds(
    data: TrainingData, subsample: Subsample, fit: Callable[[TrainingData, int], Round | None]
) -> tuple[TrainingData, WarmStart | None]:
    """Return the data without its outliers, and the last round's model. `fit` may have none to give."""
    inliers, model = _near_the_median(subsample, data.shape), None

    def kept(inliers: Inliers) -> Array:
        within = replace(inliers, reference=inliers.reference.subgrid(subsample.grid))
        return np.asarray(~np.isnan(within.of(subsample.block).values))

    for turn in range(MOST_ROUNDS):
        if (found := fit(replace(data, inliers=inliers), turn)) is None:
            break
        last, inliers, model = inliers, Inliers(found.model.term, DEVIATIONS * found.deviation), found.model
        before, now = kept(last), kept(inliers)
        alike = np.count_nonzero(before != now) <= CHANGED * np.count_nonzero(now)
        if found.is_last or (turn > 0 and alike and inliers.distance > NARROWING * last.distance):
            break
    return replace(data, inliers=inliers), model


def without_outliers(
    problem: FitProblem, read: FirstRead, fit_low_rank: Callable[[FitProblem, FirstRead], LowRankFit]
) -> FitProblem:
    """Return the problem of the entries that are no outliers, with the last round's model to start from."""
    monitor = problem.monitor

    def fit_round(inliers: FitProblem) -> tuple[Round | None]:
        if (read := first_read(inliers)).is_constant:
            return (None,)
        fit = fit_low_rank(inliers, read)
        # Held-out errors are used, since a close fit would call every unseen entry an outlier.
        deviation = max(standard_deviation(fit.found.fits.errors) or fit.stage.error, 100 * fit.config.floor)
        term, along = fit.transform.inverse_term(fit.term(hosvd(fit.stage.model)[0])), fit.found.mean_along
        model = WarmStart(term, fit.shrinkage, () if along is None else (along,))
        return (Round(model, deviation * fit.transform.scale, fit.is_exact or monitor.halted is not None),)

    def resumed_round(data: TrainingData, turn: int) -> Round | None:
        with monitor.within(f"round {turn} "):
            inliers = replace(problem, data=data, fixed_shrinkage=None if turn else FIRST_SHRINKAGE)
            (found,) = monitor.recall("result", partial(fit_round, inliers))
            monitor.note("scan", None)
        # A round that was cut short is worse than the one before it.
        return None if monitor.halted and turn else found

    data, model = trim_in_rounds(problem.data, read.subsample, resumed_round)
    if data.inliers:
        monitor.decide(f"Entries more than {data.inliers.distance:.4g} from the model are outliers.")
    return replace(problem, data=data, warm_start=model or problem.warm_start)


def standard_deviation(errors: Array) -> float:
    """Estimate the standard deviation about zero in a way that outliers hardly change. NaN is left out."""
    seen = np.abs(errors[errors == errors])
    return float(np.quantile(seen, 0.75)) / QUARTILE if len(seen) else 0.0


def _near_the_median(subsample: Subsample, shape: tuple[int, ...]) -> Inliers:
    """Return the entries near the median, at a distance within which every slice keeps most of its own."""
    values = subsample.block.values
    seen = values[values == values].astype(np.float64)
    median = float(np.median(seen)) if len(seen) else 0.0
    distance = DEVIATIONS * standard_deviation(seen - median) or np.inf

    def counts_within(block: Block, distance: float) -> Array:
        return np.concatenate(
            Inliers(LowRankTerm.of(constant(block.shape, median)), distance).of(block).counts()
        )

    for block in (subsample.block, *(arm for _, arm in subsample.arms.values())):
        counts = counts_within(block, np.inf)
        while np.any(counts_within(block, distance) < np.where(counts >= FEWEST_ENTRIES, counts / 2, 0)):
            distance *= 4
    return Inliers(LowRankTerm.of(constant(shape, median)), distance)
