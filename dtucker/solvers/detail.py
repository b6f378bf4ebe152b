"""What a low-rank model leaves to be had: the local correction, and the size of the errors that remain."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

import numpy as np

from dtucker.algebra.products import Array
from dtucker.kernels.local import Local
from dtucker.kernels.seam import Each
from dtucker.kernels.spread import Spread
from dtucker.kernels.surface import Surface
from dtucker.kernels.tiling import Tile, Tiling
from dtucker.solvers.blend import choose_blend, kinds, learn
from dtucker.solvers.calibration import calibrate
from dtucker.solvers.monitor import Monitor
from dtucker.solvers.probes import Held, Probe, window_of
from dtucker.solvers.scan import Units

# Data that is never negative and at least this skewed is taken to be like counts.
SKEWED = 1.0
# One patch of outliers can multiply the error of a fold.
WORST_FOLD = 1.5


@dataclass(frozen=True)
class Detail:
    """In the data's units. `error` is the held-out error of the fill, and `trivial` that of the mean."""

    local: Local | None
    spread: Spread | None
    error: float | None
    trivial: float | None


@dataclass(frozen=True)
class Site:
    """Where the detail is learned: the probes of each fold, and the same tiles' values with none held out.

    `seen` says whether the model that predicts the probes was fitted to their held-out entries too.
    """

    folds: list[list[Probe]]
    tiles: list[tuple[Tile, Array]]
    seen: bool


def learn_detail(
    site: Site,
    tiling: Tiling | None,
    surface: Surface,
    orders: Sequence[Sequence[int]],
    positions: tuple[Array, ...],
    units: Units,
    signed: bool,
    monitor: Monitor,
    each: Each,
) -> Detail:
    """`surface` is the final model, standardised. Without a `tiling`, only the uncertainty is learned."""
    probes = [probe for fold in site.folds for probe in fold]
    held = Held.of(probes)
    if len(held.values) == 0:
        return Detail(None, None, None, None)
    origin, floor = -units.centre / units.scale, None
    if not signed and np.mean((held.values - held.values.mean()) ** 3) > SKEWED * held.values.std() ** 3:
        floor = origin
    filled, local = held.predicted, None
    if tiling is not None:
        tried = kinds(tiling, orders, floor, site.seen)
        if blend := choose_blend(site.folds, tried, prod(surface.tucker.shape), monitor, each):
            fields = blend.fields
            if not site.seen:
                windows = [window_of(values, tile.box, surface, positions) for tile, values in site.tiles]
                fields = tuple(learn(f"field {k}", windows, f, monitor, each) for k, f in enumerate(fields))
            local = Local(tiling, positions, fields, blend.weights, blend.steps, units.centre, units.scale)
            filled = filled + blend.correction
    misses = (filled if signed else np.maximum(filled, origin)) - held.values
    spread = calibrate(probes, misses, orders[0], None if signed else origin)
    spread = replace(
        spread,
        usual=spread.usual * units.scale,
        residual=spread.residual * units.scale,
        floor=None if signed else 0.0,
    )
    error, trivial = (_typical(site.folds, array) * units.scale for array in (misses, held.values))
    return Detail(local, spread, error, trivial)


def _typical(folds: Sequence[Sequence[Probe]], misses: Array) -> float:
    """The RMS of `misses`, in which no fold counts for much more than the usual one."""
    helds = [Held.of(fold) for fold in folds]
    parts = np.split(misses, np.cumsum([len(held.values) for held in helds])[:-1])
    errors = [held.rms(part) for held, part in zip(helds, parts, strict=True) if len(part)]
    return float(np.sqrt(np.mean(np.minimum(errors, WORST_FOLD * np.median(errors)) ** 2)))
