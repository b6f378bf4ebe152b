"""Reading and writing plain HDF5 files, and reading those of MATLAB v7.3, which are HDF5 too."""

import json
import posixpath
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from dtucker.algebra.tucker import Box
from dtucker.io.attributes import (
    GAP_KEYS,
    PACKING_KEYS,
    RANGE_KEYS,
    ROUNDING_KEYS,
    TYPED_KEYS,
    Attrs,
    as_json,
    plain_attrs,
    readable_text,
)
from dtucker.io.file_types import Format
from dtucker.io.formats.contents import (
    DEFLATE,
    FileContents,
    Group,
    copy_values,
    enclosing_groups,
    gap_code,
    warn_left_out,
)
from dtucker.io.listed_entries import from_sparse
from dtucker.io.read_options import ReadOptions
from dtucker.io.stored_array import StoredArray, array_in_file
from dtucker.io.variable_choice import choose_array

# The library keeps the links between a dataset and its dimension scales in these attributes.
SCALE_KEYS = ("DIMENSION_LIST", "REFERENCE_LIST")
# NetCDF stores a dimension without a coordinate as an HDF5 dataset with a name that starts like this.
BARE_DIMENSION = b"This is a netCDF dimension but not a netCDF variable"


def read_hdf5(path: Path, reading: ReadOptions) -> StoredArray:
    with h5py.File(path, "r") as file:
        nodes = _nodes(file, [reading.name, *reading.aligned_names])
        arrays = {name: _stored(path, name, node) for name, node in nodes.items() if _is_array(node)}
    return replace(choose_array(arrays, reading, str(path)), origin=Format.HDF5, container=path)


def matlab_arrays(path: Path) -> dict[str, StoredArray]:
    """Return the numeric arrays and sparse matrices of a MATLAB v7.3 file, in MATLAB's order of axes."""
    arrays = {}
    with h5py.File(path, "r") as file:
        for name, node in _nodes(file).items():
            if name.startswith("#") or "MATLAB_sparse" in node.parent.attrs:
                continue
            if "MATLAB_sparse" in node.attrs:
                arrays[name] = from_sparse(_matlab_sparse(node), ReadOptions())
            elif _is_array(node) and node.attrs.get("MATLAB_class") != b"char":
                arrays[name] = _stored(path, name, node, step=-1)
    return arrays


def hdf5_contents(path: Path, wanted: Iterable[Any]) -> FileContents:
    """Return what another format can hold of a file. `wanted` names arrays that may lie behind links."""
    with h5py.File(path, "r") as file:
        groups, variables = {"": Group(plain_attrs(file.attrs))}, {}
        for name, node in _nodes(file, wanted).items():
            if isinstance(node, h5py.Group):
                groups[name] = Group(plain_attrs(node.attrs))
            elif getattr(node, "shape", None) is None or _is_bare_dimension(node):
                continue
            elif h5py.check_string_dtype(node.dtype) and node.dtype != "S1":
                text = np.asarray(node.asstr("utf-8", "replace")[()], object)
                variables[name] = replace(_stored(path, name, node), array=text, encoding={})
            elif _is_array(node):
                encoding = {"chunks": node.chunks, "filters": DEFLATE if node.compression else {}}
                variables[name] = replace(_stored(path, name, node), encoding=encoding)
            else:
                warn_left_out(name, "only HDF5 has its type")
    return FileContents(groups, variables)


def _nodes(file: Any, wanted: Iterable[Any] = ()) -> dict[str, Any]:
    """Return each object of a file once, and also those that the names `wanted` reach through links.

    The library reaches each object by one name only, and follows neither soft nor external links. If nothing
    is wanted and the file has no array of its own, every link is followed.
    """

    def has_grid(prefix: str) -> bool:
        return any(name.startswith(prefix) and _is_array(n) and n.ndim > 1 for name, n in nodes.items())

    nodes: dict[str, Any] = {}
    file.visititems(nodes.__setitem__)
    links = [name.strip("/") for name in wanted if isinstance(name, str) and name.strip("/")]
    if not links and not has_grid(""):
        file.visit_links(links.append)
    for link in links:
        within: list[str] = []
        if isinstance(group := file.get(link), h5py.Group) and not has_grid(f"{link}/"):
            group.visit_links(within.append)
        for name in (link, *(f"{link}/{inner}" for inner in within)):
            if (node := file.get(name)) is not None:
                nodes.setdefault(name, node)
    return nodes


def _is_array(node: Any) -> bool:
    return isinstance(node, h5py.Dataset) and node.shape is not None and node.dtype.kind != "O"


def _is_bare_dimension(node: Any) -> bool:
    return bool(node.is_scale and np.bytes_(node.attrs.get("NAME", b"")).startswith(BARE_DIMENSION))


