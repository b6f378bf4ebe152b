"""Writing a model into the gaps of a block."""

from dataclasses import dataclass
from functools import reduce
from typing import TypeVar

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box, relative
from dtucker.errors import check_finite
from dtucker.kernels.compiling import compiled
from dtucker.kernels.packing import frozen, hide
from dtucker.kernels.protocols import BlockMap, Each
from dtucker.terms.local_correction import LocalCorrection
from dtucker.terms.low_rank import LowRankTerm, crop_broadcast


@dataclass(frozen=True)
class Fill:
    """The observed values bit for bit, and in the gaps the corrected prediction, clipped to `bounds`.

    A gap stays missing unless all the boolean arrays `domain`, which broadcast, are true there.
    """

    surface: LowRankTerm
    local: LocalCorrection | None = None
    bounds: tuple[float, float] = (-np.inf, np.inf)
    domain: tuple[Array, ...] = ()

    @property
    def grain(self) -> tuple[int, ...] | None:
        return self.local.tiling.grain if self.local else None

    def reach(self, box: Box) -> Box:
        return self.local.tiling.reach(box) if self.local else box

    def inside(self, box: Box) -> Array:
        parts = (crop_broadcast(part, box) for part in self.domain)
        return np.asarray(reduce(np.logical_and, parts, np.ones((1,) * len(box), bool)))

    def __call__(self, values: Array, box: Box, each: Each = map) -> Array:
        result, inside = self.surface.predict(box, values.dtype), self.inside(box)
        if self.local:
            check_finite(np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None))
            self.local.add(result, self.surface, values, box, inside, each)
        if np.isfinite(self.bounds).any():
            np.clip(result, *_inward(self.bounds, values.dtype), out=result)
        if not inside.all():
            result = hide(result, inside)
        _restore(result.reshape(-1), frozen(values[relative(box, self.reach(box))]).reshape(-1))
        return result


@dataclass(frozen=True)
class WasFilled:
    """One in the gaps that `fill` fills, and zero elsewhere, as int8."""

    fill: Fill
    grain = None

    def reach(self, box: Box) -> Box:
        return box

    def __call__(self, values: Array, box: Box, each: Each = map) -> Array:
        return np.asarray(np.isnan(values) & self.fill.inside(box)).view(np.int8)


def _inward(bounds: tuple[float, float], dtype: np.dtype) -> tuple[Array, Array]:
    """The bounds in `dtype`, rounded so that they are not exceeded."""
    largest = float(np.finfo(dtype).max)
    low, high = np.clip(bounds, -largest, largest).astype(dtype)
    return (
        np.nextafter(low, high) if float(low) < bounds[0] else low,
        np.nextafter(high, low) if float(high) > bounds[1] else high,
    )


@compiled()
def _restore(predicted: Array, values: Array) -> None:
    for i in range(len(values)):
        value, guess = values[i], predicted[i]
        predicted[i] = value if value == value else guess


T = TypeVar("T")


@dataclass(frozen=True)
class Transposed:
    """Mode k of the data is mode `order[k]` of `function`."""

    function: BlockMap
    order: tuple[int, ...]

    @property
    def grain(self) -> tuple[int, ...] | None:
        return self.function.grain and self._outward(self.function.grain)

    def reach(self, box: Box) -> Box:
        return self._outward(self.function.reach(self._inward(box)))

    def __call__(self, values: Array, box: Box, each: Each = map) -> Array:
        inner = np.ascontiguousarray(values.transpose(np.argsort(self.order)))
        return np.ascontiguousarray(self.function(inner, self._inward(box), each).transpose(self.order))

    def _inward(self, sides: tuple[T, ...]) -> tuple[T, ...]:
        return tuple(sides[mode] for mode in np.argsort(self.order))

    def _outward(self, sides: tuple[T, ...]) -> tuple[T, ...]:
        return tuple(sides[mode] for mode in self.order)
