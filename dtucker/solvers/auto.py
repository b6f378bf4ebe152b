"""The default method: scan, search on a sample, polish on all the data, and learn what low rank leaves."""

from dataclasses import dataclass, replace
from functools import partial
from math import prod

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker, balance, hosvd
from dtucker.kernels.gradient import Gradient, Slope
from dtucker.kernels.means import CentredGradient, FibreSums
from dtucker.kernels.seam import Tensor
from dtucker.kernels.spread import Spread
from dtucker.kernels.surface import Surface
from dtucker.kernels.survey import Census, Survey, take
from dtucker.kernels.tiling import Tiling, plan_tiles
from dtucker.report import Choices, Phase, StopReason
from dtucker.solvers.detail import Detail, Site, learn_detail
from dtucker.solvers.fold_in import fold_in
from dtucker.solvers.grids import Grids, size, within
from dtucker.solvers.means import shrunk_means
from dtucker.solvers.monitor import Monitor
from dtucker.solvers.objective import Problem
from dtucker.solvers.polish import polish, refit, rehearsed_step
from dtucker.solvers.probes import draw_tiles, probe_of, probe_within, well_observed
from dtucker.solvers.ridge import follow_ridge
from dtucker.solvers.sample import Hold, Sample, Split
from dtucker.solvers.scan import Level, Units, levels, scan
from dtucker.solvers.search import Folds, Found, fibre_means, search
from dtucker.solvers.solution import Geometry, Solution
from dtucker.solvers.stage import Setting, Stage
from dtucker.solvers.texture import FAINTLY_SMOOTH, SMOOTH, bridge, is_correlated, neighbour_likeness

# The most entries of a core whose rank was not given.
LARGEST_CORE = 2**19


@dataclass(frozen=True)
class _Fit:
    """What holds from the scan on."""

    tensor: Tensor
    census: Census
    units: Units
    setting: Setting
    geometry: Geometry
    hold: Hold


@dataclass(frozen=True)
class _Start:
    """The search on the last level that it needed, and its model with every row.

    `correlated` says that neighbouring residuals are alike, so that a local correction is likely to pay.
    """

    level: Level
    folds: Folds
    found: Found
    stage: Stage
    means: Array | None
    correlated: bool


def solve(
    tensor: Tensor, limit: tuple[int, ...], monitor: Monitor, hold: Hold, geometry: Geometry
) -> Solution:
    """Fit a Tucker model of rank at most `limit`."""
    grids, options = Grids.draw(tensor.shape, monitor.rng("grids")), monitor.options
    monitor.enter(Phase.SCAN)
    census, usual = monitor.recall("scan", lambda: scan(tensor, grids, geometry.land_along))
    if census.lowest == census.highest:
        return _constant(census)
    units = Units.of(usual.values, census)
    monitor.scale = units.scale
    floor, largest = (
        max(options.tolerance, units.precision),
        LARGEST_CORE if limit == tensor.shape else np.inf,
    )
    fit = _Fit(
        tensor,
        census,
        units,
        Setting(limit, -units.centre / units.scale, floor, monitor, True, largest),
        geometry,
        hold,
    )

    start = _search(fit, grids, usual)
    monitor.enter(Phase.POLISH)
    stage = monitor.recall("polished", lambda: _polish(fit, start))
    exact = stage.error <= floor

    likeness = neighbour_likeness(stage.model, census.counts)
    given = options.smooth_modes(len(limit), geometry.dims)
    orders = [given] if given is not None else [_above(likeness, least) for least in (SMOOTH, FAINTLY_SMOOTH)]
    smooth = orders[0]
    model = hosvd(bridge(stage.model, census.counts, smooth, geometry.positions))[0]
    rich = start.correlated or not start.found.plain
    if exact or monitor.halted or not (rich or options.local):
        detail = _plain_detail(start, units)
    else:
        whole = start.level.values.shape == tensor.shape
        local = (whole or start.correlated) if options.local is None else options.local
        tiling = plan_tiles(tensor.shape, likeness)
        monitor.enter(Phase.DETAIL)
        detail = monitor.recall("detail", lambda: _detail(fit, start, model, tiling, orders, local))

    shrinkage = options.shrinkage or stage.shrinkage_share(census.observed)
    return Solution(
        replace(model, core=model.core * units.scale, offset=units.centre + model.offset * units.scale),
        census.observed,
        StopReason.EXACT if exact else monitor.halted or StopReason.VALIDATION,
        stage.error * units.scale,
        detail.error,
        census=census,
        means=None if start.means is None else start.means * units.scale,
        local=detail.local,
        spread=detail.spread,
        choices=Choices(
            options.validation, shrinkage, start.found.mean_along, smooth, detail.local is not None
        ),
        trivial_rmse=detail.trivial,
    )


def _above(values: list[float], least: float) -> tuple[int, ...]:
    return tuple(mode for mode, value in enumerate(values) if value > least)


def _search(fit: _Fit, grids: Grids, usual: Level) -> _Start:
    tensor, units, monitor = fit.tensor, fit.units, fit.setting.monitor
    for level, kind in levels(tensor, grids, fit.census, usual, monitor):
        monitor.enter(Phase.SEARCH)
        sample = Sample(units.standardise(level.values), fit.hold)
        if sample.problem.observed == 0:
            continue
        folds = Folds(kind, sample, monitor)
        found = monitor.recall(f"{kind} found", partial(search, folds, kind, fit.setting, fit.geometry))
        if kind == "glance" and not (found.enough or monitor.halted):
            continue
        stage, along, means, correlated = found.fits.stages[0], found.mean_along, None, False
        if along is not None:
            sums = FibreSums(along, units.centre, units.scale)
            means = monitor.recall(f"means {along}", lambda: shrunk_means(tensor.reduce(sums)))  # noqa: B023
        if level.values.shape != tensor.shape:
            stage, correlated = _widen(fit, stage, level, means)
        # What a larger sample would add to the rank, the local correction gets more cheaply.
        if found.enough or monitor.halted or (correlated and monitor.options.local is not False):
            break
    return _Start(level, folds, found, stage, means, correlated)


