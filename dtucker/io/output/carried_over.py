"""What an output carries over from its input, and how the results take their places among it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
import zarr

from dtucker.io.cf_decoding import GAP_KEYS, PACKING_KEYS
from dtucker.io.file_types import Format, require
from dtucker.io.formats.contents import FileContents, Group, Member, left_out
from dtucker.io.formats.netcdf import netcdf_contents
from dtucker.io.formats.numpy_matlab_hdf5 import INTERNAL
from dtucker.io.formats.zarr_writer import zarr_nodes
from dtucker.io.input.many_files import JoinedRaw
from dtucker.io.input.open import Input
from dtucker.io.input.python_objects import from_zarr
from dtucker.io.output.concatenation import concatenated
from dtucker.io.output.other_variables import others
from dtucker.io.output.result_variables import (
    CompletedVariable,
    flat_name,
    origin,
    output_dims,
    output_path,
    typed,
)
from dtucker.io.stored_array import StoredArray

# The compression that every reader of NetCDF 4 and HDF5 has stands in for that of another format.
DEFLATE = {"compression": "zlib", "complevel": 1, "shuffle": True}
# NetCDF stores a dimension without a coordinate as an HDF5 dataset with a name that starts like this.
BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"


def carried(sources: Sequence[Input], attrs: Mapping[str, str], flat: bool = True) -> FileContents:
    """The input's contents, with `attrs` added at the root. `flat` is as in `output_path`."""
    source = sources[0]
    if files := [one.raw for one in sources if isinstance(one.raw, JoinedRaw)]:
        raw, filled = files[0], [output_path(one.name, one) for one in sources]
        stacked = len(raw.shape) > len(raw.files[0].shape)
        contents = concatenated([_stored(file) for file in raw.files], raw.dim, stacked, filled)
    elif origin(source.raw) in (Format.NETCDF, Format.ZARR):
        contents = _stored(source.raw)
    else:
        contents = _encoded(others(sources), source, flat)
        if origin(source.raw) is Format.HDF5:
            contents = _with_hdf5_details(contents, source)
    root = contents.groups[""]
    return replace(contents, groups={**contents.groups, "": replace(root, attrs={**root.attrs, **attrs})})


def with_results(
    contents: FileContents, parts: Sequence[CompletedVariable], flat: bool = True
) -> FileContents:
    """The results have the layout of the variable that they come from, and the first takes its place."""
    members = dict(contents.members)
    for part in parts:
        source = part.source
        like = members.get(output_path(source.name, source, flat))
        like = like or Member(tuple(output_dims(source)), source.raw.array, {}, {"chunks": source.raw.chunks})
        for name, member in result_members(part, like).items():
            members[output_path(name, source, flat)] = member
    return replace(contents, members=members)


def result_members(part: CompletedVariable, like: Member) -> dict[str, Member]:
    data, members = part.open(), {}
    encoding = {key: like.encoding[key] for key in ("chunks", "filters") if key in like.encoding}
    if str(encoding.get("filters", {}).get("compression")).startswith("blosc"):
        # NetCDF's Blosc filter fails on a chunk that it cannot make smaller.
        encoding["filters"] = DEFLATE
    for result in part.results:
        attrs = dict(result.attrs)
        if result is part.results[0]:
            # Text that is unchanged keeps its bytes and its type.
            attrs |= {
                key: v for key, v in like.attrs.items() if isinstance(v, str) and _reads_as(v, attrs.get(key))
            }
        if result.dtype.kind == "f":
            attrs |= _gap_codes(like, result.dtype)
        members[result.name] = Member(
            like.dims, data.map(result.function, result.dtype), attrs, encoding, True
        )
    return members


def _reads_as(stored: str, value: Any) -> bool:
    return (
        isinstance(value, str) and stored.encode(errors="surrogateescape").decode(errors="replace") == value
    )


def _gap_codes(like: Member, dtype: np.dtype) -> dict[Any, Any]:
    """Floats that were not packed keep their gap codes, unless one is zero, which a result may well hold."""
    codes = typed({key: like.attrs[key] for key in GAP_KEYS if key in like.attrs}, dtype)
    usable = all(
        np.size(code) and np.asarray(code).dtype == dtype and np.all(code) for code in codes.values()
    )
    if codes and usable and like.dtype.kind == "f" and not set(PACKING_KEYS) & set(like.attrs):
        return codes
    return {"_FillValue": dtype.type(np.nan)}


