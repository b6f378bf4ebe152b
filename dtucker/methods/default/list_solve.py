"""Choose between a Tucker model alone and one on top of row effects, and refit it on all the entries."""

from dataclasses import dataclass, replace
from functools import cache
from math import sqrt

import numpy as np

from dtucker.algebra.tucker import Tucker, absorb, add, balance, constant, hosvd
from dtucker.errors import InputError, check_finite
from dtucker.kernels.block import Entries
from dtucker.methods.default.list_data import MOST_HELD, Listing, Pool, Split, hold_out, typical_size
from dtucker.methods.default.list_effects import fit_effects
from dtucker.methods.default.list_search import Search, Start, Trial
from dtucker.methods.default.rank_growth import limited, prune
from dtucker.methods.default.rank_growth_on_lists import Pairs
from dtucker.methods.default.refit import FINAL_GAIN, polish
from dtucker.methods.default.stage import Setting, Stage, penalty_for, run_stage
from dtucker.methods.default.subsamples import Units
from dtucker.methods.monitor import Monitor
from dtucker.methods.solution import Solution, WarmStart
from dtucker.report import Choices, Phase, StopReason
from dtucker.terms.listed import census_of
from dtucker.terms.standard_error import ErrorModel

# A model with row effects is tried if they lower the held-out error by this share.
WORTHWHILE = 0.002
REWEIGHINGS = 3
# A robust fit reports an entry as an outlier at this many standard deviations from it.
OUTLYING = 5


@dataclass(frozen=True)
class Choice:
    """The best trial, whether it goes on top of row effects, and its held-out RMSE and that of the mean."""

    trial: Trial
    effects: bool
    free_offset: bool
    errors: tuple[float, float] | None


