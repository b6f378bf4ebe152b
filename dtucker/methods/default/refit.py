"""The end of a fit: all the observed entries, at the rank that the search found."""

from dataclasses import replace
from itertools import count

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker
from dtucker.kernels.scan import Grid
from dtucker.methods.default.holdout import Sample
from dtucker.methods.default.stage import (
    PROPORTIONAL,
    STAGE_GAIN,
    STAGE_PASSES,
    Setting,
    Shortcut,
    Stage,
    run_stage,
)
from dtucker.methods.lbfgs import Iterate, Problem, descend

# The share of the squared residual that may be left to gain.
FINAL_GAIN, REFIT_GAIN = 5e-4, 2e-3
BRIEF_PASSES = 4
# With this many entries for each unknown, a residual that follows the penalty to zero is not overfitting.
OVERDETERMINED = 1.2
RELAXATION = 0.03


def polish(
    problem: Problem,
    start: Stage,
    setting: Setting,
    shortcut: Shortcut | None = None,
) -> Stage:
    """Refit at the chosen penalty; then lower it while it is all that keeps the model off the data."""
    if setting.monitor.halted:
        return start
    stage = run_stage(problem, start, setting, 0.0, FINAL_GAIN, shortcut, name="polish")
    for turn in count():
        if stage.error <= setting.floor or setting.monitor.halted or not _is_shrinkage(problem, stage):
            break
        lighter = Stage(stage.model, stage.penalty * RELAXATION, 0.0)
        relaxed = run_stage(problem, lighter, setting, 0.0, name=f"polish {turn}")
        if relaxed.error > setting.floor and relaxed.response(stage) < PROPORTIONAL / 2:
            break
        stage = relaxed
    return stage


def refit(problem: Problem, start: Stage, setting: Setting, brief: bool, shortcut: Shortcut | None) -> Stage:
    """`polish` for data without an exact rank, whose penalty stays. If `brief`, a correction will follow."""
    if setting.monitor.halted:
        return start
    gain, passes = (STAGE_GAIN, BRIEF_PASSES) if brief else (REFIT_GAIN, STAGE_PASSES)
    return run_stage(problem, start, setting, 0.0, gain, shortcut, passes, "polish")


def _is_shrinkage(problem: Problem, stage: Stage) -> bool:
    return problem.observed > OVERDETERMINED * stage.model.unknowns and stage.bias(problem) > 0.25


def rehearsed_step(problem: Problem, sample: Sample, grid: Grid, penalty: float) -> Shortcut:
    """A shortcut that takes a last step without the pass to check it, when a rehearsal vouches for it.

    The rehearsal fits noise-free values under the gaps of `sample`, which is the sub-grid `grid` of the
    data. What one step leaves of that distance is what it will leave of the gain on all the data.
    """

    def shortcut(iterate: Iterate) -> Iterate | None:
        if not 0 < iterate.gain < iterate.squares / 2:
            return None
        model = iterate.model.crop(grid)
        target: Array = iterate.proposal.crop(grid).dense() + 0 * sample.coarse
        rehearsal = Sample(target, sample.hold).problem
        first = next(descend(rehearsal, model, penalty * _VANISHING, 0.0))
        left = rehearsal.slope(first.proposal).squares / first.squares if first.squares else 0.0
        # The sample's own gaps are uneven by chance, which those of all the data are much less.
        left = max(left - 2 * model.unknowns / rehearsal.observed, 0) + 2 * _load(iterate.model, problem)
        if (
            left > 0.5
            or left * iterate.gain > max(FINAL_GAIN, _load(iterate.model, problem) / 4) * iterate.squares
        ):
            return None
        return replace(iterate, model=iterate.proposal, squares=iterate.squares - (1 - left) * iterate.gain)

    return shortcut


# The rehearsal has no noise to shrink; a trace of penalty keeps rows that the sample misses in place.
_VANISHING = 1e-6


def _load(model: Tucker, problem: Problem) -> float:
    """The share of the squared residual by which even the best fit misses the truth."""
    return model.unknowns / problem.observed
