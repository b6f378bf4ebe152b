"""The default method, from top to bottom. docs/architecture.md has it as a diagram.

It fits `transform(x) = Tucker + by location + covariates + local correction + noise / √weight`, and the same
held-out entries decide how much of each term there is.
"""

from dataclasses import replace

from dtucker.algebra.tucker import hosvd
from dtucker.kernels.block import Grid
from dtucker.methods.default.by_location import LocationSearch, learn_by_location, search_by_location
from dtucker.methods.default.covariates import learn_covariates
from dtucker.methods.default.errors.account import measure_errors
from dtucker.methods.default.field_layouts import tile_layouts, with_drift
from dtucker.methods.default.local_correction import learn_local_correction
from dtucker.methods.default.low_rank.rank_search import LowRankFit, search_subsample
from dtucker.methods.default.low_rank.refit import refit
from dtucker.methods.default.low_rank.remaining_rows import fit_remaining_rows
from dtucker.methods.default.outliers import without_outliers
from dtucker.methods.default.sentinels_and_bounds import piled_up, without_sentinels
from dtucker.methods.default.slice_scaling import choose_scaling
from dtucker.methods.default.smoothness import Smoothness, smooth_modes
from dtucker.methods.default.subsamples import FirstRead, Size, first_read, subsamples
from dtucker.methods.default.training_data import FitProblem
from dtucker.methods.default.validation_tiles import on_lattice, validation_tiles
from dtucker.methods.solution import HeldOutErrors, Solution
from dtucker.report import Choices, StopReason
from dtucker.terms.fill import Fill
from dtucker.terms.land_and_domain import Domain
from dtucker.terms.transform import OPEN


def fit(problem: FitProblem) -> Solution:
    """Read the data once, drop extreme values that look like codes for gaps, and fit the rest."""
    given = first_read(problem)
    problem, read = without_sentinels(problem, given)
    solution = Solution.of_constant(read.scan) if read.is_constant else fit_model(problem, read)
    # Land and bounds follow the data as it was given, and not as it was scaled or trimmed.
    observed, scan = given.scan.observed, replace(read.scan, counts=solution.scan.counts)
    is_exact = solution.stop_reason is StopReason.EXACT
    return replace(
        solution,
        scan=scan,
        observed=observed,
        outliers=observed - scan.observed,
        piled_up=OPEN if is_exact else piled_up(read.subsample.block.values, scan.lowest, scan.highest),
    )


def fit_model(problem: FitProblem, read: FirstRead) -> Solution:
    """Choose whether to scale the slices, remove outliers if `robust`, and then fit all the terms."""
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
    """Search larger and larger subsamples until more data would not help, and fit the remaining rows."""
    best: LowRankFit | None = None
    missed: list[Grid] = []
    for subsample in subsamples(problem, read, missed):
        if searched := search_subsample(problem, read, subsample, best):
            if not (best and best.is_clearly_better(searched)):
                # The small subsample's model gets the other rows only once it is known to be the last.
                is_early = subsample.size is Size.SMALL and not searched.is_enough
                best = searched if is_early else fit_remaining_rows(problem, searched)
            missed += [best.missed] if best.missed else []
            if best.is_enough or problem.monitor.halted:
                break
    assert best is not None
    return best if best.stage.model.shape == best.shape else fit_remaining_rows(problem, best)


def fit_terms(problem: FitProblem, low_rank: LowRankFit) -> Solution:
    """Add each further term that lowers the error on the validation tiles, and measure the errors of all."""
    positions, scan = problem.geometry.positions, low_rank.read.scan
    smoothness = smooth_modes(problem, low_rank)
    tucker = low_rank.term(hosvd(low_rank.stage.model)[0]).bridged(smoothness.known(scan.counts), positions)
    fill = Fill(low_rank.transform, tucker, (), Domain())

    locations = search_by_location(problem, low_rank)
    layouts = tile_layouts(problem, low_rank, smoothness, locations)
    promising = locations is not None and locations.error < low_rank.found.fits.error
    tiles = validation_tiles(problem, low_rank, smoothness, layouts[-1].tiling(positions), promising)

    by_location, tiles = learn_by_location(problem, low_rank, locations, tiles)
    fill, tiles = fill.with_term(by_location).with_term(smoothness.lattice), on_lattice(smoothness, tiles)
    covariates, tiles = learn_covariates(problem, low_rank, fill, locations, tiles)
    fill = fill.with_term(covariates)

    layouts = with_drift(problem, layouts, smoothness, locations, tiles)
    correction, change = learn_local_correction(problem, low_rank, fill, tiles, smoothness, layouts)
    errors = measure_errors(problem, low_rank, fill, tiles, change, smoothness)
    return solution_of(problem, low_rank, fill.with_term(correction), errors, smoothness, locations)


def solution_of(
    problem: FitProblem,
    low_rank: LowRankFit,
    fill: Fill,
    errors: HeldOutErrors | None,
    smoothness: Smoothness,
    locations: LocationSearch | None,
) -> Solution:
    """Return the fill as a solution, with a record of what was chosen."""
    monitor, options, transform = problem.monitor, problem.monitor.options, fill.transform
    if prepared := problem.data.preparation:
        transform = replace(transform, plausible=prepared.plausible, by_slice=prepared.by_slice)
    fields = fill.correction.fields if fill.correction else ()
    drifts = [field.layout.drift.shifts for field in fields if field.layout.drift]
    has_cycles = options.period or fill.uncorrected().terms or any(field.layout.fold for field in fields)
    choices = Choices(
        "random" if low_rank.sample.is_listed else options.validation,
        options.shrinkage or low_rank.shrinkage,
        low_rank.found.mean_along,
        smoothness.modes,
        bool(fields),
        transform.by_slice.mode if transform.by_slice else None,
        "sqrt" if any(field.target.floor is not None for field in fields) else "none",
        {locations.mode: locations.periods} if locations and locations.periods and has_cycles else None,
        {mode: shift for mode, shift in enumerate(drifts[0]) if shift} if drifts else None,
    )
    return Solution(
        fill.low_rank,
        low_rank.read.scan.observed,
        StopReason.EXACT if low_rank.is_exact else monitor.halted or StopReason.VALIDATION,
        low_rank.stage.error * transform.scale,
        scan=low_rank.read.scan,
        transform=transform,
        terms=fill.terms,
        errors=errors,
        choices=choices,
        bridged_modes=smoothness.bridged_modes,
    )