def solve(
    entries: Entries, limit: tuple[int, ...], monitor: Monitor, pool: Pool, guess: WarmStart | None = None
) -> Solution:
    """Fit a model of rank at most `limit` to a thin list of entries."""
    options, entries = monitor.options, entries.counted()
    census = census_of(entries)
    if not census.observed:
        raise InputError("The data has no observed entries, or none with any weight. Check the value column.")
    check_finite(census.lowest, census.highest)
    if census.lowest == census.highest:
        return Solution.of_constant(census)
    units = Units.of(entries.values[:: len(entries.values) // MOST_HELD + 1], census)
    monitor.scale = units.scale
    floor = max(options.tolerance, units.precision)
    setting = Setting(limit, -units.centre / units.scale, floor, monitor)
    robust = options.robust

    monitor.enter(Phase.SEARCH)
    start = _start(guess, units, limit) if guess else None
    choice = monitor.recall("choice", lambda: _choose(_listing(entries, units, pool), setting, robust, start))
    monitor.enter(Phase.POLISH)
    whole = _listing(entries, units, pool)
    model, stage = _refit(whole, choice, replace(setting, free_offset=choice.free_offset), robust)
    error, outliers = _training_error(whole, model, floor, robust)
    exact = (error if stage is None else stage.error) <= floor
    model = limited(hosvd(model)[0], limit)
    held, trivial = (units.scale * e for e in choice.errors) if choice.errors else (None, None)
    return Solution(
        units.restore(model),
        census.observed,
        StopReason.EXACT if exact else monitor.halted or StopReason.VALIDATION,
        error * units.scale,
        held,
        census=census,
        spread=None if held is None else ErrorModel(held),
        choices=Choices("random", stage.shrinkage_share(census.observed), None, (), False) if stage else None,
        trivial_rmse=trivial,
        outliers=outliers,
    )


def _start(guess: WarmStart, units: Units, limit: tuple[int, ...]) -> Start | None:
    """An earlier model in standardised units, unless it is a constant."""
    model, offset = guess.surface.tucker, guess.surface.offset
    if offset.size > 1:
        model = absorb(model, offset - offset.mean())
    model = limited(prune(units.express(Tucker(model.core, model.factors, offset.mean())), 0), limit)
    shrinkage = guess.choices.shrinkage if guess.choices else None
    return Start(balance(model), shrinkage) if model.core.any() else None


def _training_error(listing: Listing, model: Tucker, floor: float, robust: bool) -> tuple[float, int]:
    """The RMS residual, and the number of outliers that a `robust` fit leaves out of it."""
    residual = listing.residual(model, np.float64)
    far = np.abs(residual) > OUTLYING * max(typical_size(residual), floor) if robust else np.False_
    residual[far] = np.nan
    return sqrt(np.nanmean(np.square(residual, out=residual))), int(np.count_nonzero(far))


def _listing(entries: Entries, units: Units, pool: Pool) -> Listing:
    values, weights = units.standardise(entries.values), entries.weights
    if weights is not None:
        weights = weights / weights.max()
        weights /= weights[weights > 0].mean()
    return Listing(replace(entries, values=values, weights=weights), pool)


def _choose(listing: Listing, setting: Setting, robust: bool, start: Start | None) -> Choice:
    """Search with a free offset, perhaps without one, and perhaps on top of row effects; keep the best."""
    split, shape = hold_out(listing, setting.monitor.options.random_state), listing.entries.shape
    # The split has its own copy of the values.
    del listing
    pairs = cache(lambda: [Pairs.of(split.training.entries, mode) for mode in range(len(shape))])
    search = Search(split, setting, pairs, robust)
    best, effects, free_offset = search.run("plain", start), None, True

    def open_ended() -> bool:
        return not (setting.monitor.halted or (best.stage and best.stage.error <= setting.floor))

    if best.stage and setting.wants_no_offset(best.stage, setting.limit):
        other = replace(search, setting=replace(setting, free_offset=False)).run("no offset")
        best, free_offset = (other, False) if other.loss < best.loss else (best, True)

    # The effects take two directions in each mode.
    left = tuple(most if most == n else most - 2 for most, n in zip(setting.limit, shape, strict=True))
    if open_ended() and min(left) >= 0 and len(split.positions):
        found = _effects(split.training, setting, robust)
        other = Trial(None, search.loss(found))
        if other.loss < (1 - WORTHWHILE) * search.loss(None) and min(left) > 0:
            rest = Split(_less(split.training, found), _less(split.held, found), split.positions)
            other = Search(rest, replace(setting, limit=left), pairs, robust).run("effects")
        if other.loss < best.loss:
            best, effects, free_offset = other, found, True
    if not len(split.positions):
        return Choice(best, False, free_offset, None)
    misses = _less(split.held, effects).residual(best.stage.model if best.stage else None, np.float64)
    error, trivial = (sqrt(np.mean(np.square(e, dtype=float))) for e in (misses, split.held.entries.values))
    return Choice(best, effects is not None, free_offset, (error, trivial))


def _less(listing: Listing, model: Tucker | None) -> Listing:
    return listing if model is None else listing.holding(listing.residual(model, listing.entries.dtype.type))


def _effects(listing: Listing, setting: Setting, robust: bool) -> Tucker:
    effects = fit_effects(listing)
    for _ in range(REWEIGHINGS * robust):
        effects = fit_effects(listing.reweighted(effects, setting.floor))
    return effects


def _refit(whole: Listing, choice: Choice, setting: Setting, robust: bool) -> tuple[Tucker, Stage | None]:
    """The chosen model on all the entries, and the stage of its Tucker part if it has one."""
    effects = _effects(whole, setting, robust) if choice.effects else None
    if (stage := choice.trial.stage) is None:
        flat = constant(whole.entries.shape, float(np.nanmean(whole.entries.values)))
        return prune(effects or flat, 0), None
    listing = rest = _less(whole, effects)
    if shrinkage := setting.monitor.options.shrinkage:
        stage = replace(stage, penalty=penalty_for(shrinkage, stage.model, rest.problem.observed))
    for turn in range(REWEIGHINGS if robust else bool(shrinkage)):
        listing = rest.reweighted(stage.model, setting.floor) if robust else rest
        if not setting.monitor.halted:
            stage = run_stage(listing.problem, stage, setting, 0.0, FINAL_GAIN, name=f"refit {turn}")
    stage = stage if shrinkage else polish(listing.problem, stage, setting)
    if effects:
        return prune(add(effects, stage.model), 0), stage
    return setting.recentred(replace(stage, model=balance(hosvd(stage.model)[0])), listing.problem), stage
