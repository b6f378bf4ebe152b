"""The layouts that a field may have: its tiles, time folded by a period, and a drift between steps."""

from collections.abc import Sequence
from dataclasses import replace
from math import prod

import numpy as np

from dtucker.algebra.products import Array
from dtucker.methods.default.by_location import LocationSearch
from dtucker.methods.default.low_rank.rank_search import LowRankFit
from dtucker.methods.default.reserved_tiles import longest_whole, reserved_sides
from dtucker.methods.default.smoothness import Smoothness
from dtucker.methods.default.training_data import FitProblem
from dtucker.methods.default.validation_tiles import ValidationTiles
from dtucker.terms.field_layout import Drift, Fold, Layout
from dtucker.terms.tiles import FADE, LONGEST_STRIDE, TILE_CELLS, Axis, even_stride, plan_strides

# A folded tile has at least this many cycles, of at most this many phases.
FEWEST_CYCLES, MOST_PHASES = 4, 400
# A drift is tried if it shrinks the mean squared change from step to step to the share DRIFT_GAIN, of what it
# is without the drift and of what it would be at the correlation CORRELATED.
DRIFT_GAIN, CORRELATED = 0.9, 0.3


def tile_layouts(
    problem: FitProblem, fit: LowRankFit, smoothness: Smoothness, search: LocationSearch | None
) -> list[Layout]:
    """Return the plain layout and then any folded one. The last has the largest tiles."""
    sides = fit.shape if fit.is_whole and not fit.sample.is_listed else reserved_sides(problem.geometry)
    plain = _plain_layout(problem, smoothness, sides)
    folded = _folded_layout(problem, plain, search, sides)
    return [plain, folded] if folded else [plain]


def with_drift(
    problem: FitProblem,
    layouts: list[Layout],
    smoothness: Smoothness,
    search: LocationSearch | None,
    tiles: ValidationTiles | None,
) -> list[Layout]:
    """Add a layout that follows the drift of the tiles, if they have one. A given drift has no rivals."""
    if tiles is None or not tiles.are_local:
        return layouts
    time = search.mode if search else problem.geometry.time
    if (drift := _find_drift(problem, time, smoothness.modes, tiles.all[0].window.data.values)) is None:
        return layouts
    drifting = replace(layouts[0], drift=drift)
    return [drifting] if problem.monitor.options.drift else [*layouts, drifting]


def _plain_layout(problem: FitProblem, smoothness: Smoothness, sides: Sequence[int]) -> Layout:
    """Return the layout whose tiles fit within the `sides` of those that are validated."""
    geometry, shape = problem.geometry, problem.data.shape
    wraps = tuple(mode for mode in geometry.wraps if mode in smoothness.modes)
    planned = plan_strides(shape, smoothness.likeness, longest_whole(replace(geometry, wraps=wraps)))
    strides = tuple(map(_stride_within, shape, planned, sides))
    return Layout(strides, wraps=tuple(mode for mode in wraps if strides[mode] == shape[mode]))


def _stride_within(length: int, stride: int, side: int) -> int:
    """Return the longest stride, up to this one, whose tiles have at most `side` rows."""
    return next((own for own in range(stride, 1, -1) if Axis(length, own).size <= side), 1)


def _folded_layout(
    problem: FitProblem, plain: Layout, search: LocationSearch | None, validated: Sequence[int]
) -> Layout | None:
    """Return the layout that is folded by the shortest period, if enough of its cycles fit into a tile."""
    positions = problem.geometry.positions
    if search is None or not search.periods or search.mode in plain.wraps:
        return None
    if (fold := Fold.of(search.mode, search.periods[0], positions[search.mode])) is None:
        return None
    sides, cycles = plain.tiling(positions).shape, len(fold.places(positions[fold.mode])[0])
    room = min(TILE_CELLS * sides[fold.mode] // (prod(sides) * len(fold.phases)), LONGEST_STRIDE + FADE)
    most = cycles * validated[fold.mode] // len(positions[fold.mode])
    if min(room, most) < FEWEST_CYCLES or len(fold.phases) > MOST_PHASES:
        return None
    stride = cycles if cycles <= room else even_stride(cycles, min(room, LONGEST_STRIDE))
    stride = _stride_within(cycles, stride, most)
    return replace(
        plain, strides=(*plain.strides[: fold.mode], stride, *plain.strides[fold.mode + 1 :]), fold=fold
    )


def _find_drift(problem: FitProblem, time: int | None, smooth: Sequence[int], values: Array) -> Drift | None:
    """Return the drift that is given, or the shift that best matches each step of a tile with the next."""
    geometry, order = problem.geometry, values.ndim
    if (given := problem.monitor.options.drift_by_mode(order, geometry.dims)) is not None:
        still = [mode for mode in range(order) if mode not in (*given, *geometry.point_modes)]
        shifts = tuple(given.get(mode, 0) for mode in range(order))
        return Drift(time if time in still else still[0], shifts) if given else None
    modes = [mode for mode in smooth if mode != time and mode not in geometry.point_modes]
    if time is None or not modes or values.shape[time] < 3:
        return None
    from scipy.fft import irfftn, rfftn

    # What stays in its place, such as each location's mean, would hide what moves.
    seen = (values == values).astype(np.float32)
    means = np.nansum(values, time, keepdims=True) / seen.sum(time, keepdims=True).clip(1)
    lengths, others = [values.shape[mode] for mode in modes], tuple(set(range(order)) - set(modes))

    def lagged(array: Array) -> Array:
        waves = np.moveaxis(rfftn(array, axes=modes), time, 0)
        products = np.moveaxis(waves[1:] * waves[:-1].conj(), 0, time).sum(axis=others)
        return np.asarray(irfftn(products, lengths))

    anomalies, pairs = np.nan_to_num(values - means), lagged(seen)
    power = np.sum(anomalies**2) / seen.sum()
    changes = power - lagged(anomalies) / pairs.clip(1)
    changes[pairs < pairs.max() / 4] = np.inf
    best = np.unravel_index(changes.argmin(), changes.shape)
    if not any(best) or not changes[best] < DRIFT_GAIN * min(changes.flat[0], power * (1 - CORRELATED)):
        return None
    by_mode = {mode: (int(k) + n // 2) % n - n // 2 for mode, k, n in zip(modes, best, lengths, strict=True)}
    return Drift(time, tuple(by_mode.get(mode, 0) for mode in range(order)))
