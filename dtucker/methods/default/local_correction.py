"""Choosing the local correction: which spectra or stencil, in which shares, kriged for how many steps."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, combinations, product
from math import prod
from typing import Any, TypeVar

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box, whole_box
from dtucker.kernels.block import Block
from dtucker.kernels.protocols import Each
from dtucker.methods.default.field_learning import FieldKind, learn_field
from dtucker.methods.default.low_rank.rank_search import LowRankFit
from dtucker.methods.default.reserved_tiles import well_observed
from dtucker.methods.default.smoothness import Smoothness
from dtucker.methods.default.stencil_learning import first_stencil, learn_stencil
from dtucker.methods.default.training_data import FitProblem
from dtucker.methods.default.validation_tiles import (
    HeldOut,
    ValidationTile,
    ValidationTiles,
)
from dtucker.terms.field_layout import Layout
from dtucker.terms.fill import Fill
from dtucker.terms.local_correction import AnyField, Field, LocalCorrection
from dtucker.terms.tiles import LONGEST_WHOLE
from dtucker.terms.transform import Transform
from dtucker.terms.window import FieldTarget, Window

# A spectrum is learned on about LEARNED_CELLS cells, in ROUNDS rounds of about ROUND_WORK cell-steps, which
# are from FEWEST_STEPS to ROUND_STEPS steps. Each tile costs a call, so there are at most MOST_TILES.
LEARNED_CELLS, ROUNDS, ROUND_WORK, FEWEST_STEPS, ROUND_STEPS, MOST_TILES = 600_000, 6, 600_000, 3, 12, 32
# Every spectrum first gets up to ROUGH_ROUNDS of the fewest steps. It is dropped unless it then has a share,
# or an error within the factor ROUGHLY_CLOSE of the best. Once it is learned well, that factor is CLOSE.
ROUGH_ROUNDS, ROUGHLY_CLOSE, CLOSE = 3, 1.03, 1.01
# Bases with more entries than this share of the cells would flatter entries that they have seen.
FEW = 0.002
# A fill takes about FILL_WORK cell-steps, in at most MOST_STEPS steps. Under ROUND_STEPS, more are tried.
FILL_WORK, MOST_STEPS = 8_000_000, 64
# A field, or a doubling of the steps, must lower the error by the share WORTH, and by PRICE more for each
# doubling of the job's time. Without a field that is JOB_SECONDS, and CELL_NANOSECONDS for each cell.
WORTH, PRICE, JOB_SECONDS, CELL_NANOSECONDS = 0.004, 0.04, 5.0, 60.0
# Data that is never negative and at least this skewed is taken to be like counts.
SKEWED = 1.0
# The number of the stencil among the candidates.
STENCIL = -1

T = TypeVar("T")
# For each candidate by its number, a field for each fold.
Tried = dict[int, list[AnyField]]
# The number of a candidate, and the fold to learn it on or None for all the entries.
Job = tuple[int, int | None]


@dataclass(frozen=True)
class _Blend:
    """The candidates that are kept, their shares, what they add at the held-out entries, and its error.

    That error, and the error of each candidate `alone`, are raised by what must be gained for the time.
    """

    kept: list[int]
    shares: Array
    steps: int
    change: Array
    error: float
    alone: dict[int, float]


@dataclass(frozen=True)
class _Candidate:
    """A field to try. The modes that are not `smooth` learn their bases, if every tile has all their rows."""

    target: FieldTarget
    layout: Layout
    smooth: tuple[int, ...]

    def learned_modes(self, positions: Sequence[Array]) -> tuple[int, ...]:
        layout, counts = self.layout, self.layout.tiling(positions).counts
        folded = layout.fold and layout.fold.mode
        free = (
            m
            for m, line in enumerate(positions)
            if m == folded or (m not in self.smooth and len(line) <= LONGEST_WHOLE)
        )
        return tuple(mode for mode in free if counts[mode] == 1)

    def kind(self, positions: Sequence[Array], occupied: Sequence[Array]) -> FieldKind:
        """Return the field to learn, whose own bases leave out the slices that are not `occupied`."""
        learned, fold = self.learned_modes(positions), self.layout.fold
        bases: list[Array | None] = [None] * (len(positions) + bool(fold))
        for mode in learned:
            rows = occupied[mode]
            if fold and mode == fold.mode:
                rows = np.bincount(fold.places(positions[mode])[1], rows) > 0
            bases[self.layout.field_mode(mode)] = np.eye(len(rows), dtype=np.float32)[:, rows]
        wraps = tuple(mode for mode in self.layout.wraps if mode not in learned)
        return FieldKind(self.target, replace(self.layout, wraps=wraps), tuple(bases))


def learn_local_correction(
    problem: FitProblem,
    fit: LowRankFit,
    fill: Fill,
    tiles: ValidationTiles | None,
    smoothness: Smoothness,
    layouts: Sequence[Layout],
) -> tuple[LocalCorrection | None, Array | None]:
    """Return the correction of `fill`, if one pays, and what it adds at the held-out entries of `tiles`."""
    monitor, positions = problem.monitor, problem.geometry.positions
    if tiles is None or not tiles.are_local or monitor.options.local is False:
        return None, None
    held, folds = HeldOut.of(tiles.all), tiles.folds
    candidates = _candidates(problem, fit, held, smoothness, layouts, tiles.are_large, bool(fill.terms))
    learner = _Learner(problem, fill, tiles, candidates, fit.read.scan.counts)

    # Every candidate is judged roughly on the first fold, and only those that may win are learned well.
    tried = learner.on_first_fold(range(len(candidates)), is_rough=True)
    if tiles.are_large and (first := first_stencil(problem, folds[0][0], candidates[0].target.floor)):
        learn = partial(learn_stencil, first, tiles.all, problem)
        tried[STENCIL] = [monitor.recall("stencil", learn)] * len(folds)
    tried = _contenders(problem, tiles, tried, FEWEST_STEPS, ROUGHLY_CLOSE)
    tried |= learner.on_first_fold(sorted(set(tried) - {STENCIL}), is_rough=False)
    if len(folds) > 1:
        tried = learner.on_every_fold(_contenders(problem, tiles, tried, ROUND_STEPS, CLOSE))
    if monitor.is_interrupted:
        return None, None
    if not (blend := _best_blend(problem, folds, tried)).kept:
        monitor.decide("There is no local correction, since no field lowers the held-out error.")
        return None, None
    gain = 1 - held.rms(held.predicted + blend.change - held.values) / held.rms(held.predicted - held.values)
    monitor.decide(f"A local correction of {len(blend.kept)} fields lowers the held-out error by {gain:.1%}.")

    fields = learner.on_all_entries({j: tried[j][0] for j in blend.kept})
    inliers, weights = problem.data.inliers, None
    if fit.is_whole and not fit.sample.is_listed and (given := fit.sample.block.weights) is not None:
        # A gap has no weight of its own, and other data may be observed there.
        weights = np.where(np.isnan(fit.sample.block.values) & (given > 0), 1, given).astype(np.float32)
    correction = LocalCorrection(
        positions,
        tuple(fields),
        tuple(map(float, blend.shares)),
        blend.steps,
        inliers.distance / fit.transform.scale if inliers and np.isfinite(inliers.distance) else None,
        weights,
        needs_weights=weights is None and fit.read.scan.mean_weight is not None,
    )
    return correction, blend.change


def window_on(box: Box, data: Block, fill: Fill, problem: FitProblem) -> Window:
    """Return the window on a `box` of transformed `data`, which `fill` predicts from that box alone."""
    predicted = replace(fill, transform=Transform()).within(box).predict(data, whole_box(data.shape))
    return Window.at(box, data, predicted, fill.low_rank.offset, problem.geometry.positions)


def _candidates(
    problem: FitProblem,
    fit: LowRankFit,
    held: HeldOut,
    smoothness: Smoothness,
    layouts: Sequence[Layout],
    is_large: bool,
    has_terms: bool,
) -> list[_Candidate]:
    """Return the fields to try: several in the first layout, and one in each of the others."""
    geometry, link, lowest = problem.geometry, problem.monitor.options.transform, fit.read.scan.lowest
    skewed = np.mean((held.values - held.values.mean()) ** 3) > SKEWED * held.values.std() ** 3
    has_roots = link == "sqrt" or (link is None and skewed and lowest >= 0)
    floor = float(fit.transform.forward(np.array(min(lowest, 0.0)))) if has_roots else None
    lines = tuple(mode for mode in smoothness.modes if mode not in geometry.point_modes)
    # Large data gets only fields of the residual, which need the fewest steps.
    target = FieldTarget(is_large, floor)
    candidates = [_Candidate(target, layout, lines) for layout in layouts]
    candidates += [_Candidate(target, layouts[0], smoothness.modes)]
    if not is_large:
        candidates += [_Candidate(target, layouts[0], modes) for modes in (smoothness.possible_modes, ())]
        candidates += [_Candidate(FieldTarget(True, floor), layouts[0], lines)] * has_terms
    return list({(c.target, c.layout, c.learned_modes(geometry.positions)): c for c in candidates}.values())


def _shared_out(problem: FitProblem, work: Callable[[Each, Any], T], jobs: Sequence[Any]) -> list[T]:
    """Do the jobs on threads if there are several, and otherwise let the one job use the threads."""
    outer, inner = (problem.backend.each, map) if len(jobs) > 1 else (map, problem.backend.each)
    return list(outer(partial(work, inner), jobs))


@dataclass(frozen=True)
class _Learner:
    """Learns the spectra of the `candidates`, by their numbers. The slices have these `counts` of entries."""

    problem: FitProblem
    fill: Fill
    tiles: ValidationTiles
    candidates: Sequence[_Candidate]
    counts: Sequence[Array]

    def on_first_fold(self, numbers: Iterable[int], is_rough: bool) -> Tried:
        fields = self._learned("rough" if is_rough else "first", [(j, 0) for j in numbers], is_rough)
        return {j: [field] for (j, _), field in fields.items()}

    def on_every_fold(self, tried: Tried) -> Tried:
        folds = range(len(self.tiles.folds))
        others = self._learned(
            "other", [(j, k) for j in tried for k in folds[1:] if self._is_own(tried[j][0])]
        )
        return {j: [others.get((j, k), tried[j][0]) for k in folds] for j in tried}

    def on_all_entries(self, fields: dict[int, AnyField]) -> list[AnyField]:
        """Learn again the fields that hold only for their fold, and any field of small data."""
        is_small = prod(self.problem.data.shape) * FEWEST_STEPS <= ROUND_WORK
        again = [
            j for j, field in fields.items() if self.tiles.complete and (is_small or self._is_own(field))
        ]
        last = self._learned("last", [(j, None) for j in again])
        return [last.get((j, None), field) for j, field in fields.items()]

    def _is_own(self, field: AnyField) -> bool:
        """Return whether a field holds only for its fold: its bases lack slices, or are large."""
        if not isinstance(field, Field):
            return False
        entries = sum(basis.size for basis in field.bases if basis is not None)
        return entries > (0 if self.tiles.known[0] else FEW * field.variances.size)

    def _learned(self, name: str, jobs: Sequence[Job], is_rough: bool = False) -> dict[Job, Field]:
        monitor, work = self.problem.monitor, partial(self._learn, is_rough)
        monitor.read(0)
        if monitor.is_interrupted:
            return {}
        fields = monitor.recall(f"{name} fields", lambda: tuple(_shared_out(self.problem, work, jobs)))
        return dict(zip(jobs, fields, strict=True))

    def _learn(self, is_rough: bool, each: Each, job: Job) -> Field:
        (j, k), problem, tiles = job, self.problem, self.tiles
        if k is None:
            known, windows = {}, [window_on(box, data, self.fill, problem) for box, data in tiles.complete]
        else:
            known, windows = tiles.known[k], [tile.window for tile in tiles.folds[k]]
        occupied = [known.get(mode, counts > 0) for mode, counts in enumerate(self.counts)]
        kind = self.candidates[j].kind(problem.geometry.positions, occupied)
        # Thinly observed data needs more rounds, which would overfit large bases.
        entries = sum(basis.size for basis in kind.bases if basis is not None)
        rounds = ROUNDS * (2 if k is None and entries <= FEW * windows[0].data.size else 1)
        return _learn(windows, kind, rounds, is_rough, problem.monitor.rng(f"field {j} fold {k}"), each)


def _learn(
    windows: Sequence[Window],
    kind: FieldKind,
    rounds: int,
    is_rough: bool,
    rng: np.random.Generator,
    each: Each,
) -> Field:
    """Learn a spectrum on some tiles of the `windows`."""
    tiles = []
    for window in windows:
        tiling = kind.layout.tiling(window.positions)
        tiles += [(window, tiling.tile(index).box) for index in product(*map(range, tiling.counts))]
    tiles = [tiles[k] for k in rng.permutation(len(tiles))]
    chosen = well_observed([window.data.values[box] for window, box in tiles], LEARNED_CELLS)
    size = tiles[0][0].data.values[tiles[0][1]].size
    chosen = chosen[: max(min(LEARNED_CELLS // size, MOST_TILES), 1)]
    steps = int(np.clip(ROUND_WORK // (size * len(chosen)), FEWEST_STEPS, ROUND_STEPS))
    # Many rounds of the fewest steps go astray where gaps are wide.
    rounds = rounds if steps >= 2 * FEWEST_STEPS else ROUNDS
    effort = (max(ROUGH_ROUNDS * steps // ROUND_STEPS, 1), FEWEST_STEPS) if is_rough else (rounds, steps)
    return learn_field([tiles[k][0].crop(tiles[k][1]) for k in chosen], kind, *effort, rng, each)


def _contenders(problem: FitProblem, tiles: ValidationTiles, tried: Tried, steps: int, close: float) -> Tried:
    """Return the candidates that have a share on the first fold, or that alone are close to the best."""
    if len(tried) < 2 or problem.monitor.is_interrupted:
        return tried
    blend = _blend(problem, tiles.folds[:1], tried, steps)
    best = min(blend.alone.values())
    return {j: fields for j, fields in tried.items() if j in blend.kept or blend.alone[j] <= close * best}


def _best_blend(problem: FitProblem, folds: list[list[ValidationTile]], fields: Tried) -> _Blend:
    """Keep the fields that are worth their time. Few steps are doubled for as long as that is."""
    steps = FILL_WORK // (prod(problem.data.shape) * len(folds))
    best = _blend(problem, folds, fields, int(np.clip(steps, 1, MOST_STEPS)))
    while best.steps < ROUND_STEPS and set(best.kept) - {STENCIL} and not problem.monitor.is_interrupted:
        longer = _blend(problem, folds, {j: fields[j] for j in best.kept}, 2 * best.steps)
        if longer.error > (1 - WORTH) * best.error:
            break
        best = longer
    return best


def _blend(problem: FitProblem, folds: list[list[ValidationTile]], fields: Tried, steps: int) -> _Blend:
    """Return the best blend of the candidates, each of which has `fields` for the `folds`."""
    problem.monitor.read(0)
    held, tried = HeldOut.of(list(chain(*folds))), list(fields)
    jobs = [(fields[j][k], tile) for j in tried for k, fold in enumerate(folds) for tile in fold]
    changes = np.concatenate(_shared_out(problem, partial(_change, steps), jobs)).reshape(len(tried), -1).T
    errors, weighted = (
        (held.values - held.predicted) * held.sqrt_weights,
        changes * held.sqrt_weights[:, None],
    )
    without = CELL_NANOSECONDS + 1e9 * JOB_SECONDS / prod(problem.data.shape)
    costs = np.array([fields[j][0].cost(steps) for j in tried]) / without
    kept, shares, error = _shares(weighted, errors, costs, problem.monitor.options.asks_for_a_field)
    alone = {j: _shares(weighted[:, [k]], errors, costs[[k]], True)[2] for k, j in enumerate(tried)}
    return _Blend([tried[k] for k in kept], shares, steps, changes[:, kept] @ shares, error, alone)


def _change(steps: int, each: Each, job: tuple[AnyField, ValidationTile]) -> Array:
    """Return what one field adds at the held-out entries of a tile."""
    (field, tile), wanted = job, np.zeros(job[1].window.data.shape, bool)
    wanted.flat[tile.positions] = True
    correction = LocalCorrection(tile.window.positions, (field,), (1.0,), steps)
    return tile.at(correction.change_in(tile.window, wanted, each))


def _shares(changes: Array, errors: Array, costs: Array, forced: bool) -> tuple[list[int], Array, float]:
    """Return the columns of `changes` that are worth having, their shares, and the raised error.

    The `costs` of the columns are their times over that of a job without them.
    """
    from scipy.optimize import nnls

    def fitted(kept: list[int]) -> tuple[list[int], Array, float]:
        shares = nnls(changes[:, kept], errors)[0] if kept else np.zeros(0)
        shares /= max(shares.sum(), 1)
        raised = (1 + WORTH) ** len(kept) * (1 + PRICE) ** np.log2(1 + costs[kept].sum())
        return kept, shares, float(raised * np.linalg.norm(errors - changes[:, kept] @ shares))

    columns = range(changes.shape[1])
    subsets = (
        list(kept) for count in range(forced, len(columns) + 1) for kept in combinations(columns, count)
    )
    return min(map(fitted, subsets), key=lambda blend: blend[2])
