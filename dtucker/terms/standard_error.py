"""The standard error of filled values, from what surrounds each of them."""

from dataclasses import dataclass, replace

import numpy as np

from dtucker.algebra.products import Array, along
from dtucker.algebra.tucker import Box, relative
from dtucker.kernels.block import Block
from dtucker.kernels.packing import hide, zero_gaps
from dtucker.kernels.protocols import Each
from dtucker.terms.covariates import CovariateTerm, all_known
from dtucker.terms.fill import Fill

RADII = (1, 4, 16)
# Where few neighbours are observed, their residuals give way to those of a wider box, as if this share of
# the box had been observed with that value.
DOUBT = 0.05


@dataclass(frozen=True)
class ErrorModel:
    """`error = usual · exp(coefficients · features)`. Without coefficients, it is `usual` in every gap.

    Neighbourhoods extend along `modes`. `residual` is the RMS of the uncorrected residual, and `floor`,
    if given, the value from which the level of a prediction is measured, in units of `step`. Each of
    `bridges` is the mode and row of a slice that is filled from its neighbours, and the error that adds.
    `uncorrected` is the error of a model that has a local correction, in gaps that are filled without it.
    """

    usual: float
    coefficients: tuple[float, ...] = ()
    modes: tuple[int, ...] = ()
    residual: float = 1.0
    floor: float | None = None
    step: float = 1.0
    bridges: tuple[tuple[int, int, float], ...] = ()
    uncorrected: float | None = None

    def without_correction(self) -> "ErrorModel":
        return self if self.uncorrected is None else ErrorModel(self.uncorrected, bridges=self.bridges)

    def with_bridges_times(self, factor: float) -> "ErrorModel":
        return replace(self, bridges=tuple((mode, row, error * factor) for mode, row, error in self.bridges))

    def crop(self, mode: int, side: slice) -> "ErrorModel":
        kept = (
            (m, row, error) for m, row, error in self.bridges if m != mode or side.start <= row < side.stop
        )
        return replace(
            self, bridges=tuple((m, row - side.start * (m == mode), error) for m, row, error in kept)
        )

    def features(self, values: Array, predicted: Array) -> list[Array]:
        """Return each cell's emptiness at each radius, the size of the residuals near it, and its level."""
        seen = (values == values).astype(np.float32)
        squares = zero_gaps(((values - predicted) / self.residual).astype(np.float32)) ** 2
        shares = [self._around(seen, radius) for radius in RADII]
        energy = np.ones_like(seen)
        for share, radius in zip(shares[:0:-1], RADII[:0:-1], strict=True):
            energy = (self._around(squares, radius) + DOUBT * energy) / (share + DOUBT)
        features = [*(1 - share for share in shares), np.log(energy + np.float32(0.01))]
        if self.floor is not None:
            features.append(np.log1p(np.maximum(predicted - self.floor, 0) / self.step))
        return features

    def _around(self, values: Array, radius: int) -> Array:
        from scipy.ndimage import uniform_filter

        return np.asarray(np.maximum(uniform_filter(values, 2 * radius + 1, axes=self.modes), 0))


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
        return tuple(16 * RADII[-1] if mode in modes else 1 for mode in range(len(shape)))

    def with_halo(self, box: Box) -> Box:
        return self.fill.uncorrected().with_halo(self._neighbourhood(box))

    def _neighbourhood(self, box: Box) -> Box:
        halos = (RADII[-1] * (mode in self.errors.modes) for mode in range(len(box)))
        return tuple(
            slice(max(side.start - halo, 0), min(side.stop + halo, length))
            for side, halo, length in zip(box, halos, self.fill.shape, strict=True)
        )

    def __call__(self, block: Block, box: Box, each: Each = map) -> Array:
        outer, near, transform = self.with_halo(box), self._neighbourhood(box), self.fill.transform
        own, gaps = relative(box, near), np.isnan(block.values[relative(box, outer)])
        errors = np.full(gaps.shape, self.errors.usual, block.dtype)
        if self.errors.coefficients:
            values = transform.within(near).prepare(block.crop(relative(near, outer)).counted()).values
            features = self.errors.features(values, self.fill.uncorrected().predict(block, near))
            errors *= np.exp(sum(c * f[own] for c, f in zip(self.errors.coefficients, features, strict=True)))
        for mode, row, error in self.errors.bridges:
            if box[mode].start <= row < box[mode].stop:
                part = np.moveaxis(errors, mode, 0)[row - box[mode].start]
                np.hypot(part, error, out=part)
        for term in self.fill.terms:
            if isinstance(term, CovariateTerm):
                lacks = ~all_known(block.crop(relative(box, outer)).covariates)
                np.hypot(errors, term.doubt**0.5 * transform.scale, out=errors, where=lacks)
        if scaling := transform.within(box).by_slice:
            errors *= along(scaling.scales, scaling.mode, len(box))
        return np.where(gaps, hide(errors, self.fill.domain.inside(box)), 0)
