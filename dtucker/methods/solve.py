"""Choosing the solver that the options name."""

from dataclasses import replace

from dtucker.kernels.protocols import Tensor
from dtucker.kernels.weighted import Pairs
from dtucker.kernels.workspace import OpenWorkspace
from dtucker.method_options import mode_weights
from dtucker.methods.default import fit as auto
from dtucker.methods.default.holdout import Hold
from dtucker.methods.monitor import Monitor
from dtucker.methods.solution import Geometry, Solution, WarmStart


def solve(
    tensor: Tensor,
    limit: tuple[int, ...],
    monitor: Monitor,
    hold: Hold,
    geometry: Geometry,
    workspace: OpenWorkspace,
    *,
    weighted: Pairs | None = None,
    guess: WarmStart | None = None,
) -> Solution:
    """Each solver is imported when it is chosen, so that the default one does not wait for the others.

    Only the default method takes `weighted` and `guess`.
    """
    options, along = monitor.options, geometry.land_along

    def unconstrained() -> Solution:
        if options.is_auto:
            return auto.solve(tensor, limit, monitor, hold, geometry, weighted, guess)
        if options.method == "block-cg":
            from dtucker.methods import block_cg

            return block_cg.solve(tensor, limit, monitor, along, workspace)
        from dtucker.methods.convex import solve as convex

        weights = mode_weights(options, len(limit), geometry.dims)
        return convex.solve(limit, weights, monitor, along, workspace)

    if not options.nonnegative:
        return unconstrained()
    from dtucker.methods import nonnegative

    if options.is_auto:
        monitor.options = replace(options, mean_along=False, local=False)
    free = monitor.recall("unconstrained", lambda: nonnegative.without_offset(unconstrained()))
    return nonnegative.solve(tensor, free, tuple(map(min, free.rank, limit)), monitor, along)