def _stored(raw: StoredArray) -> FileContents:
    if origin(raw) is Format.NETCDF:
        return netcdf_contents(Path(raw.encoding["source"]))
    groups, members = {}, {}
    nodes = zarr_nodes(raw)
    bounds = {str(node.attrs.get("bounds")) for node in nodes.values()}
    for name, node in nodes.items():
        if isinstance(node, zarr.Group):
            groups[name] = Group(dict(node.attrs))
            continue
        found = from_zarr(node)
        dims = tuple(map(str, found.dims or (f"dim_{mode}_{n}" for mode, n in enumerate(node.shape))))
        encoding = {"chunks": node.chunks, "compressors": node.compressors}
        encoding |= {"filters": DEFLATE} if node.compressors and node.shape else {}
        # JSON has no types of number, so those that CF ties to the variable's are restored.
        attrs, last = typed(found.attrs, node.dtype), name.rpartition("/")[2]
        if dims == (last,) or last in bounds:
            # Zarr arrays have fill values as a matter of course, but CF allows coordinates none.
            attrs.pop("_FillValue", None)
        members[name] = Member(dims, found.array, attrs, encoding)
        if node.dtype.kind in "Mm":
            members[name] = _member(xr.Variable(dims, node[...], found.attrs))
    return FileContents(groups, members)


def _encoded(dataset: xr.Dataset, source: Input, flat: bool) -> FileContents:
    """Arrays that no CF file holds yet, such as the columns of a table."""
    variables, attrs = xr.conventions.encode_dataset_coordinates(dataset)
    members = {output_path(name, source, flat): _member(variable) for name, variable in variables.items()}
    return FileContents({"": Group(attrs)}, members)


def _member(variable: xr.Variable) -> Member:
    if variable.dtype.kind in "MmO":
        variable = xr.conventions.encode_cf_variable(variable)
    values = variable.data if variable.chunks else variable.to_numpy()
    if values.dtype.kind == "O":
        values = variable.fillna("").to_numpy().astype(str).astype(object)
    return Member(tuple(map(str, variable.dims)), values, variable.attrs)


def _with_hdf5_details(contents: FileContents, source: Input) -> FileContents:
    """Add the groups' attributes, datasets of text and compression. Groups become prefixes of names."""
    h5py, members = require("h5py"), dict(contents.members)
    with h5py.File(source.raw.array.path, "r") as file:
        names: list[str] = []
        file.visit(names.append)
        attrs = hdf5_attrs(file)
        for name in names:
            node, flat = file[name], flat_name(name, source)
            if isinstance(node, h5py.Group):
                attrs |= {f"{flat}_{key}": value for key, value in hdf5_attrs(node).items()}
            elif not isinstance(node, h5py.Dataset) or node.shape is None:
                continue
            elif np.bytes_(node.attrs.get("NAME", b"") if node.is_scale else b"").startswith(BARE_DIMENSION):
                members.pop(flat, None)
            elif h5py.check_string_dtype(node.dtype) and node.dtype != "S1":
                dims = (
                    members[flat].dims
                    if flat in members
                    else tuple(f"{flat}_dim_{k}" for k in range(node.ndim))
                )
                text = np.asarray(node.asstr("utf-8", "replace")[()], object)
                members[flat] = Member(dims, text, hdf5_attrs(node))
            elif flat in members or name == source.name:
                own = members.get(flat) or Member(
                    tuple(output_dims(source)), source.raw.array, source.raw.attrs
                )
                filters = DEFLATE if node.compression else {}
                members[flat] = replace(own, encoding={"chunks": node.chunks, "filters": filters})
            elif node.dtype.kind == "O":
                left_out(name, "only HDF5 has its type")
    return FileContents({"": Group(attrs)}, members)


def hdf5_attrs(node: Any) -> dict[Any, Any]:
    attrs: dict[Any, Any] = {}
    for key in node.attrs:
        if not key.startswith((*INTERNAL, "_NCProperties", "_nc3_strict")):
            value = np.asarray(node.attrs[key])
            value = np.char.decode(value, errors="replace") if value.dtype.kind == "S" else value
            attrs[key] = value.flat[0] if value.size == 1 else value
    return attrs
