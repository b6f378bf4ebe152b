"""Learning a stencil field: its plane, and the coefficients that best fill the held-out entries."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from math import prod

import numpy as np

from dtucker.algebra.products import Array, around
from dtucker.algebra.tucker import Box
from dtucker.methods.default.low_rank.residual_tests import FAINTLY_SMOOTH
from dtucker.methods.default.training_data import FitProblem
from dtucker.methods.default.validation_tiles import HeldOut, ValidationTile
from dtucker.terms.field_layout import Layout
from dtucker.terms.stencil_field import StencilField
from dtucker.terms.tiles import joined_strides
from dtucker.terms.window import FieldTarget

# The coefficients begin as FIRST. The unknowns stay within FARTHEST of zero, as float32 needs, and each unit
# by which one moves costs as much as an error of INERTIA times the first one.
FIRST, FARTHEST, INERTIA = np.array([1e-3, 0.05, 0.2, 1e-3, 0.05, 0.2]), np.array([6.0] * 7 + [2]), 3e-3
# A side of the plane has at least this many rows.
SHORTEST_SIDE = 8
# It is learned on about LEARNED_CELLS cells, in boxes of at most BOX_CELLS.
LEARNED_CELLS, BOX_CELLS = 2**20, 2**18


def first_stencil(problem: FitProblem, tile: ValidationTile, floor: float | None) -> StencilField | None:
    """Return the field to learn, if the residual of a `tile` is smooth along two modes.

    Its plane is the smoothest two, of which time is one only for want of another.
    """
    geometry, shape = problem.geometry, problem.data.shape
    residual = tile.window.data.values - tile.window.predicted
    given = problem.monitor.options.smooth_modes(len(shape), geometry.dims)
    likeness = {
        mode: _likeness(residual, mode)
        for mode in (range(len(shape)) if given is None else given)
        if mode not in geometry.point_modes
    }
    ranked = sorted(likeness, key=lambda mode: (mode == geometry.time, -likeness[mode]))
    plane = [m for m in ranked if likeness[m] > FAINTLY_SMOOTH and shape[m] >= SHORTEST_SIDE][:2]
    if len(plane) < 2:
        return None
    line = max((mode for mode in ranked if mode not in plane), key=likeness.__getitem__, default=None)
    layout = Layout(joined_strides(shape, sorted(plane), line), plane=tuple(sorted(plane)))
    return StencilField(FieldTarget(False, floor), layout, _stencil(0 * FARTHEST), line)


def _likeness(values: Array, mode: int) -> float:
    """Return the correlation of the observed neighbours along a mode."""
    fibres = around(values, mode)
    products = fibres[:, 1:] * fibres[:, :-1]
    both = products == products
    squares = np.sum(fibres[:, 1:] ** 2 + fibres[:, :-1] ** 2, where=both, dtype=float)
    return float(2 * np.sum(products, where=both, dtype=float) / (squares or 1))


def learn_stencil(field: StencilField, tiles: Sequence[ValidationTile], problem: FitProblem) -> StencilField:
    """Fit the stencil by Gauss–Newton to the held-out entries in the boxes of `tiles` that have the most."""
    from scipy.optimize import least_squares

    parts = [_cropped(tile, box) for tile in tiles for box in _boxes(tile.window.data.shape, field)]
    parts.sort(key=lambda part: -len(part.values))
    parts = parts[: max(LEARNED_CELLS // parts[0].window.data.size, 1)]
    held = HeldOut.of(parts)

    def fitted(unknowns: Array) -> tuple[StencilField, Array]:
        """Return the field and its errors. One of roots gets the variance that leaves it without bias."""
        trial = replace(field, stencil=_stencil(unknowns))
        misses = (
            held.values - held.predicted - np.concatenate([p.at(trial.correction(p.window)) for p in parts])
        )
        doubt = 0.0 if field.target.floor is None else max(float(np.mean(held.weights * misses)), 0.0)
        return replace(trial, gap_variance=doubt), misses - doubt

    first = np.abs(fitted(0 * FARTHEST)[1])
    knee, scale = (
        np.median(first) or 1.0,
        held.sqrt_weights / (np.linalg.norm(held.sqrt_weights * first) or 1),
    )

    def errors(unknowns: Array) -> Array:
        # Large errors count linearly, or one wide patch would decide the field.
        misses = fitted(unknowns)[1]
        return np.append(scale * misses / np.sqrt(np.hypot(1, misses / knee)), INERTIA * unknowns)

    def slopes(unknowns: Array) -> Array:
        here, *near = problem.backend.each(errors, [unknowns, *(unknowns + 0.1 * np.eye(len(unknowns)))])
        return np.asarray((np.transpose(near) - here[:, None]) / 0.1)

    found = least_squares(errors, 0 * FARTHEST, slopes, (-FARTHEST, FARTHEST), ftol=4e-3, max_nfev=8)
    return fitted(found.x)[0]


def _stencil(unknowns: Array) -> Array:
    return np.append(FIRST * np.exp(unknowns[:6]), [1 + np.tanh(unknowns[6] / 2), 0.5 + unknowns[7] / 4])


def _boxes(shape: Sequence[int], field: StencilField) -> list[Box]:
    """Cut a tile into even boxes of at most BOX_CELLS cells, which are longest in the field's plane."""
    sides = list(shape)
    while prod(sides) > BOX_CELLS:
        mode = max(range(len(shape)), key=lambda m: sides[m] / (8 if m in field.layout.plane else 1))
        sides[mode] = -(-sides[mode] // 2)
    cuts = [[slice(k, k + side) for k in range(0, n, side)] for n, side in zip(shape, sides, strict=True)]
    return list(product(*cuts))


def _cropped(tile: ValidationTile, box: Box) -> ValidationTile:
    window, starts = tile.window.crop(box), np.array([[side.start] for side in box])
    rows = np.array(np.unravel_index(tile.positions, tile.window.data.shape)) - starts
    inside = ((rows >= 0) & (rows < np.array(window.data.shape)[:, None])).all(axis=0)
    positions = np.asarray(np.ravel_multi_index(tuple(rows[:, inside]), window.data.shape))
    return replace(
        tile, window=window, positions=positions, values=tile.values[inside], kinds=tile.kinds[inside]
    )
