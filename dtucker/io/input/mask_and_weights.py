"""Stored values, their mask and their weights, read together block by block."""

from dataclasses import dataclass
from itertools import product
from math import prod
from typing import Any, Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box, whole_box
from dtucker.errors import InputError
from dtucker.execution.blocks import BLOCK_BYTES, slab_shape
from dtucker.execution.shared_folders import require_visible
from dtucker.io.cf_decoding import Decoder
from dtucker.io.coordinates import check_coordinates
from dtucker.io.limits import MOST_ROWS, check_dense
from dtucker.io.stored_array import StoredArray, is_a
from dtucker.kernels.block import Block, Entries
from dtucker.paths import Location

# How far a block may grow so that the chunks of a mask are not decoded again and again.
LARGEST_BLOCK_BYTES = 4 * BLOCK_BYTES


@dataclass(frozen=True)
class AlignedArray:
    """A mask or weights, whose axis k runs along mode `modes[k]` of the data, or has length one."""

    array: Any
    decoder: Decoder
    modes: tuple[int, ...]
    order: int

    @classmethod
    def of(cls, mask: StoredArray, data: StoredArray, name: str = "mask") -> Self:
        modes = _match(mask, data, name)
        decoder = Decoder.of(mask, missing_value=0, masked=True).for_mask()
        return cls(mask.array, decoder, modes, len(data.shape))

    @classmethod
    def of_weights(cls, weights: StoredArray, data: StoredArray) -> Self:
        modes = _match(weights, data, "weights")
        return cls(weights.array, Decoder.of(weights, masked=True), modes, len(data.shape))

    def align(self, array: Any) -> Any:
        """A NumPy or Dask array with the mask's axes, made to broadcast against the data."""
        ordered = array.transpose(np.argsort(self.modes).tolist())
        return ordered[tuple(slice(None) if mode in self.modes else None for mode in range(self.order))]

    def read(self, box: Box) -> Array:
        true: Array = self.align(self.decoder.truth(self._stored(box)))
        return true

    def numbers(self, box: Box) -> Array:
        numbers: Array = self.align(self.decoder(self._stored(box)))
        return numbers

    def at(self, entries: Entries) -> Array:
        """The numbers at listed entries."""
        array = self.array
        if isinstance(array, Entries):
            if self.modes == tuple(range(self.order)) and np.array_equal(array.indices, entries.indices):
                return self.decoder(array.values)
            check_dense(array.shape, MOST_ROWS, "A mask or weights that list other entries than the data")
        whole = self.numbers(whole_box(entries.shape))
        return np.asarray(
            whole[tuple(rows if n > 1 else 0 for rows, n in zip(entries.indices, whole.shape, strict=True))]
        )

    def _stored(self, box: Box) -> Array:
        sides = (
            box[mode] if n > 1 else slice(None) for mode, n in zip(self.modes, self.array.shape, strict=True)
        )
        stored: Array = np.asanyarray(self.array[tuple(sides)])
        return stored


@dataclass(frozen=True)
class StoreSource:
    array: Any
    decoder: Decoder
    mask: AlignedArray | None
    chunks: tuple[int, ...]
    paths: tuple[Location, ...]
    weights: AlignedArray | None = None

    @property
    def weighted(self) -> bool:
        return self.weights is not None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.decoder.dtype

    def read(self, box: Box) -> Block:
        for path in self.paths:
            require_visible(path)
        values = self.decoder(np.asarray(self.array[box]), self.mask.read(box) if self.mask else None)
        return Block(values, checked_weights(values, self.weights.numbers(box)) if self.weights else None)

    def absent(self, box: Box) -> bool:
        """Whether `box` is known to be all gaps, since a local Zarr store has none of its chunks."""
        array = self.array
        if not (self.paths and is_a(getattr(array, "store", None), "zarr.storage", "LocalStore")):
            return False
        folder, unit = array.store.root / array.path, array.shards or array.chunks
        keys = product(*(range(s.start // n, (s.stop - 1) // n + 1) for s, n in zip(box, unit, strict=True)))
        if any((folder / array.metadata.encode_chunk_key(key)).exists() for key in keys):
            return False
        require_visible(folder)
        return bool(np.isnan(self.decoder(np.full(1, array.fill_value or 0, array.dtype)))[0])


def checked_weights(values: Array, weights: Array) -> Array:
    """`weights`, which broadcast, with the shape and type of `values`."""
    seen = values == values
    with np.errstate(over="ignore"):
        weights = np.broadcast_to(weights.astype(values.dtype, copy=False), values.shape)
    if (wrong := seen & ~((weights >= 0) & (weights < np.inf))).any():
        raise InputError(
            f"weights is {weights[wrong][0]} where the data is observed. "
            "Give finite weights that are not negative; 0 keeps an entry from steering the fit."
        )
    return np.where(seen, weights, values.dtype.type(1))


def own_chunks(raw: StoredArray, itemsize: int) -> tuple[int, ...]:
    """The array's chunks, or contiguous slabs if it has none."""
    if isinstance(raw.array, Entries):
        # A slab in the order of the entries is a run of them.
        layout = raw.array.layout
        slab = slab_shape(tuple(raw.shape[mode] for mode in layout), itemsize, BLOCK_BYTES)
        return tuple(slab[place] for place in np.argsort(layout))
    return raw.chunks or slab_shape(raw.shape, itemsize, BLOCK_BYTES)


def shared_chunks(
    chunks: tuple[int, ...], itemsize: int, mask: StoredArray, modes: tuple[int, ...]
) -> tuple[int, ...]:
    """Whole chunks of the data that come as near as memory allows to covering a chunk of the mask."""
    wanted, block = dict(zip(modes, mask.chunks or (), strict=False)), list(chunks)
    while 2 * prod(block) * itemsize <= LARGEST_BLOCK_BYTES:
        mode = max(wanted, key=lambda mode: wanted[mode] / block[mode], default=None)
        if mode is None or wanted[mode] <= block[mode]:
            break
        block[mode] *= 2
    return tuple(block)


def _match(mask: StoredArray, data: StoredArray, name: str) -> tuple[int, ...]:
    """By name where both have names. Otherwise the mask needs every mode, since a guess could be wrong."""
    if mask.dims is not None and data.dims is not None and set(mask.dims) <= set(data.dims):
        modes = tuple(data.dims.index(dim) for dim in mask.dims)
        fits = mask.shape == tuple(data.shape[mode] for mode in modes)
    else:
        modes = tuple(range(len(mask.shape)))
        fits = len(modes) == len(data.shape) and all(
            n in (1, m) for n, m in zip(mask.shape, data.shape, strict=True)
        )
    if not fits:
        article = "" if name.endswith("s") else "a "
        raise InputError(
            f"{name} has shape {_describe(mask)}, but the data has {_describe(data)}. "
            f"Give {article}{name} of the data's shape, or name its dimensions as the data does."
        )
    if mask.labels and data.labels:
        check_coordinates(mask.labels.coords, data.labels.coords, name)
    return modes


def _describe(raw: StoredArray) -> str:
    return str(raw.shape if raw.dims is None else dict(zip(raw.dims, raw.shape, strict=True)))
