"""Stored values and their mask, read together block by block."""

from dataclasses import dataclass
from math import prod
from pathlib import Path
from typing import Any, Self

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.errors import InputError
from dtucker.execution.data import require_visible
from dtucker.execution.memory import slab_shape
from dtucker.execution.tree import BLOCK_BYTES
from dtucker.io.decoding import Decoder
from dtucker.io.raw import Raw

# How far a block may grow so that the chunks of a mask are not decoded again and again.
LARGEST_BLOCK_BYTES = 4 * BLOCK_BYTES


@dataclass(frozen=True)
class Mask:
    """A mask whose axis k runs along mode `modes[k]` of the data, or has length one."""

    array: Any
    decoder: Decoder
    modes: tuple[int, ...]
    order: int

    @classmethod
    def of(cls, mask: Raw, data: Raw, name: str = "mask") -> Self:
        modes = _match(mask, data, name)
        decoder = Decoder.of(mask, missing_value=0, masked=True)
        # A store whose unwritten chunks are true says so with its fill value.
        codes = tuple(code for code in decoder.codes if code not in (0, 1))
        return cls(mask.array, Decoder(codes, decoder.packing, decoder.dtype), modes, len(data.shape))

    def align(self, array: Any) -> Any:
        """A NumPy or Dask array with the mask's axes, made to broadcast against the data."""
        ordered = array.transpose(np.argsort(self.modes).tolist())
        return ordered[tuple(slice(None) if mode in self.modes else None for mode in range(self.order))]

    def read(self, box: Box) -> Array:
        sides = (
            box[mode] if n > 1 else slice(None) for mode, n in zip(self.modes, self.array.shape, strict=True)
        )
        true: Array = self.align(self.decoder.truth(np.asanyarray(self.array[tuple(sides)])))
        return true


@dataclass(frozen=True)
class StoreSource:
    array: Any
    decoder: Decoder
    mask: Mask | None
    chunks: tuple[int, ...]
    paths: tuple[Path, ...]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.array.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.decoder.dtype

    def read(self, box: Box) -> Array:
        for path in self.paths:
            require_visible(path)
        return self.decoder(np.asarray(self.array[box]), self.mask.read(box) if self.mask else None)


def own_chunks(raw: Raw, itemsize: int) -> tuple[int, ...]:
    """The array's chunks, or contiguous slabs if it has none."""
    return raw.chunks or slab_shape(raw.shape, itemsize, BLOCK_BYTES)


def shared_chunks(
    chunks: tuple[int, ...], itemsize: int, mask: Raw, modes: tuple[int, ...]
) -> tuple[int, ...]:
    """Whole chunks of the data that come as near as memory allows to covering a chunk of the mask."""
    wanted, block = dict(zip(modes, mask.chunks or (), strict=False)), list(chunks)
    while 2 * prod(block) * itemsize <= LARGEST_BLOCK_BYTES:
        mode = max(wanted, key=lambda mode: wanted[mode] / block[mode], default=None)
        if mode is None or wanted[mode] <= block[mode]:
            break
        block[mode] *= 2
    return tuple(block)


def _match(mask: Raw, data: Raw, name: str) -> tuple[int, ...]:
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
        raise InputError(
            f"{name} has shape {_describe(mask)}, but the data has {_describe(data)}. "
            f"Give a {name} of the data's shape, or name its dimensions as the data does."
        )
    if mask.labels and data.labels:
        check_coordinates(mask.labels.coords, data.labels.coords, name)
    return modes


def check_coordinates(theirs: Any, ours: Any, name: str) -> None:
    """Positions are matched, not labels, so labels that differ would be a silent mistake."""
    for dim in set(theirs.dims) & set(theirs.xindexes) & set(ours.xindexes):
        a, b = theirs[dim].to_numpy(), ours[dim].to_numpy()
        rounded = a.dtype.kind == b.dtype.kind == "f" and np.array_equal(a.astype("f4"), b.astype("f4"))
        if not (rounded or theirs.indexes[dim].equals(ours.indexes[dim])):
            raise InputError(
                f"The {name} and the data have different coordinates along {dim!r}. "
                "Select or reindex one so that they agree."
            )


def _describe(raw: Raw) -> str:
    return str(raw.shape if raw.dims is None else dict(zip(raw.dims, raw.shape, strict=True)))
