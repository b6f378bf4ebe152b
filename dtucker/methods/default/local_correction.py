"""Choosing the local correction: which Gaussian fields, in which shares, kriged for how many steps."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, combinations, product
from math import prod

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
    Known,
    ValidationTile,
    ValidationTiles,
)
from dtucker.terms.field_layout import Layout
from dtucker.terms.fill import Fill
from dtucker.terms.local_correction import AnyField, Field, LocalCorrection
from dtucker.terms.tiles import LONGEST_WHOLE
from dtucker.terms.transform import Transform
from dtucker.terms.window import FieldTarget, Window

# A field is learned on about LEARNED_CELLS cells, in ROUNDS rounds of about ROUND_WORK cell-steps.
LEARNED_CELLS, ROUND_WORK, ROUNDS = 600_000, 1_200_000, 6
# A stencil is learned on about this many cells.
STENCIL_CELLS = 2**20
# Each tile costs a call however small it is, and those of a series are tiny.
MOST_TILES = 32
# The fields that are kept go on learning on all the entries, with CARE times the steps. That would overfit
# bases with more entries than the share FEW of the cells, so those are learned afresh, as was validated.
CARE, FEW = 3, 0.002
# Learning has gone astray if a field's error, after CHECK_STEPS of kriging, has grown by this factor.
ASTRAY, CHECK_STEPS = 1.05, 8
FEWEST_STEPS, MOST_STEPS = 2, 64
# A field, or a doubling of the steps, must lower the error by the share WORTH, and by PRICE more for each
# doubling of the job's time. Without a field that is JOB_SECONDS, and CELL_NANOSECONDS for each cell.
WORTH, PRICE, JOB_SECONDS, CELL_NANOSECONDS = 0.004, 0.04, 5.0, 60.0
LARGE_CELLS = 2**26
# A field is close to the best if its error is within this factor.
CLOSE = 1.02
# Data that is never negative and at least this skewed is taken to be like counts.
SKEWED = 1.0


@dataclass(frozen=True)
class _Blend:
    """The candidates that are kept, their shares, what they add at the held-out entries, and its error.

    The error is raised by what the fields must gain to be worth their time. The `close` candidates are nearly
    as good, each alone, as the best one is.
    """

    kept: list[int]
    close: list[int]
    shares: Array
    steps: int
    change: Array
    error: float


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
    held = HeldOut.of(tiles.all)
    candidates = _candidates(problem, fit, held, smoothness, layouts, tiles.are_large, bool(fill.terms))

    def kind_of(candidate: _Candidate, known: Known) -> FieldKind:
        return candidate.kind(positions, [known.get(m, n > 0) for m, n in enumerate(fit.read.scan.counts)])

    # The candidates that the first half of the folds finds no use for are not learned on the others.
    learned: dict[int, list[AnyField]] = {j: [] for j in range(len(candidates))}
    if tiles.are_large and (first := first_stencil(problem, tiles.all[0], candidates[0].target.floor)):
        learn = partial(learn_stencil, first, tiles.folds[0], STENCIL_CELLS, problem.backend.each)
        learned[len(candidates)] = [monitor.recall("stencil", learn)] * len(tiles.folds)
    for count in sorted({-(-len(tiles.folds) // 2), len(tiles.folds)}):
        for j, fields in learned.items():
            for k in range(len(fields), count):
                windows, kind = (
                    [tile.window for tile in tiles.folds[k]],
                    kind_of(candidates[j], tiles.known[k]),
                )
                fields.append(_learn(f"field {j} fold {k}", windows, kind, problem))
            if monitor.is_interrupted:
                return None, None
        blend = _best_blend(problem, tiles.folds[:count], learned, count == len(tiles.folds))
        if not (learned := {j: learned[j] for j in sorted({*blend.kept, *blend.close})}):
            break
    if not blend.kept:
        monitor.decide("There is no local correction, since no field lowers the held-out error.")
        return None, None
    gain = 1 - held.rms(held.predicted + blend.change - held.values) / held.rms(held.predicted - held.values)
    monitor.decide(f"A local correction of {len(blend.kept)} fields lowers the held-out error by {gain:.1%}.")

    fields = [learned[j][0] for j in blend.kept]
    windows = [window_on(box, data, fill, problem) for box, data in tiles.complete]
    for k, j in enumerate(blend.kept if windows else ()):
        if not isinstance(earlier := fields[k], Field):
            continue
        relearned = _learn(f"field {k}", windows, kind_of(candidates[j], {}), problem, earlier)
        # Learning can go astray where gaps are wide, so no field is used that the first fold has not checked.
        before, after = (_error(field, tiles.folds[0], problem) for field in (fields[k], relearned))
        fields[k] = relearned if after < ASTRAY * before else fields[k]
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


def _learn(
    name: str, windows: Sequence[Window], kind: FieldKind, problem: FitProblem, earlier: Field | None = None
) -> Field:
    """Learn a field on some tiles of the `windows`. With an `earlier` one, go on from that with more care."""
    monitor, tiles = problem.monitor, []
    for window in windows:
        tiling = kind.layout.tiling(window.positions)
        tiles += [(window, tiling.tile(index).box) for index in product(*map(range, tiling.counts))]
    tiles = [tiles[k] for k in monitor.rng("learned tiles").permutation(len(tiles))]
    chosen = well_observed([window.data.values[box] for window, box in tiles], LEARNED_CELLS)
    windows = [tiles[k][0].crop(tiles[k][1]) for k in chosen]
    size = windows[0].data.size
    start: Field | FieldKind = kind
    windows = windows[: max(min(LEARNED_CELLS // size, MOST_TILES), 1 + (size < 2 * LEARNED_CELLS))]
    if earlier and sum(basis.size for basis in kind.bases if basis is not None) <= FEW * size * len(windows):
        shapes = [[None if b is None else b.shape for b in each.bases] for each in (kind, earlier)]
        start = earlier if shapes[0] == shapes[1] else kind
    care = CARE if isinstance(start, Field) else 1
    steps = int(np.clip(care * ROUND_WORK / (size * len(windows)), 3 * care, 20 + 4 * care))
    monitor.read(0)
    rng, each = monitor.rng(name), problem.backend.each
    return monitor.recall(name, lambda: learn_field(windows, start, ROUNDS, steps, rng, each))


def _best_blend(
    problem: FitProblem, folds: list[list[ValidationTile]], fields: dict[int, list[AnyField]], is_final: bool
) -> _Blend:
    """Keep the fields that are worth their time. A final blend doubles its steps for as long as that is."""
    monitor, cells, tiles = problem.monitor, prod(problem.data.shape), list(chain(*folds))
    held = HeldOut.of(tiles)
    errors, forced = (held.values - held.predicted) * held.sqrt_weights, monitor.options.asks_for_a_field

    def blend_at(steps: int, tried: list[int]) -> _Blend:
        monitor.read(0)
        jobs = [(f, tile) for j in tried for f, fold in zip(fields[j], folds, strict=True) for tile in fold]
        # Threads take the jobs if there are several, and otherwise the tiles of the one job.
        outer, inner = (problem.backend.each, map) if len(jobs) > 1 else (map, problem.backend.each)
        changes = np.concatenate(list(outer(partial(_change, steps, inner), jobs))).reshape(len(tried), -1).T
        weighted = changes * held.sqrt_weights[:, None]
        costs = np.array([fields[j][0].cost(steps) for j in tried]) / (
            CELL_NANOSECONDS + 1e9 * JOB_SECONDS / cells
        )
        kept, shares, error = _shares(weighted, errors, costs, forced)
        alone = [_shares(weighted[:, [k]], errors, costs[[k]], True)[2] for k in range(len(tried))]
        close = [j for j, own in zip(tried, alone, strict=True) if kept and own <= CLOSE * min(alone)]
        return _Blend([tried[k] for k in kept], close, shares, steps, changes[:, kept] @ shares, error)

    scored = sum(tile.window.data.size for tile in tiles)
    steps = 1 if cells >= LARGE_CELLS else int(np.clip(8 * ROUND_WORK / max(scored, cells), FEWEST_STEPS, 16))
    best = blend_at(steps, list(fields))
    while is_final and best.kept and 2 * best.steps <= MOST_STEPS and not monitor.is_interrupted:
        if (longer := blend_at(2 * best.steps, best.kept)).error > (1 - WORTH) * best.error:
            break
        best = longer
    return best


def _error(field: AnyField, tiles: Sequence[ValidationTile], problem: FitProblem) -> float:
    """Return the held-out error of one field on some tiles."""
    held = HeldOut.of(tiles)
    change = np.concatenate([_change(CHECK_STEPS, problem.backend.each, (field, tile)) for tile in tiles])
    return held.rms(held.predicted + change - held.values)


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
