"""Writing a completed array as its input was stored, with the variables that were beside it."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from dtucker.execution.blocks import block_shape
from dtucker.execution.protocols import DataTensor, Target, WrittenChunks
from dtucker.io.file_types import Format, format_of, is_single_file, require
from dtucker.io.formats.zarr_writer import copy_zarr, json_attrs, write_zarr
from dtucker.io.input.open import Input
from dtucker.io.output.atomic_write import Draft
from dtucker.io.output.provenance import as_json
from dtucker.io.output.result_variables import (
    CompletedVariable,
    ResultVariable,
    origin,
    output_dims,
    output_path,
)
from dtucker.io.stored_array import StoredArray
from dtucker.paths import Location


def check_output(sources: Sequence[Input], path: Any) -> None:
    """Refuse, before any work is done, joined files whose other variables cannot be joined."""
    joined = any(source.raw.decoded and source.raw.more_paths for source in sources)
    if joined and format_of(path) in (None, Format.ZARR, Format.NETCDF, Format.HDF5):
        from dtucker.io.output.carried_over import carried

        carried(sources, {})


def write_output(
    parts: Sequence[CompletedVariable], draft: Draft, attrs: Mapping[str, str], client: Any
) -> None:
    """Write what `draft` still lacks. `attrs` are added to those of the whole output.

    The writers are imported on use, so that Zarr is written without the time that importing xarray takes.
    """
    source, results = parts[0].source, [result for part in parts for result in part.results]
    with quiet_zarr():
        if is_single_file(draft.path):
            return _write_file(parts, Path(draft.path), attrs)
        if len(results) == 1 and _stands_alone(source.raw):
            (result,) = parts[0].described(attrs).results
            return _write_array(source, parts[0].open(), draft, result, client, grouped=False)
        # The other variables come first, so they are stored if any result was begun.
        if not draft.done:
            _begin_store([part.source for part in parts], draft.path, attrs, client)
        for part in parts:
            data = part.open()
            for result in part.results:
                result = replace(result, name=output_path(result.name, part.source))
                _write_array(part.source, data, draft, result, client, grouped=True)
        zarr.consolidate_metadata(draft.path)


def _stands_alone(raw: StoredArray) -> bool:
    """Whether the input holds nothing but the array, which then needs no group around it."""
    if raw.labels is not None or raw.beside or origin(raw) is Format.ZARR:
        return False
    if origin(raw) is not Format.HDF5:
        return True
    h5py = require("h5py")
    with h5py.File(raw.array.path, "r") as file:
        nodes = [file]
        file.visititems(lambda _, node: nodes.append(node))
        return sum(not isinstance(node, h5py.Group) or len(node.attrs) > 0 for node in nodes) <= 1


def _write_file(parts: Sequence[CompletedVariable], path: Path, attrs: Mapping[str, str]) -> None:
    from dtucker.io.formats.contents import Member
    from dtucker.io.formats.netcdf_writer import write_netcdf
    from dtucker.io.output.carried_over import carried, result_members, with_results
    from dtucker.io.output.other_variables import write_export

    kind, sources = format_of(path), [part.source for part in parts]
    if kind is Format.NETCDF:
        return write_netcdf(with_results(carried(sources, attrs), parts), path)
    if kind is not Format.HDF5:
        return write_export(parts, path)
    from dtucker.io.formats.hdf5_writer import copy_hdf5, write_hdf5

    if origin(sources[0].raw) is not Format.HDF5:
        return write_hdf5(with_results(carried(sources, attrs, flat=False), parts, flat=False), path)
    results = {
        name: (str(source.name), member)
        for part, source in zip(parts, sources, strict=True)
        for name, member in result_members(part, Member((), source.raw.array, source.raw.attrs)).items()
    }
    copy_hdf5(sources[0].raw.array.path, path, results, attrs)


def _begin_store(sources: Sequence[Input], path: Location, attrs: Mapping[str, str], client: Any) -> None:
    raw, filled = sources[0].raw, {output_path(source.name, source) for source in sources}
    scheduler = _scheduler(sources[0], client)
    if all(origin(source.raw) is Format.ZARR for source in sources):
        return copy_zarr(raw, path, filled, attrs, scheduler)
    from dtucker.io.output.carried_over import carried

    contents = carried(sources, attrs)
    members = {name: member for name, member in contents.members.items() if name not in filled}
    write_zarr(replace(contents, members=members), path, raw.zarr_format or 3, scheduler)


def _scheduler(source: Input, client: Any) -> Any:
    return "threads" if source.raw.private else client or "threads"


def _write_array(
    source: Input, data: DataTensor, draft: Draft, result: ResultVariable, client: Any, grouped: bool
) -> None:
    data.write(result.function, target := _target(source, draft, result, grouped))
    if "actual_range" in result.attrs:
        # A run that was resumed has not seen all of the values, so they are read back.
        import dask.array as da

        array = target.array
        values = da.from_array(array, block_shape(array.shape, target.unit, array.dtype.itemsize), name=False)
        ends = da.compute(da.nanmin(values), da.nanmax(values), scheduler=_scheduler(source, client))
        array.attrs["actual_range"] = as_json(ends)


@contextmanager
def quiet_zarr() -> Iterator[None]:
    """Zarr warns of consolidated metadata and text coordinates, which xarray reads and expects."""
    with warnings.catch_warnings(action="ignore", category=zarr.errors.ZarrUserWarning):
        warnings.simplefilter("ignore", zarr.errors.ZarrFutureWarning)
        yield


def _target(source: Input, draft: Draft, result: ResultVariable, grouped: bool) -> Target:
    if result.name in draft.done:
        array = zarr.open_array(draft.path, path=result.name if grouped else "", mode="r+")
    else:
        array = _create_array(source, draft.path, result, grouped)
    unit = array.shards or array.chunks
    done = np.zeros([-(-length // side) for length, side in zip(source.shape, unit, strict=True)], bool)
    # Zarr would otherwise compare every chunk with the fill value.
    array = array.with_config({"write_empty_chunks": True})
    return Target(
        array, unit, draft.path, WrittenChunks(draft.done.setdefault(result.name, done), draft.advanced)
    )


def _create_array(source: Input, root: Location, result: ResultVariable, grouped: bool) -> "zarr.Array[Any]":
    raw, attrs = source.raw, json_attrs(result.attrs)
    dims = output_dims(source) if raw.dims or (grouped and origin(raw) is not Format.ZARR) else None
    layout: dict[str, Any] = {"chunks": source.chunks, "zarr_format": raw.zarr_format or 3}
    if raw.zarr_format:
        layout["compressors"] = raw.encoding["compressors"] or None
    if isinstance(stored := raw.array, zarr.Array):
        metadata: Any = stored.metadata
        keys = getattr(metadata, "chunk_key_encoding", None) or {
            "name": "v2",
            "separator": metadata.dimension_separator,
        }
        layout |= {"chunks": stored.chunks, "chunk_key_encoding": keys}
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
