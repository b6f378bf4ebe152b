"""An array as it is stored, before its gaps are decoded. Every reader gives one, and writers copy them."""

import sys
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import partial
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box, whole_box
from dtucker.execution.blocks import BLOCK_BYTES, Region, block_shape, slab_shape
from dtucker.execution.shared_folders import require_visible
from dtucker.io.attributes import Attrs
from dtucker.io.file_types import Format
from dtucker.io.output_kind import Labels, PandasKind
from dtucker.kernels.block import Entries
from dtucker.paths import Location

if TYPE_CHECKING:
    import xarray as xr


def is_a(value: Any, module: str, name: str) -> bool:
    """Test `isinstance` without importing a module that the caller has not imported."""
    return module in sys.modules and isinstance(value, getattr(sys.modules[module], name))


class Access(Enum):
    """How the values of an array are reached."""

    MEMORY = auto()  # A NumPy array.
    STORE = auto()  # Anything that can be sent to a worker and indexed there.
    GRAPH = auto()  # A Dask array that is computed.
    LISTED = auto()  # The `Entries` of a tensor that is too large or too sparse to hold as a grid.


@dataclass(frozen=True)
class StoredArray:
    """An array and what was found with it. The variables that an output copies need only the first four.

    Attributes
    ----------
    dims, labels
        Some arrays, such as those of HDF5, have names for their dimensions but no labels.
    attrs, encoding
        These are as xarray has them, so `attrs` may hold CF packing that is still to be applied.
    name, group
        The array's name, and the path of its dataset within its file.
    dataset, other_variables
        The dataset that it is a variable of. Without a dataset, the other arrays of its file or table.
    origin, container
        The format of the file or store that it was read from, if an output can copy that format, and the
        file's local path or the store's Zarr group. An xarray object has neither: it may have been edited.
    path, more_paths
        The files that its values come from.
    files, joined_along
        For an array that joins several files, their arrays in order and the dimension that they share out.
    lazy_chunks
        The chunks in which results go back, such as those of a Dask array that the caller gave.
    rows
        This is set if results go back as a pandas table.
    decoded
        Whether the values are already floats with NaN gaps, as results are.
    private
        Whether only this process can read it, as with the local copy of a file at a URL.
    """

    array: Any
    dims: tuple[Hashable, ...] | None = None
    attrs: Attrs = field(default_factory=dict)
    encoding: Attrs = field(default_factory=dict)
    labels: Labels | None = None
    name: Hashable | None = None
    group: str = ""
    dataset: "xr.Dataset | None" = None
    other_variables: Mapping[Hashable, "StoredArray"] = field(default_factory=dict)
    origin: Format | None = None
    container: Any = None
    path: Location | None = None
    more_paths: tuple[Location, ...] = ()
    files: tuple["StoredArray", ...] = ()
    joined_along: str = ""
    lazy_chunks: Any = None
    rows: PandasKind | None = None
    decoded: bool = False
    private: bool = False

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def dtype(self) -> np.dtype:
        dtype: np.dtype = self.array.dtype
        return dtype

    @property
    def dim_names(self) -> tuple[str, ...]:
        return tuple(map(str, self.dims or ()))

    @property
    def paths(self) -> list[Location]:
        return [path for path in (self.path, *self.more_paths) if path]

    @property
    def access(self) -> Access:
        if isinstance(self.array, np.ndarray):
            return Access.MEMORY
        if isinstance(self.array, Entries):
            return Access.LISTED
        return Access.GRAPH if is_a(self.array, "dask.array", "Array") else Access.STORE

    @property
    def zarr_format(self) -> int | None:
        """The version of Zarr, if any. Every Zarr array has `compressors`, and version 3 a `serializer`."""
        return None if "compressors" not in self.encoding else 3 if "serializer" in self.encoding else 2

    @property
    def chunks(self) -> tuple[int, ...] | None:
        """The stored chunks, cut to the shape, or None if the array has none."""
        for chunks in (self.encoding.get("chunks"), self.encoding.get("chunksizes"), self.lazy_chunks):
            if chunks is not None and len(chunks) == len(self.shape) and all(self.shape):
                sides = (max(side) if isinstance(side, tuple) else side for side in chunks)
                return tuple(map(min, sides, self.shape))
        return None

    def read_unit(self, itemsize: int) -> tuple[int, ...]:
        """Return the shape that is cheapest to read: a chunk, or a contiguous slab if there are no chunks."""
        if isinstance(self.array, Entries):
            # A slab in the order of the entries is a run of them.
            layout = self.array.layout
            slab = slab_shape(tuple(self.shape[mode] for mode in layout), itemsize, BLOCK_BYTES)
            return tuple(slab[place] for place in np.argsort(layout))
        return self.chunks or slab_shape(self.shape, itemsize, BLOCK_BYTES)

    @property
    def block(self) -> tuple[int, ...]:
        """The shape of the parts in which the values are copied."""
        size = self.dtype.itemsize
        return block_shape(self.shape, self.read_unit(size), size) if all(self.shape) else self.shape

    def boxes(self) -> Iterator[Box]:
        """Yield the box of each block."""
        if not self.shape:
            yield ()
        elif all(self.shape):
            yield from (part.box for part in Region.whole(self.shape, self.block).parts())

    def read(self, box: Box | None = None) -> Array:
        """Return the stored values in `box`, or all of them."""
        values = self.array[whole_box(self.shape) if box is None else box]
        return np.asarray(values.compute(scheduler="sync") if self.access is Access.GRAPH else values)

    def lazy(self) -> Any:
        """Return the stored values as a Dask array."""
        import dask.array as da

        if self.access is Access.GRAPH:
            return self.array
        chunks = self.lazy_chunks or (self.block if all(self.shape) else -1)
        meta = np.empty((0,) * len(self.shape), self.dtype)
        return da.from_array(self.array, chunks, name=False, asarray=self.access is Access.STORE, meta=meta)


@dataclass(frozen=True)
class LazyArray:
    """An array that calls `read` for each box. It holds no values, so it is cheap to send to a worker."""

    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[Box], Array]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, box: Box) -> Array:
        return self.read(box)


def array_in_file(
    path: Path, read: Callable[..., Array], shape: tuple[int, ...], dtype: np.dtype, chunks: Any, step: int
) -> StoredArray:
    """Return the array that `read(path, box)` reads, which opens the file each time.

    `shape`, `chunks` and `box` have the axes as they are stored. If `step` is -1, they are stored in
    reverse, as Fortran and MATLAB store them.
    """
    if chunks is None and all(shape):
        chunks = slab_shape(shape, dtype.itemsize, BLOCK_BYTES)
    array = LazyArray(shape[::step], dtype, partial(_read_file, path, read, step))
    return StoredArray(array, encoding={"chunks": chunks and chunks[::step]})


def _read_file(path: Path, read: Callable[..., Array], step: int, box: Box) -> Array:
    require_visible(path)
    values = np.asarray(read(path, box[::step]))
    return np.asarray(values.T if step < 0 else values, order="C")


def chunk_keys(array: Any, box: Box) -> Iterator[str]:
    """Return the names of the files that hold a box of a Zarr array."""
    unit = array.shards or array.chunks
    spans = (range(side.start // n, -(-side.stop // n)) for side, n in zip(box, unit, strict=True))
    return map(array.metadata.encode_chunk_key, product(*spans))
