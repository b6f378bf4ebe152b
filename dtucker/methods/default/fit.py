"""The default method: a low-rank model, and then what that leaves to be had."""

from dataclasses import replace

from dtucker.algebra.tucker import hosvd
from dtucker.kernels.protocols import Tensor
from dtucker.kernels.scan import ScanResult
from dtucker.kernels.weighted import Pairs
from dtucker.methods.default.detail import learn_detail, plain_detail
from dtucker.methods.default.empty_slices import bridge
from dtucker.methods.default.grids import Grids
from dtucker.methods.default.holdout import Hold
from dtucker.methods.default.low_rank import LowRank, first_read, fit_low_rank
from dtucker.methods.default.outliers import without_outliers
from dtucker.methods.default.residual_tests import FAINTLY_SMOOTH, SMOOTH, neighbour_likeness
from dtucker.methods.default.subsamples import Level
from dtucker.methods.default.task import Task
from dtucker.methods.default.thin import better_of, is_conclusive, solve_thin, solve_thin_grid, thin_list
from dtucker.methods.default.training_data import Observed
from dtucker.methods.monitor import Monitor
from dtucker.methods.solution import Geometry, Solution, WarmStart
from dtucker.report import Choices, Phase, StopReason
from dtucker.terms.low_rank import LowRankTerm
from dtucker.terms.tiles import plan_tiles


def solve(
    tensor: Tensor,
    limit: tuple[int, ...],
    monitor: Monitor,
    hold: Hold,
    geometry: Geometry,
    weighted: Pairs | None = None,
    guess: WarmStart | None = None,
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


def _on_grids(task: Task, grids: Grids, census: ScanResult, usual: Level) -> Solution:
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
        surface, tiling = LowRankTerm.of(model, fit.means), plan_tiles(model.shape, likeness)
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
