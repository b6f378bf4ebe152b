"""The last step of the low-rank fit: all the entries, at the rank and shrinkage that the search found."""

from dataclasses import replace
from functools import partial
from itertools import count

from dtucker.algebra.tucker import Tucker
from dtucker.kernels.block import Grid
from dtucker.kernels.gradient import Gradient, LossAndGradient
from dtucker.methods.default.low_rank.penalty_path import MOSTLY_NOISE
from dtucker.methods.default.low_rank.rank_search import LowRankFit
from dtucker.methods.default.low_rank.stage import PROPORTIONAL, STAGE_GAIN, Shortcut, Stage, run_stage
from dtucker.methods.default.training_data import FitProblem, Sample
from dtucker.methods.lbfgs import Iterate, Problem, descend
from dtucker.report import Phase

# The refit ends when this share of the squared residual is left to gain.
FINAL_GAIN = 5e-4
# A refit of large data that a local correction will follow takes at most this many passes.
BRIEF_PASSES = 4
# With this many entries for each unknown, a residual that follows the penalty to zero is not overfitting.
OVERDETERMINED = 1.2
RELAXATION = 0.03


def refit(problem: FitProblem, fit: LowRankFit) -> LowRankFit:
    problem.monitor.enter(Phase.POLISH)
    stage = problem.monitor.recall("refit", partial(_refit, problem, fit))
    return replace(fit, stage=stage, unrefitted=fit.stage)


def _refit(problem: FitProblem, fit: LowRankFit) -> Stage:
    config, stage, shortcut = fit.config, fit.stage, None
    if problem.monitor.halted:
        return stage
    if fit.is_whole:
        data = fit.sample.less(fit.means).problem
    else:
        data = _all_the_data(problem, fit)
        shortcut = _unchecked_last_step(data, fit.sample, fit.subsample.grid, stage.penalty)
    if fit.is_correlated:
        return run_stage(data, stage, config, 0.0, STAGE_GAIN, shortcut, BRIEF_PASSES, "refit 0")
    stage = run_stage(data, stage, config, 0.0, FINAL_GAIN, shortcut, name="refit 0")
    # The penalty is lowered for as long as it is all that keeps the model from the data.
    for turn in count(1) if problem.shrinkage is None else ():
        if stage.error <= config.floor or problem.monitor.halted or not _is_mostly_shrinkage(data, stage):
            break
        lighter = Stage(stage.model, stage.penalty * RELAXATION, 0.0)
        relaxed = run_stage(data, lighter, config, 0.0, name=f"refit {turn}")
        if relaxed.error > config.floor and relaxed.response(stage) < PROPORTIONAL / 2:
            break
        stage = relaxed
    return stage


def _all_the_data(problem: FitProblem, fit: LowRankFit) -> Problem:
    """Return the problem of the transformed data less the means, each of whose gradients takes a pass."""
    scan, centre, scale = fit.read.scan, fit.transform.centre, fit.transform.scale
    means = fit.means and replace(fit.means, offset=fit.means.offset * scale)

    def slope(model: Tucker) -> LossAndGradient:
        return problem.data.reduce(Gradient(model, centre, scale), means, scan.mean_weight)

    return Problem(tuple(sums / (scan.mean_weight or 1) for sums in scan.weight_sums or scan.counts), slope)


def _is_mostly_shrinkage(problem: Problem, stage: Stage) -> bool:
    return problem.observed > OVERDETERMINED * stage.model.unknowns and stage.bias(problem) > MOSTLY_NOISE


def _unchecked_last_step(problem: Problem, sample: Sample, grid: Grid, penalty: float) -> Shortcut:
    """Return a shortcut that skips the pass to check the last step, if a rehearsal of it nearly converges.

    The rehearsal fits noise-free values under the gaps of `sample`, which is the sub-grid `grid` of the
    data. What one step leaves of that distance is what it will leave of the gain on all the data.
    """

    def shortcut(iterate: Iterate) -> Iterate | None:
        if not 0 < iterate.gain < iterate.sum_of_squares / 2:
            return None
        model = iterate.model.crop(grid)
        rehearsal = sample.with_values(iterate.proposal.crop(grid).dense() + 0 * sample.single.values).problem
        # There is no noise to shrink, but a trace of penalty keeps rows that the sample misses in place.
        first = next(descend(rehearsal, model, penalty * 1e-6, 0.0))
        left = (
            rehearsal.loss_and_gradient(first.proposal).sum_of_squares / first.sum_of_squares
            if first.sum_of_squares
            else 0.0
        )
        # The sample's own gaps are uneven by chance, which those of all the data are much less.
        left = max(left - 2 * model.unknowns / rehearsal.observed, 0) + 2 * _load(iterate.model, problem)
        if (
            left > 0.5
            or left * iterate.gain
            > max(FINAL_GAIN, _load(iterate.model, problem) / 4) * iterate.sum_of_squares
        ):
            return None
        return replace(
            iterate, model=iterate.proposal, sum_of_squares=iterate.sum_of_squares - (1 - left) * iterate.gain
        )

    return shortcut


def _load(model: Tucker, problem: Problem) -> float:
    """Return the share of the squared residual by which even the best fit misses the truth."""
    return model.unknowns / problem.observed
