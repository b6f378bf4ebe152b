"""Tiles with held-out entries, which judge every term after the low-rank one, and measure the error."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import prod

import numpy as np

from dtucker.algebra.products import Array, along, outer
from dtucker.algebra.tucker import Box, hosvd, whole_box
from dtucker.kernels.block import Block
from dtucker.kernels.packing import hide
from dtucker.methods.default.holdout import Holdout, gap_weights, is_gain, rms
from dtucker.methods.default.low_rank.means import fit_means
from dtucker.methods.default.low_rank.rank_search import LowRankFit
from dtucker.methods.default.reserved_tiles import DRAWN_TILES, SCORED_CELLS, well_observed
from dtucker.methods.default.smoothness import Smoothness
from dtucker.methods.default.training_data import FitProblem
from dtucker.report import Phase
from dtucker.terms.land_and_domain import find_domain
from dtucker.terms.low_rank import LowRankTerm
from dtucker.terms.tiles import TILE_CELLS, Tile, Tiling
from dtucker.terms.window import Window

# Where empty slices are to be filled, runs of slices are held out until they are the share HELD_SLICES of
# the mode. No run is more than the share LONGEST_RUN of it.
HELD_SLICES, LONGEST_RUN = 0.05, 0.125
# If empty slices are more than this share of the gaps, nothing else is held out.
ONLY_SLICES = 0.98
# The kinds of held-out entries.
SCATTERED, IN_PATCH, IN_SLICE = range(3)

# For some modes, which of all the rows have entries to learn from.
Known = dict[int, Array]


@dataclass(frozen=True)
class ValidationTile:
    """A window on `box` that lacks the entries `values` at its flat `positions`.

    Each entry is of one of the `kinds`, and kind k stands for the part `shares[k]` of the real gaps.
    """

    box: Box
    window: Window
    positions: Array
    values: Array
    kinds: Array
    shares: tuple[float, float, float]

    @property
    def entry_weights(self) -> Array:
        weights = self.window.data.weights
        return np.ones(len(self.values)) if weights is None else self.at(weights)

    def at(self, array: Array) -> Array:
        return np.asarray(array.ravel()[self.positions], np.float64)

    def real_gaps(self, time: int) -> Array:
        """Return the data's own gaps, at the locations that the tile observes at some step."""
        gaps = np.isnan(self.window.data.values)
        gaps.flat[self.positions] = False
        return np.asarray(gaps & ~gaps.all(time, keepdims=True))

    def held_block(self) -> Block:
        """Return the block of the held-out entries alone."""
        return self.window.data.with_only(self.positions, self.values)

    def predicting(self, predicted: Array) -> "ValidationTile":
        return replace(self, window=replace(self.window, predicted=predicted.astype(np.float32)))


@dataclass(frozen=True)
class HeldOut:
    """The held-out entries of several tiles in a row. `weights` make them stand for the real gaps.

    An error times `sqrt_entry_weights` is that of an entry of average weight.
    """

    values: Array
    predicted: Array
    kinds: Array
    weights: Array
    sqrt_entry_weights: Array

    @classmethod
    def of(cls, tiles: Sequence[ValidationTile]) -> "HeldOut":
        kinds, shares = np.concatenate([t.kinds for t in tiles]), np.mean([t.shares for t in tiles], axis=0)
        return cls(
            np.concatenate([tile.values for tile in tiles]).astype(np.float64),
            np.concatenate([tile.at(tile.window.predicted) for tile in tiles]),
            kinds,
            gap_weights(kinds, shares),
            np.sqrt(np.concatenate([tile.entry_weights for tile in tiles])),
        )

    @property
    def sqrt_weights(self) -> Array:
        return np.asarray(np.sqrt(self.weights) * self.sqrt_entry_weights)

    def rms(self, errors: Array) -> float:
        return float(np.sqrt(np.mean(self.weights * errors**2)))


