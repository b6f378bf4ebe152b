"""Where the local correction and the uncertainty are learned: on tiles of the data, or on its sample."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dtucker.algebra.products import Array
from dtucker.kernels.scan import Scan
from dtucker.methods.default.empty_slices import bridge
from dtucker.methods.default.folds import Folds
from dtucker.methods.default.holdout import Sample, Split
from dtucker.methods.default.low_rank import LowRank
from dtucker.methods.default.rank_search import fibre_means
from dtucker.methods.default.task import Task
from dtucker.methods.default.validation_tiles import Probe, draw_tiles, probe_of, probe_within, well_observed
from dtucker.terms.low_rank import LowRankTerm
from dtucker.terms.tiles import Tile, Tiling


@dataclass(frozen=True)
class Site:
    """The probes of each fold, and the same tiles' values with none held out.

    `seen` says whether the model that predicts the probes was fitted to their held-out entries too.
    """

    folds: list[list[Probe]]
    tiles: list[tuple[Tile, Array]]
    seen: bool = False

    @property
    def probes(self) -> list[Probe]:
        return [probe for fold in self.folds for probe in fold]


def in_memory(task: Task, fit: LowRank, tiling: Tiling, smooth: Sequence[int]) -> Site:
    """Tiles of the folds that the search had, when its sample was all the data."""
    values, positions, stages = fit.folds.sample.values, task.geometry.positions, fit.found.fits.stages
    tiles = draw_tiles(tiling, task.monitor.rng("tiles"))
    tiles = [tiles[k] for k in well_observed([values[tile.box] for tile in tiles])]
    folds = []
    for split, stage in zip(fit.folds.first(len(stages)), stages, strict=True):
        model = bridge(stage.model, fit.census.counts, smooth, positions)
        surface = LowRankTerm.of(model, _means(fit, split))
        folds.append([probe_within(split, tile, surface, positions) for tile in tiles])
    return Site(folds, [(tile, values[tile.box]) for tile in tiles])


def from_data(task: Task, fit: LowRank, tiling: Tiling, surface: LowRankTerm) -> Site:
    """Tiles that take one more pass over the data, each with entries of its own held out."""
    monitor, tiles = task.monitor, draw_tiles(tiling, task.monitor.rng("tiles"))
    grids = tuple(tuple(np.arange(side.start, side.stop) for side in tile.box) for tile in tiles)
    values = monitor.recall("tiles", lambda: task.data.reduce(Scan(grids)).samples)
    chosen, probes = well_observed(values), []
    for k in chosen:
        folds = Folds(
            f"tile {k}",
            Sample(fit.units.standardise(values[k]), task.hold),
            monitor,
            task.geometry.outside(values[k], grids[k]),
            len(chosen),
        )
        probes.append(probe_of(folds.first(1)[0], tiles[k].box, surface, task.geometry.positions))
    return Site([probes], [], seen=True)


def on_sample(task: Task, fit: LowRank) -> Site:
    """The sample itself, whose neighbours are not the data's."""
    split, stage = fit.folds.first(1)[0], fit.found.fits.stages[0]
    return Site(
        [[probe_of(split, None, LowRankTerm.of(stage.model, _means(fit, split)), task.geometry.positions)]],
        [],
    )


def _means(fit: LowRank, split: Split) -> Array | None:
    return None if fit.found.mean_along is None else fibre_means(split.training, fit.found.mean_along)
