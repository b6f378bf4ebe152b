"""Where every kind of input meets, and becomes a tensor with NaN gaps."""

import logging
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack

import numpy as np

from dtucker.algebra.tucker import whole_box
from dtucker.errors import InputError
from dtucker.execution.blocks import BLOCK_BYTES, block_shape
from dtucker.execution.protocols import DataTensor
from dtucker.execution.runners import runner_for
from dtucker.execution.tensors.in_memory import ArrayTensor
from dtucker.execution.tensors.in_store import StoredTensor
from dtucker.io.cf_decoding import Decoder
from dtucker.io.input.mask_and_weights import (
    AlignedArray,
    StoreSource,
    checked_weights,
    own_chunks,
    shared_chunks,
)
from dtucker.io.input.python_objects import from_object
from dtucker.io.limits import check_shape
from dtucker.io.output_kind import OutputKind
from dtucker.io.read_options import KnownRows, ReadOptions, TableKeywords
from dtucker.io.stored_array import Access, StoredArray
from dtucker.io.variable_choice import SeveralVariables
from dtucker.kernels.block import Block, Entries
from dtucker.paths import Location

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Input:
    """Data that is open, with its mask and weights: each as it was found (`raw`) and as it is decoded."""

    raw: StoredArray
    decoder: Decoder
    missing_value: float | None
    raw_mask: StoredArray | None = None
    mask: AlignedArray | None = None
    raw_weights: StoredArray | None = None
    weights: AlignedArray | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self.raw.shape

    @property
    def chunks(self) -> tuple[int, ...]:
        return own_chunks(self.raw, self.decoder.dtype.itemsize)

    @property
    def paths(self) -> tuple[Location, ...]:
        return tuple(path for raw in self._raws for path in (raw.path, *raw.more_paths) if path)

    @property
    def name(self) -> Hashable | None:
        return self.raw.labels.name if self.raw.labels else self.raw.name

    @property
    def form(self) -> OutputKind:
        raw, dtype = self.raw, self.decoder.dtype
        if labels := raw.labels:
            labels = replace(labels, attrs=self.decoder.attrs(labels.attrs))
        lazy = raw.access is not Access.MEMORY or raw.lazy_chunks is not None
        chunks = block_shape(self.shape, self.chunks, dtype.itemsize) if lazy else None
        return OutputKind(dtype, chunks, labels, raw.access is Access.LISTED, raw.rows)

    def tensor(
        self, client: "Client | None", progress: Callable[[float], None] = lambda done: None
    ) -> DataTensor:
        """An array in memory is worked on where it is, whatever `client` is."""
        raw, client = self.raw, self._client(client)
        if raw.access is Access.MEMORY:
            logger.debug("The data is in memory, and is worked on where it is.")
            return ArrayTensor(self._whole())
        if raw.access is Access.LISTED:
            logger.debug("The data is a list of entries, and is worked on by this process.")
            return StoredTensor(self._source(), runner_for(None), progress)
        if self._needs_graph(client):
            from dtucker.execution.tensors.dask_arrays import GraphTensor

            logger.debug("The data goes through a Dask graph, since it or its mask is not simply stored.")
            return GraphTensor(self._graph(), client)
        logger.debug("The data is read straight from its store, in blocks that workers can cache.")
        return StoredTensor(self._source(), runner_for(client), progress, raw.lazy_chunks)

    def entries(self) -> Entries:
        """The decoded values and the weights of listed data."""
        listed: Entries = self.raw.array
        values = self.decoder(listed.values, np.abs(self.mask.at(listed)) > 0 if self.mask else None)
        weights = checked_weights(values, self.weights.at(listed)) if self.weights else None
        return replace(listed, values=values, weights=weights)

    @property
    def _raws(self) -> list[StoredArray]:
        return [raw for raw in (self.raw, self.raw_mask, self.raw_weights) if raw]

    def _client(self, client: "Client | None") -> "Client | None":
        """None if something is to be read that only this process has."""
        return None if any(raw.private or raw.access is Access.LISTED for raw in self._raws) else client

    def _whole(self) -> Block:
        box = whole_box(self.shape)
        values = self.decoder(self.raw.array, self.mask.read(box) if self.mask else None)
        return Block(values, checked_weights(values, self.weights.numbers(box)) if self.weights else None)

    def _needs_graph(self, client: "Client | None") -> bool:
        """Whether Dask must hold an array: a computed one, or one too large to send with every task."""
        return any(
            raw.access is Access.GRAPH
            or (client and raw.access is Access.MEMORY and raw.array.nbytes > BLOCK_BYTES)
            for raw in self._raws
        )

    def _source(self) -> StoreSource:
        chunks = self.chunks
        for raw, companion in ((self.raw_mask, self.mask), (self.raw_weights, self.weights)):
            if raw and companion:
                chunks = shared_chunks(chunks, self.decoder.dtype.itemsize, raw, companion.modes)
        paths = tuple(raw.path for raw in self._raws if raw.path)
        return StoreSource(self.raw.array, self.decoder, self.mask, chunks, paths, self.weights)

    def _graph(self) -> list[Any]:
        """Return the values as a Dask array, and the weights if there are any."""
        import dask.array as da

        meta = np.empty((0,) * len(self.shape), self.decoder.dtype)
        arrays = [as_dask(self.raw)]
        if self.raw_mask and self.mask:
            arrays.append(_aligned(self.raw_mask, self.mask, self.mask.decoder.truth, arrays[0]))
        values = da.map_blocks(self.decoder.__call__, *arrays, meta=meta, token="dtucker-decode")
        if not (self.raw_weights and self.weights):
            return [values]
        weights = _aligned(self.raw_weights, self.weights, self.weights.decoder.__call__, values)
        return [values, da.map_blocks(checked_weights, values, weights, meta=meta)]


