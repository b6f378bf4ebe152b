"""The search: follow the penalty down, dropping and growing directions, while held-out entries gain."""

from dataclasses import dataclass, replace
from math import sqrt

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Tucker, balance
from dtucker.methods.default.holdout import Sample, Split
from dtucker.methods.default.rank_growth import (
    GROWTH_BAND,
    WHITE,
    feasible,
    grow,
    missing_component,
    missing_directions,
    prune,
    spectral_start,
)
from dtucker.methods.default.residual_tests import has_ended, is_exhausted
from dtucker.methods.default.scoring import Scored
from dtucker.methods.default.stage import PROPORTIONAL, STEEPEST_CUT, Setting, Stage, run_stage, working_type
from dtucker.methods.lbfgs import Problem

# Starting low and growing recovers thin samples that a generous start overfits.
START_RANK = 8
START_PENALTY = 0.1
CUT = 0.5
OVERLAP = 0.3
# Shrinkage leaves a residual that itself pulls at about the penalty, so growth asks for more than that.
GROWTH_MARGIN = 2.0
# Shrinkage is negligible at this share of the error that noise alone leaves in a fit.
NEGLIGIBLE = 0.1
PATIENCE = 4
# Under a pull of less than FAINT times chance, a component new in every mode is looked for. It is taken at
# once if it holds the share DOMINANT of the squared residual.
FAINT, DOMINANT = 3.0, 0.25
# A stalled path tries a lower penalty if shrinkage is at least this share of the squared residual.
RETRY_SHRINKAGE = 0.05
# A residual is tested for being noise if shrinkage is less than this share of it, and if the model would
# stand clear of this many times the noise. A spectrum that sinks slowly goes on where no test can follow it.
MOSTLY_NOISE, WIDE_GAP = 0.25, 8
MOSTLY_SHRINKAGE = 0.7
CLEARLY_WORSE = 1.03


@dataclass(frozen=True)
class PathState:
    """The path between two stages. `upcoming` is where the next descent starts.

    Once the residual is `exhausted` of directions, only the penalty is left to be found.
    """

    upcoming: Stage
    last: Stage | None = None
    best: Scored | None = None
    cut: float = CUT
    stale: int = 0
    retried: bool = False
    exhausted: bool = False
    finished: bool = False
    stages: int = 0


def begin(
    sample: Sample, setting: Setting, rng: np.random.Generator, shrinkage: float = START_PENALTY
) -> Stage:
    if setting.start is not None and setting.free_offset:
        return setting.start
    offset = 0.0 if setting.free_offset else setting.origin
    problem = sample.problem
    filled = sample.residual(np.full(sample.values.shape, offset, np.float32))
    rank = feasible([min(limit, START_RANK) for limit in setting.limit])
    model = balance(prune(spectral_start(filled, problem.share, rank, rng), 0))
    if not model.core.any():
        model = replace(model, core=np.ones(model.rank))
    penalty = shrinkage * problem.observed / ((filled.ndim + 1) * float(np.sum(model.core**2)))
    return Stage(replace(model, offset=offset), penalty, 1.0)


