"""The low-rank part of the default method: scan, search on a sample, polish on all the data."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker, balance
from dtucker.kernels.scan import ScanResult
from dtucker.methods.default.folds import Folds
from dtucker.methods.default.grids import Grids
from dtucker.methods.default.holdout import Sample, Split
from dtucker.methods.default.means import shrunk_means
from dtucker.methods.default.rank_growth import limited, prune
from dtucker.methods.default.rank_search import Found, search
from dtucker.methods.default.refit import polish, refit, rehearsed_step
from dtucker.methods.default.residual_tests import is_rough
from dtucker.methods.default.ridge import follow_ridge
from dtucker.methods.default.stage import COARSE, Setting, Stage, penalty_for
from dtucker.methods.default.subsamples import Level, Units, levels, scan
from dtucker.methods.default.task import Task
from dtucker.methods.default.training_data import Weights
from dtucker.methods.default.widen import widen
from dtucker.report import Phase
from dtucker.terms.means import FibreSums

# The most entries of a core whose rank was not given.
LARGEST_CORE = 2**19
# The shrinkage at which to start from a model that does not say its own.
GUESSED_SHRINKAGE = 1e-3
# A model of plain or rough data with less held-out error than this, in spreads, starts the next level.
WARM_ERROR = 0.5


@dataclass(frozen=True)
class LowRank:
    """A standardised model of the data less `means`, and the search that it came from.

    `correlated` says that neighbouring residuals are alike on data of which the search saw only a sample.
    """

    census: ScanResult
    units: Units
    setting: Setting
    folds: Folds
    found: Found
    stage: Stage
    means: Array | None
    correlated: bool

    @property
    def whole(self) -> bool:
        return self.folds.sample.values.shape == self.stage.model.shape

    @property
    def exact(self) -> bool:
        return self.stage.error <= self.setting.floor

    def in_units(self, model: Tucker) -> tuple[Tucker, Array | None]:
        """A standardised `model`, and the means, in the data's units."""
        return self.units.restore(model), None if self.means is None else self.means * self.units.scale


def first_read(task: Task) -> tuple[Grids, ScanResult, Level]:
    grids = Grids.draw(task.data.shape, task.monitor.rng("grids"))
    task.monitor.enter(Phase.SCAN)
    return grids, *task.monitor.recall("scan", lambda: scan(task.data, grids, task.geometry.land_along))


@dataclass(frozen=True)
class _Searched:
    level: Level
    weights: Weights | None
    folds: Folds
    found: Found

    @property
    def error(self) -> float:
        return self.found.fits.scored.error


def fit_low_rank(task: Task, grids: Grids, census: ScanResult, usual: Level) -> LowRank:
    """Search ever larger samples until one is enough, carry its model to every row, and polish that."""
    monitor, units = task.monitor, Units.of(usual.values, census)
    monitor.scale = units.scale
    floor = max(monitor.options.tolerance, units.precision)
    largest = LARGEST_CORE if task.limit == task.data.shape else np.inf
    setting = Setting(task.limit, -units.centre / units.scale, floor, monitor, largest_core=largest)

    best: _Searched | None = None
    start = _guessed(task, units)
    for level, kind in levels(task.data, grids, census, usual, monitor):
        if (searched := _search(task, level, kind, census, units, setting, start)) is None:
            continue
        best = best if monitor.halted and best and best.error < searched.error else searched
        found = best.found
        if kind == "glance" and not (found.enough or monitor.halted):
            continue
        fit = LowRank(census, units, setting, best.folds, found, found.fits.stages[0], None, False)
        fit = _with_every_row(task, best.level, fit)
        # What a larger sample would add to the rank, the local correction gets more cheaply.
        if found.enough or monitor.halted or fit.correlated:
            break
        telling = best.error < WARM_ERROR and fit.means is None
        if telling and (found.plain or is_rough(fit.stage.model, census.counts)):
            start = _Start(fit.stage.model, fit.stage.shrinkage_share(census.observed), fit.stage.error)
    assert best is not None
    monitor.enter(Phase.POLISH)
    return replace(
        fit, stage=monitor.recall("polished", partial(_polish, task, fit, best.level, best.weights))
    )


