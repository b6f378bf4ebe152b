"""Writing contents as a NetCDF file, with none of the library's conversions."""

import json
import posixpath
import warnings
from collections.abc import Mapping
from dataclasses import replace
from math import prod
from pathlib import Path
from typing import Any

import netCDF4
import numpy as np
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from dtucker.io.formats.contents import FileContents, Member, enclosing, left_out, store
from dtucker.io.formats.netcdf import StringAttribute
from dtucker.io.output.provenance import as_json

# Larger files may exceed the offsets or the size of a variable that these formats allow.
MOST_BYTES = {"NETCDF3_CLASSIC": 2**31 - 2**24, "NETCDF3_64BIT_OFFSET": 2**32 - 2**24}
# The entry of a variable or an attribute in a NetCDF 3 header takes less than this, apart from its text.
ENTRY_BYTES = 64


def write_netcdf(contents: FileContents, path: Path) -> None:
    members = {}
    for name, member in contents.members.items():
        if held := member if contents.data_model else _in_netcdf_types(member):
            members[name] = held
        else:
            left_out(name, f"NetCDF has no type for {member.dtype}")
    with netCDF4.Dataset(
        path, "w", format=_data_model(contents), auto_complex=not contents.data_model
    ) as file:
        if classic := file.data_model.startswith("NETCDF3"):
            file.set_fill_off()
        groups = {}
        types: dict[int, Any] = {}
        for name, group in contents.groups.items():
            groups[name] = node = file.createGroup(name) if name else file
            types |= {kind._nc_type: _create_type(node, kind) for kind in group.types}
            for dim, length in group.dims.items():
                node.createDimension(dim, length)
            _describe(node, group.attrs)
        variables = {}
        for name, member in members.items():
            variables[name] = _create(groups, types, name, member)
            if classic and len(variables) == 1:
                _reserve_header(file, contents)
        for name, variable in variables.items():
            if measured := store(members[name], variable, NETCDF4_PYTHON_LOCK):
                variable.setncatts(measured)
        # Older libraries wrote fill values of another type than the variable's, such as NaN for integers.
        # The library neither takes one nor writes to a variable that has one, but it shortens names.
        for name, variable in variables.items():
            if classic and _has_mistyped_fill(members[name]):
                variable.setncattr("mistyped_fill", members[name].attrs["_FillValue"])
                variable.renameAttribute("mistyped_fill", "_FillValue")


def _data_model(contents: FileContents) -> Any:
    """That of the input, unless the output has outgrown it."""
    model = contents.data_model or "NETCDF4"
    size = sum(prod(member.shape) * member.dtype.itemsize for member in contents.members.values())
    return "NETCDF4_CLASSIC" if size > MOST_BYTES.get(model, np.inf) else model


def _reserve_header(file: Any, contents: FileContents) -> None:
    """NetCDF 3 moves all its data whenever its header grows, but keeps room that the header once had.

    That holds only for a file that has a variable already.
    """
    attrs = [*contents.groups[""].attrs.items()]
    attrs += [
        item for name, member in contents.members.items() for item in [(name, ""), *member.attrs.items()]
    ]
    file.setncattr(
        "dtucker_room", " " * sum(ENTRY_BYTES + len(str(key)) + len(str(value)) for key, value in attrs)
    )
    file.delncattr("dtucker_room")


def _in_netcdf_types(member: Member) -> Member | None:
    """A member from another format in the nearest type that NetCDF has, if there is one."""
    dtype = member.dtype
    attrs = {key: value for key, value in member.attrs.items() if key != "_FillValue"}
    if dtype.kind in "UTO" or (dtype.kind == "S" and dtype.itemsize > 1):
        values = member.read()
        values = np.char.decode(values, errors="replace") if dtype.kind == "S" else values
        attrs.pop("_Encoding", None)
        return Member(member.dims, values.astype(object), attrs)
    if dtype.kind == "b":
        # This is how xarray stores booleans.
        return replace(member, values=member.lazy().astype("i1"), attrs={**member.attrs, "dtype": "bool"})
    if dtype.kind == "f" and dtype.itemsize == 2:
        return replace(member, values=member.lazy().astype("f4"))
    if dtype.kind in "cS":
        return replace(member, attrs=attrs)
    return member if dtype.kind in "iuf" else None


