"""The penalty path, which lowers the penalty in stages and adds directions while held-out entries gain."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import sqrt

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker, balance, constant
from dtucker.kernels.block import Block
from dtucker.kernels.packing import zero_gaps
from dtucker.methods.default.holdout import Holdout, is_gain, rms
from dtucker.methods.default.low_rank.rank_growth import (
    GROWTH_BAND,
    WHITE,
    Candidates,
    grow,
    missing_component,
    missing_directions,
    spectral_start,
)
from dtucker.methods.default.low_rank.rank_growth_on_lists import ListGrowth
from dtucker.methods.default.low_rank.residual_tests import (
    has_no_missing_direction,
    has_no_smooth_mode,
    has_spectral_gap,
)
from dtucker.methods.default.low_rank.stage import (
    PROPORTIONAL,
    STAGE_GAIN,
    SearchConfig,
    Stage,
    penalty_for,
    run_stage,
    working_type,
)
from dtucker.methods.lbfgs import Problem
from dtucker.methods.pruning import feasible, prune


@dataclass(frozen=True)
class Schedule:
    """How a path lowers the penalty and raises the rank.

    It starts at the shrinkage `start`, and multiplies the penalty by `cut` from stage to stage. It adds the
    directions that the residual pulls on with `margin` times the penalty or more, and ends after `patience`
    stages without a gain. `overlap` and `gain` are those of `run_stage`. A path that `seeks_rank` takes the
    data to have one: it adds the strongest directions first, and tests the residual for being noise.
    """

    start: float
    cut: float
    margin: float
    patience: int
    overlap: float
    gain: float
    seeks_rank: bool


# Shrinkage leaves a residual that itself pulls at about the penalty, so growth asks for more than that.
EXACT_RANK = Schedule(
    start=0.1, cut=0.5, margin=2.0, patience=4, overlap=0.3, gain=STAGE_GAIN, seeks_rank=True
)
# The singular values of real data decay slowly, so all directions are kept and shrunk. Each stage is solved
# closely, since later stages barely change the fill of wide gaps.
DECAYING_SPECTRUM = Schedule(
    start=0.25, cut=0.45, margin=0.52, patience=2, overlap=0.1, gain=0.003, seeks_rank=False
)

# Starting low and growing recovers thin samples that a generous start overfits.
START_RANK = 8
STEEPEST_CUT = 0.01
# A stage with this many times the best held-out error counts as two stages without a gain.
CLEARLY_WORSE = 1.03
# A model has collapsed when its penalty costs this many times its square sum.
COLLAPSED = 10
# Shrinkage is negligible at this share of the error that noise alone leaves in a fit.
NEGLIGIBLE = 0.1
# If the best new direction is under FAINT times its strength in pure noise, a component that is new in
# several modes is looked for. It is taken at once if it holds the share DOMINANT of the squared residual.
FAINT, DOMINANT = 3.0, 0.25
# A residual is tested for being noise if shrinkage is less than the share MOSTLY_NOISE of it, and if the
# model would stand clear of WIDE_GAP times the noise. No test can follow a spectrum that sinks slowly.
MOSTLY_NOISE, WIDE_GAP = 0.25, 8
# A stage is not overfitted if its held-out error is at most NOT_OVERFITTED times its residual.
NOT_OVERFITTED, INTERPOLATING = 1.25, 10


@dataclass(frozen=True)
class FoldFits:
    """One stage for each fold, and the held-out errors of all the folds together.

    `not_overfitted` is the first fold's last stage whose training error is still near its held-out error.
    """

    stages: tuple[Stage, ...]
    errors: Array
    not_overfitted: Stage | None = None

    @property
    def error(self) -> float:
        return rms(self.errors) if len(self.errors) else self.stages[0].error

    def beats(self, other: "FoldFits", significantly: bool = True) -> bool:
        """Compare two fits on the folds that both have."""
        if (count := min(len(self.errors), len(other.errors))) < 2:
            return self.error < (0.99 if significantly else 1) * other.error
        return is_gain(self.errors[:count], other.errors[:count], significantly)


@dataclass(frozen=True)
class Step:
    """Where a fold's next descent starts, the stage before it, and the factor by which the penalty fell.

    Once the rank `is_final`, only the penalty is left to be found.
    """

    start: Stage
    previous: Stage | None = None
    cut: float = 1.0
    is_final: bool = False


@dataclass(frozen=True)
class PathState:
    """The path between two stages. It ends with no `steps` left. The last `stale` stages gained nothing."""

    steps: tuple[Step, ...]
    best: FoldFits | None = None
    stale: int = 0
    stages: int = 0


def follow_path(
    name: str,
    holdouts: Sequence[Holdout],
    schedule: Schedule,
    config: SearchConfig,
    shrinkage: float | None = None,
    is_worth_going_on: Callable[[FoldFits, int], bool] = lambda best, stale: True,
) -> FoldFits:
    """Return the stages with the least held-out error, or those at `shrinkage` if that is given."""
    monitor = config.monitor
    paths = [_FoldPath(holdout, ListGrowth(holdout), schedule, config) for holdout in holdouts]
    state = monitor.resume(name) or PathState(tuple(Step(path.start(monitor.rng(name))) for path in paths))
    while state.steps and (state.best is None or is_worth_going_on(state.best, state.stale)):
        state = _advance(state, paths, shrinkage, monitor.rng(f"{name} {state.stages}"))
        monitor.note(name, state)
    assert state.best is not None
    return state.best


def _advance(
    state: PathState, paths: Sequence["_FoldPath"], shrinkage: float | None, rng: np.random.Generator
) -> PathState:
    """Run one stage on every fold, score it, and choose the rank and penalty of the next."""
    schedule, config, step = paths[0].schedule, paths[0].config, state.steps[0]
    problem = paths[0].problem
    lowest = penalty_for(shrinkage, step.start.model, problem.observed) if shrinkage else 0.0
    stages = [path.run(step.start, lowest) for path, step in zip(paths, state.steps, strict=True)]
    pairs = list(zip(paths, stages, strict=True))
    predicted = [
        path.holdout.training.predict(stage.model, working_type(stage.error)) for path, stage in pairs
    ]
    fits = FoldFits(
        tuple(stages), np.concatenate([p.holdout.errors(x) for p, x in zip(paths, predicted, strict=True)])
    )
    if len(fits.errors):
        config.monitor.validated(fits.error)

    stage, best = stages[0], state.best or fits
    fitting = state.best is None or fits.error < NOT_OVERFITTED * stage.error
    fits = replace(fits, not_overfitted=stage if fitting else best.not_overfitted)
    costs_rank = schedule.seeks_rank and stage.model.unknowns > best.stages[0].model.unknowns
    if state.best is None or shrinkage or fits.beats(best):
        best, stale = fits, 0
    elif not costs_rank and fits.beats(best, significantly=False):
        # A gain that is too small to go on for is still kept.
        best, stale = fits, state.stale + 1
    else:
        stale = state.stale + 1 + (fits.error > CLEARLY_WORSE * best.error)
    # Closer fits may still find an exact rank, but on smooth data they only interpolate.
    if (
        stale
        and fits.error > INTERPOLATING * stage.error
        and not has_no_smooth_mode(stage.model, problem.counts)
    ):
        stale = max(stale, schedule.patience)
    stale *= not _has_collapsed(stage, problem)
    ended = PathState((), best, stale, state.stages + 1)

    if stage.error <= config.floor or step.start.penalty <= lowest or config.monitor.halted:
        return ended
    if step.is_final or stale >= schedule.patience:
        if not schedule.seeks_rank or (stale and (step.is_final or state.stale >= schedule.patience)):
            return ended
        # Growth has stopped paying. Fewer directions under less shrinkage may still pay.
        steps = [path.relaxed(s, step.is_final) for path, s in zip(paths, best.stages, strict=True)]
    else:
        folds = zip(paths, state.steps, stages, predicted, strict=True)
        steps = [path.next_step(step, s, values, stale > 0, rng) for path, step, s, values in folds]
    # The first fold says when the path ends. Another that has nothing left to try stays where it is.
    kept = tuple(step or Step(stage) for step, stage in zip(steps, stages, strict=True))
    return replace(ended, steps=kept) if steps[0] else ended


@dataclass(frozen=True)
class _FoldPath:
    """The steps of the path on one fold."""

    holdout: Holdout
    list_growth: ListGrowth
    schedule: Schedule
    config: SearchConfig

    @property
    def problem(self) -> Problem:
        return self.holdout.training.problem

    def run(self, start: Stage, lowest_penalty: float) -> Stage:
        start = replace(start, penalty=max(start.penalty, lowest_penalty))
        return run_stage(self.problem, start, self.config, self.schedule.overlap, self.schedule.gain)

    def start(self, rng: np.random.Generator) -> Stage:
        if self.config.start is not None and self.config.free_offset:
            return self.config.start
        return self._fresh_start(self.schedule.start, rng)

    def _fresh_start(self, shrinkage: float, rng: np.random.Generator) -> Stage:
        config, problem, training = self.config, self.problem, self.holdout.training
        shape, offset = training.block.shape, 0.0 if config.free_offset else config.origin
        if training.is_listed:
            model = self.list_growth.start(offset, config.limit, rng) or constant(shape)
        else:
            filled = _zero_filled(training.residual(np.full(shape, offset, np.float32)))
            rank = feasible([min(limit, START_RANK) for limit in config.limit])
            model = balance(prune(spectral_start(filled, problem.share, rank, rng), 0))
        model = replace(model, core=model.core if model.core.any() else np.ones(model.rank), offset=offset)
        penalty = shrinkage * problem.observed / ((len(shape) + 1) * float(np.sum(model.core**2)))
        return Stage(model, penalty, 1.0)

    def next_step(
        self, step: Step, stage: Stage, predicted: Array, stalled: bool, rng: np.random.Generator
    ) -> Step | None:
        """Return the step after `stage`, if any is left. This overwrites `predicted`, the stage's values."""
        schedule, problem, previous = self.schedule, self.problem, step.previous

        def onward(model: Tucker, penalty: float = stage.penalty, cut: float = schedule.cut) -> Step:
            return Step(Stage(model, penalty * cut, stage.error * cut), stage, cut)

        if _has_collapsed(stage, problem):
            # No direction can grow from a model that the penalty has killed.
            return onward(self._fresh_start(schedule.start * schedule.cut, rng).model)
        steeper = max(min(step.cut, schedule.cut) ** 2 / 2, STEEPEST_CUT)
        if previous and previous.model.rank == stage.model.rank and stage.response(previous) > PROPORTIONAL:
            # Nothing is missing from the model, and only shrinkage keeps it from the data.
            return onward(stage.trimmed(problem), cut=steeper)
        if self.holdout.training.is_listed:
            return onward(self.list_growth.grow(stage.model, predicted, self.config.limit, rng))

        residual = _zero_filled(self.holdout.training.residual(predicted))
        model, room = stage.model.astype(residual.dtype), self.config.room(stage.model.rank)
        found = missing_directions(model, residual, problem.share, room, rng)
        strongest, penalty = max(float(new.strengths.max(initial=0)) for new in found), stage.penalty
        if schedule.seeks_rank:
            contrast = _contrast(found, stage.error)
            # A faint pull on single modes may be only the echo, through the gaps, of a missing component.
            if contrast < FAINT or stalled:
                least = 0.0 if contrast < WHITE or stalled else DOMINANT
                if more := missing_component(model, residual, problem.share, room, least, rng):
                    return onward(more[0], min(more[1] / schedule.cut, penalty))
            if contrast < WHITE and not stalled and self._leaves_only_noise(stage, model, residual):
                return self.relaxed(stage, is_final=True)
            penalty = max(penalty, GROWTH_BAND * strongest / schedule.margin)
        if strongest <= schedule.margin * stage.penalty:
            # No direction would enter at the next penalty, so a search for the rank need not linger.
            return onward(stage.model, cut=steeper if schedule.seeks_rank and previous else schedule.cut)
        return onward(grow(model, found, residual, problem.share, schedule.margin * penalty), penalty)

    def relaxed(self, stage: Stage, is_final: bool) -> Step | None:
        """Return the step to a penalty whose bias is negligible, and would be so on more data too.

        Unless the rank `is_final`, the weakest directions go. If nothing would change, there is no step.
        """
        model = stage.model if is_final else stage.trimmed(self.problem)
        if (excess := _excess_bias(stage, self.problem)) <= 1 and model is stage.model:
            return None
        # The bias goes as the square of the penalty.
        cut = max(self.schedule.cut**3 / sqrt(max(excess, 1)), STEEPEST_CUT)
        return Step(Stage(model, stage.penalty * cut, stage.error), stage, cut, is_final)

    def _leaves_only_noise(self, stage: Stage, model: Tucker, residual: Array) -> bool:
        share = self.problem.share
        return (
            stage.bias(self.problem) < MOSTLY_NOISE
            and has_spectral_gap(model, WIDE_GAP * stage.error**2 / share)
            and has_no_missing_direction(model, residual, share)
        )


def _zero_filled(residual: Block) -> Array:
    """Return the weighted residual with zeros in its gaps, in its own memory."""
    values = zero_gaps(residual.values)
    return values if residual.weights is None else np.multiply(values, residual.weights, out=values)


def _contrast(found: Sequence[Candidates], error: float) -> float:
    """Return how many times stronger the best new direction is than it would be in white noise."""
    return max(float(new.strengths.max(initial=0)) / (new.chance * error or np.inf) for new in found)


def _has_collapsed(stage: Stage, problem: Problem) -> bool:
    lone = max(stage.model.rank) == 1
    return lone and (not stage.model.core.any() or stage.shrinkage_share(problem.observed) > COLLAPSED)


def _excess_bias(stage: Stage, problem: Problem) -> float:
    """Return the bias that the stage's penalty causes, over one that would be negligible."""
    return stage.bias(problem) * problem.observed / (NEGLIGIBLE * stage.model.unknowns)