def _polish(fit: _Fit, start: _Start) -> Stage:
    units, sample, shortcut = fit.units, start.folds.sample, None
    if start.level.values.shape == fit.tensor.shape:
        sample = sample if start.means is None else sample.less(start.means)
        problem = sample.problem
        if start.found.replay and not fit.setting.monitor.halted:
            # What a fold lacks can leave a small fit in a valley that a refit does not get out of.
            shrinkage = start.stage.shrinkage_share(problem.observed)
            return follow_ridge("replay", [Split.keeping_all(sample)], fit.setting, shrinkage).stages[0]
    else:

        def slope(model: Tucker) -> Slope:
            gradient = Gradient(model, units.centre, units.scale)
            return fit.tensor.reduce(
                gradient if start.means is None else CentredGradient(gradient, start.means * units.scale)
            )

        problem = Problem(fit.census.counts, slope)
        shortcut = rehearsed_step(problem, sample, start.level.grid, start.stage.penalty)
    if start.found.plain and not start.correlated:
        return polish(problem, start.stage, fit.setting, shortcut)
    return refit(problem, start.stage, fit.setting, start.correlated, shortcut)


def _plain_detail(start: _Start, units: Units) -> Detail:
    fits = start.found.fits
    if len(fits.misses) == 0:
        return Detail(None, None, None, None)
    error, (split,) = fits.scored.error * units.scale, start.folds.first(1)
    trivial = float(np.sqrt(np.mean((split.values * split.emphasis) ** 2))) * units.scale
    return Detail(None, Spread(error), error, trivial)


def _detail(
    fit: _Fit, start: _Start, model: Tucker, tiling: Tiling, orders: list[tuple[int, ...]], local: bool
) -> Detail:
    monitor, positions, sample = fit.setting.monitor, fit.geometry.positions, start.folds.sample
    stages, along = start.found.fits.stages, start.found.mean_along
    splits, surface = start.folds.first(len(stages)), Surface.of(model, start.means)
    means = [None if along is None else fibre_means(split.training, along) for split in splits]
    tiles = draw_tiles(tiling, monitor.rng("tiles"))
    if sample.values.shape == fit.tensor.shape:
        tiles = [tiles[k] for k in well_observed([sample.values[tile.box] for tile in tiles])]
        models = (bridge(stage.model, fit.census.counts, orders[0], positions) for stage in stages)
        surfaces = map(Surface.of, models, means)
        folds = [
            [probe_within(split, t, s, positions) for t in tiles]
            for split, s in zip(splits, surfaces, strict=True)
        ]
        site = Site(folds, [(tile, sample.values[tile.box]) for tile in tiles], seen=False)
    elif local:
        grids = tuple(tuple(np.arange(side.start, side.stop) for side in tile.box) for tile in tiles)
        values = monitor.recall("tiles", lambda: fit.tensor.reduce(Survey(grids)).samples)
        probes = []
        for k in well_observed(values):
            (split,) = Folds(f"tile {k}", Sample(fit.units.standardise(values[k]), fit.hold), monitor).first(
                1
            )
            probes.append(probe_of(split, tiles[k].box, surface, positions))
        site = Site([probes], [], seen=True)
    else:
        # The sample's neighbours are not the data's.
        site, orders = (
            Site([[probe_of(splits[0], None, Surface.of(stages[0].model, means[0]), positions)]], [], False),
            [()],
        )
    signed, each = fit.census.lowest < 0, fit.hold.each
    return learn_detail(
        site, tiling if local else None, surface, orders, positions, fit.units, signed, monitor, each
    )


def _widen(fit: _Fit, stage: Stage, level: Level, means: Array | None) -> tuple[Stage, bool]:
    """A model of the central sub-grid with every row, from the arms; and whether they are `correlated`."""
    shape, factors, correlated = fit.tensor.shape, [], False
    for mode, length in enumerate(shape):
        grid, values = level.arms.get(mode, (level.grid, level.values))
        values, model = fit.units.standardise(values), stage.model.crop(within(grid, level.grid))
        if means is not None:
            values -= take(
                means,
                tuple(rows if n > 1 else rows[:1] * 0 for rows, n in zip(grid, means.shape, strict=True)),
            )
        factors.append(np.zeros((length, stage.model.rank[mode])))
        if mode in level.arms:
            factors[mode][grid[mode]] = fold_in(model, values, mode, stage.penalty)
        factors[mode][level.grid[mode]] = stage.model.factors[mode]
        if stage.error > fit.setting.floor and not correlated:
            arm = replace(
                model, factors=(*model.factors[:mode], factors[mode][grid[mode]], *model.factors[mode + 1 :])
            )
            correlated = is_correlated(values - arm.astype(values.dtype).dense(), mode)
    # Balancing the longer factors rescales the penalty that stands for the same prior.
    penalty = stage.penalty * (size(level.grid) / prod(shape)) ** (1 / (len(shape) + 1))
    return Stage(
        balance(hosvd(replace(stage.model, factors=tuple(factors)))[0]), penalty, stage.error
    ), correlated


def _constant(census: Census) -> Solution:
    factors = tuple(np.full((len(count), 1), len(count) ** -0.5) for count in census.counts)
    model = Tucker(np.zeros((1,) * len(factors)), factors, census.lowest)
    return Solution(model, census.observed, StopReason.EXACT, 0.0, 0.0, census=census, spread=Spread(0.0))