def _aligned(raw: StoredArray, companion: AlignedArray, decode: Callable[[Any], Any], values: Any) -> Any:
    """A lazy companion whose chunks broadcast against those of `values`."""
    meta = decode(np.empty((0,) * len(raw.shape), raw.array.dtype))
    decoded = companion.align(as_dask(raw).map_blocks(decode, meta=meta))
    return decoded.rechunk(
        tuple(side if n > 1 else 1 for side, n in zip(values.chunks, decoded.shape, strict=True))
    )


def as_dask(raw: StoredArray) -> Any:
    import dask.array as da

    if raw.access is Access.GRAPH:
        return raw.array
    itemsize = raw.array.dtype.itemsize
    chunks = raw.lazy_chunks or block_shape(raw.shape, own_chunks(raw, itemsize), itemsize)
    meta = np.empty((0,) * len(raw.shape), raw.array.dtype)
    return da.from_array(raw.array, chunks, name=False, asarray=raw.access is Access.STORE, meta=meta)


def open_input(
    data: Any,
    var: Hashable | None = None,
    mask: Any = None,
    missing_value: float | None = None,
    *,
    weights: Any = None,
    domain: Any = None,
    grid: KnownRows | None = None,
    **table: Unpack[TableKeywords],
) -> Input:
    """Open and check the data, its mask and its weights. Of a grid, nothing large is read."""
    raw = open_raw(
        data, ReadOptions(var, mask, missing_value, weights, domain, grid=grid or KnownRows(), **table)
    )
    check_shape(raw.shape, raw.access is Access.LISTED)
    source = Input(raw, Decoder.of(raw, missing_value, masked=mask is not None), missing_value)
    if mask is not None:
        raw_mask = open_companion(mask, data, raw, "mask")
        source = replace(source, raw_mask=raw_mask, mask=AlignedArray.of(raw_mask, raw))
    if weights is not None:
        raw_weights = open_companion(weights, data, raw, "weights")
        source = replace(source, raw_weights=raw_weights, weights=AlignedArray.of_weights(raw_weights, raw))
    return source


def open_companion(given: Any, data: Any, raw: StoredArray, name: str) -> StoredArray:
    """The mask, weights or domain `name` of `data`: an array, a path, or the name of a variable beside it."""
    if isinstance(given, str):
        if raw.labels and given in raw.labels.coords:
            return from_object(raw.labels.coords[given], ReadOptions())
        if given in raw.beside:
            return raw.beside[given]
        variables = [] if raw.dataset is None else list(raw.dataset.variables)
        is_path = "://" in given or "*" in given or Path(given).expanduser().exists()
        if given in variables or (given.rpartition("/")[2] in variables and not is_path):
            # Other groups may have a variable of the same name.
            var = f"{raw.group}/{given}" if raw.group and "/" not in given else given
            # A mask's zeros are false whether or not a store calls them gaps.
            return open_raw(data, ReadOptions(var, mask=var))
        if not is_path:
            names = ", ".join(map(str, [*variables, *raw.beside]))
            raise InputError(
                f"{name} is {given!r}, which is neither a variable nor a path that exists."
                + (f" The variables are: {names}." if names else "")
            )
    try:
        return open_raw(
            given, ReadOptions(grid=OutputKind(np.dtype(float), None, raw.labels).grid(raw.shape))
        )
    except SeveralVariables as error:
        raise InputError(
            f"{name} must be a single array, but what was given holds several. "
            "Save it alone, or store it beside the data and give its name."
        ) from error


def open_raw(data: Any, reading: ReadOptions) -> StoredArray:
    paths = data if isinstance(data, list | tuple) else [data]
    if paths and all(isinstance(path, str | PathLike) for path in paths):
        from dtucker.io.input.files import from_paths

        return from_paths(paths, reading)
    return from_object(data, reading)
