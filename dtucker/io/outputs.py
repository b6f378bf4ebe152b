"""Writing a completed array as its input was stored, with the variables that were beside it."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from dtucker.execution.data import Tally, Target
from dtucker.io.formats import is_single_file
from dtucker.io.inputs import Input
from dtucker.io.provenance import plain
from dtucker.io.results import Completed, Variable, flat_name, output_dims
from dtucker.io.staging import Draft
from dtucker.locations import Location


def write_output(parts: Sequence[Completed], draft: Draft, attrs: Mapping[str, str], client: Any) -> None:
    """Write what `draft` still lacks. `attrs` are added to those of the whole output."""
    source, results = parts[0].source, [result for part in parts for result in part.results]
    bare = source.raw.labels is None and len(results) == 1 and not source.raw.beside
    with quiet_zarr():
        if bare and not is_single_file(draft.path):
            (result,) = parts[0].described(attrs).results
            return parts[0].open().write(result.function, _target(source, draft, result, grouped=False))
        # A bare array is written without the time that importing xarray takes.
        from dtucker.io.datasets import write_file, write_others

        if is_single_file(draft.path):
            return write_file(parts, Path(draft.path), attrs)
        # The other variables come first, so they are stored if any result was begun.
        if not draft.done:
            write_others(parts, draft.path, attrs, client)
        for part in parts:
            data = part.open()
            for result in part.results:
                result = replace(result, name=flat_name(result.name, source))
                data.write(result.function, _target(part.source, draft, result, grouped=True))
        zarr.consolidate_metadata(draft.path)


@contextmanager
def quiet_zarr() -> Iterator[None]:
    """Zarr warns of consolidated metadata and text coordinates, which xarray reads and expects."""
    with warnings.catch_warnings(action="ignore", category=zarr.errors.ZarrUserWarning):
        warnings.simplefilter("ignore", zarr.errors.ZarrFutureWarning)
        yield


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
    dims = output_dims(source) if grouped or raw.dims else None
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
