"""The default method, from top to bottom. docs/architecture.md has it as a diagram.

It fits `transform(x) = means + Tucker + local correction + noise / √weight`, and held-out entries decide how
much of each term there is.
"""

from dataclasses import replace

from dtucker.algebra.tucker import hosvd
from dtucker.methods.default.empty_slices import bridge, smooth_modes
from dtucker.methods.default.error_calibration import measure_errors
from dtucker.methods.default.local_correction import learn_local_correction
from dtucker.methods.default.low_rank.rank_search import LowRankFit, search_subsample
from dtucker.methods.default.low_rank.refit import refit
from dtucker.methods.default.low_rank.remaining_rows import fit_remaining_rows
from dtucker.methods.default.outliers import without_outliers
from dtucker.methods.default.subsamples import FirstRead, first_read, subsamples
from dtucker.methods.default.training_data import FitProblem
from dtucker.methods.default.validation_tiles import validation_tiles
from dtucker.methods.solution import Solution
from dtucker.report import Choices, StopReason


def fit(problem: FitProblem) -> Solution:
    """Read the data once, leave out its outliers if that is asked for, and fit the entries that are left."""
    given = read = first_read(problem)
    robust = problem.monitor.options.robust and not given.is_constant
    if robust:
        problem = without_outliers(problem, given, fit_low_rank)
    with problem.monitor.within("inliers " if robust else ""):
        read = first_read(problem) if robust else read
        solution = Solution.of_constant(read.scan) if read.is_constant else fit_model(problem, read)
    # Land is where nothing was observed, and not where everything was an outlier.
    scan = replace(read.scan, ever_observed=given.scan.ever_observed)
    observed = given.scan.observed
    return replace(solution, scan=scan, observed=observed, outliers=observed - scan.observed)


def fit_model(problem: FitProblem, read: FirstRead) -> Solution:
    """Fit the low-rank term, learn a local correction from its residual, and measure the errors of both."""
    monitor, options = problem.monitor, problem.monitor.options
    low_rank = fit_low_rank(problem, read)

    smoothness = smooth_modes(problem, low_rank)
    model = bridge(low_rank.stage.model, read.scan.counts, smoothness.modes, problem.geometry.positions)
    term = low_rank.term(hosvd(model)[0])

    tiles = validation_tiles(problem, low_rank, term, smoothness)
    correction, held_out_change = learn_local_correction(problem, low_rank, term, tiles, smoothness)
    errors = measure_errors(low_rank, tiles, held_out_change)

    return Solution(
        term,
        read.scan.observed,
        StopReason.EXACT if low_rank.is_exact else monitor.halted or StopReason.VALIDATION,
        low_rank.stage.error * low_rank.transform.scale,
        scan=read.scan,
        transform=low_rank.transform,
        terms=(correction,) if correction else (),
        errors=errors,
        choices=Choices(
            "random" if low_rank.sample.is_listed else options.validation,
            options.shrinkage or low_rank.shrinkage,
            low_rank.found.mean_along,
            smoothness.modes,
            correction is not None,
        ),
    )


def fit_low_rank(problem: FitProblem, read: FirstRead) -> LowRankFit:
    """Search ever larger subsamples until one is enough, and refit its model on all the data."""
    best = None
    for subsample in subsamples(problem, read):
        if searched := search_subsample(problem, read, subsample, best):
            best = (
                best if best and best.is_clearly_better(searched) else fit_remaining_rows(problem, searched)
            )
            if best.is_enough or problem.monitor.halted:
                break
    assert best is not None
    return refit(problem, best)