def _stored(path: Path, name: str, node: Any, step: int = 1) -> StoredArray:
    raw = array_in_file(path, partial(_read_dataset, name), node.shape, node.dtype, node.chunks, step)
    dims = tuple(dim.label or (Path(dim[0].name).name if len(dim) else "") for dim in node.dims)
    holder = Path(node.file.filename).resolve()
    return replace(
        raw,
        dims=dims if all(dims) and len(set(dims)) == len(dims) > 0 else None,
        attrs=plain_attrs(node.attrs),
        encoding={**raw.encoding, "fill_value": node.fillvalue if node.dtype.kind in "iuf" else None},
        more_paths=() if holder == path.resolve() else (holder,),
    )


def _read_dataset(name: str, path: Path, box: Box) -> Any:
    with h5py.File(path, "r") as file:
        return file[name][box]


def _matlab_sparse(group: Any) -> Any:
    """Return a SciPy matrix. MATLAB leaves out the rows and values of a matrix that has only zeros."""
    from scipy.sparse import csc_array

    values, rows, starts = (np.ravel(group.get(key, [])) for key in ("data", "ir", "jc"))
    if values.dtype.names:
        values = values["real"] + 1j * values["imag"]
    shape = int(np.ravel(group.attrs["MATLAB_sparse"])[0]), len(starts) - 1
    matrix = csc_array((values, rows.astype(np.int64), starts.astype(np.int64)), shape)
    matrix.check_format(full_check=True)
    return matrix


def write_hdf5(contents: FileContents, path: Path) -> None:
    """Write the contents of another format. Coordinates become dimension scales, which NetCDF reads too."""
    with h5py.File(path, "w", track_order=True) as file:
        for name, group in contents.groups.items():
            _set_attrs(file.require_group(name or "/"), group.attrs)
        written = {}
        for name, variable in contents.variables.items():
            if variable.encoding.get("ragged"):
                warn_left_out(name, "its rows vary in length")
            else:
                _write_dataset(file, name, variable)
                written[name] = list(zip(variable.dim_names, variable.shape, strict=True))
        for name, sizes in written.items():
            for axis, (dim, length) in zip(file[name].dims, sizes, strict=True):
                axis.label = dim
                places = (posixpath.join(group, dim) for group in enclosing_groups(name))
                if scale := next(
                    (p for p in places if p != name and written.get(p) == [(dim, length)]), None
                ):
                    file[scale].make_scale(dim)
                    axis.attach_scale(file[scale])


def _write_dataset(file: Any, name: str, variable: StoredArray) -> None:
    dtype, layout = variable.dtype, {}
    if dtype.kind in "UTO":
        variable, dtype = replace(variable, array=variable.read().astype(object)), h5py.string_dtype()
    elif variable.chunks:
        filters = variable.encoding.get("filters", {})
        layout = {key: filters.get(key) for key in ("shuffle", "fletcher32")} | {"chunks": variable.chunks}
        if filters.get("compression"):
            layout |= {"compression": "gzip", "compression_opts": min(max(filters["complevel"], 1), 9)}
    node = file.create_dataset(name, variable.shape, dtype, **layout)
    _set_attrs(node, {**variable.attrs, **copy_values(variable, node)})


def copy_hdf5(
    source: Path, path: Path, results: Mapping[str, Mapping[str, StoredArray]], attrs: Attrs
) -> None:
    """Copy a file byte for byte, and then write the results of each completed dataset into the copy.

    `results` has the results by their paths, under the path of the dataset whose layout they take.
    """
    shutil.copyfile(source, path)
    with h5py.File(source, "r") as given, h5py.File(path, "r+") as file:
        replaced = _detach_from_other_files(given, file, source, list(results))
        for name, variables in results.items():
            if not _is_reusable(old := given[name], variables[name]):
                _replace_dataset(file, name, old, variables[name])
                replaced = True
            for key in set(file[name].attrs) - set(variables[name].attrs):
                if key.startswith((*TYPED_KEYS, *PACKING_KEYS, *ROUNDING_KEYS)):
                    del file[name].attrs[key]
            for place, variable in variables.items():
                if place != name:
                    _set_axes(_create_like(file, place, old, variable), _axes(file[name]))
                node, changing = file[place], (*RANGE_KEYS, *GAP_KEYS, "ancillary_variables", *attrs)
                changed = {
                    key: value
                    for key, value in variable.attrs.items()
                    if key not in node.attrs or (key in changing and not _is_same(node.attrs[key], value))
                }
                _set_attrs(node, changed | copy_values(variable, node))
        if replaced:
            _renew_references(given, file)
        _set_attrs(file, attrs)


def _is_same(stored: Any, value: Any) -> bool:
    stored, value = np.ravel(stored), np.ravel(value)
    return bool(stored.dtype == value.dtype and stored.tobytes() == value.tobytes())


