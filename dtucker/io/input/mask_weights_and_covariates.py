"""Reading stored values together with their mask, weights and covariates, block by block."""

from collections.abc import Callable
from dataclasses import dataclass
from math import prod
from typing import Any, Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box, whole_box
from dtucker.errors import InputError
from dtucker.execution.blocks import BLOCK_BYTES
from dtucker.execution.shared_folders import require_visible
from dtucker.io.attributes import only
from dtucker.io.cf_decoding import Decoder
from dtucker.io.coordinates import check_coordinates
from dtucker.io.limits import MOST_ROWS, check_dense
from dtucker.io.stored_array import StoredArray, chunk_keys, is_a
from dtucker.kernels.block import Block, Entries
from dtucker.paths import Location

# How far a block may grow so that the chunks of a mask are not decoded again and again.
LARGEST_BLOCK_BYTES = 4 * BLOCK_BYTES


@dataclass(frozen=True)
class AlignedArray:
    """A mask, weights, a covariate or a domain, matched to data that has `order` modes.

    Its axis k runs along mode `modes[k]` of the data, or has length one. `decode` turns its stored values
    into booleans, or into numbers for weights and covariates.
    """

    raw: StoredArray
    decode: Callable[[Array], Array]
    modes: tuple[int, ...]
    order: int

    @classmethod
    def of(cls, raw: StoredArray, data: StoredArray, name: str) -> Self:
        """Match `raw` to `data`. Its `name` is that of its option, or "covariate" and which one it is."""
        modes = _matching_modes(raw, data, name)
        if name not in ("mask", "domain"):
            decode: Any = Decoder.of(raw, masked=True).__call__
        else:
            decode = Decoder.of(raw, missing_value=0, masked=True).for_mask().truth
        # This goes to workers with every task, so its labels and the rest of its file stay behind.
        kept = {key: getattr(raw, key) for key in ("name", "path", "more_paths", "lazy_chunks", "private")}
        units = only((raw.labels or raw).attrs, ["units"])
        bare = StoredArray(raw.array, attrs=units, encoding={"chunks": raw.chunks}, **kept)
        return cls(bare, decode, modes, len(data.shape))

    def read(self, box: Box) -> Array:
        """Return the decoded values for a box of the data, in a shape that broadcasts against it."""
        sides = (box[m] if n > 1 else slice(None) for m, n in zip(self.modes, self.raw.shape, strict=True))
        values: Array = self._aligned(self.decode(np.asanyarray(self.raw.array[tuple(sides)])))
        return values

    def at(self, entries: Entries) -> Array:
        """Return the decoded values at listed entries."""
        if isinstance(array := self.raw.array, Entries):
            if self.modes == tuple(range(self.order)) and np.array_equal(array.indices, entries.indices):
                return self.decode(array.values)
            check_dense(array.shape, MOST_ROWS, "A mask or weights that list other entries than the data")
        whole = self.read(whole_box(entries.shape))
        rows = (rows if n > 1 else 0 for rows, n in zip(entries.indices, whole.shape, strict=True))
        return np.asarray(whole[tuple(rows)])

    def lazy(self, chunks: Any) -> Any:
        """Return the decoded values as a Dask array that broadcasts against one with these `chunks`."""
        meta = self.decode(np.empty((0,) * len(self.raw.shape), self.raw.dtype))
        decoded = self._aligned(self.raw.lazy().map_blocks(self.decode, meta=meta))
        return decoded.rechunk(tuple(c if n > 1 else 1 for c, n in zip(chunks, decoded.shape, strict=True)))

    def covering_chunks(self, chunks: tuple[int, ...], itemsize: int) -> tuple[int, ...]:
        """Return whole `chunks` of the data that cover a chunk of this array, as far as memory allows."""
        wanted, block = dict(zip(self.modes, self.raw.chunks or (), strict=False)), list(chunks)
        while 2 * prod(block) * itemsize <= LARGEST_BLOCK_BYTES:
            mode = max(wanted, key=lambda mode: wanted[mode] / block[mode], default=None)
            if mode is None or wanted[mode] <= block[mode]:
                break
            block[mode] *= 2
        return tuple(block)

    def _aligned(self, array: Any) -> Any:
        ordered = array.transpose(np.argsort(self.modes).tolist())
        return ordered[tuple(slice(None) if mode in self.modes else None for mode in range(self.order))]


@dataclass(frozen=True)
class StoreSource:
    """All that a worker needs to read decoded blocks. It must be able to see each of `paths`."""

    array: Any
    decoder: Decoder
    chunks: tuple[int, ...]
    paths: tuple[Location, ...]
    mask: AlignedArray | None = None
    weights: AlignedArray | None = None
    covariates: tuple[AlignedArray, ...] = ()

    @property
    def has_covariates(self) -> bool:
        return bool(self.covariates)

    @property
    def weighted(self) -> bool:
        return self.weights is not None

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.decoder.dtype

    def read(self, box: Box, with_covariates: bool = False) -> Block:
        for path in self.paths:
            require_visible(path)
        values = self.decoder(np.asanyarray(self.array[box]), self.mask.read(box) if self.mask else None)
        return Block(
            values,
            checked_weights(values, self.weights.read(box)) if self.weights else None,
            tuple(np.broadcast_to(one.read(box), values.shape) for one in self.covariates if with_covariates),
        )

    def absent(self, box: Box) -> bool:
        """Return whether `box` is known to be all gaps, because a local Zarr store has none of its chunks."""
        array = self.array
        if not (self.paths and is_a(getattr(array, "store", None), "zarr.storage", "LocalStore")):
            return False
        if any((array.store.root / array.path / key).exists() for key in chunk_keys(array, box)):
            return False
        require_visible(array.store.root / array.path)
        return bool(np.isnan(self.decoder(np.full(1, array.fill_value or 0, array.dtype)))[0])


def checked_weights(values: Array, weights: Array) -> Array:
    """Return `weights` in the shape and type of `values`. They must be valid where a value is observed."""
    seen = values == values
    with np.errstate(over="ignore"):
        weights = np.broadcast_to(weights.astype(values.dtype, copy=False), values.shape)
    if (wrong := seen & ~((weights >= 0) & (weights < np.inf))).any():
        raise InputError(
            f"weights is {weights[wrong][0]} where the data is observed. "
            "Give finite weights that are not negative; 0 keeps an entry from steering the fit."
        )
    return np.where(seen, weights, values.dtype.type(1))


def _matching_modes(mask: StoredArray, data: StoredArray, name: str) -> tuple[int, ...]:
    """Match dimensions by name. Without names the mask needs every mode, since a guess could be wrong."""
    if mask.dims is not None and data.dims is not None and set(mask.dims) <= set(data.dims):
        modes = tuple(data.dims.index(dim) for dim in mask.dims)
        fits = mask.shape == tuple(data.shape[mode] for mode in modes)
    else:
        modes = tuple(range(len(mask.shape)))
        fits = len(modes) == len(data.shape) and all(mask.shape[m] in (1, data.shape[m]) for m in modes)
    if not fits:
        theirs, ours = (dict(zip(x.dims, x.shape, strict=True)) if x.dims else x.shape for x in (mask, data))
        raise InputError(
            f"{name} has shape {theirs}, but the data has {ours}. Give {'' if name == 'weights' else 'a '}"
            f"{name.split()[0]} of the data's shape, or name its dimensions as the data does."
        )
    if mask.labels and data.labels:
        check_coordinates(mask.labels.coords, data.labels.coords, name)
    return modes
