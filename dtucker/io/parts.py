"""The stored form of a model's parts: a group `part_K` for mode K, which is written and read box by box."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import zarr

from dtucker.algebra.parts import Part
from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.errors import InputError
from dtucker.execution.data import require_visible
from dtucker.execution.tiles import tile_shape
from dtucker.execution.tree import Region
from dtucker.locations import Location


def write_parts(parts: Sequence[Part], path: Location) -> None:
    for part in parts:
        group, shape = zarr.create_group(path / f"part_{part.mode}"), part.coefficients.shape
        group.create_array("factor", data=part.factor, fill_value=np.nan)
        tile = tile_shape(shape, part.factor.itemsize)
        array = group.create_array(
            "coefficients", shape=shape, chunks=tile, dtype=part.factor.dtype, fill_value=np.nan
        )
        for region in Region.whole(shape, tile).parts():
            array[region.box] = part.coefficients[region.box]


def read_parts(path: Location, modes: Sequence[int]) -> tuple[Part, ...]:
    """The coefficients stay in the store."""
    parts = []
    for mode in modes:
        folder = path / f"part_{mode}"
        factor, coefficients = (_Checked.open(folder / name) for name in ("factor", "coefficients"))
        parts.append(Part.of(mode, factor[slice(None), slice(None)], coefficients))
    return tuple(parts)


@dataclass(frozen=True)
class _Checked:
    """A stored array in which NaN, which is what a lost chunk reads as, is an error."""

    array: "zarr.Array"  # type: ignore[type-arg]
    path: Location

    @classmethod
    def open(cls, path: Location) -> "_Checked":
        return cls(zarr.open_array(path, mode="r"), path)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def __getitem__(self, box: Box) -> Array:
        require_visible(self.path)
        values = np.asarray(self.array[box])
        if np.isnan(values).any():
            raise InputError(f"{self.path} has missing values. Copy or fit the model again.")
        return values
