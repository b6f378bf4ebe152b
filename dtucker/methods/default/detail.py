"""What a low-rank model leaves to be had: the local correction, and the size of the errors that remain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from dtucker.algebra.products import Array
from dtucker.methods.default import sites
from dtucker.methods.default.calibration import calibrate
from dtucker.methods.default.local_correction import Blend, choose_blend, kinds, learn
from dtucker.methods.default.low_rank import LowRank
from dtucker.methods.default.sites import Site
from dtucker.methods.default.subsamples import Units
from dtucker.methods.default.task import Task
from dtucker.methods.default.validation_tiles import Held, Probe, window_of
from dtucker.terms.local_correction import LocalCorrection
from dtucker.terms.low_rank import LowRankTerm
from dtucker.terms.standard_error import ErrorModel
from dtucker.terms.tiles import Tiling

# Data that is never negative and at least this skewed is taken to be like counts.
SKEWED = 1.0
# One patch of outliers can multiply the error of a fold.
WORST_FOLD = 1.5
MOST_PAIRS = 2000


@dataclass(frozen=True)
class Detail:
    """In the data's units. `error` is the held-out error of the fill, and `trivial` that of the mean.

    `held_out` has a row of some held-out values, and a row of what they were filled with.
    """

    local: LocalCorrection | None
    spread: ErrorModel | None
    error: float | None
    trivial: float | None
    held_out: Array | None = None


def plain_detail(fit: LowRank) -> Detail:
    """For a model that leaves white noise or nothing: one error for every gap."""
    if len(fit.found.fits.misses) == 0:
        return Detail(None, None, None, None)
    error, (split,) = fit.found.fits.scored.error * fit.units.scale, fit.folds.first(1)
    trivial = float(np.sqrt(np.mean((split.values * split.emphasis) ** 2))) * fit.units.scale
    filled = split.values + fit.found.fits.misses[: len(split.values)] / np.maximum(split.emphasis, 1e-30)
    return Detail(None, ErrorModel(error), error, trivial, _pairs(split.values, filled, fit.units))


def learn_detail(
    task: Task, fit: LowRank, surface: LowRankTerm, tiling: Tiling, orders: Sequence[Sequence[int]]
) -> Detail:
    """`surface` is the final model, standardised. `orders` are sets of smooth modes, the likeliest first."""
    wanted = task.monitor.options.local
    wanted = (fit.whole or fit.correlated) if wanted is None else wanted
    site = Site([], [])
    if fit.whole:
        site = sites.in_memory(task, fit, tiling, orders[0])
    elif wanted:
        site = sites.from_data(task, fit, tiling, surface)
    if not (site.folds and all(any(len(probe.values) for probe in fold) for fold in site.folds)):
        # Tiles of data that is nearly all gaps can miss its entries.
        site, orders, wanted = sites.on_sample(task, fit), [()], False
    held, units = Held.of(site.probes), fit.units
    if len(held.values) == 0:
        return Detail(None, None, None, None)
    # The data's zero, if no value is below it.
    lowest = None if fit.census.lowest < 0 else -units.centre / units.scale
    local, filled = None, held.predicted
    if wanted:
        skewed = np.mean((held.values - held.values.mean()) ** 3) > SKEWED * held.values.std() ** 3
        tried = kinds(tiling, orders, lowest if skewed else None, site.seen)
        if blend := choose_blend(site.folds, tried, prod(surface.tucker.shape), task.monitor, task.hold.each):
            local, filled = _local(task, units, site, blend, surface, tiling), filled + blend.correction
    misses = (filled if lowest is None else np.maximum(filled, lowest)) - held.values
    spread = _in_units(calibrate(site.probes, misses, orders[0], lowest), fit, site)
    error, trivial = (_typical(site.folds, array) * units.scale for array in (misses, held.values))
    return Detail(local, spread, error, trivial, _pairs(held.values, held.values + misses, units))


def _local(
    task: Task, units: Units, site: Site, blend: Blend, surface: LowRankTerm, tiling: Tiling
) -> LocalCorrection:
    """The blend's correction, with its fields learned further on the entries that were held out."""
    fields, positions = blend.fields, task.geometry.positions
    if not site.seen:
        windows = [window_of(values, tile.box, surface, positions) for tile, values in site.tiles]
        fields = tuple(
            learn(f"field {k}", windows, field, task.monitor, task.hold.each)
            for k, field in enumerate(fields)
        )
    farthest = task.data.farthest if np.isfinite(task.data.farthest) else None
    return LocalCorrection(
        tiling, positions, fields, blend.weights, blend.steps, units.centre, units.scale, farthest
    )


def _in_units(spread: ErrorModel, fit: LowRank, site: Site) -> ErrorModel:
    scale = fit.units.scale
    # The final model may be much closer to the data than those of the folds, without being better.
    closer = 1.0 if site.seen else fit.stage.error / float(np.mean([s.error for s in fit.found.fits.stages]))
    return replace(
        spread,
        usual=spread.usual * scale,
        residual=spread.residual * scale * closer,
        step=spread.step * scale,
        floor=None if fit.census.lowest < 0 else 0.0,
    )


def _pairs(values: Array, filled: Array, units: Units) -> Array:
    some = slice(None, None, -(-len(values) // MOST_PAIRS))
    return np.stack([values[some], filled[some]], dtype=np.float64) * units.scale + units.centre


def _typical(folds: Sequence[Sequence[Probe]], misses: Array) -> float:
    """The RMS of `misses`, in which no fold counts for much more than the usual one."""
    helds = [Held.of(fold) for fold in folds]
    parts = np.split(misses, np.cumsum([len(held.values) for held in helds])[:-1])
    errors = [held.rms(part) for held, part in zip(helds, parts, strict=True) if len(part)]
    return float(np.sqrt(np.mean(np.minimum(errors, WORST_FOLD * np.median(errors)) ** 2)))
