"""Tiles with held-out entries, on which the local correction and the standard errors are learned."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from dtucker.algebra.products import Array, outer
from dtucker.algebra.tucker import Box, whole_box
from dtucker.kernels.block import Block
from dtucker.kernels.scan import Scan
from dtucker.methods.default.empty_slices import Smoothness, bridge
from dtucker.methods.default.holdout import Folds, Holdout, gap_weights
from dtucker.methods.default.low_rank.means import fit_means
from dtucker.methods.default.low_rank.rank_search import LowRankFit
from dtucker.methods.default.training_data import FitProblem, Sample
from dtucker.report import Phase
from dtucker.terms.local_correction import Window
from dtucker.terms.low_rank import LowRankTerm
from dtucker.terms.tiles import Tile, Tiling, plan_tiles

# Tiles of SCORED_CELLS in all are chosen among those of DRAWN_CELLS, and there are at least FEWEST_TILES.
SCORED_CELLS, DRAWN_CELLS, FEWEST_TILES = 1_500_000, 2**23, 3


@dataclass(frozen=True)
class ValidationTile:
    """A window that lacks the entries `values` at its flat `positions`. The rest is as in `Holdout`."""

    window: Window
    positions: Array
    values: Array
    entry_weights: Array
    contiguous: Array
    contiguous_share: float

    def at(self, array: Array) -> Array:
        return np.asarray(array.ravel()[self.positions], np.float64)


@dataclass(frozen=True)
class HeldOut:
    """The held-out entries of several tiles in a row. `weights` make them stand for the real gaps.

    An error times `sqrt_entry_weights` is that of an entry of average weight.
    """

    values: Array
    predicted: Array
    contiguous: Array
    weights: Array
    sqrt_entry_weights: Array

    @classmethod
    def of(cls, tiles: Sequence[ValidationTile]) -> "HeldOut":
        contiguous = np.concatenate([tile.contiguous for tile in tiles])
        return cls(
            np.concatenate([tile.values for tile in tiles]).astype(np.float64),
            np.concatenate([tile.at(tile.window.predicted) for tile in tiles]),
            contiguous,
            gap_weights(contiguous, float(np.mean([tile.contiguous_share for tile in tiles]))),
            np.sqrt(np.concatenate([tile.entry_weights for tile in tiles]), dtype=np.float64),
        )

    def rms(self, errors: Array) -> float:
        return float(np.sqrt(np.mean(self.weights * errors**2)))


@dataclass(frozen=True)
class ValidationTiles:
    """The tiles of each fold. Without a `tiling` they are the subsample, whose neighbours are not the data's.

    Neighbours are alike along `smooth_modes`. `complete` has the same tiles with no entries held out, unless
    the model that predicts the tiles was itself fitted to all their entries.
    """

    folds: list[list[ValidationTile]]
    tiling: Tiling | None = None
    smooth_modes: tuple[int, ...] = ()
    complete: Sequence[tuple[Box, Block]] = ()

    @property
    def all(self) -> list[ValidationTile]:
        return [tile for fold in self.folds for tile in fold]

    @property
    def are_in_sample(self) -> bool:
        return self.tiling is not None and not self.complete

    @property
    def have_entries(self) -> bool:
        return bool(self.folds) and all(any(len(tile.values) for tile in fold) for fold in self.folds)


def validation_tiles(
    problem: FitProblem, fit: LowRankFit, term: LowRankTerm, smoothness: Smoothness
) -> ValidationTiles | None:
    """Return tiles of the data, or None if a correction cannot gain and every gap has the same error."""
    monitor, wanted = problem.monitor, problem.monitor.options.local
    if (
        fit.is_exact
        or monitor.is_interrupted
        or (fit.found.leaves_noise and not (fit.is_correlated or wanted))
    ):
        return None
    monitor.enter(Phase.DETAIL)
    tiling, tiles = plan_tiles(fit.shape, smoothness.likeness), None
    drawn = _draw_tiles(tiling, monitor.rng("tiles"))
    if fit.is_whole and not fit.sample.is_listed:
        tiles = _from_the_folds(problem, fit, drawn, smoothness.modes)
    elif fit.is_correlated if wanted is None else wanted:
        tiles = _from_the_data(problem, fit, drawn, term)
    if tiles and tiles.have_entries:
        return replace(tiles, tiling=tiling, smooth_modes=smoothness.modes)
    if tiles:
        monitor.decide("No local correction is tried, since the tiles that were drawn have too few entries.")
    if fit.sample.is_listed:
        return None
    holdout = fit.folds.first(1)[0]
    term = LowRankTerm.of(fit.found.fits.stages[0].model, _fold_means(fit, holdout))
    tiles = ValidationTiles([[_whole_tile(holdout, whole_box(term.shape), term, problem)]])
    return tiles if tiles.have_entries else None


def window_on(box: Box, data: Block, term: LowRankTerm, problem: FitProblem) -> Window:
    return Window.at(box, data, term.predict(box, np.float32), term.offset, problem.geometry.positions)


def _from_the_folds(
    problem: FitProblem, fit: LowRankFit, drawn: Sequence[Tile], smooth: Sequence[int]
) -> ValidationTiles:
    """Cut tiles from the folds of a search that had all the data, each with that fold's own model."""
    block, stages, folds = fit.sample.block, fit.found.fits.stages, []
    tiles = [drawn[k] for k in well_observed([block.values[tile.box] for tile in drawn])]
    for holdout, stage in zip(fit.folds.first(len(stages)), stages, strict=True):
        model = bridge(stage.model, fit.read.scan.counts, smooth, problem.geometry.positions)
        term = LowRankTerm.of(model, _fold_means(fit, holdout))
        folds.append([_tile_within(holdout, tile, term, problem) for tile in tiles])
    return ValidationTiles(folds, complete=[(tile.box, block.crop(tile.box)) for tile in tiles])


