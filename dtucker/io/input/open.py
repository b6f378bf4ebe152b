"""Opening any kind of input, with its mask, weights and covariates, as one tensor with NaN gaps."""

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
from dtucker.io.input.mask_weights_and_covariates import AlignedArray, StoreSource, checked_weights
from dtucker.io.input.python_objects import from_object
from dtucker.io.limits import check_shape
from dtucker.io.output_kind import OutputKind
from dtucker.io.read_options import KnownRows, ReadOptions, TableKeywords, VariableName, listed_covariates
from dtucker.io.stored_array import Access, StoredArray
from dtucker.io.variable_choice import SeveralVariables
from dtucker.kernels.block import Entries
from dtucker.paths import Location

if TYPE_CHECKING:
    from distributed import Client

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Input:
    """Data that is open: the array as it is stored (`raw`), its decoder, and what is aligned with it."""

    raw: StoredArray
    decoder: Decoder
    missing_value: float | None
    mask: AlignedArray | None = None
    weights: AlignedArray | None = None
    covariates: tuple[AlignedArray, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return self.raw.shape

    @property
    def chunks(self) -> tuple[int, ...]:
        return self.raw.read_unit(self.decoder.dtype.itemsize)

    @property
    def arrays(self) -> list[StoredArray]:
        """The data, and its mask, weights and covariates if it has any."""
        return [self.raw, *(one.raw for one in (self.mask, self.weights, *self.covariates) if one)]

    @property
    def paths(self) -> tuple[Location, ...]:
        return tuple(path for raw in self.arrays for path in raw.paths)

    @property
    def name(self) -> Hashable | None:
        return self.raw.name

    @property
    def form(self) -> OutputKind:
        """The kind of object that results go back as."""
        raw, dtype = self.raw, self.decoder.dtype
        if labels := raw.labels:
            labels = replace(labels, attrs=self.decoder.attrs(labels.attrs))
        lazy = raw.access is not Access.MEMORY or raw.lazy_chunks is not None
        chunks = block_shape(self.shape, self.chunks, dtype.itemsize) if lazy else None
        return OutputKind(dtype, chunks, labels, raw.access is Access.LISTED, raw.rows)

    def tensor(
        self, client: "Client | None", progress: Callable[[float], None] = lambda done: None
    ) -> DataTensor:
        """Return the tensor that passes run over. An array in memory stays there, whatever `client` is."""
        raw = self.raw
        if any(one.private or one.access is Access.LISTED for one in self.arrays):
            # Only this process has these.
            client = None
        if raw.access is Access.MEMORY:
            logger.debug("The data is in memory, and is worked on where it is.")
            return ArrayTensor(
                replace(self._source(), paths=()).read(whole_box(self.shape), with_covariates=True)
            )
        if raw.access is Access.LISTED:
            logger.debug("The data is a list of entries, and is worked on by this process.")
            return StoredTensor(self._source(), runner_for(None), progress)
        if self._needs_graph(client):
            logger.debug("The data goes through a Dask graph, since it or its mask is not simply stored.")
            return self._graph(client)
        logger.debug("The data is read straight from its store, in blocks that workers can cache.")
        return StoredTensor(self._source(), runner_for(client), progress, raw.lazy_chunks)

    def entries(self) -> Entries:
        """Return the decoded values and the weights of listed data."""
        listed: Entries = self.raw.array
        values = self.decoder(listed.values, self.mask.at(listed) if self.mask else None)
        weights = checked_weights(values, self.weights.at(listed)) if self.weights else None
        return replace(listed, values=values, weights=weights)

    def _needs_graph(self, client: "Client | None") -> bool:
        """Return whether Dask must hold an array, as it is computed or too large for every task."""
        return any(
            raw.access is Access.GRAPH
            or (client and raw.access is Access.MEMORY and raw.array.nbytes > BLOCK_BYTES)
            for raw in self.arrays
        )

    def _source(self) -> StoreSource:
        chunks, paths = self.chunks, tuple(raw.path for raw in self.arrays if raw.path)
        for aligned in filter(None, (self.mask, self.weights, *self.covariates)):
            chunks = aligned.covering_chunks(chunks, self.decoder.dtype.itemsize)
        return StoreSource(
            self.raw.array, self.decoder, chunks, paths, self.mask, self.weights, self.covariates
        )

    def lazy_values(self) -> Any:
        """Return the decoded values as a Dask array."""
        import dask.array as da

        stored, meta = self.raw.lazy(), np.empty((0,) * len(self.shape), self.decoder.dtype)
        mask = [self.mask.lazy(stored.chunks)] if self.mask else []
        return da.map_blocks(self.decoder.__call__, stored, *mask, meta=meta, token="dtucker-decode")

    def _graph(self, client: "Client | None") -> DataTensor:
        import dask.array as da

        from dtucker.execution.tensors.dask_arrays import GraphTensor

        values = self.lazy_values()
        arrays, chunks, meta = [values], values.chunks, values._meta
        if self.weights:
            arrays.append(da.map_blocks(checked_weights, values, self.weights.lazy(chunks), meta=meta))
        covariates = [da.broadcast_to(one.lazy(chunks), self.shape, chunks) for one in self.covariates]
        return GraphTensor(arrays, client, covariates)


def open_input(
    data: Any,
    var: Hashable | None = None,
    mask: Any = None,
    missing_value: float | None = None,
    *,
    weights: Any = None,
    domain: Any = None,
    covariates: Any = None,
    grid: KnownRows | None = None,
    **table: Unpack[TableKeywords],
) -> Input:
    """Open and check the data and what is aligned with it. Nothing large is read from a store."""
    reading = ReadOptions(
        var, mask, missing_value, weights, domain, covariates, grid=grid or KnownRows(), **table
    )
    raw = open_raw(data, reading)
    check_shape(raw.shape, raw.access is Access.LISTED)
    decoder = Decoder.of(raw, missing_value, masked=mask is not None)
    aligned = {
        name: AlignedArray.of(open_companion(given, data, raw, name), raw, name)
        for name, given in (("mask", mask), ("weights", weights))
        if given is not None
    }
    opened = (_open_covariate(one, k, data, raw) for k, one in enumerate(listed_covariates(covariates)))
    return Input(raw, decoder, missing_value, covariates=tuple(opened), **aligned)


def _open_covariate(given: Any, number: int, data: Any, raw: StoredArray) -> AlignedArray:
    """Open one of the `covariates`. It keeps the name by which a model can find it beside other data."""
    own = getattr(given, "name", None) if hasattr(given, "dims") else given
    label = f"covariate {own!r}" if isinstance(own, str) else f"covariate number {number + 1}"
    if given is data or (isinstance(given, str) and given == raw.name):
        raise InputError(f"The {label} is the variable to complete. Give other variables as covariates.")
    found = open_companion(given, data, raw, label)
    if found.dtype.kind not in "biuf":
        raise InputError(f"The {label} holds {found.dtype} values. Give covariates that are real numbers.")
    is_beside = isinstance(given, str) and (
        given in raw.other_variables or given.rpartition("/")[2] == str(found.name).rpartition("/")[2]
    )
    name = str(given) if is_beside else found.name if isinstance(found.name, str) else None
    return AlignedArray.of(replace(found, name=name), raw, label)


def open_companion(given: Any, data: Any, raw: StoredArray, name: str) -> StoredArray:
    """Open the option `name` of `data`: an array, a path, or the name of a variable beside it."""
    if isinstance(given, str):
        if raw.labels and given in raw.labels.coords:
            return from_object(raw.labels.coords[given], ReadOptions())
        if given in raw.other_variables:
            return raw.other_variables[given]
        variables = [] if raw.dataset is None else list(raw.dataset.variables)
        is_models = isinstance(given, VariableName)
        is_path = not is_models and ("://" in given or "*" in given or Path(given).expanduser().exists())
        if given in variables or (given.rpartition("/")[2] in variables and not is_path):
            # Other groups may have a variable of the same name.
            var = f"{raw.group}/{given}" if raw.group and "/" not in given else given
            # A mask's zeros are false whether or not a store calls them gaps.
            return open_raw(data, ReadOptions(var, mask=var))
        if is_models:
            raise InputError(
                f"The model was fitted with the {name}, but the data has no such variable. "
                "Put it beside the data, or give all of the model's covariates as covariates (--covariates)."
            )
        if not is_path:
            names = ", ".join(map(str, [*variables, *raw.other_variables]))
            option = name.removesuffix(f" {given!r}")
            raise InputError(
                f"{option} is {given!r}, which is neither a variable nor a path that exists."
                + (f" The variables are: {names}." if names else "")
            )
    try:
        return open_raw(
            given,
            ReadOptions(grid=OutputKind(np.dtype(float), None, raw.labels, rows=raw.rows).grid(raw.shape)),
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
