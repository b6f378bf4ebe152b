"""The default method, from top to bottom. docs/architecture.md has it as a diagram.

It fits `transform(x) = Tucker + by location + covariates + local correction + noise / √weight`, and the same
held-out entries decide how much of each term there is.
"""

from dataclasses import replace

from dtucker.algebra.tucker import hosvd
from dtucker.kernels.block import Grid
from dtucker.methods.default.by_location import learn_by_location, search_by_location
from dtucker.methods.default.covariates import learn_covariates
from dtucker.methods.default.error_calibration import measure_errors
from dtucker.methods.default.field_layouts import find_drift, folded_layout, plain_layout
from dtucker.methods.default.local_correction import learn_local_correction
from dtucker.methods.default.low_rank.rank_search import LowRankFit, search_subsample
from dtucker.methods.default.low_rank.refit import refit
from dtucker.methods.default.low_rank.remaining_rows import fit_remaining_rows
from dtucker.methods.default.outliers import without_outliers
from dtucker.methods.default.sentinels_and_bounds import piled_up, without_sentinels
from dtucker.methods.default.slice_scaling import choose_scaling
from dtucker.methods.default.smoothness import smooth_modes
from dtucker.methods.default.subsamples import FirstRead, first_read, subsamples
from dtucker.methods.default.training_data import FitProblem
from dtucker.methods.default.validation_tiles import validation_tiles
from dtucker.methods.solution import Solution
from dtucker.report import Choices, StopReason
from dtucker.terms.fill import Fill
from dtucker.terms.land_and_domain import Domain
from dtucker.terms.term import Term


def fit(problem: FitProblem) -> Solution:
    """Read the data once, leave out its sentinels, and fit the entries that are left."""
    given = first_read(problem)
    problem, read = without_sentinels(problem, given)
    solution = Solution.of_constant(read.scan) if read.is_constant else fit_model(problem, read)
    # Land and bounds follow the data as it was given, and not as it was scaled or trimmed.
    observed, scan = given.scan.observed, replace(read.scan, counts=solution.scan.counts)
    return replace(
        solution,
        scan=scan,
        observed=observed,
        outliers=observed - scan.observed,
        piled_up=piled_up(read.subsample.block.values, scan.lowest, scan.highest),
    )


def fit_model(problem: FitProblem, read: FirstRead) -> Solution:
    """Fit the low-rank term in the units that suit it, without outliers if that is asked for, and go on."""
    problem, searched = choose_scaling(problem, read, search_low_rank)
    if not problem.monitor.options.robust:
        return fit_terms(problem, refit(problem, searched))
    problem = without_outliers(problem, searched.read, fit_low_rank)
    with problem.monitor.within("inliers "):
        read = first_read(problem)
        return (
            Solution.of_constant(read.scan)
            if read.is_constant
            else fit_terms(problem, fit_low_rank(problem, read))
        )


def fit_low_rank(problem: FitProblem, read: FirstRead) -> LowRankFit:
    return refit(problem, search_low_rank(problem, read))


def search_low_rank(problem: FitProblem, read: FirstRead) -> LowRankFit:
    """Search ever larger subsamples until one is enough, and carry its model to every row."""
    best: LowRankFit | None = None
    missed: list[Grid] = []
    for subsample in subsamples(problem, read, missed):
        if searched := search_subsample(problem, read, subsample, best):
            best = (
                best if best and best.is_clearly_better(searched) else fit_remaining_rows(problem, searched)
            )
            missed += [best.missed] if best.missed else []
            if best.is_enough or problem.monitor.halted:
                break
    assert best is not None
    return best


def fit_terms(problem: FitProblem, low_rank: LowRankFit) -> Solution:
    """Add each further term that lowers the error on the validation tiles, and measure the errors of all."""
    monitor, options, geometry, scan = (
        problem.monitor,
        problem.monitor.options,
        problem.geometry,
        low_rank.read.scan,
    )
    smoothness = smooth_modes(problem, low_rank)
    term = low_rank.term(hosvd(low_rank.stage.model)[0]).bridged(
        smoothness.known(scan.counts), geometry.positions
    )

    locations = search_by_location(problem, low_rank)
    plain = plain_layout(problem, smoothness)
    folded = folded_layout(problem, plain, locations)
    promising = locations is not None and locations.error < low_rank.found.fits.error
    wanted = (
        promising
        or smoothness.lattice is not None
        or (options.asks_for_terms and not low_rank.is_exact)
        or (problem.has_covariates and (not low_rank.is_exact or bool(smoothness.known(scan.counts))))
    )
    tiles = validation_tiles(
        problem, low_rank, term, smoothness, (folded or plain).tiling(geometry.positions), wanted
    )

    by_location, tiles = learn_by_location(problem, low_rank, locations, tiles)
    if (lattice := smoothness.lattice) and tiles and tiles.are_local:
        _, tiles = tiles.blended(
            lambda _, t: lattice.interpolate(t.window.data.values, t.window.predicted), 1.0
        )
    terms: tuple[Term, ...] = tuple(filter(None, (by_location, lattice)))
    earlier = Fill(low_rank.transform, term, terms, Domain())
    covariates, tiles = learn_covariates(problem, low_rank, earlier, locations, tiles)
    terms += (covariates,) if covariates else ()

    layouts = [plain, *([folded] if folded else [])]
    time = locations.mode if locations else geometry.time
    if (
        tiles
        and tiles.are_local
        and (drift := find_drift(problem, time, smoothness.modes, tiles.all[0].window.data.values))
    ):
        layouts = [*layouts * (not options.drift), replace(plain, drift=drift)]
    uncorrected = Fill(low_rank.transform, term, terms, Domain())
    correction, held_out_change = learn_local_correction(
        problem, low_rank, uncorrected, tiles, smoothness, layouts
    )
    lines = tuple(mode for mode in smoothness.modes if mode not in geometry.point_modes)

    transform, fields = low_rank.transform, correction.fields if correction else ()
    if prepared := problem.data.preparation:
        transform = replace(transform, plausible=prepared.plausible, by_slice=prepared.by_slice)
    drifts = [field.layout.drift.shifts for field in fields if field.layout.drift]
    is_cyclic = by_location or options.period or any(field.layout.fold for field in fields)
    return Solution(
        term,
        scan.observed,
        StopReason.EXACT if low_rank.is_exact else monitor.halted or StopReason.VALIDATION,
        low_rank.stage.error * transform.scale,
        scan=scan,
        transform=transform,
        terms=(*terms, correction) if correction else terms,
        errors=measure_errors(low_rank, tiles, held_out_change, lines),
        choices=Choices(
            "random" if low_rank.sample.is_listed else options.validation,
            options.shrinkage or low_rank.shrinkage,
            low_rank.found.mean_along,
            smoothness.modes,
            correction is not None,
            transform.by_slice.mode if transform.by_slice else None,
            "sqrt" if any(field.target.floor is not None for field in fields) else "none",
            {locations.mode: locations.periods} if locations and locations.periods and is_cyclic else None,
            {mode: shift for mode, shift in enumerate(drifts[0]) if shift} if drifts else None,
        ),
    )
