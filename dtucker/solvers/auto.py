"""The default method: a low-rank model, and then what that leaves to be had."""

from dataclasses import replace

from dtucker.algebra.tucker import hosvd
from dtucker.kernels.seam import Tensor
from dtucker.kernels.surface import Surface
from dtucker.kernels.survey import Census
from dtucker.kernels.tiling import plan_tiles
from dtucker.kernels.weighted import Pairs
from dtucker.report import Choices, Phase, StopReason
from dtucker.solvers.bridges import bridge
from dtucker.solvers.detail import learn_detail, plain_detail
from dtucker.solvers.grids import Grids
from dtucker.solvers.low_rank import LowRank, first_read, fit_low_rank
from dtucker.solvers.monitor import Monitor
from dtucker.solvers.observed import Observed
from dtucker.solvers.outliers import without_outliers
from dtucker.solvers.sample import Hold
from dtucker.solvers.scan import Level
from dtucker.solvers.solution import Geometry, Guess, Solution
from dtucker.solvers.task import Task
from dtucker.solvers.texture import FAINTLY_SMOOTH, SMOOTH, neighbour_likeness
from dtucker.solvers.thin import better_of, is_conclusive, solve_thin, solve_thin_grid, thin_list


def solve(
    tensor: Tensor,
    limit: tuple[int, ...],
    monitor: Monitor,
    hold: Hold,
    geometry: Geometry,
    weighted: Pairs | None = None,
    guess: Guess | None = None,
) -> Solution:
    """Fit a Tucker model of rank at most `limit`."""
    task = Task(Observed(tensor, weighted), limit, geometry, guess, monitor, hold)
    if entries := thin_list(task):
        return solve_thin(task, entries)
    grids, census, usual = first_read(task)
    listed = solve_thin_grid(task, census, usual)
    if listed and (monitor.halted or is_conclusive(listed, census)):
        return listed
    return better_of(_on_grids(task, grids, census, usual), listed)


def _on_grids(task: Task, grids: Grids, census: Census, usual: Level) -> Solution:
    monitor = task.monitor
    given, robust = census, monitor.options.robust and census.lowest < census.highest
    task = without_outliers(task, usual) if robust else task
    with monitor.within("trimmed " if robust else ""):
        grids, census, usual = first_read(task) if robust else (grids, census, usual)
        flat = census.lowest == census.highest
        solution = None if flat else _finish(task, fit_low_rank(task, grids, census, usual))
    # Land is where nothing was observed, not where everything was an outlier.
    census = replace(census, ever=given.ever)
    return replace(
        solution or Solution.of_constant(census),
        observed=given.observed,
        census=census,
        outliers=given.observed - census.observed,
    )


def _finish(task: Task, fit: LowRank) -> Solution:
    monitor, options, census, stage = task.monitor, task.monitor.options, fit.census, fit.stage
    likeness = neighbour_likeness(stage.model, census.counts, task.geometry.positions)
    given = options.smooth_modes(len(task.limit), task.geometry.dims)
    found = [
        tuple(mode for mode, value in enumerate(likeness) if value > least)
        for least in (SMOOTH, FAINTLY_SMOOTH)
    ]
    orders = found if given is None else [given]
    model = hosvd(bridge(stage.model, census.counts, orders[0], task.geometry.positions))[0]

    rich = fit.correlated or not fit.found.plain or options.local
    if fit.exact or monitor.halted or task.data.weighted is not None or not rich:
        detail = plain_detail(fit)
    else:
        monitor.enter(Phase.DETAIL)
        surface, tiling = Surface.of(model, fit.means), plan_tiles(model.shape, likeness)
        detail = monitor.recall("detail", lambda: learn_detail(task, fit, surface, tiling, orders))

    shrinkage = options.shrinkage or stage.shrinkage_share(census.observed)
    model, means = fit.in_units(model)
    return Solution(
        model,
        census.observed,
        StopReason.EXACT if fit.exact else monitor.halted or StopReason.VALIDATION,
        stage.error * fit.units.scale,
        detail.error,
        means=means,
        local=detail.local,
        spread=detail.spread,
        choices=Choices(
            options.validation, shrinkage, fit.found.mean_along, orders[0], detail.local is not None
        ),
        trivial_rmse=detail.trivial,
        held_out=detail.held_out,
    )
