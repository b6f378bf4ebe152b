"""Choosing the local correction: which Gaussian fields, in which shares, kriged for how many steps."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from math import prod

import numpy as np

from dtucker.algebra.products import Array
from dtucker.methods.default.empty_slices import Smoothness
from dtucker.methods.default.field_learning import FieldKind, learn_field
from dtucker.methods.default.low_rank.rank_search import LowRankFit
from dtucker.methods.default.training_data import FitProblem
from dtucker.methods.default.validation_tiles import HeldOut, ValidationTile, ValidationTiles, window_on
from dtucker.terms.local_correction import Field, FieldTarget, LocalCorrection, Window
from dtucker.terms.low_rank import LowRankTerm
from dtucker.terms.tiles import Tiling

# A field is learned on about LEARNED_CELLS cells, in ROUNDS rounds of about ROUND_WORK cell-steps.
LEARNED_CELLS, ROUND_WORK, ROUNDS = 600_000, 1_200_000, 6
# The fields that are kept go on learning on all the entries, with CARE times the steps. That would overfit
# bases with more entries than the share FEW of the cells, so those are learned afresh, as was validated.
CARE, FEW = 3, 0.002
FEWEST_STEPS, MOST_STEPS = 2, 64
# A field, or a doubling of the steps, must lower the error by this share. Large data asks more for its time.
WORTH, WORTH_WHEN_LARGE, LARGE_CELLS = 0.004, 0.05, 2**26
# Data that is never negative and at least this skewed is taken to be like counts.
SKEWED = 1.0


@dataclass(frozen=True)
class _Blend:
    """Fields as learned on each fold, their shares, what they add at the held-out entries, and its error."""

    fields: list[list[Field]]
    shares: Array
    steps: int
    change: Array
    error: float


def learn_local_correction(
    problem: FitProblem,
    fit: LowRankFit,
    term: LowRankTerm,
    tiles: ValidationTiles | None,
    smoothness: Smoothness,
) -> tuple[LocalCorrection | None, Array | None]:
    """Return the correction of `term`, if one pays, and what it adds at the held-out entries of `tiles`."""
    monitor = problem.monitor
    if tiles is None or tiles.tiling is None or monitor.options.local is False:
        return None, None
    held, learned = HeldOut.of(tiles.all), []
    skewed = np.mean((held.values - held.values.mean()) ** 3) > SKEWED * held.values.std() ** 3
    floor = fit.transform.zero if skewed and fit.read.scan.lowest >= 0 else None
    for j, kind in enumerate(_kinds(tiles.tiling, smoothness, floor, tiles.are_in_sample)):
        folds = ([tile.window for tile in fold] for fold in tiles.folds)
        learned.append([_learn(f"field {j} fold {k}", own, kind, problem) for k, own in enumerate(folds)])
        if monitor.is_interrupted:
            return None, None
    blend = _best_blend(problem, tiles, held, learned)
    if not blend.fields:
        monitor.decide("There is no local correction, since no field lowers the held-out error.")
        return None, None
    gain = 1 - held.rms(held.predicted + blend.change - held.values) / held.rms(held.predicted - held.values)
    monitor.decide(
        f"A local correction of {len(blend.fields)} fields lowers the held-out error by {gain:.1%}."
    )

    fields = tuple(field for field, *_ in blend.fields)
    if windows := [window_on(box, data, term, problem) for box, data in tiles.complete]:
        fields = tuple(_learn(f"field {k}", windows, field, problem) for k, field in enumerate(fields))
    inliers, weights = problem.data.inliers, None
    if fit.is_whole and not fit.sample.is_listed and (given := fit.sample.block.weights) is not None:
        # A gap has no weight of its own, and other data may be observed there.
        weights = np.where(np.isnan(fit.sample.block.values) & (given > 0), 1, given).astype(np.float32)
    correction = LocalCorrection(
        tiles.tiling,
        problem.geometry.positions,
        fields,
        tuple(map(float, blend.shares)),
        blend.steps,
        inliers.distance / fit.transform.scale if inliers and np.isfinite(inliers.distance) else None,
        weights,
        needs_weights=weights is None and fit.read.scan.mean_weight is not None,
    )
    return correction, blend.change


def _kinds(tiling: Tiling, smoothness: Smoothness, floor: float | None, of_residual: bool) -> list[FieldKind]:
    """Return the fields to try. A mode can have a learned basis only if every tile has all of its rows."""
    whole = [axis.size == axis.length for axis in tiling.axes]
    # Large data gets only the field of the residual, which needs the fewest steps.
    choices = [smoothness.modes] if of_residual else [smoothness.modes, smoothness.possible_modes, ()]
    learned = (tuple(own and mode not in smooth for mode, own in enumerate(whole)) for smooth in choices)
    return [FieldKind(FieldTarget(of_residual, floor), bases) for bases in dict.fromkeys(learned)]


def _learn(name: str, windows: Sequence[Window], start: FieldKind | Field, problem: FitProblem) -> Field:
    monitor, size = problem.monitor, windows[0].data.size
    windows = windows[: max(LEARNED_CELLS // size, 1 + (size < 2 * LEARNED_CELLS))]
    if isinstance(start, Field):
        learned = tuple(basis is not None for basis in start.bases)
        if sum(basis.size for basis in start.bases if basis is not None) > FEW * size * len(windows):
            start = FieldKind(start.target, learned)
    care = CARE if isinstance(start, Field) else 1
    steps = int(np.clip(care * ROUND_WORK / (size * len(windows)), 3 * care, 20 + 4 * care))
    monitor.read(0)
    rng, each = monitor.rng(name), problem.backend.each
    return monitor.recall(name, lambda: learn_field(windows, start, ROUNDS, steps, rng, each))


def _best_blend(
    problem: FitProblem, tiles: ValidationTiles, held: HeldOut, fields: list[list[Field]]
) -> _Blend:
    """Keep the fields that are worth their time, and double the steps of kriging for as long as that is."""
    monitor, cells = problem.monitor, prod(problem.data.shape)
    worth = WORTH if cells < LARGE_CELLS else WORTH_WHEN_LARGE
    sqrt_weights = np.sqrt(held.weights) * held.sqrt_entry_weights
    errors = (held.values - held.predicted) * sqrt_weights

    def blend_at(steps: int, fields: list[list[Field]]) -> _Blend:
        monitor.read(0)
        jobs = [
            (f, tile) for row in fields for f, fold in zip(row, tiles.folds, strict=True) for tile in fold
        ]
        changes = np.concatenate(list(problem.backend.each(partial(_change, steps), jobs)))
        changes = changes.reshape(len(fields), -1).T
        kept, shares, error = _shares(
            changes * sqrt_weights[:, None], errors, worth, bool(monitor.options.local)
        )
        return _Blend([fields[j] for j in kept], shares, steps, changes[:, kept] @ shares, error)

    scored = sum(tile.window.data.size for tile in tiles.all)
    steps = 1 if cells >= LARGE_CELLS else int(np.clip(8 * ROUND_WORK / max(scored, cells), FEWEST_STEPS, 16))
    best = blend_at(steps, fields)
    while best.fields and 2 * best.steps <= MOST_STEPS and not monitor.is_interrupted:
        if (longer := blend_at(2 * best.steps, best.fields)).error > (1 - worth) * best.error:
            break
        best = longer
    return best


def _change(steps: int, job: tuple[Field, ValidationTile]) -> Array:
    field, tile = job
    return tile.at(field.correction(tile.window, steps))


def _shares(changes: Array, errors: Array, worth: float, forced: bool) -> tuple[list[int], Array, float]:
    """Return the columns of `changes` that are worth having, their shares, and the error that they leave."""
    from scipy.optimize import nnls

    def fitted(kept: list[int]) -> tuple[list[int], Array, float]:
        shares = nnls(changes[:, kept], errors)[0] if kept else np.zeros(0)
        shares /= max(shares.sum(), 1)
        return kept, shares, float(np.linalg.norm(errors - changes[:, kept] @ shares))

    columns = range(changes.shape[1])
    subsets = (
        list(kept) for count in range(forced, len(columns) + 1) for kept in combinations(columns, count)
    )
    return min(map(fitted, subsets), key=lambda blend: blend[2] * (1 + worth) ** len(blend[0]))
