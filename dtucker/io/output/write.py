"""Writing results in the format of the output's suffix, with the variables that were beside the input.

Most writers are imported on use, so that Zarr is written without the time that importing xarray takes.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from dtucker.execution.protocols import Mappable, Target, WrittenChunks
from dtucker.io.attributes import Attrs, as_json, without
from dtucker.io.cf_decoding import decode_dataset
from dtucker.io.file_types import HEADED, Format, format_of, is_single_file
from dtucker.io.formats.contents import gap_code
from dtucker.io.formats.numpy_and_matlab import write_matlab, write_npy, write_npz
from dtucker.io.formats.zarr import copy_zarr, create_array, layout_like, quiet_zarr, write_zarr
from dtucker.io.input.open import Input
from dtucker.io.output.atomic_write import Draft
from dtucker.io.output.destinations import check_export, check_sheet
from dtucker.io.output.members import MemberStore
from dtucker.io.output.result_variables import CompletedVariable, ResultVariable, output_dims, output_path
from dtucker.io.output_kind import WideTable
from dtucker.io.stored_array import StoredArray


def check_output(sources: Sequence[Input], path: Any, arrays: int) -> None:
    """Refuse, before any work is done, what cannot be written, given so many `arrays` for each variable."""
    wide, kind = wide_table(sources[0]), format_of(path)
    shapes = [source.shape[:1] if wide and kind in HEADED else source.shape for source in sources]
    check_export(path, shapes * arrays, max(source.decoder.dtype.itemsize for source in sources))
    if wide and kind is Format.EXCEL:
        (rows, columns), added = wide.table.typed.shape, len(wide.sensors) * len(sources) * (arrays - 1)
        check_sheet(path, rows + wide.table.style.height, columns + added + 1)
    if kind is Format.GEOTIFF:
        from dtucker.io.formats.geotiff import on_map

        on_map(_labelled(sources[0], np.broadcast_to(np.nan, sources[0].shape)))
    joined = any(source.raw.files for source in sources)
    if joined and kind in (None, Format.ZARR, Format.NETCDF, Format.HDF5):
        from dtucker.io.output.carried_over import input_contents

        input_contents(sources, {})


def write_output(parts: Sequence[CompletedVariable], draft: Draft, attrs: Attrs, client: Any) -> None:
    """Write what `draft` still lacks. `attrs` are added to those of the whole output."""
    with quiet_zarr():
        if not is_single_file(draft.path):
            _write_store(
                parts, draft, attrs, "threads" if parts[0].source.raw.private else client or "threads"
            )
        elif format_of(draft.path) in (Format.NETCDF, Format.HDF5):
            _write_netcdf_or_hdf5(parts, Path(draft.path), attrs)
        elif format_of(draft.path) is Format.GEOTIFF:
            from dtucker.io.formats.geotiff import write_geotiff

            (result,) = parts[0].results
            values = parts[0].open().map(result.function, result.dtype)
            write_geotiff(
                _labelled(parts[0].source, values), Path(draft.path), _nodata(parts[0].source), attrs
            )
        elif format_of(draft.path) in HEADED and wide_table(parts[0].source):
            _write_wide(parts, Path(draft.path))
        else:
            _write_without_attrs(parts, Path(draft.path))


def _write_netcdf_or_hdf5(parts: Sequence[CompletedVariable], path: Path, attrs: Attrs) -> None:
    from dtucker.io.formats.netcdf import write_netcdf
    from dtucker.io.output.carried_over import input_contents, result_arrays, with_results

    sources = [part.source for part in parts]
    if format_of(path) is Format.NETCDF:
        return write_netcdf(with_results(input_contents(sources, attrs), parts), path)
    from dtucker.io.formats.hdf5 import copy_hdf5, write_hdf5

    if sources[0].raw.origin is not Format.HDF5:
        return write_hdf5(with_results(input_contents(sources, attrs, flat=False), parts, flat=False), path)
    results = {str(part.source.name): result_arrays(part, part.source.raw) for part in parts}
    copy_hdf5(sources[0].raw.container, path, results, attrs)


def _labelled(source: Input, values: Any) -> Any:
    import xarray as xr

    labels = source.form.labels
    return labels.attach(values) if labels else xr.DataArray(values, dims=output_dims(source))


def _nodata(source: Input) -> float:
    """Return the input's gap code, or NaN if that is in packed units."""
    raw, packing = source.raw, source.decoder.original
    stated = {**raw.encoding, **(raw.labels.encoding if raw.labels else {}), **raw.attrs}
    return gap_code(stated) if packing.scale in (None, 1) and not packing.offset else np.nan


def wide_table(source: Input) -> WideTable | None:
    found = source.raw.labels and source.raw.labels.other_columns
    return found if isinstance(found, WideTable) else None