def _from_the_data(
    problem: FitProblem, fit: LowRankFit, drawn: Sequence[Tile], term: LowRankTerm
) -> ValidationTiles:
    """Read tiles in one more pass over the data, and hold out entries of each."""
    grids = tuple(tuple(np.arange(side.start, side.stop) for side in tile.box) for tile in drawn)
    blocks = problem.monitor.recall("tiles", lambda: problem.data.reduce(Scan(grids)).samples)
    chosen, tiles = well_observed([block.values for block in blocks]), []
    for k in chosen:
        sample = Sample(fit.read.transformed(blocks[k]), problem.backend)
        folds = Folds.of(f"tile {k}", sample, grids[k], problem.geometry, problem.monitor, len(chosen))
        tiles.append(_whole_tile(folds.first(1)[0], drawn[k].box, term, problem))
    return ValidationTiles([tiles])


def _fold_means(fit: LowRankFit, holdout: Holdout) -> Array | None:
    return fit_means(holdout.training, fit.found.mean_along).offset if fit.found.has_means else None


def _draw_tiles(tiling: Tiling, rng: np.random.Generator) -> list[Tile]:
    counts = [len(axis.tiles(slice(0, axis.length))) for axis in tiling.axes]
    wanted = min(max(DRAWN_CELLS // prod(tiling.shape), 2 * FEWEST_TILES), prod(counts))
    drawn = rng.choice(prod(counts), wanted, replace=False)
    return [tiling.tile([int(k) for k in np.unravel_index(flat, counts)]) for flat in drawn]


def well_observed(values: Sequence[Array]) -> list[int]:
    """Choose enough of the tiles with these `values` for a score, leaving out those that are nearly empty."""
    observed = [np.count_nonzero(array == array) for array in values]
    good = [k for k, count in enumerate(observed) if count > max(observed) / 4]
    return good[: max(SCORED_CELLS // values[0].size, FEWEST_TILES)]


def _whole_tile(holdout: Holdout, box: Box, term: LowRankTerm, problem: FitProblem) -> ValidationTile:
    window = window_on(box, holdout.training.block, term, problem)
    held = holdout.positions, holdout.values, holdout.entry_weights, holdout.contiguous
    return ValidationTile(window, *held, holdout.contiguous_share)


def _tile_within(holdout: Holdout, tile: Tile, term: LowRankTerm, problem: FitProblem) -> ValidationTile:
    """Return one tile of a hold-out of all the data, with the held-out entries that the tile answers for."""
    pairs = list(zip(holdout.training.block.rows_at(holdout.positions), tile.box, strict=True))
    inside = np.flatnonzero(np.logical_and.reduce([(r >= s.start) & (r < s.stop) for r, s in pairs]))
    own = outer(tile.weights) > 0.25
    flat = np.ravel_multi_index([rows[inside] - side.start for rows, side in pairs], own.shape)
    kept = own.ravel()[flat]
    chosen = inside[kept]
    held = holdout.values[chosen], holdout.entry_weights[chosen], holdout.contiguous[chosen]
    window = window_on(tile.box, holdout.training.block.crop(tile.box), term, problem)
    return ValidationTile(window, flat[kept], *held, holdout.contiguous_share)
