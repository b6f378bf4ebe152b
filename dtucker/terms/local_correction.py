"""The local correction: what Gaussian fields, kriged tile by tile, add to the low-rank prediction."""

from dataclasses import dataclass

import numpy as np

from dtucker.algebra.products import Array, outer
from dtucker.algebra.tucker import Box, relative
from dtucker.kernels.packing import zero_gaps
from dtucker.kernels.protocols import Each
from dtucker.terms.kriging import krige, prior_on
from dtucker.terms.low_rank import LowRankTerm, crop_broadcast
from dtucker.terms.tiles import Tile, Tiling
from dtucker.terms.trimming import trim


@dataclass(frozen=True)
class Window:
    """A tile's float32 values with NaN gaps, the prediction and offset there, and its rows' positions."""

    values: Array
    predicted: Array
    offset: Array
    positions: tuple[Array, ...]


@dataclass(frozen=True)
class View:
    """What a field describes: the data less the prediction if `residual`, and otherwise less the offset.

    With a `floor`, it describes the root of the height above that, which evens out the noise of counts.
    """

    residual: bool
    floor: float | None

    def forward(self, window: Window) -> tuple[Array, Array, Array]:
        """The field's values with zeros in the gaps, a guess at it, and the base that it is added to."""
        predicted = self._link(window.predicted)
        base = predicted if self.residual else self._link(window.offset)
        return zero_gaps(self._link(window.values) - base), predicted - base, base

    def backward(self, linked: Array, variance: float) -> Array:
        return linked if self.floor is None else np.maximum(linked, 0) ** 2 + (self.floor + variance)

    def _link(self, values: Array) -> Array:
        return values if self.floor is None else np.sqrt(np.maximum(values - self.floor, 0))


@dataclass(frozen=True)
class Field:
    """A mode without a basis has the waves of its positions. `doubt` is the usual variance left in a gap."""

    view: View
    bases: tuple[Array | None, ...]
    variances: Array
    doubt: float

    def estimate(self, window: Window, steps: int) -> Array:
        gaps = np.isnan(window.values)
        if gaps.all():
            return window.predicted
        values, guess, base = self.view.forward(window)
        mean = krige(values, guess, gaps, prior_on(self.bases, window.positions, self.variances), steps)
        return self.view.backward(base + mean, self.doubt)


@dataclass(frozen=True)
class LocalCorrection:
    """Each field has the share `weights[k]` in a filled value, and the prediction has the rest.

    The fields describe `(data − centre) / scale`. Values more than `farthest` from the prediction are
    outliers, and are not used.
    """

    tiling: Tiling
    positions: tuple[Array, ...]
    fields: tuple[Field, ...]
    weights: tuple[float, ...]
    steps: int
    centre: float
    scale: float
    farthest: float | None = None

    def correction(self, window: Window) -> Array:
        total = np.zeros_like(window.predicted)
        for field, weight in zip(self.fields, self.weights, strict=True):
            total += weight * (field.estimate(window, self.steps) - window.predicted)
        return total

    def add(
        self, result: Array, surface: LowRankTerm, values: Array, box: Box, inside: Array, each: Each
    ) -> None:
        """Correct the prediction `result` for `box` in the gaps that are `inside`, which broadcasts."""
        reach = self.tiling.reach(box)

        def correct(tile: Tile) -> tuple[Box, Array | float]:
            pairs = zip(tile.box, box, strict=True)
            shared = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)
            in_box, in_tile = relative(shared, box), relative(shared, tile.box)
            seen = values[relative(tile.box, reach)]
            if not (np.isnan(seen[in_tile]) & crop_broadcast(inside, in_box)).any():
                return in_box, 0.0
            predicted = surface.predict(tile.box, values.dtype)
            seen = seen if self.farthest is None else trim(seen, predicted, self.farthest)
            arrays = seen, predicted, crop_broadcast(surface.offset, tile.box)
            window = window_at(tile.box, arrays, self.positions, self.centre, self.scale)
            weights = outer([weight[side] for weight, side in zip(tile.weights, in_tile, strict=True)])
            return in_box, self.correction(window)[in_tile] * weights * result.dtype.type(self.scale)

        for in_box, change in each(correct, list(self.tiling.tiles(box))):
            result[in_box] += change


def window_at(
    box: Box, arrays: tuple[Array, Array, Array], positions: tuple[Array, ...], centre: float, scale: float
) -> Window:
    """The window with the values, prediction and offset `arrays`, standardised."""
    values, predicted, offset = (
        ((array - centre) / scale).astype(np.float32, copy=False) for array in arrays
    )
    return Window(values, predicted, offset, tuple(p[side] for p, side in zip(positions, box, strict=True)))
