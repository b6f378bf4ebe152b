"""The term for data that is observed on a lattice, such as a checkerboard or a camera's Bayer pattern.

Neighbouring cells are then never observed together. No entry can tell a low-rank model from its mirror
image in the gaps, so each gap starts from the mean of the observed cells around it instead.
"""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box, relative
from dtucker.terms.low_rank import NewSlices
from dtucker.terms.term import StoredTerm, Surroundings


@dataclass(frozen=True)
class LatticeInterpolation:
    """Linear interpolation in a tensor of this `shape`, whose lattice has a `spacing` in each mode."""

    name: ClassVar[str] = "lattice"
    needs_weights: ClassVar[bool] = False

    shape: tuple[int, ...]
    spacing: tuple[int, ...]

    @property
    def preferred_block(self) -> tuple[int, ...]:
        return tuple(16 * (step - 1) or 1 for step in self.spacing)

    def with_halo(self, box: Box) -> Box:
        sides = zip(box, self.spacing, self.shape, strict=True)
        return tuple(slice(max(s.start - step + 1, 0), min(s.stop + step - 1, n)) for s, step, n in sides)

    def interpolate(self, values: Array, otherwise: Array) -> Array:
        """Return the mean of the observed `values` around each cell, or `otherwise` where there are none."""
        from scipy.ndimage import correlate1d

        sums, counts = np.nan_to_num(values), (values == values).astype(values.dtype)
        for mode, step in enumerate(self.spacing):
            tent = step - np.abs(np.arange(1 - step, step))
            sums, counts = (correlate1d(array, tent, mode, mode="constant") for array in (sums, counts))
        return np.where(counts > 0, sums / np.maximum(counts, 1), otherwise)

    def add_to(self, total: Array, box: Box, surroundings: Surroundings) -> None:
        outer = self.with_halo(box)
        around = self.interpolate(surroundings.observed(outer).values, surroundings.earlier(outer))
        total[...] = around[relative(box, outer)]

    def crop(self, mode: int, rows: slice) -> Self:
        return self._resized(mode, rows.stop - rows.start)

    def extend(self, new: NewSlices) -> Self:
        return self._resized(new.mode, len(new.positions))

    def _resized(self, mode: int, length: int) -> Self:
        return replace(self, shape=(*self.shape[:mode], length, *self.shape[mode + 1 :]))

    def to_stored(self) -> StoredTerm:
        return StoredTerm({"spacing": self.spacing}, {})

    @classmethod
    def from_stored(cls, stored: StoredTerm, shape: tuple[int, ...]) -> Self:
        return cls(shape, tuple(stored.attrs["spacing"]))
