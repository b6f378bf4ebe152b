"""Choosing the solver that the options name."""

from dataclasses import replace
from math import prod, sqrt

import numpy as np

from dtucker.algebra.tucker import absorb
from dtucker.kernels.seam import Tensor
from dtucker.kernels.workspace import OpenWorkspace
from dtucker.method_options import mode_weights
from dtucker.solvers import auto
from dtucker.solvers.monitor import Monitor
from dtucker.solvers.rank import prune
from dtucker.solvers.sample import Hold
from dtucker.solvers.solution import Geometry, Solution


def solve(
    tensor: Tensor,
    limit: tuple[int, ...],
    monitor: Monitor,
    hold: Hold,
    geometry: Geometry,
    workspace: OpenWorkspace,
) -> Solution:
    """Each solver is imported when it is chosen, so that the default one does not wait for the others."""
    options = monitor.options
    if options.method == "auto":
        solution = auto.solve(tensor, limit, monitor, hold, geometry)
    elif options.method == "block-cg":
        from dtucker.solvers import block_cg

        solution = block_cg.solve(tensor, limit, monitor, workspace)
    else:
        from dtucker.solvers.convex import solve as convex

        return convex.solve(
            tensor.shape, limit, mode_weights(options, len(limit), geometry.dims), monitor, workspace
        )
    if not options.nonnegative:
        return solution
    from dtucker.solvers import nonnegative

    free = solution.model
    if free.offset:
        # The offset needs a direction in each mode, unless it is lost in the noise or in rounding.
        whole = absorb(replace(free, offset=0.0), np.array(free.offset))
        rounding = 1e-8 * float(np.linalg.norm(free.core)) / sqrt(solution.observed)
        free = prune(
            whole, max(solution.training_rmse, rounding) ** 2 * prod(free.shape) / solution.observed * 10
        )
    return nonnegative.solve(tensor, free, tuple(map(min, free.rank, limit)), monitor)
