"""The standard error of filled values, from what the model knows around each of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from dtucker.algebra.products import Array, along
from dtucker.algebra.tucker import Box, relative
from dtucker.kernels.block import Block
from dtucker.kernels.packing import hide, zero_gaps
from dtucker.kernels.protocols import Each
from dtucker.terms.covariates import CovariateTerm, all_known
from dtucker.terms.fill import Fill
from dtucker.terms.transform import Transform

# The radii of a cell's neighbourhoods. It knows nothing of what is further away than the last.
NEAR, FAR = 4, 16
# Where few neighbours are observed, their residuals give way to those of a wider box, as if this share of
# the box had been observed with that value.
DOUBT = 0.05
# How much an observation tells of a cell at each distance: the precision of a random walk, down to zero.
_TELLS = (1 / np.arange(FAR + 2).clip(1) - 1 / (FAR + 1)).astype(np.float32)

# A mode, a row of it, and a number for that slice.
OfSlices = tuple[tuple[int, int, float], ...]


@dataclass(frozen=True)
class ErrorModel:
    """`error² = min(usual · factors · exp(coefficients · features), ceiling)² + Σ bridges²`, in common units.

    The features are kept within their `limits`. Neighbourhoods extend along `modes`, in which observations
    tell of their neighbours in the proportions `likeness`, and the nearest ones leave out the mode `time`.
    `residual` is the RMS of the uncorrected residual, and `floor`, if given, the value from which the level
    of a prediction is measured, in units of `step`.

    Some slices have `factors`, which held-out entries measured, or `bridges`, which are what their factor
    rows leave undetermined. Each of `groups` is a pair of modes, each with the numbers of its slices. A cell
    whose two numbers differ, and are not zero, is unrelated to the observations, and adds their `spread`.

    `uncorrected` is the error of a model that has a local correction, in gaps that are filled without it.

    Errors go together as the sum of `components` does, each of which is a variance and the spacings of some
    noise. There are none for white noise, and None in format 1. Beyond the `usual_depth` they give way, at
    the rate `broadening`, to noise with the `broad` spacings. `piles` has a shift for each bound at which
    values pile up. See `terms/members.py`.
    """

    usual: float
    coefficients: tuple[float, ...] = ()
    modes: tuple[int, ...] = ()
    residual: float = 1.0
    floor: float | None = None
    step: float = 1.0
    bridges: OfSlices = ()
    uncorrected: float | None = None
    limits: tuple[tuple[float, float | None], ...] = ()
    likeness: tuple[float, ...] = ()
    time: int | None = None
    factors: OfSlices = ()
    ceiling: float | None = None
    groups: tuple[tuple[tuple[int, tuple[int, ...]], ...], ...] = ()
    spread: float = 0.0
    components: tuple[tuple[float, tuple[int, ...]], ...] | None = ()
    broad: tuple[tuple[int, ...], ...] = ()
    usual_depth: float = 0.0
    broadening: float = 0.0
    piles: tuple[float | None, ...] = (None, None)

    @classmethod
    def from_attrs(cls, attrs: Mapping[str, Any]) -> Self:
        fields: dict[str, Any] = {"components": None, **attrs}
        return cls(**{name: _tuples(value) for name, value in fields.items()})

    def in_units_of(self, transform: Transform) -> "ErrorModel":
        """Return the model of transformed values as one of values in the common units."""
        names = "usual", "residual", "step", "uncorrected", "ceiling", "spread"
        sizes: Any = {name: (size := getattr(self, name)) and size * transform.scale for name in names}
        bridges = tuple((mode, row, error * transform.scale) for mode, row, error in self.bridges)
        return replace(self, **sizes, bridges=bridges, floor=None if self.floor is None else 0.0)

    def without_correction(self) -> "ErrorModel":
        if self.uncorrected is None:
            return self
        return replace(self, usual=self.uncorrected, coefficients=(), modes=(), uncorrected=None)

    def with_bridges(self, mode: int, errors: Array) -> "ErrorModel":
        """Return the model in which the slices of `mode` have these further `errors`, where not zero."""
        return replace(self, bridges=(*self.bridges, *of_slices(mode, errors, 0)))

    def crop(self, mode: int, side: slice) -> "ErrorModel":
        def cropped(slices: OfSlices) -> OfSlices:
            kept = (one for one in slices if one[0] != mode or side.start <= one[1] < side.stop)
            return tuple((m, row - side.start * (m == mode), value) for m, row, value in kept)

        groups = tuple(tuple((m, n[side] if m == mode else n) for m, n in pair) for pair in self.groups)
        return replace(self, bridges=cropped(self.bridges), factors=cropped(self.factors), groups=groups)

    def features(self, values: Array, predicted: Array) -> list[Array]:
        """Return each cell's depth in its gap, the size of the residuals near it, and its level, as logs."""
        seen = (values == values).astype(np.float32)
        squares = zero_gaps(((values - predicted) / self.residual).astype(np.float32)) ** 2
        # A model of format 1 has no limits, and has the emptiness of three boxes in place of the depth.
        is_first_format = bool(self.coefficients) and not self.limits
        space = tuple(mode for mode in self.modes if mode != self.time)
        boxes = [(_around(squares, r, space), _around(seen, r, space), r) for r in (FAR, NEAR)]
        if (time := self.time) is not None:
            boxes[:0] = [(_around(a, r, (time,)), _around(b, r, (time,)), r) for a, b, r in boxes]
        energy = np.ones_like(seen)
        for total, share, _ in boxes:
            energy = (total + DOUBT * energy) / (share + DOUBT)
        features = [np.log(energy + np.float32(0.01))]
        if is_first_format:
            features[:0] = (1 - _around(seen, radius, self.modes) for radius in (1, NEAR, FAR))
        else:
            features.insert(0, self._depth(values))
        if self.floor is not None:
            features.append(np.log1p(np.maximum(predicted - self.floor, 0) / self.step))
        return features

    def shallow_share(self, values: Array) -> Array:
        """Return the share of each cell's error that it would have at the usual depth, or one."""
        if not (self.broad and self.coefficients):
            return np.ones(values.shape, np.float32)
        return self.shallow_share_at(self._depth(values))

    def shallow_share_at(self, depth: Array) -> Array:
        beyond = np.maximum(depth - self.usual_depth, 0)
        return np.asarray(np.exp(-self.broadening * beyond))

    def _depth(self, values: Array) -> Array:
        """Return the log of the variance that the nearest observation in each direction leaves."""
        precision = np.full(values.shape, 1 / (FAR + 1), np.float32)
        gaps = np.isnan(values) * np.uint8(FAR + 1)
        for mode, likeness in zip(self.modes, self.likeness, strict=True):
            for direction in (1, -1):
                line = np.moveaxis(distances := gaps.copy(), mode, 0)[::direction]
                for jump in (1 << k for k in range(FAR.bit_length())):
                    np.minimum(line[jump:], line[:-jump] + np.uint8(jump), out=line[jump:])
                precision += (_TELLS * np.float32(likeness))[distances]
        return np.asarray(-np.log(precision))

    def sizes(self, features: Sequence[Array], box: Box) -> Array:
        """Return the part of the error that held-out entries measured. It broadcasts against `box`."""
        limits = self.limits or [(-np.inf, None)] * len(features)
        terms = zip(self.coefficients, features, limits, strict=False)
        sizes = self.usual * np.exp(sum(c * np.clip(feature, *ends) for c, feature, ends in terms))
        for mode, line in self.factors_by_mode.items():
            sizes = sizes * _rows_in(line, 1, mode, box)
        return np.asarray(sizes if self.ceiling is None else np.minimum(sizes, self.ceiling))

    def doubts(self, box: Box) -> list[Array]:
        """Return the errors that add to the `sizes` as squares. Each broadcasts against `box`."""
        doubts = [_rows_in(line, 0, mode, box) for mode, line in self.doubts_by_mode.items()]
        for pair in self.groups:
            first, second = (_rows_in(np.array(numbers), 0, mode, box) for mode, numbers in pair)
            doubts.append(self.spread * ((first != second) & (first * second > 0)))
        return doubts

    @cached_property
    def factors_by_mode(self) -> dict[int, Array]:
        return _by_mode(self.factors, np.multiply, 1)

    @cached_property
    def doubts_by_mode(self) -> dict[int, Array]:
        return _by_mode(self.bridges, np.hypot, 0)


