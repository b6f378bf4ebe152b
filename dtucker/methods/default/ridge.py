"""The search for data that has no exact rank: an even penalty path with ready growth, on every fold at once.

Such data has ever weaker directions, each worth a little. They are best all kept and shrunk, whereas
`path` admits only what stands out.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dtucker.algebra.products import Array
from dtucker.methods.default.holdout import Split
from dtucker.methods.default.penalty_path import START_RANK, begin
from dtucker.methods.default.rank_growth import grow, missing_directions
from dtucker.methods.default.scoring import Scored
from dtucker.methods.default.stage import Setting, Stage, penalty_for, run_stage

START, CUT, GROWTH_MARGIN, PATIENCE = 0.25, 0.45, 1.15, 2
# What an early stage leaves unsettled in wide gaps, the lighter penalties after it no longer move.
OVERLAP, GAIN = 0.1, 0.003
# By then the penalty is lost in float32's rounding.
MOST_STAGES = 24
CLIMBS = 3
# A stage is modest if its held-out error is at most this many times its residual.
MODEST = 1.25


@dataclass(frozen=True)
class Fits:
    """One stage for each fold, and the misses of all folds together.

    `modest` is the last stage of the first fold whose residual still says how far off it is in the gaps.
    Stages that are `on_path` are reached by following the ridge path down to their shrinkage.
    """

    stages: tuple[Stage, ...]
    misses: Array
    modest: Stage | None = None
    on_path: bool = True

    @property
    def scored(self) -> Scored:
        return Scored(self.stages[0], self.misses)

    @classmethod
    def of(cls, stages: Sequence[Stage], folds: Sequence[Split]) -> "Fits":
        pairs = zip(stages, folds, strict=True)
        misses = [fold.misses(stage.model.astype(np.float32).dense()) for stage, fold in pairs]
        return cls(tuple(stages), np.concatenate(misses))


@dataclass(frozen=True)
class RidgeState:
    upcoming: tuple[Stage, ...]
    best: Fits | None = None
    stale: int = 0
    stages: int = 0
    finished: bool = False


def follow_ridge(name: str, folds: Sequence[Split], setting: Setting, shrinkage: float | None) -> Fits:
    """The stages with the least held-out error, or those at `shrinkage` if that is given."""
    monitor = setting.monitor
    state = monitor.resume(name)
    if state is None:
        state = RidgeState(tuple(begin(fold.training, setting, monitor.rng(name), START) for fold in folds))
    while not state.finished:
        state = _advance(state, folds, setting, shrinkage, monitor.rng(f"{name} {state.stages}"))
        monitor.note(name, state)
    best: Fits = state.best
    if shrinkage is None and not monitor.halted and max(best.stages[0].model.rank) <= 2 * START_RANK:
        return monitor.recall(f"{name} pruned", lambda: _pruned(best, folds, setting))
    return best


def _pruned(best: Fits, folds: Sequence[Split], setting: Setting) -> Fits:
    """In heavy noise even the first stages keep directions of noise, which only a higher penalty kills."""

    def at(stages: Sequence[Stage], factor: float) -> list[Stage]:
        starts = (replace(stage, penalty=factor * stage.penalty) for stage in stages)
        pairs = zip(folds, starts, strict=True)
        return [run_stage(fold.training.problem, start, setting, OVERLAP, GAIN) for fold, start in pairs]

    stages, modest = best.stages, best.modest
    for _ in range(CLIMBS):
        if setting.monitor.halted or max(stages[0].model.rank) == 1:
            break
        stages = tuple(at(stages, 1 / CUT))
        # What has survived no longer needs so much shrinkage.
        for fits in (Fits.of(tried, folds) for tried in (stages, at(stages, CUT))):
            if fits.scored.beats(best.scored):
                best = replace(fits, modest=modest, on_path=False)
    return best


def _advance(
    state: RidgeState,
    folds: Sequence[Split],
    setting: Setting,
    shrinkage: float | None,
    rng: np.random.Generator,
) -> RidgeState:
    first, observed = state.upcoming[0], folds[0].training.problem.observed
    wanted = penalty_for(shrinkage, first.model, observed) if shrinkage else 0.0
    penalty = max(first.penalty, wanted)
    stages = [
        run_stage(fold.training.problem, replace(start, penalty=penalty), setting, OVERLAP, GAIN)
        for start, fold in zip(state.upcoming, folds, strict=True)
    ]
    fits = Fits.of(stages, folds)
    if len(fits.misses):
        setting.monitor.validated(fits.scored.error)
    modest = state.best is None or fits.scored.error < MODEST * stages[0].error
    best = state.best or fits
    fits = replace(fits, modest=stages[0] if modest else best.modest)
    gained = state.best is None or shrinkage is not None or fits.scored.beats(best.scored)
    state = RidgeState(
        (),
        fits if gained or fits.scored.beats(best.scored, surely=False) else best,
        0 if gained else state.stale + (max(stages[0].model.rank) > 1),
        state.stages + 1,
    )
    if state.stale >= PATIENCE or penalty == wanted or state.stages >= MOST_STAGES or setting.monitor.halted:
        return replace(state, finished=True)
    upcoming = (_grown(stage, fold, setting, rng) for stage, fold in zip(stages, folds, strict=True))
    return replace(state, upcoming=tuple(upcoming))


def _grown(stage: Stage, fold: Split, setting: Setting, rng: np.random.Generator) -> Stage:
    model, share, penalty = stage.model.astype(np.float32), fold.training.problem.share, CUT * stage.penalty
    if max(model.rank) == 1:
        # The penalty may have killed every direction, and then none can grow.
        return replace(begin(fold.training, replace(setting, start=None), rng), penalty=penalty)
    residual = fold.training.residual(model.dense())
    found = missing_directions(model, residual, share, setting.room(model.rank), rng)
    return Stage(grow(model, found, residual, share, GROWTH_MARGIN * penalty), penalty, stage.error)
