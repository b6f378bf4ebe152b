"""What an output carries over from its input, and how the results take their places among it."""

import posixpath
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from dtucker.execution.blocks import BLOCK_BYTES
from dtucker.io.attributes import GAP_KEYS, PACKING_KEYS, Attrs, only, readable_text, typed_attrs
from dtucker.io.coordinates import has_zone, plain_labels
from dtucker.io.file_types import Format
from dtucker.io.formats.contents import DEFLATE, FileContents, Group
from dtucker.io.formats.netcdf import netcdf_contents
from dtucker.io.formats.zarr import zarr_contents
from dtucker.io.input.open import Input
from dtucker.io.input.several_variables import main_source
from dtucker.io.output.concatenation import concatenated
from dtucker.io.output.result_variables import CompletedVariable, flat_name, output_dims, output_path
from dtucker.io.stored_array import Access, StoredArray


def input_contents(sources: Sequence[Input], attrs: Attrs, flat: bool = True) -> FileContents:
    """Return the input's contents, with `attrs` added at the root. `flat` is as in `output_path`."""
    source = main_source(sources)
    if (raw := source.raw).files:
        stacked, filled = len(raw.shape) > len(raw.files[0].shape), [output_path(s.name, s) for s in sources]
        contents = concatenated(list(map(_file_contents, raw.files)), raw.joined_along, stacked, filled)
    elif raw.origin in (Format.NETCDF, Format.ZARR):
        contents = _file_contents(raw)
    elif raw.origin is Format.HDF5:
        contents = _flattened_hdf5(source)
    else:
        contents = _dataset_contents(other_variables(sources), partial(output_path, source=source, flat=flat))
    root = contents.groups[""]
    return replace(contents, groups={**contents.groups, "": replace(root, attrs={**root.attrs, **attrs})})


def _dataset_contents(dataset: xr.Dataset, path_of: Callable[[Hashable], str] = str) -> FileContents:
    variables, own = xr.conventions.encode_dataset_coordinates(dataset)
    return FileContents({"": Group(own)}, {path_of(name): _encoded(one) for name, one in variables.items()})


def _file_contents(raw: StoredArray) -> FileContents:
    if raw.origin is None and raw.dataset is not None:
        return _dataset_contents(raw.dataset.chunk())
    if raw.origin is Format.NETCDF:
        return netcdf_contents(raw.container)
    contents = zarr_contents(raw.container)
    times = {
        name: _encoded(xr.Variable(one.dim_names, one.read(), one.attrs))
        for name, one in contents.variables.items()
        if one.dtype.kind in "Mm"
    }
    return replace(contents, variables={**contents.variables, **times})


def _encoded(variable: xr.Variable) -> StoredArray:
    """Return a variable in types that a CF file can hold: times become numbers, and other objects text."""
    if variable.dtype.kind in "MmO":
        variable = xr.conventions.encode_cf_variable(variable)
    values = variable.data if variable.chunks else variable.to_numpy()
    if values.dtype.kind == "O":
        values = variable.fillna("").to_numpy().astype(str).astype(object)
    return StoredArray(values, variable.dims, variable.attrs)


def _flattened_hdf5(source: Input) -> FileContents:
    """Return the contents of an HDF5 input as one dataset, in which groups become prefixes of names."""
    from dtucker.io.formats.hdf5 import hdf5_contents

    others = source.raw.other_variables
    contents, variables = hdf5_contents(source.raw.container, [source.name, *others]), {}
    attrs: dict[str, Any] = {}
    for name, group in contents.groups.items():
        attrs |= {f"{flat_name(name, source)}_{key}" if name else key: v for key, v in group.attrs.items()}
    for name, one in contents.variables.items():
        variables[flat_name(name, source)] = replace(one, dims=_dims(name, others.get(name, one), source))
    return FileContents({"": Group(attrs)}, variables)


