"""Where every kind of input meets: a tensor with NaN gaps, and the form in which results go back."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from numbers import Real
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dtucker.errors import InputError
from dtucker.execution.data import Data
from dtucker.execution.memory import ArrayTensor
from dtucker.execution.runners import runner_for
from dtucker.execution.stored import StoredTensor
from dtucker.execution.tree import BLOCK_BYTES, block_shape
from dtucker.io.decoding import Decoder, unpacked_range
from dtucker.io.objects import from_object
from dtucker.io.raw import Access, Labels, Raw
from dtucker.io.sources import Mask, StoreSource, own_chunks, shared_chunks

if TYPE_CHECKING:
    from distributed import Client

# The core has one entry for each combination of directions, so its size is exponential in the order.
HIGHEST_ORDER = 12


@dataclass(frozen=True)
class Form:
    """What results come back as: lazy if it has `chunks`, a DataArray if it has `labels`."""

    dtype: np.dtype
    chunks: tuple[int, ...] | None
    labels: Labels | None

    def wrap(self, array: Any) -> Any:
        return self.labels.attach(array) if self.labels else array


@dataclass(frozen=True)
class Input:
    raw: Raw
    decoder: Decoder
    missing_value: float | None
    raw_mask: Raw | None = None
    mask: Mask | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.raw.shape

    @property
    def chunks(self) -> tuple[int, ...]:
        return own_chunks(self.raw, self.decoder.dtype.itemsize)

    @property
    def paths(self) -> tuple[Path, ...]:
        return tuple(raw.path for raw in (self.raw, self.raw_mask) if raw and raw.path)

    @property
    def form(self) -> Form:
        dtype, labels = self.decoder.dtype, self.raw.labels
        if labels:
            attrs = self.decoder.attrs(labels.attrs) | unpacked_range(labels.attrs, self.raw.encoding)
            labels = replace(labels, attrs=attrs)
        lazy = self.raw.access is not Access.MEMORY
        return Form(dtype, block_shape(self.shape, self.chunks, dtype.itemsize) if lazy else None, labels)

    def tensor(self, client: "Client | None", progress: Callable[[float], None] = lambda done: None) -> Data:
        """An array in memory is worked on where it is, whatever `client` is."""
        raw, mask = self.raw, self.raw_mask
        if raw.access is Access.MEMORY:
            whole = tuple(slice(None) for _ in self.shape)
            return ArrayTensor(self.decoder(raw.array, self.mask.read(whole) if self.mask else None))
        # A source goes out with every task, which a large mask in memory must not.
        heavy = mask is not None and mask.access is Access.MEMORY and mask.array.nbytes > BLOCK_BYTES
        if raw.access is Access.GRAPH or (mask and mask.access is Access.GRAPH) or (heavy and client):
            from dtucker.execution.lazy import GraphTensor

            return GraphTensor(self._graph(), client)
        chunks = self.chunks
        if mask and self.mask:
            chunks = shared_chunks(chunks, self.decoder.dtype.itemsize, mask, self.mask.modes)
        source = StoreSource(raw.array, self.decoder, self.mask, chunks, self.paths)
        return StoredTensor(source, runner_for(client), progress, raw.lazy_chunks)

    def _graph(self) -> Any:
        import dask.array as da

        meta = np.empty((0,) * len(self.shape), self.decoder.dtype)
        arrays = [_as_dask(self.raw)]
        if self.raw_mask and self.mask:
            true = self.mask.align(_as_dask(self.raw_mask).map_blocks(self.mask.decoder.truth, dtype=bool))
            sides = (side if n > 1 else 1 for side, n in zip(arrays[0].chunks, true.shape, strict=True))
            arrays.append(true.rechunk(tuple(sides)))
        return da.map_blocks(self.decoder.__call__, *arrays, meta=meta, token="dtucker-decode")


def _as_dask(raw: Raw) -> Any:
    import dask.array as da

    if raw.access is Access.GRAPH:
        return raw.array
    itemsize = raw.array.dtype.itemsize
    chunks = raw.lazy_chunks or block_shape(raw.shape, own_chunks(raw, itemsize), itemsize)
    meta = np.empty((0,) * len(raw.shape), raw.array.dtype)
    return da.from_array(raw.array, chunks, name=False, asarray=raw.access is Access.STORE, meta=meta)


def open_input(
    data: Any, var: Hashable | None = None, mask: Any = None, missing_value: float | None = None
) -> Input:
    """Open and check the data and its mask. Nothing large is read."""
    if not (missing_value is None or isinstance(missing_value, Real)):
        raise InputError(f"missing_value is {missing_value!r}. Give one number.")
    raw = _open(data, var, mask if isinstance(mask, str) else None)
    decoder = Decoder.of(raw, missing_value, masked=mask is not None)
    if not 2 <= len(raw.shape) <= HIGHEST_ORDER or 0 in raw.shape:
        raise InputError(
            f"The data has shape {raw.shape}. "
            f"Give an array of 2 to {HIGHEST_ORDER} dimensions, none of them empty."
        )
    if mask is None:
        return Input(raw, decoder, missing_value)
    raw_mask = open_companion(mask, data, raw, "mask")
    return Input(raw, decoder, missing_value, raw_mask, Mask.of(raw_mask, raw))


def open_companion(given: Any, data: Any, raw: Raw, name: str) -> Raw:
    """An array that goes with the data: itself, the name of a variable beside the data, or a path."""
    if isinstance(given, str):
        if raw.labels and given in raw.labels.coords:
            return from_object(raw.labels.coords[given])
        beside = list(raw.dataset.variables) if raw.dataset is not None else []
        if given in beside or (
            isinstance(data, str | PathLike) and (Path(data) / given).is_dir() and "/" not in given
        ):
            return _open(data, given)
        if not Path(given).expanduser().exists():
            choices = f" The variables are: {', '.join(map(str, beside))}." if beside else ""
            raise InputError(
                f"{name} is {given!r}, which is neither a variable nor a path that exists.{choices}"
            )
    return _open(given)


def _open(data: Any, var: Hashable | None = None, mask_name: Hashable | None = None) -> Raw:
    if isinstance(data, str | PathLike):
        from dtucker.io.files import from_path

        return from_path(data, var, mask_name)
    return from_object(data, var, mask_name)