@dataclass(frozen=True)
class _Start:
    """A standardised model of every row, the shrinkage at which it was fitted, and its residual if known."""

    model: Tucker
    shrinkage: float
    error: float = 0.0

    def on(self, level: Level, sample: Sample, limit: tuple[int, ...]) -> Stage:
        model = balance(limited(prune(self.model.crop(level.grid), 0), limit))
        return Stage(model, penalty_for(self.shrinkage, model, sample.problem.observed), self.error)


def _guessed(task: Task, units: Units) -> _Start | None:
    if task.guess is None or not task.guess.surface.tucker.core.any():
        return None
    surface, choices = task.guess.surface, task.guess.choices
    # Means along a mode are found anew.
    offset = units.centre if surface.offset.size > 1 else surface.offset.item()
    model = units.express(replace(surface.tucker, offset=offset))
    return _Start(model, choices.shrinkage if choices else GUESSED_SHRINKAGE)


def _search(
    task: Task,
    level: Level,
    kind: str,
    census: ScanResult,
    units: Units,
    setting: Setting,
    start: _Start | None,
) -> _Searched | None:
    """None if the level has no entries."""
    monitor = task.monitor
    monitor.enter(Phase.SEARCH)
    weights = monitor.recall(f"{kind} weights", partial(task.data.weights, level.grid, census.observed))
    sample = Sample(units.standardise(level.values), task.hold, weights.sample if weights else None)
    if sample.problem.observed == 0:
        return None
    mean_modes = monitor.options.mean_modes(len(task.limit), task.geometry.dims)
    if mean_modes is None and task.guess and task.guess.choices:
        mean_modes = () if (along := task.guess.choices.mean_along) is None else (along,)
    folds = Folds(kind, sample, monitor, task.geometry.outside(sample.values, level.grid))
    setting = replace(setting, start=start.on(level, sample, task.limit) if start else None)
    found = monitor.recall(f"{kind} found", partial(search, folds, kind, setting, task.geometry, mean_modes))
    return _Searched(level, weights, folds, found)


def _with_every_row(task: Task, level: Level, fit: LowRank) -> LowRank:
    data, units, monitor, along = task.data, fit.units, task.monitor, fit.found.mean_along
    if along is not None:
        sums = FibreSums(along, units.centre, units.scale)
        fit = replace(fit, means=monitor.recall(f"means {along}", lambda: shrunk_means(data.reduce(sums))))
    if level.values.shape == data.shape:
        return fit
    close = fit.exact or fit.found.fits.scored.error < COARSE
    unwanted = close or monitor.options.local is False or data.weighted is not None
    stage, correlated = widen(fit.stage, level, data.shape, units, fit.means, unwanted)
    if correlated and (modest := fit.found.fits.modest):
        # The correction is learned from the residual, which a close fit leaves smaller than its errors.
        stage = widen(modest, level, data.shape, units, fit.means, True)[0]
    return replace(fit, stage=stage, correlated=correlated)


def _polish(task: Task, fit: LowRank, level: Level, weights: Weights | None) -> Stage:
    sample, shortcut = fit.folds.sample, None
    if fit.whole:
        sample = sample if fit.means is None else sample.less(fit.means)
        problem = sample.problem
        if fit.found.replay and not task.monitor.halted:
            # What a fold lacks can leave a small fit in a valley that a refit does not get out of.
            shrinkage = fit.stage.shrinkage_share(problem.observed)
            return follow_ridge("replay", [Split.keeping_all(sample)], fit.setting, shrinkage).stages[0]
    else:
        problem = task.data.problem(fit.census.counts, weights, fit.units, fit.means)
        shortcut = None if weights else rehearsed_step(problem, sample, level.grid, fit.stage.penalty)
    if fit.found.plain and not fit.correlated:
        return polish(problem, fit.stage, fit.setting, shortcut)
    return refit(problem, fit.stage, fit.setting, fit.correlated, shortcut)
