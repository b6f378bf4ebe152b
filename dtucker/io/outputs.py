"""Writing a completed array as its input was stored, with the variables that were beside it."""

import json
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path
from typing import Any

import dask.config
import numpy as np
import xarray as xr
import zarr
from distributed import futures_of

from dtucker.algebra.tucker import whole_box
from dtucker.execution.data import Data, Tally, Target
from dtucker.execution.memory import slab_shape
from dtucker.execution.tree import BLOCK_BYTES, block_shape
from dtucker.io.exports import export
from dtucker.io.formats import Format, format_of, is_single_file
from dtucker.io.forms import error_attrs
from dtucker.io.inputs import Input, as_dask
from dtucker.io.provenance import plain
from dtucker.io.raw import Access, Raw
from dtucker.io.staging import Draft
from dtucker.kernels.seam import BlockMap
from dtucker.locations import Location

__all__ = ["Completed", "Variable", "plain", "quiet_zarr", "variables", "write_output"]

UNNAMED = "values"
NETCDF_LAYOUT = ("zlib", "complevel", "shuffle", "fletcher32", "chunksizes")


@dataclass(frozen=True)
class Variable:
    """What `function` makes of the data, as a variable of the output."""

    name: str
    function: BlockMap
    dtype: np.dtype
    attrs: Mapping[Hashable, Any]


def variables(source: Input, fill: BlockMap, uncertainty: tuple[BlockMap, BlockMap] | None) -> list[Variable]:
    """The filled values, as floats since packing could wrap or round them; then their error and flag."""
    name, attrs, dtype = _name(source), _attrs(source), source.decoder.dtype
    if uncertainty is None:
        return [Variable(name, fill, dtype, attrs)]
    # A name that is taken, as it is in an earlier output, would cost the variable that has it.
    taken = source.raw.beside if source.raw.dataset is None else source.raw.dataset.variables
    marks = (f"_{k}" if k > 1 else "" for k in count(1))
    candidates = ((f"{name}_error{mark}", f"{name}_filled{mark}") for mark in marks)
    error, flag = next(pair for pair in candidates if not set(pair) & set(taken))
    linked: dict[Hashable, Any] = {
        "ancillary_variables": f"{attrs.get('ancillary_variables', '')} {error} {flag}".strip()
    }
    meanings: dict[Hashable, Any] = {
        "flag_values": np.array([0, 1], np.int8),
        "flag_meanings": "as_given filled",
    }
    return [
        Variable(name, fill, dtype, {**attrs, **linked}),
        Variable(error, uncertainty[0], dtype, error_attrs(name, attrs)),
        Variable(flag, uncertainty[1], np.dtype(np.int8), {"long_name": f"{name} was filled", **meanings}),
    ]


@dataclass(frozen=True)
class Completed:
    """The `results` of one variable of the input. `open` gives its tensor, when its turn comes."""

    source: Input
    open: Callable[[], Data]
    results: Sequence[Variable]

    def described(self, attrs: Mapping[Any, Any]) -> "Completed":
        """With more attributes on the filled values."""
        first, *others = self.results
        return replace(self, results=[replace(first, attrs={**first.attrs, **attrs}), *others])


def write_output(parts: Sequence[Completed], draft: Draft, attrs: Mapping[str, str], client: Any) -> None:
    """Write what `draft` still lacks. `attrs` are added to those of the whole output."""
    raw, results = parts[0].source.raw, [result for part in parts for result in part.results]
    with quiet_zarr():
        if is_single_file(draft.path):
            _write_file(parts, _others(parts).assign_attrs(attrs), Path(draft.path), client)
        elif raw.labels is None and len(results) == 1 and not raw.beside:
            result = replace(results[0], attrs=results[0].attrs | dict(attrs))  # type: ignore[operator]
            parts[0].open().write(result.function, _target(parts[0].source, draft, result, grouped=False))
        else:
            # The other variables come first, so they are stored if any result was begun.
            if not draft.done:
                layout: Any = {"zarr_format": raw.zarr_format or 3, "consolidated": False, "mode": "w"}
                copy = _flat(_others(parts).assign_attrs(attrs)).to_zarr(draft.path, compute=False, **layout)
                copy.compute(scheduler="threads" if raw.private else client or "threads")
            for part in parts:
                data = part.open()
                for result in part.results:
                    result = replace(result, name=_flat_name(result.name))
                    data.write(result.function, _target(part.source, draft, result, grouped=True))
            zarr.consolidate_metadata(draft.path)


@contextmanager
def quiet_zarr() -> Iterator[None]:
    """Zarr warns of consolidated metadata and text coordinates, which xarray reads and expects."""
    with warnings.catch_warnings(action="ignore", category=zarr.errors.ZarrUserWarning):
        warnings.simplefilter("ignore", zarr.errors.ZarrFutureWarning)
        yield


def _name(source: Input) -> str:
    return UNNAMED if source.name is None else str(source.name)


def _flat_name(name: Hashable) -> str:
    """In a dataset, an array from within a group or structure has no `/` in its name."""
    return str(name).replace("/", "_")


def _flat(dataset: xr.Dataset) -> xr.Dataset:
    return dataset.rename({name: _flat_name(name) for name in dataset.data_vars if "/" in str(name)})


def _attrs(source: Input) -> dict[Hashable, Any]:
    labels = source.form.labels
    return source.decoder.attrs(source.raw.attrs) | dict(labels.attrs if labels else {})


