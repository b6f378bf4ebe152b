"""How a field sees the data: in which tiles, and whether time is folded, steps drift or longitude wraps."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from math import ceil
from typing import Any, Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.terms.tiles import Axis, CycleAxis, Tiling, joined_tiling

# A mode that wraps is continued at each end by this many rows from the other.
WRAPPED_ROWS = 16


@dataclass(frozen=True)
class Fold:
    """Time as two modes, the cycle and then the phase.

    The `period` has as many slots as it has steps, the first at `origin`. `phases` are the slots in use.
    """

    mode: int
    period: float
    origin: float
    phases: tuple[int, ...] = ()

    @classmethod
    def of(cls, mode: int, period: float, positions: Array) -> "Fold | None":
        """Return the fold of the steps at `positions`, unless they are out of order or share slots."""
        fold = cls(mode, period, float(positions[0]))
        fold = replace(fold, phases=tuple(np.unique(fold._slots(positions)[1]).tolist()))
        return fold if fold.suits(positions) else None

    def suits(self, positions: Array) -> bool:
        cycles, slots = self._slots(positions)
        ascending = (np.diff(cycles * ceil(self.period) + slots) > 0).all()
        return bool(ascending and np.isin(slots, self.phases).all())

    def places(self, positions: Array) -> tuple[Array, Array, Array]:
        """Return the cycles that have any of these steps, and each step's row in the two modes."""
        cycles, slots = self._slots(positions)
        return *np.unique(cycles, return_inverse=True), np.searchsorted(self.phases, slots)

    def _slots(self, positions: Array) -> tuple[Array, Array]:
        slots = ceil(round(self.period, 2))
        return np.divmod(np.rint((positions - self.origin) * (slots / self.period)).astype(int), slots)


@dataclass(frozen=True)
class Drift:
    """With each step along the mode `along`, the data moves by `shifts` rows in each mode."""

    along: int
    shifts: tuple[int, ...]

    def undone(self, array: Array, positions: Array, sign: int = 1) -> Array:
        """Move each step back to where the first one is. What leaves the tile enters on its other side."""
        steps, modes = np.rint(positions - positions[0]).astype(int), tuple(range(array.ndim))
        slices = zip(np.split(array, len(steps), self.along), steps, strict=True)
        moved = [np.roll(part, -sign * step * np.array(self.shifts), modes) for part, step in slices]
        return np.concatenate(moved, self.along)


@dataclass(frozen=True)
class Layout:
    """Tiles with these `strides`, which count cycles along a folded mode. Tiles are whole in `wraps`.

    The tiles of a stencil are joined along the two modes of its `plane`.
    """

    strides: tuple[int, ...]
    fold: Fold | None = None
    drift: Drift | None = None
    wraps: tuple[int, ...] = ()
    plane: tuple[int, ...] = ()

    @property
    def is_plain(self) -> bool:
        return not (self.fold or self.drift or self.wraps)

    def tiling(self, positions: Sequence[Array]) -> Tiling:
        """Return the tiles of a tensor whose rows stand at `positions`."""
        if self.plane:
            return joined_tiling([*map(len, positions)], self.strides, self.plane)
        axes: list[Axis | CycleAxis] = [*map(Axis.of, map(len, positions), self.strides)]
        if fold := self.fold:
            cycles, rows, _ = fold.places(positions[fold.mode])
            edges = tuple(np.searchsorted(rows, np.arange(len(cycles) + 1)).tolist())
            axes[fold.mode] = CycleAxis(Axis.of(len(cycles), self.strides[fold.mode]), edges)
        return Tiling(tuple(axes))

    def field_mode(self, mode: int) -> int:
        """Return the field's mode for one of the data's. For a folded mode, it is that of the cycles."""
        return mode + (self.fold is not None and mode > self.fold.mode)

    def field_positions(self, positions: Sequence[Array]) -> tuple[Array, ...]:
        """Return where the field's rows stand in a tile whose own rows are at `positions`."""
        lines = list(positions)
        for mode in self.wraps:
            lines[mode] = np.arange(len(lines[mode]) + 2.0 * WRAPPED_ROWS)
        if fold := self.fold:
            cycles = fold.places(positions[fold.mode])[0]
            lines[fold.mode : fold.mode + 1] = cycles.astype(float), np.array(fold.phases, float)
        return tuple(lines)

    def arrange(self, array: Array, positions: Sequence[Array], absent: float | None = None) -> Array:
        """Return a tile as the field sees it.

        A slot without a step gets the value `absent`, or else that of the next step.
        """
        if drift := self.drift:
            array = drift.undone(array, positions[drift.along])
        for mode in self.wraps:
            array = array.take(np.arange(-WRAPPED_ROWS, array.shape[mode] + WRAPPED_ROWS), mode, mode="wrap")
        if fold := self.fold:
            cycles, rows, phases = fold.places(positions[fold.mode])
            used, slots = rows * len(fold.phases) + phases, np.arange(len(cycles) * len(fold.phases))
            steps = np.searchsorted(used, slots).reshape(len(cycles), -1)
            array = array.take(steps, fold.mode, mode="clip")
            if absent is not None:
                array[(slice(None),) * fold.mode + (~np.isin(slots, used).reshape(steps.shape),)] = absent
        return array

    def restore(self, array: Array, positions: Sequence[Array]) -> Array:
        """Undo `arrange`."""
        if fold := self.fold:
            array = array[(slice(None),) * fold.mode + fold.places(positions[fold.mode])[1:]]
        for mode in self.wraps:
            array = array[(slice(None),) * mode + (slice(WRAPPED_ROWS, -WRAPPED_ROWS),)]
        return self.drift.undone(array, positions[self.drift.along], -1) if self.drift else array

    def to_attrs(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_attrs(cls, attrs: dict[str, Any]) -> Self:
        fold, drift = attrs.get("fold"), attrs.get("drift")
        return cls(
            tuple(attrs["strides"]),
            fold and Fold(**fold | {"phases": tuple(fold["phases"])}),
            drift and Drift(drift["along"], tuple(drift["shifts"])),
            tuple(attrs.get("wraps", ())),
            tuple(attrs.get("plane", ())),
        )
