"""One stage of the penalty path: a descent at a fixed rank and penalty, then pruning."""

from collections.abc import Callable
from dataclasses import dataclass
from math import log, sqrt

import numpy as np

from dtucker.algebra.products import outer
from dtucker.algebra.tucker import Tucker, balance
from dtucker.solvers.descent import Iterate, descend
from dtucker.solvers.monitor import Monitor
from dtucker.solvers.objective import Problem
from dtucker.solvers.rank import prune

STAGE_PASSES = 80
# A stage ends when a step promises less than this share of the squared residual.
STAGE_GAIN = 0.01
# Above this relative residual, float32 resolves a stage's steps and is twice as fast.
COARSE = 2e-3
# The residual is shrinkage, not misfit, when it falls as the penalty to at least this power.
PROPORTIONAL = 0.8
STEEPEST_CUT = 0.01


@dataclass(frozen=True)
class Setting:
    """What holds for a whole fit, in standardised units.

    `limit` bounds the rank, `origin` is the data's zero, and an RMS residual of `floor` counts as exact.
    Without `free_offset`, the offset stays where it starts.
    """

    limit: tuple[int, ...]
    origin: float
    floor: float
    monitor: Monitor
    free_offset: bool = True


@dataclass(frozen=True)
class Stage:
    """A balanced model that is fitted at `penalty`, and its RMS residual."""

    model: Tucker
    penalty: float
    error: float

    def response(self, earlier: "Stage") -> float:
        """The power of the penalty that the residual has followed since an earlier stage."""
        if self.penalty >= earlier.penalty or min(self.error, earlier.error) <= 0:
            return 0.0
        return log(self.error / earlier.error) / log(self.penalty / earlier.penalty)

    def shrinkage(self, problem: Problem) -> float:
        """About the share of the squared residual that the penalty alone would leave."""
        # A core entry g with curvature c is shrunk by λg / (c + λ).
        curvature = problem.share * outer([np.sum(factor**2, axis=0) for factor in self.model.factors])
        bias = np.sum(curvature * (self.penalty * self.model.core / (curvature + self.penalty)) ** 2)
        return float(bias) / (self.error**2 * problem.observed)


def working_type(error: float) -> type[np.floating]:
    """The float type for a stage whose residual is expected to come to `error`."""
    return np.float32 if error > COARSE else np.float64


def run_stage(
    problem: Problem,
    start: Stage,
    setting: Setting,
    overlap: float,
    gain: float = STAGE_GAIN,
    shortcut: Callable[[Iterate], Iterate | None] | None = None,
) -> Stage:
    """Descend from `start`, whose error is the one expected. `shortcut` may end the descent at any pass."""
    model, error = start.model.astype(working_type(start.error)), start.error
    for passes, iterate in enumerate(descend(problem, model, start.penalty, overlap, setting.free_offset), 1):
        jump = shortcut(iterate) if shortcut else None
        model, error = (jump or iterate).model, sqrt((jump or iterate).squares / problem.observed)
        setting.monitor.passed(model.rank, error)
        settled = passes > 2 and iterate.gain < gain * iterate.squares
        if jump or settled or error <= setting.floor or passes >= STAGE_PASSES or setting.monitor.halted:
            break
    noise = max(error, setting.floor) ** 2 / problem.share
    return Stage(balance(prune(model, noise)), start.penalty, error)
