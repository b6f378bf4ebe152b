"""Learning how held-out errors go together and pile up, so that an ensemble's members can do the same."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from math import prod

import numpy as np

from dtucker.algebra.products import Array
from dtucker.kernels.noise import WHOLE, correlation
from dtucker.methods.default.errors.regression import Misses
from dtucker.methods.default.sentinels_and_bounds import piled_up
from dtucker.methods.default.validation_tiles import ValidationTile
from dtucker.terms.members import WIDEST, threshold
from dtucker.terms.standard_error import ErrorModel

# Errors are summed over boxes with these sides, and over whole modes, in at most MOST_SHAPES combinations.
SIDES, MOST_SHAPES = (1, 2, 8, 32, 128), 400
# Noise whose knots are this many times a side apart moves such a box about as one.
SPACING = 1.5
# The error that a gap has by being deeper than usual is, in equal parts, so many times as broad as the rest.
BROADER = 4, 24
# An error counts for at most this many standard errors.
LARGEST = 5
# The model is not exact, so no variance counts as measured on more than this many boxes.
MOST_BOXES = 100
# Each component costs every member a pass, and must lower the chi-square by WORTH.
MOST_COMPONENTS, WORTH = 6, 4.0
MOST_ENTRIES = 20_000


def with_texture(
    model: ErrorModel,
    tiles: Sequence[ValidationTile],
    misses: Misses,
    sizes: Array,
    shallow: Array,
    shape: tuple[int, ...],
) -> ErrorModel:
    """Return the model with noise like the errors of entries that have these standard errors."""
    components = _components(tiles, misses, sizes, shallow, model.modes, shape)
    if not (components and model.modes):
        return replace(model, components=components)
    variances, spacings = zip(*components, strict=True)
    usual = np.exp(np.dot(variances, np.log(np.where(np.equal(spacings, WHOLE), shape, spacings))))
    broad = (
        tuple(round(times * s) if m in model.modes and s > SPACING else 1 for m, s in enumerate(usual))
        for times in BROADER
    )
    return replace(model, components=components, broad=tuple(broad))


def _components(
    tiles: Sequence[ValidationTile],
    misses: Misses,
    sizes: Array,
    shallow: Array,
    modes: tuple[int, ...],
    shape: tuple[int, ...],
) -> tuple[tuple[float, tuple[int, ...]], ...]:
    """Return the variances and spacings of noise that varies as the held-out errors do, over their `sizes`.

    It matches the variance of their sums over boxes of every shape, and that of their steps along `modes`.
    Only the `shallow` share of each size makes steps.
    """
    lengths = tiles[0].window.data.shape
    sides = _sides(lengths, modes)
    if prod(map(len, sides)) > MOST_SHAPES or not (sizes.all() and misses.errors.any()):
        return ()
    errors = np.clip(misses.errors, -LARGEST * sizes, LARGEST * sizes)
    # Steps hardly grow with the depth, so they are measured where their part of the error does not either.
    deep = shallow < 1 if (shallow < 1).any() else True
    table = np.stack([errors, sizes, sizes * shallow * deep]) * (misses.weights**0.5 / sizes.mean())
    ends = np.cumsum([len(tile.positions) for tile in tiles])[:-1]
    sums, steps = np.zeros((prod(map(len, sides)), 3)), np.zeros((len(shape), 3))
    for tile, own in zip(tiles, np.split(table, ends, axis=1), strict=True):
        dense = np.zeros((3, *tile.window.data.shape), np.float32)
        dense.reshape(3, -1)[:, tile.positions] = own
        sums += list(_box_sums(dense[:2], sides))
        for mode in modes:
            steps[mode] += _steps(dense[::2], tile.positions, mode)
    found, alike, fourth = sums.T
    found *= alike[0] / found[0]

    spacings = [
        [*(int(SPACING * side) for side in own[:-1]), 1 if n == 1 else WHOLE if n == whole else n]
        for own, n, whole in zip(sides, lengths, shape, strict=True)
    ]
    # Pairs of entries are told apart by the smallest box that they share.
    weights = alike.reshape([len(own) for own in sides])
    for mode in range(len(shape)):
        weights = np.diff(weights, axis=mode, prepend=0)
    design = reduce(np.kron, map(_pair_correlations, sides, spacings)) * weights.reshape(-1, 1)
    design = design.reshape(*weights.shape, -1)
    for mode in range(len(shape)):
        design = design.cumsum(mode)
    candidates, stepped = list(product(*spacings)), [mode for mode in modes if steps[mode, 0]]
    rough = [{s: 1 - correlation(s, np.ones(1))[0] for s in own} for own in spacings]
    design = np.vstack(
        [design.reshape(len(found), -1), *([rough[m][c[m]] for c in candidates] for m in stepped)]
    )
    targets = np.append(found, steps[stepped, 0] / steps[stepped, 1])
    counts = np.minimum(np.append(alike**2 / fourth, steps[stepped, 2]), MOST_BOXES)
    # The total variance, and the steps, each stand against the many boxes.
    counts[[0, *range(len(found), len(counts))]] *= len(found) ** 0.5
    kept, variances = _few_components(design, targets, counts)
    return tuple((float(v / variances.sum()), candidates[k]) for k, v in zip(kept, variances, strict=True))


def _sides(lengths: Sequence[int], modes: tuple[int, ...]) -> list[list[int]]:
    """Return the sides of boxes along each mode. The shortest modes go without any that are too many."""
    sides = [sorted({1, length}) for length in lengths]
    for mode in sorted(modes, key=lambda mode: -lengths[mode]):
        own = sorted({*sides[mode], *(side for side in SIDES if 2 * side <= lengths[mode])})
        if prod(map(len, sides)) // len(sides[mode]) * len(own) <= MOST_SHAPES:
            sides[mode] = own
    return sides


def _box_sums(pairs: Array, sides: Sequence[Sequence[int]]) -> Iterator[tuple[float, float, float]]:
    """Yield Σ(Σ errors)², Σ(Σ sizes)² and Σ(Σ sizes)⁴ over the boxes of each shape.

    `pairs` has the errors and their sizes, of which the last modes are still to be summed over these `sides`.
    """
    if not sides:
        errors, sizes = pairs.reshape(2, -1)
        squares = sizes * sizes
        yield float(errors @ errors), float(squares.sum()), float(squares @ squares)
        return
    mode, own = pairs.ndim - len(sides), sides[0]
    for before, side in zip([1, *own], own, strict=False):
        if side > 1:
            rows, step = np.moveaxis(pairs, mode, 0), side // before
            if side == own[-1]:
                pairs = pairs.sum(mode, keepdims=True)
            else:
                total = rows[::step].copy("K")
                for part in (rows[start::step] for start in range(1, step)):
                    total[: len(part)] += part
                pairs = np.moveaxis(total, 0, mode)
        yield from _box_sums(pairs, sides[1:])


def _steps(pairs: Array, positions: Array, mode: int) -> tuple[float, float, int]:
    """Return the squared steps of the errors along `mode`, the squared sizes at their ends, and a count."""
    stride, length, flat = prod(pairs.shape[mode + 2 :]), pairs.shape[mode + 1], pairs.reshape(2, -1)
    starts = positions[positions // stride % length < length - 1]
    starts = starts[flat[1, starts] * flat[1, starts + stride] > 0]
    first, second = flat[:, starts], flat[:, starts + stride]
    return (
        float(np.sum((first[0] - second[0]) ** 2)),
        float(np.sum(first[1] ** 2 + second[1] ** 2)),
        len(starts),
    )


def _pair_correlations(sides: Sequence[int], spacings: Sequence[int]) -> Array:
    """Return, for each side and spacing, the mean correlation of two rows that share no smaller box."""
    lags, lengths = np.arange(0, sides[-1], 1), np.array(sides)
    shares = np.maximum(1 - lags / lengths[:, None], 0) * np.where(lags > 0, 2, 1)
    sums = shares @ np.stack([correlation(spacing, lags) for spacing in spacings], 1)
    return np.asarray(np.diff(sums, axis=0, prepend=0) / np.diff(lengths, prepend=0)[:, None])


def _few_components(design: Array, targets: Array, counts: Array) -> tuple[list[int], Array]:
    """Return the columns and their shares that best give these variances, of `counts` values each."""
    from scipy.optimize import nnls

    # A variance that is low by chance must not count as well measured, so the weights follow the model.
    expected = np.maximum(targets, np.minimum(design[:, 0], targets.max()) * (design[:, 0] != 1))
    for _ in range(3):
        weights = np.sqrt(counts / 2) / expected
        shares = nnls(design * weights[:, None], targets * weights, maxiter=20 * design.shape[1])[0]
        expected = np.maximum(design @ shares, expected / 3)

    def fitted(kept: list[int]) -> tuple[float, list[int], Array]:
        shares, miss = nnls(design[:, kept] * weights[:, None], targets * weights, maxiter=20 * len(kept))
        return miss**2, kept, shares

    best = fitted(np.flatnonzero(shares).tolist())
    while len(kept := best[1]) > 1:
        fewer = min((fitted(kept[:k] + kept[k + 1 :]) for k in range(len(kept))), key=lambda one: one[0])
        if len(kept) <= MOST_COMPONENTS and fewer[0] > best[0] + WORTH:
            break
        best = fewer
    return best[1:]


def pile_shifts(misses: Misses, sizes: Array) -> tuple[float | None, ...]:
    """Return for each end at which values pile up the shift that gives members the same share of them."""
    some = slice(None, None, 1 + len(sizes) // MOST_ENTRIES)
    ends = piled_up(misses.values, misses.values.min(), misses.values.max())
    shifts: list[float | None] = [None, None]
    for k, (end, sign) in enumerate(zip(ends, (1, -1), strict=True)):
        if np.isfinite(end) and sizes.all():
            from scipy.special import ndtr

            distances = np.maximum(sign * (misses.filled - end), sizes / WIDEST)
            thresholds, tried = threshold((sizes / distances)[some]), np.linspace(2, -2, 17)
            shares = [np.average(ndtr(-thresholds - shift), weights=misses.weights[some]) for shift in tried]
            shifts[k] = float(
                np.interp(np.average(misses.values == end, weights=misses.weights), shares, tried)
            )
    return tuple(shifts)