def other_variables(sources: Sequence[Input]) -> xr.Dataset:
    """Return all that is beside the completed variables as a dataset, in which large variables are lazy."""
    source, completed = main_source(sources), [source.name for source in sources]
    raw = source.raw
    whole = raw.labels.coords.to_dataset() if raw.labels else xr.Dataset()
    dataset = (whole if raw.dataset is None else raw.dataset).drop_vars(completed, errors="ignore").copy()
    dataset = dataset.reset_index(
        [d for d in dataset.dims if isinstance(dataset.indexes.get(d), pd.MultiIndex)]
    )
    for name, variable in dict(dataset.variables).items():
        if not isinstance(variable.dtype, np.dtype):
            # No file has pandas' own types, such as categories and times with a zone.
            labels = pd.Index(variable.data)
            zone = {"time_zone": "UTC"} if has_zone(labels) else {}
            dataset[name] = variable.dims, plain_labels(labels), variable.attrs | zone
        elif variable.chunks is None and variable.nbytes > BLOCK_BYTES and name not in dataset.xindexes:
            block = StoredArray(variable, encoding=variable.encoding).block
            dataset[name] = variable.chunk(dict(zip(variable.dims, block, strict=True)))
    for name, other in raw.other_variables.items():
        if name not in completed and not (other.access is Access.LISTED and other.dims is None):
            lazy = other.dtype.kind in "biufc" and other.shape and all(other.shape)
            dataset[name] = _dims(name, other, source), other.lazy() if lazy else other.read(), other.attrs
    return dataset


def _dims(name: Hashable, other: StoredArray, source: Input) -> tuple[Hashable, ...]:
    """Name the dimensions of another array. One without names shares the data's only if it has its shape."""
    last = posixpath.basename(str(name))
    if other.shape == (dict(zip(source.raw.dims or (), source.shape, strict=False)).get(last),):
        # This is the scale that gave the dimension its name.
        return (last,)
    own = [f"{flat_name(name, source)}_dim_{mode}" for mode in range(len(other.shape))]
    return other.dims or tuple(output_dims(source) if other.shape == source.shape else own)


def with_results(
    contents: FileContents, parts: Sequence[CompletedVariable], flat: bool = True
) -> FileContents:
    """Return `contents` with the results, of which the filled values take their variable's place."""
    variables = dict(contents.variables)
    for part in parts:
        source = part.source
        default = StoredArray(source.raw.array, tuple(output_dims(source)), {}, {"chunks": source.raw.chunks})
        results = result_arrays(part, variables.get(output_path(source.name, source, flat), default))
        variables |= {output_path(name, source, flat): result for name, result in results.items()}
    if contents.data_model and any(result.members for part in parts for result in part.results):
        # In the older kinds of NetCDF, no dimension can come before an unlimited one.
        contents = replace(contents, data_model="NETCDF4")
    return replace(contents, variables=variables)


def result_arrays(part: CompletedVariable, like: StoredArray) -> dict[str, StoredArray]:
    """Return the lazy results of one variable, with the layout and gap codes of its stored form `like`."""
    data, arrays, encoding = part.open(), {}, only(like.encoding, ("chunks", "filters"))
    if str(encoding.get("filters", {}).get("compression")).startswith("blosc"):
        # NetCDF's Blosc filter fails on a chunk that it cannot make smaller.
        encoding["filters"] = DEFLATE
    for result in part.results:
        attrs = dict(result.attrs)
        for key, stored in like.attrs.items() if result is part.results[0] else ():
            # Text that is unchanged keeps its bytes and its type.
            if isinstance(stored, str) and readable_text(stored) == str(attrs.get(key)) and key in attrs:
                attrs[key] = stored
        if result.dtype.kind == "f":
            attrs |= _gap_codes(like, result.dtype)
        values, dims, own = result.values(data, part.source), like.dims, encoding
        if result.members:
            dims = tuple(result.dims(part.source, dims))
            own = {**encoding, "chunks": encoding.get("chunks") and (1, *encoding["chunks"])}
        arrays[result.name] = StoredArray(values, dims, attrs, own, decoded=True)
    return arrays


def _gap_codes(like: StoredArray, dtype: np.dtype) -> dict[Any, Any]:
    """Return the gap codes of floats that were not packed, or else NaN. A code of 0 could be a fill."""
    codes = typed_attrs(only(like.attrs, GAP_KEYS), dtype)
    usable = all(
        np.size(code) and np.asarray(code).dtype == dtype and np.all(code) for code in codes.values()
    )
    if codes and usable and like.dtype.kind == "f" and not only(like.attrs, PACKING_KEYS):
        return codes
    return {"_FillValue": dtype.type(np.nan)}
