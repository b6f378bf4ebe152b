"""Correlated noise that is a function of a key and of each cell's index, so that chunks do not matter."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.kernels.compiling import compiled

# The spacing of a mode along which the noise does not change.
WHOLE = 0


def add_noise(
    total: Array, box: Box, size: float, spacings: Sequence[int], key: Sequence[int], order: Sequence[int]
) -> None:
    """Add noise of deviation `size` to the float32 `total` of `box`. Memory is one more such array.

    The noise is independent at the knots of a lattice with these `spacings`. Between them it is interpolated
    and brought back to its full variance. The lattice's place depends on the `key`.
    Mode k of the box is the lattice's mode `order[k]`.
    """
    rng = np.random.default_rng(key)
    salts, shifts = rng.integers(2**63, size=len(box), dtype=np.uint64), rng.random(len(box))
    codes, steps = [], []
    for mode, (side, own) in enumerate(zip(box, order, strict=True)):
        knots, spacing = np.arange(side.start, side.stop), spacings[own]
        if spacing != 1:
            below, weights = _between_knots(knots / (spacing or np.inf) + shifts[own])
            knots = np.arange(below[0], below[-1] + 2)
            steps.append((mode, below - below[0], weights))
        codes.append(_mixed(knots.astype(np.uint64) + salts[own]))
    rows = np.zeros(1, np.uint64)
    for code in codes[:-1]:
        rows = (rows[:, None] + code).ravel()
    values = np.zeros([len(code) for code in codes], np.float32) if steps else total
    _add_normal(values.reshape(len(rows), -1), rows, codes[-1], np.float32(size))
    # The first modes come last, when the array is largest, since their rows are long runs in memory.
    for mode, below, weights in reversed(steps):
        shape = (*values.shape[:mode], len(below), *values.shape[mode + 1 :])
        finer, before = total if mode == steps[0][0] else np.zeros(shape, np.float32), prod(shape[:mode])
        coarse = values.reshape(before, values.shape[mode], -1)
        _add_between(finer.reshape(before, len(below), -1), coarse, below, weights)
        values = finer


def correlation(spacing: int, lags: Array) -> Array:
    """Return the correlation of such noise at these `lags` along one mode."""
    if spacing in (WHOLE, 1):
        return np.asarray((lags == 0) | (spacing == WHOLE), float)
    places = (np.arange(8) + 0.5) / 8
    first, (knots, second) = _between_knots(places)[1], _between_knots(places + lags[:, None] / spacing)
    shared = np.where(knots == 0, (first * second).sum(-1), (knots == 1) * first[:, 1] * second[..., 0])
    return np.asarray(shared.mean(axis=1))


def _between_knots(places: Array) -> tuple[Array, Array]:
    """Return the knot below each place, and the weights of that and the next, whose squares add up to one."""
    below, share = np.divmod(places, 1)
    weights = np.stack([1 - share, share], -1) / np.hypot(1 - share, share)[..., None]
    return below.astype(np.intp), weights.astype(np.float32)


@compiled(inline="always")
def _mixed(code: Any) -> Any:
    """The finaliser of SplitMix64."""
    code = (code ^ (code >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    code = (code ^ (code >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return code ^ (code >> np.uint64(31))


@compiled()
def _add_normal(total: Array, rows: Array, columns: Array, size: np.float32) -> None:
    """The sum of four uniform numbers is close to normal, and ends at 3.5 deviations."""
    low, half = np.uint64(0x0000FFFF0000FFFF), np.uint64(0xFFFFFFFF)
    scale = np.float32(size * 3**0.5 / 2**16)
    for i in range(len(rows)):
        for j in range(len(columns)):
            bits = _mixed(rows[i] + columns[j])
            pairs = (bits & low) + ((bits >> np.uint64(16)) & low)
            four = np.int32((pairs & half) + (pairs >> np.uint64(32)))
            total[i, j] += scale * (np.float32(four) - np.float32(2**17 - 2))


@compiled()
def _add_between(fine: Array, coarse: Array, below: Array, weights: Array) -> None:
    for i in range(fine.shape[0]):
        for j in range(fine.shape[1]):
            knot, first, second = below[j], weights[j, 0], weights[j, 1]
            if fine.shape[2] == 1:
                fine[i, j, 0] += first * coarse[i, knot, 0] + second * coarse[i, knot + 1, 0]
                continue
            for k in range(fine.shape[2]):
                fine[i, j, k] += first * coarse[i, knot, k] + second * coarse[i, knot + 1, k]