def _detach_from_other_files(given: Any, file: Any, source: Path, filled: list[str]) -> bool:
    """Make the copy readable outside its input's folder, and keep what is written out of any other file.

    Return whether a dataset had to be replaced.
    """
    for name in filled:
        for step in [*list(enclosing_groups(name))[-2::-1], name]:
            if step not in file or given[step].file != given[posixpath.dirname(step) or "/"].file:
                del file[step]
                given.copy(given[step], file, step, expand_soft=True, expand_external=True)
                break
    replaced = False
    for name, link in _links(file).items():
        if isinstance(link, h5py.ExternalLink) and (beside := source.parent / link.filename).exists():
            del file[name]
            file[name] = h5py.ExternalLink(str(beside), link.path)
        elif (
            isinstance(link, h5py.HardLink) and name not in filled and _is_elsewhere(node := given.get(name))
        ):
            copy_values(StoredArray(node), _replace_dataset(file, name, node, StoredArray(node)))
            replaced = True
    return replaced


def _links(file: Any) -> dict[str, Any]:
    names: list[str] = []
    file.visit_links(names.append)
    return {name: file.get(name, getlink=True) for name in names}


def _is_elsewhere(node: Any) -> bool:
    """Return whether other files hold the values of a dataset."""
    return isinstance(node, h5py.Dataset) and bool(node.is_virtual or node.external)


def _is_reusable(old: Any, result: StoredArray) -> bool:
    """Return whether a result can be written over a dataset. A scale-offset filter would round the fill."""
    return old.dtype.newbyteorder("=") == result.dtype and not _is_elsewhere(old) and old.scaleoffset is None


def _create_like(file: Any, name: str, old: Any, variable: StoredArray) -> Any:
    layout = {key: getattr(old, key) for key in ("chunks", "shuffle", "fletcher32")}
    if old.chunks:
        # h5py names the filters that it can always write.
        layout["compression"] = (
            old.compression if old.compression in (None, "gzip", "lzf", "szip") else "gzip"
        )
        layout |= {"compression_opts": old.compression_opts, "maxshape": old.maxshape}
    if variable.decoded and variable.dtype.kind == "f":
        layout["fillvalue"] = gap_code(variable.attrs)
    return file.create_dataset(name, variable.shape, variable.dtype, **layout)


def _axes(node: Any) -> list[tuple[str, list[Any]]]:
    """Return the label and the dimension scales of each axis."""
    return [(axis.label, axis.values()) for axis in node.dims]


def _set_axes(node: Any, axes: list[tuple[str, list[Any]]]) -> None:
    for axis, (label, scales) in zip(node.dims, axes, strict=True):
        if label != axis.label:
            axis.label = label
        for scale in scales:
            axis.attach_scale(scale)


def _replace_dataset(file: Any, name: str, original: Any, variable: StoredArray) -> Any:
    """Make a new dataset under each name of the old one, with its attributes and dimension scales."""
    old, axes = file[name], _axes(file[name])
    names = [
        key for key, link in _links(file).items() if isinstance(link, h5py.HardLink) and file[key] == old
    ]
    for axis in old.dims:
        for scale in axis.values():
            axis.detach_scale(scale)
    # The room of the old values is free for the new ones once nothing refers to them.
    old.id.close()
    for key in names:
        del file[key]
    node = _create_like(file, names[0], original, variable)
    for key in names[1:]:
        file[key] = node
    for key in original.attrs:
        if key not in SCALE_KEYS:
            node.attrs.create(key, original.attrs[key], dtype=original.attrs.get_id(key).dtype)
    _set_axes(node, axes)
    return node


def _renew_references(given: Any, file: Any) -> None:
    """Point each reference in the copy at the object that has the name of its target in the input."""

    def renewed(values: Any) -> Any:
        if isinstance(values, np.ndarray | np.void):
            keys: Any = values.dtype.names or (np.ndindex(values.shape) if values.dtype.hasobject else ())
            for key in keys:
                values[key] = renewed(values[key])
        elif isinstance(values, h5py.Reference) and values and (name := h5py.h5r.get_name(values, given.id)):
            if isinstance(values, h5py.RegionReference):
                return h5py.h5r.create(
                    file.id, name, h5py.h5r.DATASET_REGION, h5py.h5r.get_region(values, given.id)
                )
            return file[name].ref
        return values

    nodes = {"/": given}
    given.visititems(nodes.__setitem__)
    for name, node in nodes.items():
        for key in set(node.attrs) - set(SCALE_KEYS):
            if (stored := node.attrs.get_id(key)).shape is not None and _has_references(stored):
                file[name].attrs.create(key, renewed(node.attrs[key]), dtype=stored.dtype)
        if getattr(node, "size", 0) and _has_references(node.id):
            file[name][...] = renewed(node[...])


def _has_references(stored: Any) -> bool:
    return bool(stored.get_type().detect_class(h5py.h5t.REFERENCE))


def _set_attrs(node: Any, attrs: Attrs) -> None:
    """Set attributes. Numbers and text keep their types, and what HDF5 has no type for is kept as JSON."""
    for key, value in attrs.items():
        typed = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufcSV"
        if not (typed or isinstance(value, bytes)):
            value = as_json(value)
            items = value if isinstance(value, list) else [value]
            if not any(all(isinstance(item, kind) for item in items) for kind in (str, int | float)):
                value = json.dumps(value)
            elif isinstance(value, str):
                value = readable_text(value)
        node.attrs[key] = value
