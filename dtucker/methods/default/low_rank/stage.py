"""One stage of the penalty path: a descent at a fixed rank and penalty, then pruning."""

from collections.abc import Callable
from dataclasses import dataclass
from math import inf, log, prod, sqrt

import numpy as np

from dtucker.algebra.products import outer
from dtucker.algebra.tucker import Tucker, balance
from dtucker.methods.default.low_rank.rank_growth import LEAST_GROWTH
from dtucker.methods.lbfgs import Iterate, Problem, descend
from dtucker.methods.monitor import Monitor
from dtucker.methods.pruning import prune, recentre

STAGE_PASSES = 80
# A stage ends when a step promises less than this share of the squared residual.
STAGE_GAIN = 0.01
# Above this relative residual, float32 resolves a stage's steps and is twice as fast.
COARSE = 2e-3
# The residual is shrinkage, not misfit, when it falls as the penalty to at least this power.
PROPORTIONAL = 0.8
# The range, in spreads from the mean, in which the data's zero is worth trying as the offset.
NEAR_ORIGIN, FAR_ORIGIN = 0.1, 100
# Trimming drops directions that are too weak to tell from noise with this many times the residual's variance.
TRIM = 100

Shortcut = Callable[[Iterate], Iterate | None]


@dataclass(frozen=True)
class SearchConfig:
    """The settings of a search, in standardised units.

    `limit` bounds the rank, `origin` is the data's zero, and an RMS residual of `floor` counts as exact.
    Without `free_offset`, the offset stays where it starts. A path begins at `start`, if there is one.
    """

    limit: tuple[int, ...]
    origin: float
    floor: float
    monitor: Monitor
    free_offset: bool = True
    largest_core: float = inf
    start: "Stage | None" = None

    def wants_no_offset(self, stage: "Stage", given: tuple[int, ...]) -> bool:
        """Return whether a model without an offset may beat `stage`, under the rank limit `given`.

        Taking out the mean can cost a direction in each mode, which the limit may not have to spare.
        """
        sides = zip(stage.model.rank, given, stage.model.shape, strict=True)
        cramped = any(rank == most < length for rank, most, length in sides)
        open_ended = stage.error > self.floor and not self.monitor.halted
        return cramped and open_ended and NEAR_ORIGIN < abs(self.origin) < FAR_ORIGIN

    def lowest_rank(self, stage: "Stage", problem: Problem) -> Tucker:
        """Return the stage's model without what fits only rounding, about zero if that lowers its rank."""
        if stage.error > self.floor:
            return recentre(stage.model, self.origin, 10 * stage.error**2 / problem.share)
        noise = 1e4 * self.floor**2 / problem.share
        return recentre(balance(prune(stage.model, noise)), self.origin, noise)

    def room(self, rank: tuple[int, ...]) -> tuple[int, ...]:
        """Return the limit for the next growth, which may double `rank` but keeps the core in bounds."""
        wanted = [min(max(2 * r, r + LEAST_GROWTH), most) for r, most in zip(rank, self.limit, strict=True)]
        if prod(wanted) <= self.largest_core:
            return self.limit
        growing = max(sum(w > r for w, r in zip(wanted, rank, strict=True)), 1)
        factor = max(self.largest_core / prod(rank), 1) ** (1 / growing)
        return tuple(min(int(r * factor), w) for r, w in zip(rank, wanted, strict=True))


@dataclass(frozen=True)
class Stage:
    """A balanced model that is fitted at `penalty`, and its RMS residual."""

    model: Tucker
    penalty: float
    error: float

    def response(self, earlier: "Stage") -> float:
        """Return the power p for which the error has fallen as penalty^p since an `earlier` stage."""
        if self.penalty >= earlier.penalty or min(self.error, earlier.error) <= 0:
            return 0.0
        return log(self.error / earlier.error) / log(self.penalty / earlier.penalty)

    def shrinkage_share(self, observed: int) -> float:
        """Return the stage's penalty as a shrinkage, which undoes `penalty_for`."""
        return self.penalty / penalty_for(1.0, self.model, observed)

    def trimmed(self, problem: Problem) -> Tucker:
        """Return the model without the weak directions that only make up for shrinkage."""
        model = prune(self.model, TRIM * self.error**2 / problem.share)
        return self.model if model.rank == self.model.rank else balance(model)

    def bias(self, problem: Problem) -> float:
        """Estimate the share of the squared residual that the penalty alone would leave."""
        # A core entry g with curvature c is shrunk by λg / (c + λ).
        curvature = problem.share * outer([np.sum(factor**2, axis=0) for factor in self.model.factors])
        bias = np.sum(curvature * (self.penalty * self.model.core / (curvature + self.penalty)) ** 2)
        return float(bias) / (self.error**2 * problem.observed)


def penalty_for(shrinkage: float, model: Tucker, observed: int) -> float:
    """Return the penalty at which the norms of a balanced `model` cost `shrinkage` times its square sum.

    Unlike the penalty itself, that share has no units and does not depend on the size of the data.
    """
    weights = outer([np.sum(np.square(factor, dtype=np.float64), axis=0) for factor in model.factors])
    mean_square = float(np.sum(weights * model.core**2)) / prod(model.shape)
    norms = float(np.sum(model.flatten()[:-1] ** 2))
    return shrinkage * observed * mean_square / norms if mean_square else shrinkage


def working_type(error: float) -> type[np.floating]:
    """Return the float type for a stage whose residual is expected to come to `error`."""
    return np.float32 if error > COARSE else np.float64


def run_stage(
    problem: Problem,
    start: Stage,
    config: SearchConfig,
    overlap: float,
    gain: float = STAGE_GAIN,
    shortcut: Shortcut | None = None,
    most_passes: int = STAGE_PASSES,
    name: str | None = None,
) -> Stage:
    """Descend from `start`, whose error is the one expected. `shortcut` may end the descent at any pass.

    A stage with a `name` notes each pass, so that a resumed fit goes on from there.
    """
    monitor = config.monitor
    model, error, done, ended = (name and monitor.resume(name)) or (start.model, start.error, 0, False)
    model = model.astype(working_type(start.error))
    iterates = () if ended else descend(problem, model, start.penalty, overlap, config.free_offset)
    for passes, iterate in enumerate(iterates, done + 1):
        jump = shortcut(iterate) if shortcut else None
        model, error = (jump or iterate).model, sqrt((jump or iterate).sum_of_squares / problem.observed)
        settled = passes > 2 and iterate.gain < gain * iterate.sum_of_squares
        ended = bool(jump or settled or error <= config.floor or passes >= most_passes)
        if name:
            monitor.note(name, (model, error, passes - 1, ended))
        monitor.passed(model.rank, error)
        if ended or monitor.halted:
            break
    # Empty slices hold no noise for a direction to be mistaken for.
    occupied = [float(np.mean(count > 0)) for count in problem.counts]
    noise = max(error, config.floor) ** 2 / problem.share * prod(occupied) * min(occupied)
    return Stage(balance(prune(model, noise)), start.penalty, error)