@dataclass(frozen=True)
class ValidationTiles:
    """The tiles of each fold. Unless they `are_local`, they are a subsample without the data's neighbours.

    Slices that are not `occupied` are bridged from their neighbours, and so are those that are not `known`
    to a fold, which holds them out. `complete` has the same tiles with no entries held out, unless they are
    a small part of large data.
    """

    folds: list[list[ValidationTile]]
    known: list[Known]
    occupied: Known = field(default_factory=dict)
    are_local: bool = False
    complete: Sequence[tuple[Box, Block]] = ()
    # The RMS error of the low-rank term alone in the slices that are held out.
    bridging_error: float = 0.0

    @property
    def all(self) -> list[ValidationTile]:
        return [tile for fold in self.folds for tile in fold]

    @property
    def are_large(self) -> bool:
        return self.are_local and not self.complete

    @property
    def have_entries(self) -> bool:
        return bool(self.folds) and all(any(len(tile.values) for tile in fold) for fold in self.folds)

    def blended(
        self,
        predict: Callable[[int, ValidationTile], Array],
        share: float | None = None,
        plain_along: int | None = None,
    ) -> "tuple[float, ValidationTiles]":
        """Give a term the share of the prediction that lowers the held-out error most, if any clearly does.

        `predict` takes the number of a fold and one of its tiles. Return the share, and the tiles with it.

        A term is plainer than the earlier ones if it fits each location `plain_along` a mode. Where the two
        disagree more in the real gaps than on the held-out entries, the gaps are harder than their imitation,
        and the excess is put down to the earlier terms.
        """
        changes = [[predict(k, t) - t.window.predicted for t in fold] for k, fold in enumerate(self.folds)]
        pairs = [list(zip(*pair, strict=True)) for pair in zip(self.folds, changes, strict=True)]
        if share is None:
            held = HeldOut.of(self.all)
            errors = (held.values - held.predicted) * held.sqrt_weights
            change = np.concatenate([t.at(c) for fold in pairs for t, c in fold]) * held.sqrt_weights
            share = float(np.clip(change @ errors / (change @ change or 1), 0, 1))
            if not is_gain(errors - share * change, errors):
                return 0.0, self
            if plain_along is not None:
                gaps = np.concatenate([c[t.real_gaps(plain_along)] for fold in pairs for t, c in fold])
                share = 1 - (1 - share) * min(rms(change) / max(rms(np.append(gaps, 0)), 1e-30), 1) ** 2
        folds = [[t.predicting(t.window.predicted + share * c) for t, c in fold] for fold in pairs]
        return share, replace(self, folds=folds)


def validation_tiles(
    problem: FitProblem,
    fit: LowRankFit,
    smoothness: Smoothness,
    tiling: Tiling,
    promising: bool,
) -> ValidationTiles | None:
    """Return tiles of the data, or None if no other term could gain and every gap has the same error.

    Large data gets tiles if its residual is correlated, or if a term is `promising` or asked for.
    """
    monitor, tiles, counts = problem.monitor, None, fit.read.scan.counts
    is_asked = (monitor.options.asks_for_terms or problem.has_covariates) and not fit.is_exact
    # An exact model says nothing of empty slices, but covariates may.
    wanted = (
        promising or is_asked or smoothness.lattice or (problem.has_covariates and smoothness.known(counts))
    )
    has_more = not fit.is_exact and (fit.is_correlated or not fit.found.leaves_noise)
    if monitor.is_interrupted or not (wanted or has_more):
        return None
    monitor.enter(Phase.DETAIL)
    slices = _EmptySlices.of(problem, fit, smoothness)
    if fit.is_whole and not fit.sample.is_listed:
        tiles = _from_the_folds(problem, fit, tiling, slices)
    elif wanted or fit.is_correlated:
        tiles = _from_the_reserve(problem, fit, slices)
    if tiles and tiles.have_entries:
        held = HeldOut.of(tiles.all)
        errors = (held.predicted - held.values)[held.kinds == IN_SLICE]
        error = rms(errors) if len(errors) else 0.0
        return replace(tiles, occupied=slices.occupied, are_local=True, bridging_error=error)
    if tiles:
        monitor.decide("No other term is tried, since the tiles that were drawn have too few entries.")
    if fit.sample.is_listed:
        return None
    holdout = fit.folds.first(1)[0]
    term = LowRankTerm.of(fit.found.fits.stages[0].model, _fold_means(fit, holdout))
    tiles = ValidationTiles([[_tile_of(holdout, whole_box(term.shape), term, problem)]], [{}])
    return tiles if tiles.have_entries else None


