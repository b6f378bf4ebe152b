"""The local correction: what Gaussian fields, kriged tile by tile from the observed values, add to a fill."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import ClassVar, Self

import numpy as np

from dtucker.algebra.interpolation import interpolation
from dtucker.algebra.products import Array, crop_broadcast, mode_product, outer, unfold
from dtucker.algebra.tucker import Box, relative
from dtucker.kernels.block import Block
from dtucker.kernels.packing import hide, zero_gaps
from dtucker.terms.kriging import krige, prior_on
from dtucker.terms.low_rank import NewSlices
from dtucker.terms.term import StoredTerm, Surroundings
from dtucker.terms.tiles import LONGEST_WHOLE, TILE_CELLS, Axis, Tile, Tiling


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
        predicted = self._link(window.predicted)
        base = predicted if self.residual else self._link(window.offset)
        return zero_gaps(self._link(window.data.values) - base), predicted - base, base

    def inverse(self, linked: Array, variance: float) -> Array:
        return linked if self.floor is None else np.maximum(linked, 0) ** 2 + (self.floor + variance)

    def _link(self, values: Array) -> Array:
        return values if self.floor is None else np.sqrt(np.maximum(values - self.floor, 0))


@dataclass(frozen=True)
class Field:
    """A Gaussian field on a tile. A mode without a basis has the Laplacian basis of its positions.

    `gap_variance` is the variance that the field usually leaves in a gap.
    """

    target: FieldTarget
    bases: tuple[Array | None, ...]
    variances: Array
    gap_variance: float

    def correction(self, window: Window, steps: int) -> Array:
        """Return the field's estimate of the window, less the prediction."""
        if not window.trust.any():
            return np.zeros_like(window.predicted)
        values, guess, base = self.target.forward(window)
        prior = prior_on(self.bases, window.positions, self.variances)
        mean = krige(values, guess, window.trust, prior, steps)
        return np.asarray(self.target.inverse(base + mean, self.gap_variance) - window.predicted)

    def resized(self, mode: int, size: int, carry: Callable[[Array], Array]) -> "Field":
        """Return the field for tiles of `size` rows in `mode`. `carry` takes a basis to the new rows."""
        bases, known = list(self.bases), self.variances.shape[mode]
        if (basis := bases[mode]) is None:
            # The same frequency keeps the same variance.
            weights = interpolation(np.arange(size) / size, np.arange(known) / known)
            return replace(self, variances=np.exp(mode_product(np.log(self.variances), weights, mode)))
        carried = carry(basis)
        turned = np.linalg.svd(carried * np.sqrt(unfold(self.variances, mode).mean(axis=1)))[0]
        variances = mode_product(self.variances, (turned.T @ carried) ** 2, mode)
        # The directions that the old slices do not span are as strong as a usual one.
        variances[(slice(None),) * mode + (slice(known, None),)] = np.median(
            self.variances, mode, keepdims=True
        )
        bases[mode] = turned.astype(np.float32)
        return replace(self, bases=tuple(bases), variances=variances.astype(np.float32))


