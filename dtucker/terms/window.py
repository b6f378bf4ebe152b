"""One tile of the data as a field sees it, and what of it the field describes."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from dtucker.algebra.products import Array, crop_broadcast
from dtucker.algebra.tucker import Box
from dtucker.kernels.block import Block
from dtucker.kernels.packing import zero_gaps
from dtucker.terms.field_layout import Layout


@dataclass(frozen=True)
class Window:
    """One tile in float32: the data, the prediction and its offset there, and the positions of its rows."""

    data: Block
    predicted: Array
    offset: Array
    positions: tuple[Array, ...]

    @classmethod
    def at(cls, box: Box, data: Block, predicted: Array, offset: Array, positions: tuple[Array, ...]) -> Self:
        """Make the window on `box`. `offset` and `positions` are those of the whole tensor."""
        return cls(
            data.astype(np.float32),
            predicted.astype(np.float32, copy=False),
            crop_broadcast(offset, box).astype(np.float32),
            tuple(line[side] for line, side in zip(positions, box, strict=True)),
        )

    def crop(self, box: Box) -> "Window":
        data = self.data.each(lambda array: np.ascontiguousarray(array[box]))
        return Window.at(box, data, self.predicted[box], self.offset, self.positions)

    def arranged(self, layout: Layout) -> "Window":
        """Return the window as a field with this `layout` sees it."""
        if layout.is_plain:
            return self
        offset = np.broadcast_to(self.offset, self.data.shape)
        weights = None if self.data.weights is None else layout.arrange(self.data.weights, self.positions)
        return Window(
            Block(layout.arrange(self.data.values, self.positions, np.nan), weights),
            layout.arrange(self.predicted, self.positions),
            layout.arrange(offset, self.positions),
            layout.field_positions(self.positions),
        )

    @cached_property
    def trust(self) -> Array:
        """How far kriging holds to each value. An entry of the tile's mean weight or more is held exactly."""
        seen, weights = self.data.values == self.data.values, self.data.weights
        if weights is None or not seen.any():
            return np.asarray(seen, np.float32)
        return np.asarray(seen * np.minimum(weights / weights[seen].mean(dtype=float), 1), np.float32)


@dataclass(frozen=True)
class FieldTarget:
    """What a field describes: the data less the prediction if `residual`, and otherwise less the offset.

    With a `floor`, it describes the root of the height above that, which evens out the noise of counts.
    """

    residual: bool
    floor: float | None

    def forward(self, window: Window) -> tuple[Array, Array, Array]:
        """Return the field's values with zeros in the gaps, a guess at it, and the base that it adds to."""
        predicted = self.link(window.predicted)
        base = predicted if self.residual else self.link(window.offset)
        return zero_gaps(self.link(window.data.values) - base), predicted - base, base

    def inverse(self, linked: Array, variance: float) -> Array:
        return linked if self.floor is None else np.maximum(linked, 0) ** 2 + (self.floor + variance)

    def link(self, values: Array) -> Array:
        return values if self.floor is None else np.sqrt(np.maximum(values - self.floor, 0))
