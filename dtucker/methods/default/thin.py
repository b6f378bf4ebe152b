"""Telling which data is better fitted as a list of its entries than on sub-grids, and fitting it so."""

from dataclasses import replace
from math import prod

import numpy as np

from dtucker.errors import InputError
from dtucker.kernels.block import Entries
from dtucker.kernels.scan import ScanResult
from dtucker.methods.default.rank_search import UNEXPLAINED
from dtucker.methods.default.residual_tests import is_correlated, is_rough
from dtucker.methods.default.subsamples import Level, Units
from dtucker.methods.default.task import Task
from dtucker.methods.solution import Solution
from dtucker.options import Options
from dtucker.report import Phase, StopReason
from dtucker.terms.listed import Gather, in_layout

# With more observed than this, sub-grids hold enough.
THIN = 0.01
# The most entries that are fetched from a grid to the driver.
MOST_GATHERED = 2**24
CLEARLY = 0.8


def thin_list(task: Task) -> Entries | None:
    """The entries, if the data came as a thin list of them."""
    entries, options = task.data.entries, task.monitor.options
    if entries is None or options.nonnegative:
        return None
    if np.count_nonzero(entries.values == entries.values) >= THIN * entries.size:
        return None
    task.monitor.enter(Phase.SCAN)
    if names := _for_grids(options):
        raise InputError(f"{names[0]} does not apply to entries as sparse as these. Leave it out.")
    return entries


def solve_thin_grid(task: Task, census: ScanResult, usual: Level) -> Solution | None:
    """The fit of a large, thin grid as a list, unless its neighbours are seen to say more."""
    options = task.monitor.options
    if not usual.arms or task.data.weighted or options.nonnegative or _for_grids(options):
        return None
    if census.observed >= min(THIN * prod(task.data.shape), MOST_GATHERED) or census.lowest == census.highest:
        return None
    units = Units.of(usual.values, census)
    for mode in range(len(task.limit)):
        if is_correlated(units.standardise(usual.along(mode)[1]), mode):
            return None
    entries = in_layout(task.data.reduce(Gather((0,) * len(task.limit))), task.data.shape)
    with task.monitor.within("listed "):
        return replace(solve_thin(task, entries), census=census)


def is_conclusive(listed: Solution, census: ScanResult) -> bool:
    """Whether a grid's list leaves no sign that it is smooth, of which its few neighbours can show little."""
    if listed.stop_reason is StopReason.EXACT:
        return True
    error, trivial = listed.validation_rmse, listed.trivial_rmse
    return bool(error and trivial and error < UNEXPLAINED * trivial) and is_rough(listed.model, census.counts)


def better_of(gridded: Solution, listed: Solution | None) -> Solution:
    """A list is validated on random entries, which flatter it, so it has to be clearly the better."""
    if listed is None or listed.validation_rmse is None:
        return gridded
    other = np.inf if gridded.validation_rmse is None else gridded.validation_rmse
    return listed if listed.validation_rmse < CLEARLY * other else gridded


def solve_thin(task: Task, entries: Entries) -> Solution:
    # Other data need not wait for the sparse solver to load.
    from dtucker.methods.default import list_solve as sparse
    from dtucker.methods.default.list_data import Pool

    return sparse.solve(
        entries, task.limit, task.monitor, Pool(task.hold.each, task.hold.threads()), task.guess
    )


def _for_grids(options: Options) -> list[str]:
    """The options that are given and need a grid."""
    given = {name: getattr(options, name) for name in ("smooth", "mean_along", "local")}
    return [
        name for name, value in given.items() if not (value is None or value is False or value in ([], ()))
    ]
