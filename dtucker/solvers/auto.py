"""The default method: scan, search on a sample, carry the model to all rows, polish on all the data."""

from dataclasses import replace
from math import prod

import numpy as np

from dtucker.algebra.tucker import Tucker, balance, hosvd
from dtucker.kernels.gradient import Gradient
from dtucker.kernels.seam import Tensor
from dtucker.kernels.survey import Census
from dtucker.report import Phase, StopReason
from dtucker.solvers import path
from dtucker.solvers.fold_in import fold_in
from dtucker.solvers.grids import Grids, size, within
from dtucker.solvers.monitor import Monitor
from dtucker.solvers.objective import Problem
from dtucker.solvers.polish import polish, rehearsed_step
from dtucker.solvers.rank import recentre
from dtucker.solvers.sample import Hold, Sample, hold_out
from dtucker.solvers.scan import Level, Units, levels, scan
from dtucker.solvers.solution import Geometry, Solution
from dtucker.solvers.stage import Setting, Stage

# A sample with this many entries for each unknown has seen all that more data would show.
AMPLE = {"glance": 3, "usual": 25, "last": 0}
# Held-out error above this share of the spread may be signal that the sample is too thin to show.
UNEXPLAINED = 0.9
# The range, in spreads from the mean, in which the data's zero is worth trying as the offset.
NEAR_ORIGIN, FAR_ORIGIN = 0.1, 100


def solve(
    tensor: Tensor, limit: tuple[int, ...], monitor: Monitor, hold: Hold, geometry: Geometry
) -> Solution:
    """Fit a Tucker model of rank at most `limit`."""
    rng = np.random.default_rng(monitor.options.random_state)
    grids = Grids.draw(tensor.shape, rng)
    monitor.enter(Phase.SCAN)
    census, usual = scan(tensor, grids)
    if census.lowest == census.highest:
        return _constant(census)
    units = Units.of(usual.values, census)
    monitor.scale = units.scale
    setting = Setting(
        limit, -units.centre / units.scale, max(monitor.options.tolerance, units.precision), monitor
    )

    for level, kind in levels(tensor, grids, census, usual):
        monitor.enter(Phase.SEARCH)
        sample = Sample(units.standardise(level.values), hold)
        if sample.problem.observed == 0:
            continue
        best, enough = _search(sample, kind, setting, rng)
        if enough or monitor.halted:
            break

    monitor.enter(Phase.POLISH)
    if level.values.shape == tensor.shape:
        stage = polish(sample.problem, best.stage, setting)
    else:
        problem = Problem(census.counts, lambda m: tensor.reduce(Gradient(m, units.centre, units.scale)))
        start = _widen(best.stage, level, units, tensor.shape)
        stage = polish(problem, start, setting, rehearsed_step(problem, sample, level.grid, start.penalty))

    model = hosvd(stage.model)[0]
    model = replace(model, core=model.core * units.scale, offset=units.centre + model.offset * units.scale)
    exact = stage.error <= setting.floor
    reason = StopReason.EXACT if exact else monitor.halted or StopReason.VALIDATION
    validation = best.error * units.scale if len(best.misses) else None
    return Solution(model, census.observed, reason, stage.error * units.scale, validation)


def _search(
    sample: Sample, kind: str, setting: Setting, rng: np.random.Generator
) -> tuple[path.Scored, bool]:
    """The best stage on one sample, and whether a larger sample is not worth its cost."""
    split, shape = hold_out(sample, rng), sample.values.shape
    limit, setting = setting.limit, replace(setting, limit=tuple(map(min, setting.limit, shape)))

    def ample(scored: path.Scored) -> bool:
        return AMPLE[kind] * scored.stage.model.unknowns < sample.problem.observed

    def follow(setting: Setting) -> path.Scored:
        state = path.advance(path.begin(split, setting, rng), split, setting, rng)
        while state.best is None or (
            ample(state.best) and not state.finished and not (kind == "glance" and state.stale)
        ):
            state = path.advance(state, split, setting, rng)
        return state.best

    best = follow(setting)
    # Taking out the mean can cost a direction in each mode. Where the limit has none to spare, a model
    # with no offset may do better.
    cramped = any(r == most < n for r, most, n in zip(best.stage.model.rank, limit, shape, strict=True))
    open_ended = best.stage.error > setting.floor and not setting.monitor.halted
    if cramped and open_ended and NEAR_ORIGIN < abs(setting.origin) < FAR_ORIGIN:
        other = follow(replace(setting, free_offset=False))
        best = other if other.beats(best) else best

    exact = best.stage.error <= setting.floor
    noise = (1e4 * setting.floor**2 if exact else 10 * best.stage.error**2) / sample.problem.share
    best = replace(best, stage=replace(best.stage, model=recentre(best.stage.model, setting.origin, noise)))
    explained = kind == "usual" and ample(best) and best.error < UNEXPLAINED * np.nanstd(sample.coarse)
    return best, kind == "last" or exact or explained


def _widen(stage: Stage, level: Level, units: Units, shape: tuple[int, ...]) -> Stage:
    """Give a model of the central sub-grid every row, from the arms."""
    factors = []
    for mode, length in enumerate(shape):
        factors.append(np.zeros((length, stage.model.rank[mode])))
        if mode in level.arms:
            grid, values = level.arms[mode]
            model = stage.model.crop(within(grid, level.grid))
            factors[mode][grid[mode]] = fold_in(model, units.standardise(values), mode, stage.penalty)
        factors[mode][level.grid[mode]] = stage.model.factors[mode]
    # Balancing the longer factors rescales the penalty that stands for the same prior.
    penalty = stage.penalty * (size(level.grid) / prod(shape)) ** (1 / (len(shape) + 1))
    return Stage(balance(hosvd(replace(stage.model, factors=tuple(factors)))[0]), penalty, stage.error)


def _constant(census: Census) -> Solution:
    factors = tuple(np.full((len(count), 1), len(count) ** -0.5) for count in census.counts)
    model = Tucker(np.zeros((1,) * len(factors)), factors, census.lowest)
    return Solution(model, census.observed, StopReason.EXACT, 0.0, 0.0)
