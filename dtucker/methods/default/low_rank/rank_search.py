"""Choosing the rank, the shrinkage and the means on one subsample, by the error on held-out entries."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker, absorb, add, balance, hosvd, truncate
from dtucker.kernels.scan import moments
from dtucker.methods.default.holdout import Folds, Holdout
from dtucker.methods.default.low_rank.means import fit_means, promising_means
from dtucker.methods.default.low_rank.penalty_path import DECAYING_SPECTRUM, EXACT_RANK, FoldFits, follow_path
from dtucker.methods.default.low_rank.residual_tests import (
    has_no_smooth_mode,
    is_correlated,
    is_model_plus_noise,
)
from dtucker.methods.default.low_rank.stage import SearchConfig, Stage, penalty_for, run_stage
from dtucker.methods.default.subsamples import FirstRead, Size, Subsample
from dtucker.methods.default.training_data import FitProblem, Sample
from dtucker.methods.pruning import limited, prune
from dtucker.report import Phase
from dtucker.terms.low_rank import LowRankTerm
from dtucker.terms.transform import Transform

# Unless a rank is given, data without an exact one gains little for much time past this rank and core.
USEFUL_RANK, LARGEST_CORE = 128, 2**19
# A subsample with this many entries for each unknown has shown all that a larger one would. The large one and
# a list are the last, so they always count as enough.
ENOUGH_PER_UNKNOWN = {Size.SMALL: 3, Size.MEDIUM: 25, Size.LARGE: 0, Size.LIST: 0}
# A held-out error above this share of the spread may be signal that the subsample is too thin to show.
UNEXPLAINED = 0.9
# A model with less held-out error than this share of the spread is a good start on the next subsample.
INFORMATIVE = 0.5
# Subsamples have held-out entries of their own, so an earlier one wins only with this share of the error.
CLEARLY_BETTER = 0.8
# A residual says little of the data if the held-out errors are this many times as large.
OVERFITTED = 1.5
# A model with as many unknowns as entries fits anything, so its held-out error must also be below this.
RECOVERED = 0.01
# Small data has several folds, of about this many cells in all, so that a few entries decide nothing.
FOLD_CELLS, MOST_FOLDS = 2**19, 4


@dataclass(frozen=True)
class SearchResult:
    """The best fits on one subsample. `leaves_noise` is true if their residual is zero or white noise.

    If they have means, each describes its fold less that fold's means: those of a grid along the mode
    `mean_along`, or the row effects of a list.
    """

    fits: FoldFits
    leaves_noise: bool = False
    has_means: bool = False
    mean_along: int | None = None


@dataclass(frozen=True)
class LowRankFit:
    """A model of the transformed data less its `means`, and the search that it came from.

    `is_correlated` says that neighbouring residuals are alike, in data that the search did not see as a grid.
    `missed` has, for each mode, the rows outside the subsample that the model plainly does not describe.
    `unrefitted` is the stage before the refit, which has not seen what the tiles of large data hold out.
    """

    read: FirstRead
    subsample: Subsample
    config: SearchConfig
    folds: Folds
    found: SearchResult
    stage: Stage
    means: LowRankTerm | None = None
    is_correlated: bool = False
    missed: tuple[Array, ...] = ()
    unrefitted: Stage | None = None

    @property
    def transform(self) -> Transform:
        return self.read.standardisation[0]

    @property
    def sample(self) -> Sample:
        return self.folds.sample

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.read.scan.counts))

    @property
    def is_whole(self) -> bool:
        return self.sample.block.shape == self.shape

    @property
    def is_exact(self) -> bool:
        is_determined = self.stage.model.unknowns < self.read.scan.observed
        return self.stage.error <= self.config.floor and (is_determined or self.found.fits.error < RECOVERED)

    @property
    def shrinkage(self) -> float:
        return self.stage.shrinkage_share(self.read.scan.observed)

    @property
    def explains_the_data(self) -> bool:
        return self.found.fits.error < UNEXPLAINED * moments(self.sample.single.values).spread

    @property
    def wants_more_terms(self) -> bool:
        """Whether the residual may hold more than noise, or the caller asks for what another term does."""
        monitor = self.config.monitor
        if monitor.options.local is False or monitor.is_interrupted or self.is_exact:
            return False
        return self.is_correlated or not self.found.leaves_noise or monitor.options.asks_for_terms

    @property
    def is_enough(self) -> bool:
        """Whether a larger subsample would add nothing, or only what a local correction gets more cheaply."""
        size, fits = self.subsample.size, self.found.fits
        if self.missed:
            return False
        if self.is_exact or size in (Size.SMALL, Size.LARGE):
            return self.is_exact or size is Size.LARGE
        if size is Size.LIST:
            return self.explains_the_data and not self.is_correlated
        return self.is_correlated or (self.explains_the_data and _has_enough_entries(fits, self.sample, size))

    def is_clearly_better(self, later: "LowRankFit") -> bool:
        # The small subsample is too thin to show wide gaps, so its error holds only for white noise.
        is_comparable = self.subsample.size is not Size.SMALL or self.found.leaves_noise
        margin = 1 if self.config.monitor.halted else CLEARLY_BETTER * is_comparable
        return not self.missed and self.found.fits.error < margin * later.found.fits.error

    def term(self, model: Tucker) -> LowRankTerm:
        """Return the sum of a model in HOSVD form and the means."""
        if self.means and self.means.tucker.core.any():
            model = limited(prune(add(self.means.tucker, model), 0), self.config.limit)
        return LowRankTerm.of(model, self.means.offset if self.means else None)


def search_subsample(
    problem: FitProblem, read: FirstRead, subsample: Subsample, earlier: LowRankFit | None
) -> LowRankFit | None:
    """Search one subsample, unless it has no entries. `earlier` is the best fit of the smaller ones."""
    monitor, (transform, precision) = problem.monitor, read.standardisation
    monitor.scale = transform.scale
    monitor.enter(Phase.SEARCH)
    sample = Sample(read.transformed(subsample.block), problem.backend)
    if sample.problem.observed == 0:
        return None
    largest = LARGEST_CORE if problem.limit == problem.data.shape else np.inf
    floor = max(monitor.options.tolerance, precision)
    config = SearchConfig(problem.limit, transform.zero, floor, monitor, largest_core=largest)
    folds = Folds.of(subsample.size, sample, subsample.grid, problem.geometry, monitor)
    start = _start(problem, transform, subsample, sample, earlier)
    search = partial(_search, problem, folds, subsample.size, replace(config, start=start))
    found = monitor.recall(f"{subsample.size} search", search)
    monitor.decide(
        f"The {subsample.size} subsample, of {sample.problem.observed} entries, gives the rank "
        f"{found.fits.stages[0].model.rank} and a held-out error of {found.fits.error * transform.scale:.4g}."
    )
    return LowRankFit(read, subsample, config, folds, found, found.fits.stages[0])


def _start(
    problem: FitProblem,
    transform: Transform,
    subsample: Subsample,
    sample: Sample,
    earlier: LowRankFit | None,
) -> Stage | None:
    """Return the stage to start from: a good model of a smaller subsample, or the model that was given."""
    if (
        earlier
        and earlier.subsample.size is Size.MEDIUM
        and earlier.found.fits.error < INFORMATIVE
        and earlier.means is None
        and (earlier.found.leaves_noise or has_no_smooth_mode(earlier.stage.model, earlier.read.scan.counts))
    ):
        model, shrinkage, error = earlier.stage.model, earlier.shrinkage, earlier.stage.error
    elif (given := problem.warm_start) and given.term.tucker.core.any():
        term, shrinkage, error = transform.forward_term(given.term), given.shrinkage, 0.0
        # A grid finds its means anew, and a list has no place for them but its factors.
        model = replace(term.tucker, offset=float(term.offset.item() if term.offset.size == 1 else 0))
        model = absorb(model, term.offset) if term.offset.size > 1 and sample.is_listed else model
    else:
        return None
    model = balance(limited(prune(model.crop(subsample.grid), 0), problem.limit))
    return Stage(model, penalty_for(shrinkage, model, sample.problem.observed), error)


def _search(problem: FitProblem, folds: Folds, size: Size, config: SearchConfig) -> SearchResult:
    """Look for an exact rank. If the data has none, follow the path for a decaying spectrum as well."""
    monitor, sample, options = problem.monitor, folds.sample, problem.monitor.options
    config = replace(config, limit=tuple(map(min, problem.limit, sample.block.shape)))
    means = options.mean_modes(len(problem.limit), problem.geometry.dims)
    if means is None and problem.warm_start and not sample.is_listed:
        means = problem.warm_start.mean_modes
    exact = None
    if problem.shrinkage is None and not means:
        exact = _seek_rank(problem, folds, 1, size, config)
        if _leaves_noise(problem, exact, folds.first(1)[0], config):
            monitor.decide("The data has an exact rank, since the model leaves nothing or white noise.")
            return SearchResult(exact, leaves_noise=True)
        if size is Size.SMALL or monitor.halted or len(exact.errors) == 0:
            return SearchResult(exact)

    holdouts = folds.first(int(np.clip(FOLD_CELLS // sample.block.size, 1, MOST_FOLDS)))
    decaying = partial(_follow_spectrum, folds.name, holdouts, config, problem.shrinkage)
    best = decaying(True, means[0]) if means else decaying(False, None)
    if means is None and not monitor.halted and len(best.fits.errors):
        for along in promising_means(holdouts[0], best.fits.error, problem.geometry):
            if (other := decaying(True, along)).fits.beats(best.fits):
                monitor.decide("The model gets means, since they lower the held-out error.")
                best = other
    if exact and exact.beats(best.fits, significantly=not monitor.halted):
        if len(holdouts) > 1 and not monitor.halted:
            exact = _seek_rank(problem, folds, len(holdouts), size, config)
        if exact.beats(best.fits, significantly=not monitor.halted):
            monitor.decide("The model has few directions, since keeping weak ones raises the held-out error.")
            return SearchResult(
                replace(exact, not_overfitted=None if best.has_means else best.fits.not_overfitted)
            )
    return best


def _seek_rank(problem: FitProblem, folds: Folds, count: int, size: Size, config: SearchConfig) -> FoldFits:
    """Follow the path for an exact rank on `count` folds, with a free offset and perhaps with none."""
    holdouts, sample = folds.first(count), folds.sample

    def is_worth_going_on(best: FoldFits, stale: int) -> bool:
        model = best.stages[0].model
        endless = max(model.rank) > USEFUL_RANK and not _has_enough_entries(best, sample, Size.SMALL)
        if (size is Size.SMALL and stale) or (endless and config.largest_core < np.inf):
            return False
        # Stop early on smooth data, where the local correction gains more. Otherwise go on, since the next
        # subsample starts from this model.
        return _has_enough_entries(best, sample, size) or (
            _has_enough_entries(best, sample, Size.SMALL) and has_no_smooth_mode(model, sample.problem.counts)
        )

    if size is Size.LARGE:
        # This path grows only while the data asks for it, so the core may be as large as the entries support.
        supported = sample.problem.observed / ENOUGH_PER_UNKNOWN[Size.SMALL]
        config = replace(config, largest_core=max(config.largest_core, supported))
    name = f"{folds.name} rank on {count}"
    best = follow_path(name, holdouts, EXACT_RANK, config, None, is_worth_going_on)
    if config.wants_no_offset(best.stages[0], problem.limit):
        about_zero = replace(config, free_offset=False)
        other = follow_path(f"{name} about zero", holdouts, EXACT_RANK, about_zero, None, is_worth_going_on)
        best = other if other.beats(best) else best
    stages = (replace(stage, model=config.lowest_rank(stage, sample.problem)) for stage in best.stages)
    return replace(best, stages=tuple(stages))


def _follow_spectrum(
    name: str,
    holdouts: Sequence[Holdout],
    config: SearchConfig,
    shrinkage: float | None,
    has_means: bool,
    along: int | None,
) -> SearchResult:
    """Follow the path for a decaying spectrum, around means if the model `has_means`."""
    shape = holdouts[0].training.block.shape
    limit = [min(most, USEFUL_RANK) if config.largest_core < np.inf else most for most in config.limit]
    if has_means:
        holdouts = [holdout.less(fit_means(holdout.training, along)) for holdout in holdouts]
    if has_means and along is None:
        # Row effects take two directions in each mode.
        limit = [most if most == n else max(most - 2, 1) for most, n in zip(limit, shape, strict=True)]
        config = replace(config, start=None)
    config = replace(config, limit=tuple(limit))
    fits = follow_path(f"{name} spectrum {has_means}", holdouts, DECAYING_SPECTRUM, config, shrinkage)
    flat = replace(fits, errors=np.concatenate([-each.values * each.sqrt_weights for each in holdouts]))
    if shrinkage is None and not config.monitor.halted and flat.beats(fits):
        config.monitor.decide(
            "The Tucker term is shrunk away, since it does worse on held-out entries than none."
        )
        stages = tuple(
            _shrunk_away(stage, each, config) for stage, each in zip(fits.stages, holdouts, strict=True)
        )
        return SearchResult(replace(flat, stages=stages, not_overfitted=None), False, has_means, along)
    return SearchResult(fits, False, has_means, along)


def _shrunk_away(stage: Stage, holdout: Holdout, config: SearchConfig) -> Stage:
    """Return a stage of rank one under a penalty that leaves little more than its offset."""
    problem, model = holdout.training.problem, truncate(hosvd(stage.model)[0], [1] * len(stage.model.rank))
    model = balance(replace(model, core=np.ones_like(model.core), offset=0.0))
    return run_stage(problem, Stage(model, problem.observed, 1.0), config, 1.0)


def _has_enough_entries(fits: FoldFits, sample: Sample, size: Size) -> bool:
    return ENOUGH_PER_UNKNOWN[size] * fits.stages[0].model.unknowns < sample.problem.observed


def _leaves_noise(problem: FitProblem, fits: FoldFits, holdout: Holdout, config: SearchConfig) -> bool:
    """Return whether the residual is zero, or white and Gaussian, so that no other term could gain."""
    stage, training = fits.stages[0], holdout.training
    if stage.error <= config.floor and fits.error < RECOVERED:
        return True
    if fits.error > OVERFITTED * stage.error:
        return False
    block = training.residual(training.predict(stage.model))
    residual = block.values if block.weights is None else block.values * np.sqrt(block.weights)
    # Only the modes that a grid has in full have the data's own neighbours.
    whole = [m for m, n in enumerate(problem.data.shape) if block.shape[m] == n and not training.is_listed]
    return is_model_plus_noise(stage.model, residual, training.problem.share) and not any(
        is_correlated(residual, mode) for mode in whole
    )
