"""Choosing the rank, the shrinkage and the means on one sample, by the error on held-out entries."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import balance, truncate
from dtucker.kernels.scan import moments
from dtucker.methods.default import penalty_path as path
from dtucker.methods.default.folds import Folds
from dtucker.methods.default.holdout import Sample, Split
from dtucker.methods.default.means import most_telling_mode, shrunk_means
from dtucker.methods.default.rank_growth import prune
from dtucker.methods.default.residual_tests import is_correlated, is_plain, is_rough
from dtucker.methods.default.ridge import Fits, follow_ridge
from dtucker.methods.default.scoring import Scored
from dtucker.methods.default.stage import Setting, Stage, run_stage
from dtucker.methods.solution import Geometry
from dtucker.terms.means import FibreSums

# A sample with this many entries for each unknown has seen all that more data would show.
AMPLE = {"glance": 3, "usual": 25, "last": 0}
# Held-out error above this share of the spread may be signal that the sample is too thin to show.
UNEXPLAINED = 0.9
# Past this rank, data without an exact one gains little for much time. A given rank is not held to it.
USEFUL_RANK = 128
# A held-out error comes from a few entries if most of them err by less than this share of it.
STARVED = 0.01
# A residual says nothing of the data if held-out errors are this many times as large, and large in spreads.
OVERFITTED, LARGE_ERROR = 4, 0.1
# Small data has several folds, of about this many cells in all, so that a few entries decide nothing.
FOLD_CELLS, MOST_FOLDS = 2**19, 4


@dataclass(frozen=True)
class Found:
    """`plain` data is the model plus at most white noise. `enough` says that no larger sample is needed.

    With `mean_along`, each stage describes its fold less that fold's means. With `replay`, the sample is
    small enough for the ridge path that won to be followed again on all of it.
    """

    fits: Fits
    plain: bool
    enough: bool
    mean_along: int | None = None
    replay: bool = False


def fibre_means(sample: Sample, mode: int) -> Array:
    return shrunk_means(FibreSums(mode)(sample.values))


def search(
    folds: Folds, kind: str, setting: Setting, geometry: Geometry, mean_modes: tuple[int, ...] | None
) -> Found:
    """`mean_modes` is the one mode to take means along, or none; None leaves that to be found."""
    sample, options = folds.sample, setting.monitor.options
    shape, given = sample.values.shape, setting.limit
    setting = replace(setting, limit=tuple(map(min, given, shape)))
    sharp = None
    if options.shrinkage is None and not mean_modes:
        sharp = _sharp(folds, 0, kind, setting, given)
        stage = sharp.stage
        exact = stage.error <= setting.floor
        if starved := not exact and _is_starved(sharp):
            # The search has grown directions to chase entries that it could not know.
            stage = replace(stage, model=balance(prune(stage.model, sharp.error**2 / sample.problem.share)))
        lengths = [len(positions) for positions in geometry.positions]
        overfitted = sharp.error > max(OVERFITTED * stage.error, LARGE_ERROR)
        plain = exact or starved or (not overfitted and _is_plain(stage, folds.first(1)[0], lengths))
        if plain or kind == "glance" or setting.monitor.halted or len(sharp.misses) == 0:
            fits = Fits((stage,), sharp.misses)
            return Found(fits, True, exact or _is_enough(fits, sample, kind))

    splits = folds.first(int(np.clip(FOLD_CELLS // sample.values.size, 1, MOST_FOLDS)))
    best, along = _ridge(folds.name, splits, setting, mean_modes, geometry)
    replay = len(splits) > 1 and best.on_path
    on_first_fold = Scored(best.stages[0], best.misses[: len(splits[0].values)])
    if sharp and setting.monitor.halted and sharp.beats(on_first_fold, surely=False):
        return Found(Fits((sharp.stage,), sharp.misses), True, True)
    if sharp and _wins_throughout(sharp, on_first_fold, splits[:1]):
        stages = [sharp.stage, *(_sharp(folds, k, kind, setting, given).stage for k in range(1, len(splits)))]
        if _wins_throughout((other := Fits.of(stages, splits)).scored, best.scored, splits):
            best, along, replay = replace(other, modest=best.modest if along is None else None), None, False
    if along is None and options.shrinkage is None and (flat := _flat_if_better(best, splits, setting)):
        best, replay = flat, False
    return Found(best, False, _is_enough(best, sample, kind), along, replay)


def _flat_if_better(best: Fits, splits: Sequence[Split], setting: Setting) -> Fits | None:
    """Models that are shrunk to their offset, if `best` does worse on held-out entries than the mean."""
    mean = Scored(best.stages[0], np.concatenate([split.values * split.emphasis for split in splits]))
    if setting.monitor.halted or not mean.beats(best.scored):
        return None
    stages = []
    for stage, split in zip(best.stages, splits, strict=True):
        problem, model = split.training.problem, truncate(stage.model, [1] * len(stage.model.rank))
        model = balance(replace(model, core=np.ones_like(model.core), offset=0.0))
        stages.append(run_stage(problem, Stage(model, problem.observed, 1.0), setting, 1.0))
    return Fits.of(stages, splits)


def _wins_throughout(one: Scored, other: Scored, splits: Sequence[Split]) -> bool:
    """In each kind of gap too, since the few hard patches would otherwise decide for all the gaps."""
    solid = np.concatenate([split.solid for split in splits])
    pairs = (
        [replace(scored, misses=scored.misses[kind]) for scored in (one, other)]
        for kind in (solid, ~solid)
        if kind.any()
    )
    return one.beats(other) and all(a.beats(b, surely=False) for a, b in pairs)


def _ridge(
    name: str,
    splits: Sequence[Split],
    setting: Setting,
    mean_modes: tuple[int, ...] | None,
    geometry: Geometry,
) -> tuple[Fits, int | None]:
    """The best ridge fit, and the mode of the means that it is fitted around. `mean_modes` may set that."""
    if setting.largest_core < np.inf:
        setting = replace(setting, limit=tuple(min(most, USEFUL_RANK) for most in setting.limit))
    shrinkage = setting.monitor.options.shrinkage

    def around(mode: int) -> tuple[Fits, int]:
        centred = [split.less(fibre_means(split.training, mode)) for split in splits]
        return follow_ridge(f"{name} means", centred, setting, shrinkage), mode

    if mean_modes:
        return around(mean_modes[0])
    best = follow_ridge(f"{name} ridge", splits, setting, shrinkage)
    if mean_modes is None and not setting.monitor.halted:
        for mode in most_telling_mode(splits[0], best.scored.error, geometry):
            if (other := around(mode))[0].scored.beats(best.scored):
                return other
    return best, None


def _is_ample(scored: Scored, sample: Sample, kind: str) -> bool:
    return AMPLE[kind] * scored.stage.model.unknowns < sample.problem.observed


def _is_enough(fits: Fits, sample: Sample, kind: str) -> bool:
    if kind != "usual":
        return kind == "last"
    explained = fits.scored.error < UNEXPLAINED * moments(sample.coarse).spread
    return explained and _is_ample(fits.scored, sample, kind)


def _is_starved(scored: Scored) -> bool:
    """Whether the fit is all but exact, save at a few held-out entries that their fibres could not spare."""
    if len(scored.misses) == 0 or scored.stage.error > STARVED**2:
        return False
    return bool(np.quantile(np.abs(scored.misses), 0.75) < STARVED * scored.error)


def _is_plain(stage: Stage, split: Split, lengths: Sequence[int]) -> bool:
    residual = split.training.coarse - stage.model.astype(np.float32).dense()
    if split.training.weights is not None:
        residual *= np.sqrt(split.training.weights)
    unthinned = [mode for mode, length in enumerate(lengths) if residual.shape[mode] == length]
    return is_plain(stage.model, residual) and not any(is_correlated(residual, mode) for mode in unthinned)


def _sharp(folds: Folds, fold: int, kind: str, setting: Setting, given: tuple[int, ...]) -> Scored:
    """The best stage of the path that finds a rank, if the data has one."""
    split, sample, monitor = folds.first(fold + 1)[fold], folds.sample, setting.monitor

    def goes_on(state: path.PathState) -> bool:
        if state.best is None:
            return True
        model = state.best.stage.model
        endless = max(model.rank) > USEFUL_RANK and 3 * model.unknowns > sample.problem.observed
        stalled = (kind == "glance" and state.stale) or (endless and setting.largest_core < np.inf)
        if state.finished or stalled:
            return False
        # Smooth data goes on to the local correction. For other data, the next level can start from this one.
        return _is_ample(state.best, sample, kind) or (
            _is_ample(state.best, sample, "glance") and is_rough(model, sample.problem.counts)
        )

    def follow(name: str, setting: Setting) -> Scored:
        state = monitor.resume(name) or path.PathState(path.begin(split.training, setting, monitor.rng(name)))
        while goes_on(state):
            state = path.advance(state, split, setting, monitor.rng(f"{name} {state.stages}"))
            monitor.note(name, state)
        assert state.best is not None
        return state.best

    if kind == "last":
        # This path grows only while the data asks for it, so the core may be as large as the entries support.
        setting = replace(setting, largest_core=max(setting.largest_core, sample.problem.observed / 3))
    best = follow(f"{folds.name} path {fold}", setting)
    if setting.wants_no_offset(best.stage, given):
        other = follow(f"{folds.name} path {fold} from zero", replace(setting, free_offset=False))
        best = other if other.beats(best) else best

    return replace(best, stage=replace(best.stage, model=setting.recentred(best.stage, sample.problem)))