def on_lattice(smoothness: Smoothness, tiles: ValidationTiles | None) -> ValidationTiles | None:
    """Return the tiles as the term for a lattice predicts them, if there is one. No entry can judge that."""
    if (lattice := smoothness.lattice) is None or tiles is None or not tiles.are_local:
        return tiles
    return tiles.blended(lambda _, t: lattice.interpolate(t.window.data.values, t.window.predicted), 1.0)[1]


@dataclass(frozen=True)
class _EmptySlices:
    """The bridged modes that have empty slices. Those of the modes `filled` are this `share` of all gaps."""

    occupied: Known
    filled: tuple[int, ...]
    share: float

    @classmethod
    def of(cls, problem: FitProblem, fit: LowRankFit, smoothness: Smoothness) -> "_EmptySlices":
        scan, occupied = fit.read.scan, smoothness.known(fit.read.scan.counts)
        if not occupied or problem.monitor.options.validation != "gaps":
            return cls(occupied, (), 0.0)
        domain, empty = find_domain(scan, problem.geometry.domain, smoothness.bridged_modes)
        # Other empty slices get little more than the mean, and must not sway the terms that fill the rest.
        filled = tuple(mode for mode in occupied if empty[mode] and mode in smoothness.modes)
        inside = prod(fit.shape) - domain.outside_cells(fit.shape)
        kept = prod(
            1 - empty[mode] / (empty[mode] + rows.sum()) for mode, rows in occupied.items() if mode in filled
        )
        share = min(inside * (1 - kept) / max(inside - scan.observed, 1), 1.0)
        return cls(occupied, filled, float(share))

    def imitated(self, rng: np.random.Generator) -> Known:
        """Return the slices that are left when runs like those of the empty ones are held out."""
        known = {mode: rows.copy() for mode, rows in self.occupied.items()}
        for mode in self.filled:
            rows, runs = (
                np.flatnonzero(known[mode]),
                np.diff(np.flatnonzero(np.diff(np.r_[1, known[mode], 1])))[::2],
            )
            held = 0
            while held < HELD_SLICES * len(rows) and (
                run := min(rng.choice(runs), int(LONGEST_RUN * len(rows)))
            ):
                start, held = rng.integers(len(rows) - run + 1), held + run
                known[mode][rows[start : start + run]] = False
        return known

    def held_from(self, tile: ValidationTile, known: Known) -> ValidationTile:
        """Return the tile with all the entries of the slices that are not `known` held out too."""
        if not self.filled:
            return tile
        data, kinds = tile.window.data, np.full(tile.window.data.shape, -1, np.int8)
        values, kept = data.values.copy(), np.ones(data.shape, bool)
        values.flat[tile.positions], kinds.flat[tile.positions] = tile.values, tile.kinds
        for mode, rows in known.items():
            kept &= along(rows[tile.box[mode]], mode, data.ndim)
        kinds[~kept & (values == values)] = IN_SLICE
        positions, rest = np.flatnonzero(kinds >= 0), 1 - self.share
        window = replace(tile.window, data=data.with_values(hide(data.values, kept)))
        shares = rest * tile.shares[SCATTERED], rest * tile.shares[IN_PATCH], self.share
        return ValidationTile(
            tile.box, window, positions, values.flat[positions], kinds.flat[positions], shares
        )