def of_slices(mode: int, values: Array, usual: float) -> OfSlices:
    return tuple((mode, row, float(values[row])) for row in np.flatnonzero(values != usual).tolist())


def _by_mode(slices: OfSlices, combine: np.ufunc, usual: float) -> dict[int, Array]:
    """Return a line for each mode that has any of the `slices`, up to the last of them."""
    lines, (modes, rows, values) = {}, np.reshape(slices, (-1, 3)).T
    for mode in np.unique(modes).astype(int).tolist():
        lines[mode] = np.full(int(rows[modes == mode].max()) + 1, float(usual))
        combine.at(lines[mode], rows[modes == mode].astype(int), values[modes == mode])
    return lines


def _rows_in(line: Array, usual: float, mode: int, box: Box) -> Array:
    """Return the rows of `line` in `box`. Those beyond its end are `usual`."""
    part, length = line[box[mode]], box[mode].stop - box[mode].start
    return along(np.pad(part, (0, length - len(part)), constant_values=usual), mode, len(box))


def _around(values: Array, radius: int, modes: tuple[int, ...]) -> Array:
    from scipy.ndimage import uniform_filter

    return np.asarray(np.maximum(uniform_filter(values, 2 * radius + 1, axes=modes), 0))


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


@dataclass(frozen=True)
class Uncertainty:
    """The standard error in the gaps that `fill` fills, zero where observed, and NaN in the other gaps."""

    fill: Fill
    errors: ErrorModel

    @property
    def preferred_block(self) -> tuple[int, ...] | None:
        shape, modes = self.fill.shape, self.errors.modes
        if not modes:
            return self.fill.uncorrected().preferred_block
        return tuple(16 * FAR if mode in modes else 1 for mode in range(len(shape)))

    def with_halo(self, box: Box) -> Box:
        return self.fill.uncorrected().with_halo(self._neighbourhood(box))

    def _neighbourhood(self, box: Box) -> Box:
        halos = (FAR * (mode in self.errors.modes) for mode in range(len(box)))
        return tuple(
            slice(max(side.start - halo, 0), min(side.stop + halo, length))
            for side, halo, length in zip(box, halos, self.fill.shape, strict=True)
        )

    def __call__(self, block: Block, box: Box, each: Each = map) -> Array:
        outer, near, transform = self.with_halo(box), self._neighbourhood(box), self.fill.transform
        own, gaps = relative(box, near), np.isnan(block.values[relative(box, outer)])
        errors, features = np.empty(gaps.shape, block.dtype), []
        if self.errors.coefficients:
            values = transform.within(near).prepare(block.crop(relative(near, outer)).counted()).values
            features = self.errors.features(values, self.fill.uncorrected().predict(block, near))
        errors[...] = self.errors.sizes([feature[own] for feature in features], box)
        for doubt in self.errors.doubts(box):
            np.hypot(errors, doubt.astype(block.dtype), out=errors, where=doubt > 0)
        for term in self.fill.terms:
            if isinstance(term, CovariateTerm):
                lacks = ~all_known(block.crop(relative(box, outer)).covariates)
                np.hypot(errors, term.doubt**0.5 * transform.scale, out=errors, where=lacks)
        if scaling := transform.within(box).by_slice:
            errors *= along(scaling.scales, scaling.mode, len(box))
        return np.where(gaps, hide(errors, self.fill.domain.inside(box)), 0)
