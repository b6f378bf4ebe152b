"""Running the method that the options name."""

from dataclasses import replace

from dtucker.kernels.protocols import OpenWorkspace
from dtucker.methods.default.fit import fit
from dtucker.methods.default.training_data import FitProblem
from dtucker.methods.solution import Solution


def solve(problem: FitProblem, workspace: OpenWorkspace) -> Solution:
    """Fit the problem. Each method is imported when it is chosen, so the default one waits for no other."""
    monitor, tensor, limit = problem.monitor, problem.data.tensor, problem.limit
    options, along = monitor.options, problem.geometry.land_along

    def unconstrained() -> Solution:
        if options.is_auto:
            return fit(problem)
        if options.method == "block-cg":
            from dtucker.methods import block_cg

            return block_cg.solve(tensor, limit, monitor, along, workspace)
        from dtucker.methods.convex import solve as convex

        weights = options.trace_norm_weights(len(limit), problem.geometry.dims)
        return convex.solve(limit, weights, monitor, along, workspace)

    if not options.nonnegative:
        return unconstrained()
    from dtucker.methods import nonnegative

    if options.is_auto:
        monitor.options = replace(options, mean_along=False, local=False, scale_along=False)
    free = monitor.recall("unconstrained", lambda: nonnegative.without_offset(unconstrained()))
    return nonnegative.solve(tensor, free, tuple(map(min, free.rank, limit)), monitor, along)
