"""The members of an ensemble: the fill, moved by its standard error times correlated noise, within bounds."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from math import erf, prod

import numpy as np

from dtucker.algebra.products import Array, along
from dtucker.algebra.tucker import Box, relative
from dtucker.kernels.block import Block
from dtucker.kernels.compiling import compiled
from dtucker.kernels.noise import WHOLE, add_noise
from dtucker.kernels.protocols import BlockMap, Each
from dtucker.terms.standard_error import ErrorModel, Uncertainty

# This share of the variance of what a slice's factor row leaves undetermined is the same all over the slice.
SHARED = 0.5
# Values pile up at a bound if their deviation is over the first of these times their distance from it.
# No deviation counts for more than the second, or than the third where they do not pile up.
CLEAR, WIDEST, WIDEST_GAMMA = 0.25, 20.0, 2.5
LEVELS = 1024


def shared_type(dtype: np.dtype) -> np.dtype:
    """Return the type of the `Shared` map whose members have this type."""
    return np.dtype([("value", dtype), ("error", dtype), ("shallow", dtype)])


@dataclass(frozen=True)
class Shared:
    """The map of records that all the members share: a fill, its standard error, and its `Shallow` part."""

    maps: tuple[BlockMap, BlockMap, BlockMap]
    dtype: np.dtype

    @property
    def preferred_block(self) -> tuple[int, ...] | None:
        blocks = [block for one in self.maps if (block := one.preferred_block)]
        return tuple(max(sides) for sides in zip(*blocks, strict=True)) or None

    def with_halo(self, box: Box) -> Box:
        by_mode = zip(*(one.with_halo(box) for one in self.maps), strict=True)
        return tuple(slice(min(s.start for s in sides), max(s.stop for s in sides)) for sides in by_mode)

    def __call__(self, block: Block, box: Box, each: Each = map) -> Array:
        outer, result = (
            self.with_halo(box),
            np.empty([s.stop - s.start for s in box], shared_type(self.dtype)),
        )
        for name, function in zip(result.dtype.names or (), self.maps, strict=True):
            result[name] = function(block.crop(relative(function.with_halo(box), outer)), box, each)
        return result


@dataclass(frozen=True)
class Shallow(Uncertainty):
    """The map of the share of each standard error that a cell would have at the usual depth of a gap."""

    def __call__(self, block: Block, box: Box, each: Each = map) -> Array:
        values = block.counted().values
        return self.errors.shallow_share(values)[relative(box, self.with_halo(box))].astype(block.dtype)


@dataclass(frozen=True)
class Members:
    """What makes `count` members from the blocks of a `Shared` map of one variable.

    Mode k of the data is mode `order[k]` of the `errors`. Any further mode of those has variables, of which
    this is the slice `variable`. `bounds` has a row of lows and a row of highs, with one column or with one
    for each slice of the data's mode `bounded_along`. A direction has a `circle` with a start and a turn.
    """

    count: int
    key: tuple[int, ...]
    errors: ErrorModel
    order: tuple[int, ...]
    bounds: Array
    bounded_along: int | None = None
    variable: int = 0
    circle: tuple[float, float] | None = None

    def draw(self, filled: Array, box: Box, member: int, out: Array | None = None) -> Array:
        """Return one member in `box`, from the block that the `Shared` map has `filled` there."""
        out = np.empty(filled.shape, filled.dtype["value"]) if out is None else out
        mode = self.bounded_along
        bounds = self.bounds if mode is None else self.bounds[:, box[mode]]
        shape = (1, 1, -1) if mode is None else (prod(filled.shape[:mode]), filled.shape[mode], -1)
        pairs, noise = (
            np.ascontiguousarray(filled).reshape(shape),
            self._noise(box, member, filled["shallow"]).reshape(shape),
        )
        piles = np.stack([_censoring(shift) for shift in self.errors.piles])
        _move(out.reshape(shape), pairs, noise, bounds.astype(out.dtype, "C"), piles)
        if self.circle:
            start, turn = self.circle
            np.copyto(out, (out - start) % turn + start, where=filled["error"] > 0)
        return out

    def _noise(self, box: Box, member: int, shallow: Array) -> Array:
        """Return noise of unit variance. What a deep cell's error has beyond a usual one's is broader."""
        order = len(box)

        def sum_of(components: Iterable[tuple[float, tuple[int, ...]]], first: int) -> Array:
            total = np.zeros(shallow.shape, np.float32)
            for k, (variance, spacings) in enumerate(components, first):
                variable = 0 if spacings[order:] == (WHOLE,) else self.variable
                add_noise(total, box, variance**0.5, spacings, (*self.key, member, k, variable), self.order)
            return total

        noise = sum_of(self.errors.components or [(1.0, (1,) * (order + 1))], len(self.errors.broad))
        if (broad := self.errors.broad) and self.errors.coefficients:
            noise *= shallow
            noise += np.sqrt(1 - shallow * shallow) * sum_of([(1 / len(broad), own) for own in broad], 0)
        for mode, doubts in self.errors.doubts_by_mode.items():
            if mode < order and (doubts := doubts[box[own_mode := self.order.index(mode)]]).any():
                side = box[own_mode]
                common, shares = np.zeros((2, side.stop - side.start), np.float32)
                add_noise(common, (side,), 1.0, (1,), (*self.key, member, mode, self.variable, 1), (0,))
                np.divide(
                    SHARED * doubts**2,
                    doubts**2 + self.errors.usual**2,
                    shares[: len(doubts)],
                    where=doubts > 0,
                )
                noise *= along(np.sqrt(1 - shares), own_mode, order)
                noise += along(np.sqrt(shares) * common, own_mode, order)
        return noise


def threshold(ratios: Array) -> Array:
    """Return the t at which `max(t + z, 0)`, for normal z, has these `ratios` of deviation to mean."""
    known = np.linspace(6, -4, 201)
    mean, chance = _censored_mean(known), _normal_share(known)
    return np.asarray(np.interp(ratios, np.sqrt((known * mean + chance) / mean**2 - 1), known))


def _normal_share(ends: Array) -> Array:
    return np.array([(1 + erf(end / 2**0.5)) / 2 for end in ends])


def _censored_mean(thresholds: Array) -> Array:
    return np.asarray(
        thresholds * _normal_share(thresholds) + np.exp(-(thresholds**2) / 2) / (2 * np.pi) ** 0.5
    )


@cache
def _censoring(shift: float | None) -> Array:
    """Return t and one over the mean of `max(t + z, 0)`, for each level of `ratio / (1 + ratio)`, or NaN."""
    if shift is None:
        return np.full((LEVELS, 2), np.nan)
    levels = (np.arange(LEVELS) + 0.5) / LEVELS
    thresholds = np.maximum(threshold(levels / (1 - levels)) + shift, -3)
    return np.stack([thresholds, 1 / _censored_mean(thresholds)], 1)


@compiled(error_model="numpy")
def _move(out: Array, filled: Array, noise: Array, bounds: Array, piles: Array) -> None:
    """Keep each cell's mean and deviation, with a distribution that suits its distance from the nearer bound.

    That is a censored normal where values pile up, and otherwise Wilson and Hilferty's form of the gamma.
    """
    # Constants of single precision, and a first loop without branches, let the compiler use vectors.
    one, three, nearest, widest = (
        np.float32(1),
        np.float32(3),
        np.float32(1 / WIDEST),
        np.float32(WIDEST_GAMMA),
    )
    has_piles = not np.isnan(piles[:, 0, 0]).all()
    for i in range(out.shape[0]):
        for j in range(out.shape[1]):
            low, high, cells, normal, row = bounds[0, j], bounds[1, j], filled[i, j], noise[i, j], out[i, j]
            for k in range(len(row)):
                mean, error = cells[k]["value"], cells[k]["error"]
                sign = -one if high - mean < mean - low else one
                distance = max(min(high - mean, mean - low), error * nearest)
                third = min(error / distance, widest) * (one / three)
                shifted = sign * normal[k] - third
                step, unit = third * shifted, min(error, widest * distance) * (one / three)
                value = mean + sign * unit * shifted * (three + step * (three + step))
                row[k] = min(max(value, low), high) if error > 0 else mean
            for k in range(len(row) if has_piles else 0):
                mean, error = cells[k]["value"], cells[k]["error"]
                end = int(high - mean < mean - low)
                distance = max(min(high - mean, mean - low), error * nearest)
                if error > CLEAR * distance and not np.isnan(piles[end, 0, 0]):
                    level, away = int(LEVELS * error / (distance + error)), 1 - 2 * end
                    height = max(piles[end, level, 0] + away * normal[k], 0) * piles[end, level, 1]
                    row[k] = min(max(bounds[end, j] + away * distance * height, low), high)