def _create_type(group: Any, kind: Any) -> Any:
    if isinstance(kind, netCDF4.EnumType):
        return group.createEnumType(kind.dtype, kind.name, dict(kind.enum_dict))
    create = group.createVLType if isinstance(kind, netCDF4.VLType) else group.createCompoundType
    return create(kind.dtype, kind.name)


def _create(groups: Mapping[str, Any], types: Mapping[int, Any], path: str, member: Member) -> Any:
    group, name = groups[posixpath.dirname(path)], posixpath.basename(path)
    dims = [_dimension(groups, path, *pair) for pair in zip(member.dims, member.shape, strict=True)]
    datatype = types.get(
        member.encoding.get("datatype", 0), str if member.dtype.kind == "O" else member.dtype
    )
    layout = dict(member.encoding.get("filters", {}))
    if chunks := member.encoding.get("chunks"):
        sides = zip(chunks, dims, strict=True)
        layout["chunksizes"] = [side if dim.isunlimited() else min(side, len(dim)) for side, dim in sides]
    attrs, fill = dict(member.attrs), member.attrs.get("_FillValue")
    layout["fill_value"] = False if member.encoding.get("no_fill") else None
    if _has_mistyped_fill(member):
        del attrs["_FillValue"]
        if group.data_model.startswith("NETCDF4") and _holds(member.dtype, fill):
            layout["fill_value"] = fill
    elif fill is not None and (group.data_model == "NETCDF4_CLASSIC" or datatype is not member.dtype):
        # These take a fill value only when they are made. Others keep its place among their attributes.
        layout["fill_value"] = attrs.pop("_FillValue")
    layout["endian"] = "big" if member.dtype.byteorder == ">" else "native"
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        variable = group.createVariable(name, datatype, dims, **layout)
    variable.set_auto_maskandscale(False)
    variable.set_auto_chartostring(False)
    _describe(variable, attrs)
    if isinstance(datatype, netCDF4.EnumType):
        # netCDF4 writes only members of the type, which the value of unwritten cells need not be.
        unwritten = netCDF4.default_fillvals[member.dtype.str[1:]] if fill is None else fill
        variable.datatype.enum_dict = {**datatype.enum_dict, "": unwritten}
    return variable


def _has_mistyped_fill(member: Member) -> bool:
    fill = member.attrs.get("_FillValue")
    return (
        fill is not None and member.dtype.kind in "iuf" and np.asarray(fill).dtype.name != member.dtype.name
    )


def _holds(dtype: np.dtype, value: Any) -> bool:
    value = np.asarray(value)
    if value.size != 1 or value.dtype.kind not in "iuf":
        return False
    with np.errstate(invalid="ignore"):
        return dtype.kind == "f" or bool(value.astype(dtype) == value)


def _dimension(groups: Mapping[str, Any], path: str, name: str, length: int) -> Any:
    """The nearest dimension of this name, which is made if the input's format does not declare any."""
    found = (groups[group].dimensions.get(name) for group in enclosing(path))
    dim, own = next((dim for dim in found if dim is not None), None), groups[posixpath.dirname(path)]
    if dim is not None and (dim.isunlimited() or len(dim) == length):
        return dim
    if name in own.dimensions:
        return _dimension(groups, path, f"{name}_{length}", length)
    return own.createDimension(name, length)


def _describe(node: Any, attrs: Mapping[Any, Any]) -> None:
    for key, value in attrs.items():
        if isinstance(value, StringAttribute):
            node.setncattr_string(key, str(value))
        elif key != "_NCProperties":
            # Unlike setncattr, this takes a fill value.
            node.setncatts({key: _attribute(value)})


def _attribute(value: Any) -> Any:
    """NetCDF has no booleans, nulls or nesting, which other formats may have. They become JSON."""
    if isinstance(value, str):
        # netCDF4 would store text that is not ASCII as a string, and not as characters.
        return value.encode(errors="surrogateescape")
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "iufV" and value.ndim < 2:
        return value.astype("f4" if value.dtype == np.float16 else value.dtype.newbyteorder("="))
    value = value if isinstance(value, bytes) else as_json(value)
    items = value if isinstance(value, list) else [value]
    flat = not any(item is None or isinstance(item, bool | dict | list) for item in items)
    return value if flat and len({isinstance(item, str) for item in items}) < 2 else json.dumps(value)