@dataclass(frozen=True)
class LocalCorrection:
    """Field k has the share `shares[k]` in a filled value, and the earlier terms have the rest.

    Kriging takes `steps` steps. It leaves out values more than `outlier_distance` from the prediction.

    A correction that was learned from weighted data would misread that data without its weights. So it
    holds the `weights`, relative to their mean, or else `needs_weights` to be given with the data.
    """

    name: ClassVar[str] = "local"

    tiling: Tiling
    positions: tuple[Array, ...]
    fields: tuple[Field, ...]
    shares: tuple[float, ...]
    steps: int
    outlier_distance: float | None = None
    weights: Array | None = None
    needs_weights: bool = False

    @property
    def preferred_block(self) -> tuple[int, ...]:
        return self.tiling.preferred_block

    def with_halo(self, box: Box) -> Box:
        return self.tiling.with_halo(box)

    def add_to(self, total: Array, box: Box, surroundings: Surroundings) -> None:
        def correct(tile: Tile) -> tuple[Box, Array | float]:
            pairs = zip(tile.box, box, strict=True)
            shared = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)
            in_box, in_tile = relative(shared, box), relative(shared, tile.box)
            if not surroundings.wanted(shared).any():
                return in_box, 0.0
            data, predicted = surroundings.observed(tile.box), surroundings.earlier(tile.box)
            if data.weights is None and self.weights is not None:
                data = Block(data.values, self.weights[tile.box]).counted()
            if self.outlier_distance is not None:
                data = data.with_values(
                    hide(data.values, np.abs(data.values - predicted) <= self.outlier_distance)
                )
            window = Window.at(tile.box, data, predicted, surroundings.low_rank.offset, self.positions)
            fields = zip(self.fields, self.shares, strict=True)
            change = sum(share * field.correction(window, self.steps)[in_tile] for field, share in fields)
            return in_box, change * outer(
                [fade[side] for fade, side in zip(tile.weights, in_tile, strict=True)]
            )

        for in_box, change in surroundings.each(correct, list(self.tiling.tiles(box))):
            total[in_box] += change

    def crop(self, mode: int, rows: slice) -> Self | None:
        weights = None if self.weights is None else self.weights[(slice(None),) * mode + (rows,)]
        return replace(self, weights=weights)._resized(
            mode, self.positions[mode][rows], lambda basis: basis[rows]
        )

    def extend(self, new: NewSlices) -> Self | None:
        if new.lowest < 0 and any(field.target.floor is not None for field in self.fields):
            return None
        weights, needed = None, self.needs_weights or (self.weights is not None and new.are_weighted)
        if self.weights is not None and not needed:
            weights = np.concatenate([self.weights, np.ones(new.fitted.shape, np.float32)], new.mode)
        return replace(self, weights=weights, needs_weights=needed)._resized(
            new.mode, new.positions, new.carry
        )

    def _resized(self, mode: int, positions: Array, carry: Callable[[Array], Array]) -> Self | None:
        axes, length = list(self.tiling.axes), len(positions)
        stride, known = axes[mode].stride, axes[mode].length
        if stride >= known:
            # One tile covered the mode, and goes on doing so while it stays cheap.
            stride = max(stride, min(2 * TILE_CELLS * stride // prod(self.tiling.shape), LONGEST_WHOLE))
        axes[mode] = Axis(length, min(stride, length))
        # A learned basis relates a slice to all the others. Without most of them, the prediction is better.
        related = self.tiling.axes[mode].size == known < 2 * length and axes[mode].size == length
        kept = [k for k, field in enumerate(self.fields) if related or field.bases[mode] is None]
        if not kept:
            return None
        return replace(
            self,
            tiling=Tiling(tuple(axes)),
            positions=(*self.positions[:mode], positions, *self.positions[mode + 1 :]),
            fields=tuple(self.fields[k].resized(mode, axes[mode].size, carry) for k in kept),
            shares=tuple(self.shares[k] for k in kept),
        )

    def to_stored(self) -> StoredTerm:
        arrays, fields = {f"positions_{mode}": line for mode, line in enumerate(self.positions)}, []
        for k, (field, share) in enumerate(zip(self.fields, self.shares, strict=True)):
            bases = {mode: basis for mode, basis in enumerate(field.bases) if basis is not None}
            arrays |= {f"field_{k}_basis_{mode}": basis for mode, basis in bases.items()}
            arrays[f"field_{k}_variances"] = field.variances
            fields.append(
                {**vars(field.target), "weight": share, "doubt": field.gap_variance, "bases": [*bases]}
            )
        if self.weights is not None:
            arrays["weights"] = self.weights
        attrs = {
            "strides": [axis.stride for axis in self.tiling.axes],
            "steps": self.steps,
            "fields": fields,
            "outlier_distance": self.outlier_distance,
            "has_weights": self.weights is not None,
            "needs_weights": self.needs_weights,
        }
        return StoredTerm(attrs, arrays)

    @classmethod
    def from_stored(cls, stored: StoredTerm, shape: tuple[int, ...]) -> Self:
        attrs, arrays, modes = stored.attrs, stored.arrays, range(len(shape))
        fields = tuple(
            Field(
                FieldTarget(field["residual"], field["floor"]),
                tuple(
                    arrays[f"field_{k}_basis_{mode}"] if mode in field["bases"] else None for mode in modes
                ),
                arrays[f"field_{k}_variances"],
                field["doubt"],
            )
            for k, field in enumerate(attrs["fields"])
        )
        return cls(
            Tiling(tuple(map(Axis, shape, attrs["strides"]))),
            tuple(arrays[f"positions_{mode}"] for mode in modes),
            fields,
            tuple(field["weight"] for field in attrs["fields"]),
            attrs["steps"],
            attrs["outlier_distance"],
            arrays["weights"] if attrs["has_weights"] else None,
            attrs["needs_weights"],
        )
