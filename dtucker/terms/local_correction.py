"""The local correction: what Gaussian fields, kriged tile by tile from the observed values, add to a fill."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from math import prod
from typing import Any, ClassVar, Self

import numpy as np

from dtucker.algebra.interpolation import interpolation, laplacian_basis
from dtucker.algebra.products import Array, along, mode_product, unfold
from dtucker.algebra.tucker import Box, relative, whole_box
from dtucker.kernels.block import Block
from dtucker.kernels.packing import hide
from dtucker.kernels.protocols import Each
from dtucker.terms.field_layout import Layout
from dtucker.terms.kriging import krige, prior_on
from dtucker.terms.low_rank import NewSlices
from dtucker.terms.stencil_field import StencilField
from dtucker.terms.term import StoredTerm, Surroundings
from dtucker.terms.tiles import LONGEST_WHOLE, TILE_CELLS, Axis, Tile, Tiling
from dtucker.terms.window import FieldTarget, Window

Carry = Callable[[Array], Array]

# A field of roots does not hold for new slices that go this many spreads below its floor.
BELOW_FLOOR = 0.25
# Neighbours are alike if they correlate by more than this.
ALIKE = 0.5


@dataclass(frozen=True)
class Field:
    """A Gaussian field on a tile. A mode without a basis has the Laplacian basis of its positions.

    A learned basis has zeros in the rows of empty slices, about which it says nothing. `gap_variance` is the
    variance that the field usually leaves in a gap.
    """

    target: FieldTarget
    layout: Layout
    bases: tuple[Array | None, ...]
    variances: Array
    gap_variance: float

    def correction(self, window: Window, steps: int) -> Array:
        """Return the field's estimate of one tile, less the prediction."""
        seen = window.arranged(self.layout)
        if not seen.trust.any():
            return np.zeros_like(window.predicted)
        values, guess, base = self.target.forward(seen)
        mean = krige(values, guess, seen.trust, prior_on(self.bases, seen.positions, self.variances), steps)
        estimate = self.target.inverse(base + mean, self.gap_variance)
        return np.asarray(self.layout.restore(estimate, window.positions) - window.predicted)

    def cost(self, steps: int) -> float:
        """Return about how many nanoseconds a cell takes."""
        return 0.28 * (2 + steps) * sum(self.variances.shape)

    def to_stored(self, name: str) -> StoredTerm:
        bases = {mode: basis for mode, basis in enumerate(self.bases) if basis is not None}
        arrays = {f"{name}_basis_{mode}": basis for mode, basis in bases.items()}
        return StoredTerm({"bases": [*bases]}, arrays | {f"{name}_variances": self.variances})

    def moved(self, mode: int, old: Sequence[Array], new: Array, carry: Carry) -> "Field | None":
        """Return the field for rows at the positions `new` in `mode`, unless it says nothing of them.

        `old` are the positions of all the modes, and `carry` takes a learned basis to the new rows.
        """
        layout, own, before, after = self.layout, self.layout.field_mode(mode), len(old[mode]), len(new)
        if (fold := layout.fold) and fold.mode == mode:
            if not fold.suits(new):
                return None
            known, cycles = fold.places(old[mode])[0], fold.places(new)[0]
            before, after, carry = len(known), len(cycles), partial(_rows_of_cycles, known, cycles)
            # A learned basis does not know which cycles a new one is near.
            is_unknown = self.bases[own] is not None and not np.isin(cycles, known).all()
            if is_unknown and (smooth := self._with_waves(own, known.astype(float))):
                return smooth.moved(mode, old, new, carry)
        if (stride := layout.strides[mode]) >= before:
            # One tile covered the mode, and goes on doing so while it stays cheap.
            stride = max(stride, min(2 * TILE_CELLS * stride // self.variances.size, LONGEST_WHOLE))
        axis = Axis(after, min(stride, after))
        # A learned basis relates a slice to all the others. Without most of them, only smoothness is of use.
        if self.bases[own] is not None and not (before < 2 * after and axis.size == after):
            smooth = self._with_waves(own, layout.field_positions(old)[own])
            return smooth and smooth.moved(mode, old, new, carry)
        strides = (*layout.strides[:mode], axis.stride, *layout.strides[mode + 1 :])
        layout = replace(layout, strides=strides, wraps=tuple(m for m in layout.wraps if m != mode))
        return replace(self._resized(own, axis.size, carry), layout=layout)

    def _with_waves(self, mode: int, positions: Array) -> "Field | None":
        """Return the field with the Laplacian basis for the learned one, if its neighbours are alike."""
        overlaps = (laplacian_basis(positions).T @ np.asarray(self.bases[mode])) ** 2
        variances = mode_product(self.variances, overlaps + np.float32(1e-9), mode)
        power = unfold(variances, mode).sum(axis=1)
        if power[1:] @ np.cos(np.linspace(0, np.pi, len(power), False))[1:] <= ALIKE * power[1:].sum():
            return None
        return replace(self, bases=(*self.bases[:mode], None, *self.bases[mode + 1 :]), variances=variances)

    def _resized(self, mode: int, size: int, carry: Carry) -> "Field":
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


def _rows_of_cycles(known: Array, wanted: Array, basis: Array) -> Array:
    """Return the rows of a basis over the `known` cycles for those `wanted`. A new cycle is a usual one."""
    rows = basis.take(np.searchsorted(known, wanted), 0, mode="clip")
    return np.where(np.isin(wanted, known)[:, None], rows, basis.mean(axis=0))


AnyField = Field | StencilField


def _stored_field(attrs: dict[str, Any], arrays: Mapping[str, Array], name: str) -> AnyField:
    target, layout = FieldTarget(attrs["residual"], attrs["floor"]), Layout.from_attrs(attrs)
    if layout.plane:
        return StencilField(target, layout, arrays[f"{name}_stencil"], attrs["line"], attrs["doubt"])
    variances = arrays[f"{name}_variances"]
    bases = (arrays[f"{name}_basis_{m}"] if m in attrs["bases"] else None for m in range(variances.ndim))
    return Field(target, layout, tuple(bases), variances, attrs["doubt"])


@dataclass(frozen=True)
class LocalCorrection:
    """Field k has the share `shares[k]` in a filled value, and the earlier terms have the rest.

    A spectrum is kriged in `steps` steps. Values beyond `outlier_distance` from the prediction are left out.

    A correction that was learned from weighted data would misread that data without its weights. So it
    holds the `weights`, relative to their mean, or else `needs_weights` to be given with the data.
    """

    name: ClassVar[str] = "local"

    positions: tuple[Array, ...]
    fields: tuple[AnyField, ...]
    shares: tuple[float, ...]
    steps: int
    outlier_distance: float | None = None
    weights: Array | None = None
    needs_weights: bool = False

    @cached_property
    def _tilings(self) -> dict[Tiling, list[tuple[AnyField, float]]]:
        """The fields and their shares, grouped by their tiles."""
        groups: dict[Tiling, list[tuple[AnyField, float]]] = {}
        for field, share in zip(self.fields, self.shares, strict=True):
            groups.setdefault(field.layout.tiling(self.positions), []).append((field, share))
        return groups

    @property
    def preferred_block(self) -> tuple[int, ...]:
        return tuple(map(max, zip(*(tiling.preferred_block for tiling in self._tilings), strict=True)))

    def with_halo(self, box: Box) -> Box:
        by_mode = zip(*(tiling.with_halo(box) for tiling in self._tilings), strict=True)
        return tuple(slice(min(s.start for s in sides), max(s.stop for s in sides)) for sides in by_mode)

    def add_to(self, total: Array, box: Box, surroundings: Surroundings) -> None:
        def window_on(tile: Box) -> Window:
            data, predicted = surroundings.observed(tile), surroundings.earlier(tile)
            if data.weights is None and self.weights is not None:
                data = Block(data.values, self.weights[tile]).counted()
            if self.outlier_distance is not None:
                near = np.abs(data.values - predicted) <= self.outlier_distance
                data = data.with_values(hide(data.values, near))
            return Window.at(tile, data, predicted, surroundings.low_rank.offset, self.positions)

        self._add(total, box, window_on, surroundings.wanted, surroundings.each)

    def change_in(self, window: Window, wanted: Array, each: Each) -> Array:
        """Return what the correction adds, at least where `wanted`, to a window that has all its rows."""
        total = np.zeros_like(window.predicted)
        self._add(total, whole_box(total.shape), window.crop, wanted.__getitem__, each)
        return total

    def _add(
        self,
        total: Array,
        box: Box,
        window_on: Callable[[Box], Window],
        wanted: Callable[[Box], Array],
        each: Each,
    ) -> None:
        def correct(job: tuple[Tile, list[tuple[AnyField, float]]]) -> tuple[Box, Array | float]:
            tile, fields = job
            pairs = zip(tile.box, box, strict=True)
            shared = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in pairs)
            in_box, in_tile = relative(shared, box), relative(shared, tile.box)
            if not wanted(shared).any():
                return in_box, 0.0
            window = window_on(tile.box)
            fades = [along(fade[in_tile[mode]], mode, len(box)) for mode, fade in enumerate(tile.weights)]
            fade = prod((each for each in fades if (each < 1).any()), start=np.ones(1, np.float32))
            changes = (
                share * fade * field.correction(window, self.steps)[in_tile] for field, share in fields
            )
            return in_box, reduce(np.add, changes)

        jobs = [(tile, fields) for tiling, fields in self._tilings.items() for tile in tiling.tiles(box)]
        for in_box, change in each(correct, jobs):
            total[in_box] += change

    def crop(self, mode: int, rows: slice) -> Self | None:
        weights = None if self.weights is None else self.weights[(slice(None),) * mode + (rows,)]
        cropped = replace(self, weights=weights)
        return cropped._moved(mode, self.positions[mode][rows], lambda basis: basis[rows])

    def extend(self, new: NewSlices) -> Self | None:
        floors = [field.target.floor for field in self.fields if field.target.floor is not None]
        if new.lowest < max(floors, default=-np.inf) - BELOW_FLOOR:
            return None
        weights, needed = None, self.needs_weights or (self.weights is not None and new.are_weighted)
        if self.weights is not None and not needed:
            weights = np.concatenate([self.weights, np.ones(new.fitted.shape, np.float32)], new.mode)
        longer = replace(self, weights=weights, needs_weights=needed)
        return longer._moved(new.mode, new.positions_after(self.positions[new.mode]), new.carry)

    def _moved(self, mode: int, positions: Array, carry: Carry) -> Self | None:
        moved = (field.moved(mode, self.positions, positions, carry) for field in self.fields)
        if not (kept := [pair for pair in zip(moved, self.shares, strict=True) if pair[0] is not None]):
            return None
        fields, shares = zip(*kept, strict=True)
        lines = (*self.positions[:mode], positions, *self.positions[mode + 1 :])
        return replace(self, positions=lines, fields=fields, shares=shares)

    def to_stored(self) -> StoredTerm:
        arrays, fields = {f"positions_{mode}": line for mode, line in enumerate(self.positions)}, []
        for k, (field, share) in enumerate(zip(self.fields, self.shares, strict=True)):
            own = field.to_stored(f"field_{k}")
            arrays |= own.arrays
            common = vars(field.target) | field.layout.to_attrs()
            fields.append({**common, "weight": share, "doubt": field.gap_variance, **own.attrs})
        if self.weights is not None:
            arrays["weights"] = self.weights
        attrs = {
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
        fields = tuple(_stored_field(field, arrays, f"field_{k}") for k, field in enumerate(attrs["fields"]))
        return cls(
            tuple(arrays[f"positions_{mode}"] for mode in modes),
            fields,
            tuple(field["weight"] for field in attrs["fields"]),
            attrs["steps"],
            attrs["outlier_distance"],
            arrays["weights"] if attrs["has_weights"] else None,
            attrs["needs_weights"],
        )