def advance(state: PathState, split: Split, setting: Setting, rng: np.random.Generator) -> PathState:
    """Run one stage, score it, and choose the rank and penalty of the next."""
    problem, state = split.training.problem, replace(state, stages=state.stages + 1)
    stage = run_stage(problem, state.upcoming, setting, OVERLAP)
    dtype = working_type(stage.error)
    predicted = stage.model.astype(dtype).dense()
    scored = Scored(stage, split.misses(predicted))
    setting.monitor.validated(scored.error)
    bias = stage.error and stage.bias(problem)
    shrunk = _excess(bias, stage, problem) > 1
    best = state.best or scored
    if state.best is None or scored.beats(best):
        state = replace(state, best=scored, stale=0, retried=False)
    elif stage.model.rank == best.stage.model.rank and scored.beats(best, surely=False):
        # A gain too small to go on for is still kept, since it costs no rank.
        state = replace(state, best=scored, stale=state.stale + (not shrunk))
    else:
        worse = scored.error > CLEARLY_WORSE * best.error
        state = replace(state, stale=state.stale + 1 + worse)
    assert state.best is not None
    if stage.error <= setting.floor or setting.monitor.halted or (state.exhausted and not shrunk):
        return replace(state, finished=True)
    if state.stale >= PATIENCE:
        kept = state.best.stage
        if state.retried or kept.bias(problem) < RETRY_SHRINKAGE:
            return replace(state, finished=True)
        # Growth has stopped paying. Go back to the best stage, and try less shrinkage instead.
        upcoming = Stage(kept.trimmed(problem), kept.penalty * CUT**3, kept.error * CUT**3)
        return replace(state, upcoming=upcoming, last=kept, cut=CUT**3, stale=PATIENCE - 1, retried=True)

    return _steer(state, stage, bias, predicted, split, setting, rng)


def _steer(
    state: PathState,
    stage: Stage,
    bias: float,
    predicted: Array,
    split: Split,
    setting: Setting,
    rng: np.random.Generator,
) -> PathState:
    problem = split.training.problem

    def onward(model: Tucker, penalty: float, cut: float) -> PathState:
        return replace(state, upcoming=Stage(model, penalty * cut, stage.error * cut), last=stage, cut=cut)

    steady = state.last is not None and state.last.model.rank == stage.model.rank
    response = stage.response(state.last) if state.last else 0.0
    faster = max(state.cut**2 / 2, STEEPEST_CUT)
    if steady and response > PROPORTIONAL:
        # Nothing is missing from the model: only shrinkage keeps it from the data.
        return onward(stage.trimmed(problem), stage.penalty, faster)

    # The bias goes as the square of the penalty. It is to be negligible on more data than the sample too.
    excess = _excess(bias, stage, problem)
    shrunk, needed = excess > 1, max(CUT**3 / sqrt(max(excess, 1)), STEEPEST_CUT)
    relaxed = replace(stage, penalty=stage.penalty * needed)
    if state.exhausted:
        return replace(state, upcoming=relaxed, last=stage)

    residual = split.training.residual(predicted)
    model = stage.model.astype(residual.dtype)
    found = missing_directions(model, residual, problem.share, setting.room(model.rank), rng)
    strongest = max(float(new.strengths.max(initial=0)) for new in found)
    contrast = max(
        float(new.strengths.max(initial=0)) / (new.chance * stage.error or np.inf) for new in found
    )
    white = contrast < WHITE
    level = steady and response < 1 - PROPORTIONAL
    # A faint pull on single modes may be only the echo, through the gaps, of a component that is missing.
    if contrast < FAINT or state.stale:
        least = 0.0 if white or state.stale else DOMINANT
        if more := missing_component(model, residual, problem.share, setting.room(model.rank), least, rng):
            return onward(more[0], min(more[1] / CUT, stage.penalty), CUT)
    noisy = white and bias < MOSTLY_NOISE and has_ended(model, WIDE_GAP * stage.error**2 / problem.share)
    if noisy and not state.stale and is_exhausted(model, residual, problem.share):
        return replace(state, upcoming=relaxed, last=stage, exhausted=True, finished=not shrunk)
    # What looks like noise may be a signal of high rank, so growth is tried even then; but only once the
    # present rank has had its best chance.
    if strongest > GROWTH_MARGIN * stage.penalty and not (white and shrunk and level):
        penalty = max(stage.penalty, GROWTH_BAND * strongest / GROWTH_MARGIN)
        return onward(grow(model, found, residual, problem.share, GROWTH_MARGIN * penalty), penalty, CUT)
    return onward(stage.model, stage.penalty, faster if level or bias > MOSTLY_SHRINKAGE else CUT)


def _excess(bias: float, stage: Stage, problem: Problem) -> float:
    """The stage's `bias` over one that would be negligible."""
    return bias * problem.observed / (NEGLIGIBLE * stage.model.unknowns)
