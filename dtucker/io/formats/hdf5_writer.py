"""Writing HDF5: as a copy of an HDF5 input with its results replaced, or from the contents of another."""

import json
import posixpath
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

from dtucker.io.cf_decoding import GAP_KEYS, PACKING_KEYS, RANGE_KEYS
from dtucker.io.formats.contents import FileContents, Member, enclosing, gap_code, left_out, store
from dtucker.io.output.provenance import as_json
from dtucker.io.output.result_variables import ROUNDING_KEYS, TYPED_KEYS

# The library keeps the links between a dataset and its dimension scales in these attributes.
SCALE_KEYS = ("DIMENSION_LIST", "REFERENCE_LIST")


def write_hdf5(contents: FileContents, path: Path) -> None:
    """Coordinates become dimension scales, so that NetCDF's library finds the dimensions too."""
    with h5py.File(path, "w", track_order=True) as file:
        for name, group in contents.groups.items():
            _describe(file.require_group(name or "/"), group.attrs)
        members = {}
        for name, member in contents.members.items():
            if member.dtype.kind == "O" and member.encoding.get("ragged"):
                left_out(name, "its rows vary in length")
            else:
                members[name] = member
                _write(file, name, member)
        for name, member in members.items():
            node = file[name]
            for axis, dim, length in zip(node.dims, member.dims, member.shape, strict=True):
                axis.label = dim
                for place in (posixpath.join(group, dim) for group in enclosing(name)):
                    if (
                        place != name
                        and place in members
                        and (members[place].dims, members[place].shape) == ((dim,), (length,))
                    ):
                        file[place].make_scale(dim)
                        axis.attach_scale(file[place])
                        break


def _write(file: Any, name: str, member: Member) -> None:
    dtype, layout = member.dtype, {}
    if dtype.kind in "UTO":
        member, dtype = replace(member, values=member.read().astype(object)), h5py.string_dtype()
    elif member.chunks:
        filters = member.encoding.get("filters", {})
        layout = {key: filters.get(key) for key in ("shuffle", "fletcher32")} | {"chunks": member.chunks}
        if filters.get("compression"):
            layout |= {"compression": "gzip", "compression_opts": min(max(filters["complevel"], 1), 9)}
    node = file.create_dataset(name, member.shape, dtype, **layout)
    _describe(node, {**member.attrs, **store(member, node, NETCDF4_PYTHON_LOCK)})


def copy_hdf5(
    source: Path, path: Path, results: Mapping[str, tuple[str, Member]], attrs: Mapping[Any, Any]
) -> None:
    """Copy the file byte for byte, then put each result at its path, laid out as the dataset it names."""
    shutil.copyfile(source, path)
    with h5py.File(source, "r") as given, h5py.File(path, "r+") as file:
        _settle_links(given, file, source, [like for like, _ in results.values()])
        for name, (like, member) in results.items():
            model = given[like]
            if name == like:
                node = file[name] if _is_reusable(model, member) else _replaced(file, name, model, member)
                for key in node.attrs:
                    if key not in member.attrs and key.startswith(
                        (*TYPED_KEYS, *PACKING_KEYS, *ROUNDING_KEYS)
                    ):
                        del node.attrs[key]
            else:
                node = _created(file, name, model, member)
                for axis, theirs in zip(node.dims, file[like].dims, strict=True):
                    if theirs.label:
                        axis.label = theirs.label
                    for scale in theirs.values():
                        axis.attach_scale(scale)
            changing = (*RANGE_KEYS, *GAP_KEYS, "ancillary_variables", *attrs)
            changed = {
                key: value
                for key, value in member.attrs.items()
                if key not in node.attrs or (key in changing and not _is_same(node.attrs[key], value))
            }
            _describe(node, changed | store(member, node, NETCDF4_PYTHON_LOCK))
        _describe(file, attrs)


def _is_same(stored: Any, value: Any) -> bool:
    stored, value = np.ravel(stored), np.ravel(value)
    return bool(stored.dtype == value.dtype and stored.tobytes() == value.tobytes())


def _settle_links(given: Any, file: Any, source: Path, filled: list[str]) -> None:
    """Make the copy stand without its input's folder, and keep what is written out of any other file."""
    for name in filled:
        for step in [*list(enclosing(name))[-2::-1], name]:
            if step not in file or given[step].file != given[posixpath.dirname(step) or "/"].file:
                del file[step]
                given.copy(given[step], file, step, expand_soft=True, expand_external=True)
                break
    names: list[str] = []
    given.visit_links(names.append)
    for name in names:
        link = file.get(name, getlink=True)
        if isinstance(link, h5py.ExternalLink) and (beside := source.parent / link.filename).exists():
            del file[name]
            file[name] = h5py.ExternalLink(str(beside), link.path)
        elif isinstance(link, h5py.HardLink) and name not in filled and _is_elsewhere(node := given[name]):
            member = Member((), node, {})
            store(member, _replaced(file, name, node, member), NETCDF4_PYTHON_LOCK)


def _is_elsewhere(node: Any) -> bool:
    """Whether other files hold the values of a dataset."""
    return isinstance(node, h5py.Dataset) and bool(node.is_virtual or node.external)


def _is_reusable(model: Any, member: Member) -> bool:
    """Writing over a dataset keeps the references to it, but its scale-offset filter would round the fill."""
    same = model.dtype.newbyteorder("=") == member.dtype
    return same and not _is_elsewhere(model) and model.scaleoffset is None


def _created(file: Any, name: str, model: Any, member: Member) -> Any:
    layout = {key: getattr(model, key) for key in ("chunks", "shuffle", "fletcher32")}
    if model.chunks:
        # h5py names the filters that it can always write.
        named = model.compression in (None, "gzip", "lzf", "szip")
        layout["compression"] = model.compression if named else "gzip"
        layout |= {"compression_opts": model.compression_opts, "maxshape": model.maxshape}
    if member.result and member.dtype.kind == "f":
        layout["fillvalue"] = gap_code(member.attrs)
    return file.create_dataset(name, member.shape, member.dtype, **layout)


def _replaced(file: Any, name: str, model: Any, member: Member) -> Any:
    """A new dataset under each name of the old one, with its attributes and dimension scales."""
    old, links = file[name], [name]
    file.visit_links(links.append)
    names = {
        link
        for link in links
        if isinstance(file.get(link, getlink=True), h5py.HardLink) and file[link] == old
    }
    scales = [axis.values() for axis in old.dims]
    for axis, attached in zip(old.dims, scales, strict=True):
        for scale in attached:
            axis.detach_scale(scale)
    # The room of the old values is free for the new ones once nothing refers to them.
    old.id.close()
    for link in names:
        del file[link]
    node = _created(file, names.pop(), model, member)
    for link in names:
        file[link] = node
    for key in model.attrs:
        if key not in SCALE_KEYS:
            node.attrs.create(key, model.attrs[key], dtype=model.attrs.get_id(key).dtype)
    for axis, attached in zip(node.dims, scales, strict=True):
        for scale in attached:
            axis.attach_scale(scale)
    return node


def _describe(node: Any, attrs: Mapping[Any, Any]) -> None:
    """Numbers and text keep their types. What HDF5 has no type for is kept as JSON."""
    for key, value in attrs.items():
        if not (
            isinstance(value, bytes)
            or (isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcSV")
        ):
            value = as_json(value)
            items = value if isinstance(value, list) else [value]
            if not any(all(isinstance(item, kind) for item in items) for kind in (str, int | float)):
                value = json.dumps(value)
            elif isinstance(value, str):
                value = value.encode(errors="surrogateescape").decode(errors="replace")
        node.attrs[key] = value
