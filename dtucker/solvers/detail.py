"""What a low-rank model leaves to be had: the local correction, and the size of the errors that remain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from dtucker.algebra.products import Array
from dtucker.kernels.local import Local
from dtucker.kernels.spread import Spread
from dtucker.kernels.surface import Surface
from dtucker.kernels.tiling import Tiling
from dtucker.solvers import sites
from dtucker.solvers.blend import choose_blend, kinds, learn
from dtucker.solvers.calibration import calibrate
from dtucker.solvers.low_rank import LowRank
from dtucker.solvers.probes import Held, Probe, window_of
from dtucker.solvers.scan import Units
from dtucker.solvers.sites import Site
from dtucker.solvers.task import Task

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

    local: Local | None
    spread: Spread | None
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
    return Detail(None, Spread(error), error, trivial, _pairs(split.values, filled, fit.units))


def learn_detail(
    task: Task, fit: LowRank, surface: Surface, tiling: Tiling, orders: Sequence[Sequence[int]]
) -> Detail:
    """`surface` is the final model, standardised. `orders` are sets of smooth modes, the likeliest first."""
    monitor, positions, each, units = task.monitor, task.geometry.positions, task.hold.each, fit.units
    signed, wanted = fit.census.lowest < 0, monitor.options.local
    wanted = (fit.whole or fit.correlated) if wanted is None else wanted
    site = Site([], [])
    if fit.whole:
        site = sites.in_memory(task, fit, tiling, orders[0])
    elif wanted:
        site = sites.from_data(task, fit, tiling, surface)
    if not (site.folds and all(any(len(probe.values) for probe in fold) for fold in site.folds)):
        # Tiles of data that is nearly all gaps can miss its entries.
        site, orders, wanted = sites.on_sample(task, fit), [()], False
    probes = [probe for fold in site.folds for probe in fold]
    held = Held.of(probes)
    if len(held.values) == 0:
        return Detail(None, None, None, None)
    origin, floor = -units.centre / units.scale, None
    if not signed and np.mean((held.values - held.values.mean()) ** 3) > SKEWED * held.values.std() ** 3:
        floor = origin
    filled, local = held.predicted, None
    if wanted:
        tried = kinds(tiling, orders, floor, site.seen)
        if blend := choose_blend(site.folds, tried, prod(surface.tucker.shape), monitor, each):
            fields = blend.fields
            if not site.seen:
                windows = [window_of(values, tile.box, surface, positions) for tile, values in site.tiles]
                fields = tuple(learn(f"field {k}", windows, f, monitor, each) for k, f in enumerate(fields))
            farthest = task.data.farthest if np.isfinite(task.data.farthest) else None
            local = Local(
                tiling, positions, fields, blend.weights, blend.steps, units.centre, units.scale, farthest
            )
            filled = filled + blend.correction
    misses = (filled if signed else np.maximum(filled, origin)) - held.values
    spread = calibrate(probes, misses, orders[0], None if signed else origin)
    # The final model may be much closer to the data than those of the folds, without being better.
    closer = 1.0 if site.seen else fit.stage.error / float(np.mean([s.error for s in fit.found.fits.stages]))
    spread = replace(
        spread,
        usual=spread.usual * units.scale,
        residual=spread.residual * units.scale * closer,
        step=spread.step * units.scale,
        floor=None if signed else 0.0,
    )
    error, trivial = (_typical(site.folds, array) * units.scale for array in (misses, held.values))
    return Detail(local, spread, error, trivial, _pairs(held.values, held.values + misses, units))


def _pairs(values: Array, filled: Array, units: Units) -> Array:
    some = slice(None, None, -(-len(values) // MOST_PAIRS))
    return np.stack([values[some], filled[some]], dtype=np.float64) * units.scale + units.centre


def _typical(folds: Sequence[Sequence[Probe]], misses: Array) -> float:
    """The RMS of `misses`, in which no fold counts for much more than the usual one."""
    helds = [Held.of(fold) for fold in folds]
    parts = np.split(misses, np.cumsum([len(held.values) for held in helds])[:-1])
    errors = [held.rms(part) for held, part in zip(helds, parts, strict=True) if len(part)]
    return float(np.sqrt(np.mean(np.minimum(errors, WORST_FOLD * np.median(errors)) ** 2)))