def _write_wide(parts: Sequence[CompletedVariable], path: Path) -> None:
    from dtucker.io.tables.write import wide_rows, write_table

    variables: list[Any] = []
    for part in parts:
        data, name = part.open(), part.results[0].name
        results = {one.name.removeprefix(name): data.map(one.function, one.dtype) for one in part.results}
        variables.append((wide_table(part.source), results))
    write_table(wide_rows(variables, path), path)


def _write_without_attrs(parts: Sequence[CompletedVariable], path: Path) -> None:
    """Write a NumPy or MATLAB file, or a table. These have no attributes, so other variables are unpacked."""
    import dask.config

    from dtucker.io.output.carried_over import other_variables
    from dtucker.io.tables.write import cell_rows, write_table

    dataset, kind = decode_dataset(other_variables([part.source for part in parts])), format_of(path)
    for part in parts:
        data = part.open()
        for result in part.results:
            dataset[result.name] = result.dims(part.source), result.values(data, part.source)
    names = [result.name for part in parts for result in part.results]
    # Only one process can have such a file open for writing, so the driver's threads do the work.
    with dask.config.set(scheduler="threads"):
        if kind is Format.NPY:
            write_npy(dataset[names[0]].data, path)
        elif kind in (Format.NPZ, Format.MATLAB):
            (write_npz if kind is Format.NPZ else write_matlab)(dataset.variables, path)
        else:
            write_table(cell_rows(dataset, names, kind is Format.TNS, parts[0].source.raw.labels), path)


def _write_store(parts: Sequence[CompletedVariable], draft: Draft, attrs: Attrs, scheduler: Any) -> None:
    """Write Zarr: a single array if the input holds nothing else, and otherwise a group."""
    sources, raw = [part.source for part in parts], parts[0].source.raw
    if sum(len(part.results) for part in parts) == 1 and _stands_alone(raw):
        (result,) = parts[0].described(attrs).results
        return _write_array(sources[0], parts[0].open(), draft, result, None, scheduler)
    # The other variables come first, so they are all stored if any result was begun.
    if not draft.done:
        filled = {output_path(source.name, source) for source in sources}
        if all(source.raw.origin is Format.ZARR and not source.raw.files for source in sources):
            copy_zarr(raw, draft.path, filled, attrs, scheduler)
        else:
            from dtucker.io.output.carried_over import input_contents

            contents = input_contents(sources, attrs)
            contents = replace(contents, variables=without(contents.variables, filled))
            write_zarr(contents, draft.path, raw.zarr_format or 3, scheduler)
    for part in parts:
        data = part.open()
        for result in part.results:
            _write_array(part.source, data, draft, result, output_path(result.name, part.source), scheduler)
    zarr.consolidate_metadata(draft.path)


def _stands_alone(raw: StoredArray) -> bool:
    """Return whether the input holds nothing but the array, which then needs no group around it."""
    if raw.labels or raw.other_variables or raw.origin is not Format.HDF5:
        return not (raw.labels or raw.other_variables or raw.origin)
    from dtucker.io.formats.hdf5 import hdf5_contents

    contents = hdf5_contents(raw.container, [raw.name])
    return len(contents.variables) == 1 and not any(group.attrs for group in contents.groups.values())


def _write_array(
    source: Input, data: Mappable, draft: Draft, result: ResultVariable, name: str | None, scheduler: Any
) -> None:
    """Write the chunks of a result that the draft lacks. `name` is its path in the group, if there is one."""
    raw, step, members = source.raw, name or result.name, result.members
    if step in draft.done:
        array = zarr.open_array(draft.path, path=name or "", mode="r+").with_config(
            {"write_empty_chunks": True}
        )
    else:
        dims = output_dims(source) if raw.dims or (name and raw.origin is not Format.ZARR) else None
        layout: dict[str, Any] = {"shape": raw.shape, "dtype": result.dtype, "chunks": source.chunks}
        layout |= layout_like(raw)
        if members:
            layout |= {key: (1, *layout[key]) for key in ("chunks", "shards") if key in layout}
            layout["shape"] = members.count, *raw.shape
            dims = dims and result.dims(source, dims)
        layout["fill_value"] = np.nan if result.dtype.kind == "f" else None
        array = create_array(draft.path, name, dims, result.attrs, raw.zarr_format or 3, **layout)
    unit = (array.shards or array.chunks)[bool(members) :]
    counts = [-(-length // side) for length, side in zip(raw.shape, unit, strict=True)]
    written = WrittenChunks(draft.done.setdefault(step, np.zeros(counts, bool)), draft.advanced)
    data.write(
        result.function, Target(MemberStore(array, members) if members else array, unit, draft.path, written)
    )
    if "actual_range" in result.attrs:
        # A run that was resumed has not seen all of the values, so they are read back.
        import dask.array as da

        values = StoredArray(array, encoding={"chunks": unit}).lazy()
        ends = da.compute(da.nanmin(values), da.nanmax(values), scheduler=scheduler)
        array.attrs["actual_range"] = as_json(ends)
