"""An array as it was found, before its gaps are decoded."""

import sys
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from dtucker.io.output_kind import Labels, PandasKind
from dtucker.paths import Location

if TYPE_CHECKING:
    import xarray as xr


class Access(Enum):
    MEMORY = auto()  # A NumPy array.
    STORE = auto()  # Anything that can be sent to a worker and indexed there.
    GRAPH = auto()  # A Dask array that is computed.
    LISTED = auto()  # The `Entries` of a tensor that is too large or too thin to hold as a grid.


@dataclass(frozen=True)
class StoredArray:
    """An array and what was found with it.

    Attributes
    ----------
    attrs, encoding
        As xarray has them. `attrs` may hold CF packing that is still to be applied.
    dims, labels
        Some arrays, such as those of HDF5, have names for their dimensions but no labels.
    lazy_chunks
        The chunks in which results go back, such as those of a Dask array that the caller gave.
    dataset, group
        The dataset that a labelled array is a variable of, and the path of that dataset within its file.
    path, more_paths
        The files that it comes from.
    name, beside
        For an array without a dataset: its name, and the other arrays of its file or table.
    rows
        Set if results go back as a pandas table.
    decoded
        Whether the values are already floats with NaN gaps.
    private
        Whether only this process can read it, as with the local copy of a file at a URL.
    """

    array: Any
    access: Access
    attrs: Mapping[Hashable, Any] = field(default_factory=dict)
    encoding: Mapping[Hashable, Any] = field(default_factory=dict)
    dims: tuple[Hashable, ...] | None = None
    labels: Labels | None = None
    lazy_chunks: Any = None
    dataset: "xr.Dataset | None" = None
    path: Location | None = None
    more_paths: tuple[Location, ...] = ()
    name: Hashable | None = None
    beside: Mapping[Hashable, "StoredArray"] = field(default_factory=dict)
    group: str = ""
    rows: PandasKind | None = None
    decoded: bool = False
    private: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def zarr_format(self) -> int | None:
        """xarray gives every Zarr array `compressors`, but only those of version 3 a `serializer`."""
        return None if "compressors" not in self.encoding else 3 if "serializer" in self.encoding else 2

    @property
    def chunks(self) -> tuple[int, ...] | None:
        """The unit that the array is best read in, if it has one."""
        for chunks in (self.encoding.get("chunks"), self.encoding.get("chunksizes"), self.lazy_chunks):
            if chunks is not None and len(chunks) == len(self.shape):
                sides = (max(side) if isinstance(side, tuple) else side for side in chunks)
                return tuple(min(side, length) for side, length in zip(sides, self.shape, strict=True))
        return None


def is_a(value: Any, module: str, name: str) -> bool:
    """`isinstance`, without importing a module that the caller has not."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))