def _others(parts: Sequence[Completed]) -> xr.Dataset:
    """Everything beside the completed variables; what is large is copied chunk by chunk."""
    raw, completed = parts[0].source.raw, [part.source.name for part in parts]
    whole = raw.labels.coords.to_dataset() if raw.labels else xr.Dataset()
    others = (whole if raw.dataset is None else raw.dataset).drop_vars(completed, errors="ignore").copy()
    for name, other in raw.beside.items():
        if name not in completed and not (other.access is Access.LISTED and other.dims is None):
            others[name] = _carried(name, other, parts[0].source)
    for name, variable in others.variables.items():
        if variable.dtype.kind in "iu" and not np.isfinite(variable.attrs.get("_FillValue", 0)).all():
            # No whole number can match it, and the libraries refuse to write it.
            del variable.attrs["_FillValue"]
        if variable.chunks is None and variable.nbytes > BLOCK_BYTES and name not in others.xindexes:
            shape, size, stored = variable.shape, variable.dtype.itemsize, variable.encoding
            unit = stored.get("shards") or stored.get("chunks") or stored.get("chunksizes")
            block = block_shape(shape, unit, size) if unit else slab_shape(shape, size, BLOCK_BYTES)
            others[name] = variable.chunk(dict(zip(variable.dims, block, strict=True)))
    return others


def _carried(name: Hashable, other: Raw, source: Input) -> xr.Variable:
    """An array without names for its dimensions shares those of the data only if it has its shape."""
    own = [f"{_flat_name(name)}_dim_{mode}" for mode in range(len(other.shape))]
    dims = other.dims or (_dims(source) if other.shape == source.shape else own)
    lazy = other.array.dtype.kind in "biufc" and other.shape and all(other.shape)
    values: Any = as_dask(other) if lazy else np.asarray(other.array[whole_box(other.shape)])
    if values.dtype.byteorder in "<>":
        values = (
            values.map_blocks(_native, meta=_native(np.empty(0, values.dtype))) if lazy else _native(values)
        )
    return xr.Variable(dims, values, dict(other.attrs))


def _native(values: Any) -> Any:
    return values.astype(np.dtype(values.dtype.str[1:]))


def _target(source: Input, draft: Draft, result: Variable, grouped: bool) -> Target:
    if result.name in draft.done:
        array = zarr.open_array(draft.path, path=result.name if grouped else "", mode="r+")
    else:
        array = _create_array(source, draft.path, result, grouped)
    unit = array.shards or array.chunks
    done = np.zeros([-(-length // side) for length, side in zip(source.shape, unit, strict=True)], bool)
    # Zarr would otherwise compare every chunk with the fill value.
    array = array.with_config({"write_empty_chunks": True})
    return Target(array, unit, draft.path, Tally(draft.done.setdefault(result.name, done), draft.advanced))


def _create_array(source: Input, root: Location, result: Variable, grouped: bool) -> "zarr.Array[Any]":
    raw, attrs = source.raw, {str(key): plain(value) for key, value in result.attrs.items()}
    dims = _dims(source) if grouped or raw.dims else None
    layout: dict[str, Any] = {"chunks": source.chunks, "zarr_format": raw.zarr_format or 3}
    if raw.zarr_format:
        layout["compressors"] = raw.encoding["compressors"] or None
    if (shards := raw.encoding.get("shards")) and len(shards) == len(source.shape):
        layout |= {"chunks": raw.encoding["chunks"], "shards": shards}
    if raw.zarr_format != 2:
        layout["dimension_names"] = dims
    elif dims:
        attrs["_ARRAY_DIMENSIONS"] = dims
    return zarr.create_array(
        root,
        name=result.name if grouped else None,
        shape=source.shape,
        dtype=result.dtype,
        fill_value=np.nan if result.dtype.kind == "f" else None,
        attributes=attrs,
        overwrite=True,
        **layout,
    )


def _dims(source: Input) -> list[str]:
    """Without names, a dimension is named by its length too where another array could have another."""
    raw = source.raw
    mixed = any(len(other.shape) > 1 and other.shape != raw.shape for other in raw.beside.values())
    return [
        str(dim) for dim in raw.dims or (f"dim_{mode}{f'_{n}' * mixed}" for mode, n in enumerate(raw.shape))
    ]


def _write_file(parts: Sequence[Completed], dataset: xr.Dataset, path: Path, client: Any) -> None:
    held = False
    for part in parts:
        raw, data = part.source.raw, part.open()
        encoding = {key: raw.encoding[key] for key in NETCDF_LAYOUT if key in raw.encoding}
        for result in part.results:
            values = data.map(result.function, result.dtype)
            layout = encoding | {"chunksizes": raw.chunks}
            dataset[result.name] = xr.Variable(_dims(part.source), values, dict(result.attrs), layout)
            held = held or bool(client and futures_of(values))
    # One process at a time can have such a file open for writing, so the driver's threads do the work.
    with dask.config.set(scheduler=client if held else "threads"):
        if format_of(path) is not Format.NETCDF:
            return export(dataset, [result.name for part in parts for result in part.results], path)
        dataset = _flat(dataset)
        dataset.attrs = _netcdf_attrs(dataset.attrs)
        for variable in dataset.variables.values():
            variable.attrs = _netcdf_attrs(variable.attrs)
        dataset.to_netcdf(path, engine="netcdf4")


def _netcdf_attrs(attrs: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
    """NetCDF has no booleans, nulls or nesting, which Zarr's attributes may have; they are kept as JSON."""

    def fits(value: Any) -> bool:
        items = value if isinstance(value, list | tuple) else [value]
        flat = not any(item is None or isinstance(item, bool | dict | list | tuple) for item in items)
        return flat and len({isinstance(item, str) for item in items}) < 2

    return {key: value if fits(value) else json.dumps(plain(value)) for key, value in attrs.items()}
