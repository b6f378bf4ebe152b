"""The low-rank part of the default method: scan, search on a sample, polish on all the data."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker, balance
from dtucker.kernels.means import FibreSums
from dtucker.kernels.survey import Census
from dtucker.report import Phase
from dtucker.solvers.grids import Grids
from dtucker.solvers.means import shrunk_means
from dtucker.solvers.monitor import Monitor
from dtucker.solvers.observed import Observed, Weights
from dtucker.solvers.polish import polish, refit, rehearsed_step
from dtucker.solvers.rank import limited, prune
from dtucker.solvers.ridge import follow_ridge
from dtucker.solvers.sample import Hold, Sample, Split
from dtucker.solvers.scan import Level, Units, levels, scan
from dtucker.solvers.search import Folds, Found, search
from dtucker.solvers.solution import Geometry, Guess
from dtucker.solvers.stage import COARSE, Setting, Stage, penalty_for
from dtucker.solvers.widen import widen

# The most entries of a core whose rank was not given.
LARGEST_CORE = 2**19
# The shrinkage at which to start from a model that does not say its own.
GUESSED_SHRINKAGE = 1e-3


@dataclass(frozen=True)
class Task:
    """What is asked of one fit."""

    data: Observed
    limit: tuple[int, ...]
    geometry: Geometry
    guess: Guess | None
    monitor: Monitor
    hold: Hold


@dataclass(frozen=True)
class LowRank:
    """A standardised model of the data less `means`, and the search that it came from.

    `correlated` says that neighbouring residuals are alike on data of which the search saw only a sample.
    """

    census: Census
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
        centre, scale = self.units.centre, self.units.scale
        model = replace(model, core=model.core * scale, offset=centre + model.offset * scale)
        return model, None if self.means is None else self.means * scale


def first_read(task: Task) -> tuple[Grids, Census, Level]:
    grids = Grids.draw(task.data.shape, task.monitor.rng("grids"))
    task.monitor.enter(Phase.SCAN)
    return grids, *task.monitor.recall("scan", lambda: scan(task.data, grids, task.geometry.land_along))


def fit_low_rank(task: Task, grids: Grids, census: Census, usual: Level) -> LowRank:
    data, monitor, options, units = (
        task.data,
        task.monitor,
        task.monitor.options,
        Units.of(usual.values, census),
    )
    monitor.scale = units.scale
    floor, largest = (
        max(options.tolerance, units.precision),
        LARGEST_CORE if task.limit == data.shape else np.inf,
    )
    setting = Setting(task.limit, -units.centre / units.scale, floor, monitor, largest_core=largest)
    mean_modes = options.mean_modes(len(data.shape), task.geometry.dims)
    if mean_modes is None and task.guess and task.guess.choices:
        mean_modes = () if (along := task.guess.choices.mean_along) is None else (along,)

    earlier: tuple[Level, Weights | None, Folds, Found] | None = None
    for level, kind in levels(data, grids, census, usual, monitor):
        monitor.enter(Phase.SEARCH)
        weights = monitor.recall(f"{kind} weights", partial(data.weights, level.grid, census.observed))
        sample = Sample(units.standardise(level.values), task.hold, weights.sample if weights else None)
        if sample.problem.observed == 0:
            continue
        folds, start = (
            Folds(kind, sample, monitor, task.geometry.outside(sample.values, level.grid)),
            _start(task, level, units, sample),
        )
        searching = partial(search, folds, kind, replace(setting, start=start), task.geometry, mean_modes)
        found = monitor.recall(f"{kind} found", searching)
        if monitor.halted and earlier and earlier[-1].fits.scored.error < found.fits.scored.error:
            level, weights, folds, found = earlier
        earlier = level, weights, folds, found
        if kind == "glance" and not (found.enough or monitor.halted):
            continue
        fit = _with_every_row(
            task, level, LowRank(census, units, setting, folds, found, found.fits.stages[0], None, False)
        )
        # What a larger sample would add to the rank, the local correction gets more cheaply.
        if found.enough or monitor.halted or fit.correlated:
            break
    monitor.enter(Phase.POLISH)
    return replace(fit, stage=monitor.recall("polished", lambda: _polish(task, fit, level, weights)))


def _start(task: Task, level: Level, units: Units, sample: Sample) -> Stage | None:
    if task.guess is None or not task.guess.surface.tucker.core.any():
        return None
    surface, choices = task.guess.surface, task.guess.choices
    # Means along a mode are found anew.
    offset = 0.0 if surface.offset.size > 1 else (surface.offset.item() - units.centre) / units.scale
    model = prune(
        replace(surface.tucker.crop(level.grid), core=surface.tucker.core / units.scale, offset=offset), 0
    )
    model = balance(limited(model, task.limit))
    penalty = penalty_for(choices.shrinkage if choices else GUESSED_SHRINKAGE, model, sample.problem.observed)
    return Stage(model, penalty, 0.0)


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