def _from_the_folds(
    problem: FitProblem, fit: LowRankFit, tiling: Tiling, slices: _EmptySlices
) -> ValidationTiles:
    """Cut tiles from the folds of a search that had all the data, each with that fold's own model."""
    block, stages, monitor = fit.sample.block, fit.found.fits.stages, problem.monitor
    tiles = [Tile(whole_box(block.shape), tuple(map(np.ones, block.shape)))]
    if block.size > SCORED_CELLS:
        drawn = _draw_tiles(tiling, monitor.rng("tiles"))
        tiles = [drawn[k] for k in well_observed([block.values[tile.box] for tile in drawn])]
    folds, known = [], [slices.imitated(monitor.rng(f"slices {k}")) for k in range(len(stages))]
    for holdout, stage, own in zip(fit.folds.first(len(stages)), stages, known, strict=True):
        if slices.share > ONLY_SLICES and any((own[mode] != slices.occupied[mode]).any() for mode in own):
            # Gaps of other kinds would only spoil the slices beside those that are held out.
            holdout, stage = Holdout.of_nothing(fit.sample), fit.stage
        for mode, rows in own.items():
            rows &= holdout.training.problem.counts[mode] > 0
        term = LowRankTerm.of(stage.model, _fold_means(fit, holdout)).bridged(own, problem.geometry.positions)
        folds.append([slices.held_from(_tile_within(holdout, tile, term, problem), own) for tile in tiles])
    return ValidationTiles(folds, known, complete=[(tile.box, block.crop(tile.box)) for tile in tiles])


def _from_the_reserve(problem: FitProblem, fit: LowRankFit, slices: _EmptySlices) -> ValidationTiles:
    """Return the tiles that the first read reserved, with the model that has not seen what they hold out."""
    known, model = slices.imitated(problem.monitor.rng("slices")), (fit.unrefitted or fit.stage).model
    term = fit.term(hosvd(model)[0]).bridged(known, problem.geometry.positions)
    tiles = [_tile_of(tile.holdout, tile.box, term, problem) for tile in fit.read.reserved]
    return ValidationTiles([[slices.held_from(tile, known) for tile in tiles]], [known])


def _fold_means(fit: LowRankFit, holdout: Holdout) -> Array | None:
    return fit_means(holdout.training, fit.found.mean_along).offset if fit.found.has_means else None


def _draw_tiles(tiling: Tiling, rng: np.random.Generator) -> list[Tile]:
    wanted = min(DRAWN_TILES * max(TILE_CELLS // prod(tiling.shape), 1), prod(tiling.counts))
    drawn = rng.choice(prod(tiling.counts), wanted, replace=False)
    return [tiling.tile([int(k) for k in np.unravel_index(flat, tiling.counts)]) for flat in drawn]


def _tile_of(holdout: Holdout, box: Box, term: LowRankTerm, problem: FitProblem) -> ValidationTile:
    """Return the tile of a hold-out whose sample is the `box` of the data."""
    data, share = holdout.training.block, holdout.contiguous_share
    window = Window.at(box, data, term.predict(box, np.float32), term.offset, problem.geometry.positions)
    kinds = np.where(holdout.contiguous, IN_PATCH, SCATTERED)
    return ValidationTile(box, window, holdout.positions, holdout.values, kinds, (1 - share, share, 0.0))


def _tile_within(holdout: Holdout, tile: Tile, term: LowRankTerm, problem: FitProblem) -> ValidationTile:
    """Return one tile of a hold-out of all the data, with the held-out entries that the tile answers for."""
    pairs = list(zip(holdout.training.block.rows_at(holdout.positions), tile.box, strict=True))
    inside = np.flatnonzero(np.logical_and.reduce([(r >= s.start) & (r < s.stop) for r, s in pairs]))
    own = outer(tile.weights) > 0.25
    flat = np.ravel_multi_index([rows[inside] - side.start for rows, side in pairs], own.shape)
    kept = own.ravel()[flat]
    chosen, training = inside[kept], replace(holdout.training, block=holdout.training.block.crop(tile.box))
    part = Holdout(
        training, flat[kept], holdout.values[chosen], holdout.contiguous[chosen], holdout.contiguous_share
    )
    return _tile_of(part, tile.box, term, problem)
