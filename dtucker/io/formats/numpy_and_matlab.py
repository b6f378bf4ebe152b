"""Reading and writing NumPy's and MATLAB's files, which hold arrays by name and without attributes."""

import os
import re
import struct
import zipfile
from collections.abc import Iterator, Mapping
from functools import partial
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.io.cf_decoding import check_exact
from dtucker.io.file_types import require
from dtucker.io.limits import check_memory
from dtucker.io.listed_entries import from_indices, from_sparse, is_sparse
from dtucker.io.read_options import ReadOptions
from dtucker.io.stored_array import StoredArray, array_in_file
from dtucker.io.variable_choice import choose_array

SPTENSOR_FIELDS = ("subs", "vals", "size")


def read_npy(path: Path, reading: ReadOptions) -> StoredArray:
    reading.check_unnamed(str(path))
    mapped: Any = npy.open_memmap(path, "r")
    return _memory_mapped(path, mapped.offset, mapped.shape, mapped.dtype, -1 if np.isfortran(mapped) else 1)


def _memory_mapped(path: Path, start: int, shape: tuple[int, ...], dtype: np.dtype, step: int) -> StoredArray:
    read = partial(_read_mapped, dtype, start, shape[::step])
    return array_in_file(path, read, shape[::step], dtype, None, step)


def _read_mapped(dtype: np.dtype, start: int, shape: tuple[int, ...], path: Path, box: Box) -> Array:
    return np.array(np.memmap(path, dtype, "r", start, shape)[box])


def read_npz(path: Path, reading: ReadOptions) -> StoredArray:
    """Return one array of an archive. NumPy cannot map these into memory, so their headers are read here."""
    arrays, compressed = {}, set()
    with zipfile.ZipFile(path) as archive, path.open("rb") as whole:
        for info in (info for info in archive.infolist() if info.filename.endswith(".npy")):
            with archive.open(info) as file:
                first = npy.read_magic(file) == (1, 0)
                shape, fortran, dtype = (npy.read_array_header_1_0 if first else npy.read_array_header_2_0)(
                    file
                )
                name, header = info.filename.removesuffix(".npy"), file.tell()
            if dtype.hasobject:
                continue
            if info.compress_type == zipfile.ZIP_STORED and shape and all(shape):
                # A member follows 30 bytes that end in the lengths of its name and of its extra field.
                whole.seek(info.header_offset + 26)
                start = info.header_offset + 30 + sum(struct.unpack("<HH", whole.read(4)))
                arrays[name] = _memory_mapped(path, start + header, shape, dtype, -1 if fortran else 1)
            else:
                read = partial(_read_compressed, info.filename, info.file_size)
                arrays[name] = array_in_file(path, read, shape, dtype, shape, 1)
                compressed.add(name)
    # A compressed array can only be read whole, so those that every pass needs are loaded once.
    for name in compressed & {choose_array(arrays, reading, str(path)).name, *reading.aligned_names}:
        arrays[name] = StoredArray(arrays[name].read())
    return choose_array(arrays, reading, str(path))


def _read_compressed(member: str, size: int, path: Path, box: Box) -> Array:
    check_memory(size, f"{member} in {path}", "Save it without compression, or as Zarr.")
    with np.load(path) as archive:
        return np.asarray(archive[member][box])


def read_matlab(path: Path, reading: ReadOptions) -> StoredArray:
    from scipy.io import loadmat, matlab, whosmat

    try:
        version = matlab.matfile_version(str(path), appendmat=False)[0]
    except (matlab.MatReadError, IndexError) as error:
        raise ValueError(str(error)) from error
    if version == 2:
        require("h5py")
        from dtucker.io.formats.hdf5 import matlab_arrays

        arrays = matlab_arrays(path)
    else:
        cells = sum(prod(shape) for _, shape, kind in whosmat(str(path), appendmat=False) if kind != "sparse")
        check_memory(cells, str(path), "Save it with -v7.3, which is read in parts.")
        loaded = loadmat(str(path), appendmat=False)
        arrays = dict(pair for name in loaded if name[:2] != "__" for pair in _fields(name, loaded[name]))
    return choose_array(_with_sptensors(arrays, reading), reading, str(path))


def _fields(name: str, value: Any) -> Iterator[tuple[str, StoredArray]]:
    """Yield the arrays in a MATLAB variable. The fields of a structure are named `name/field`."""
    if value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _fields(f"{name}/{field}", np.asarray(value).flat[0][field])
    elif value.dtype.kind in "biufc":
        yield name, from_sparse(value, ReadOptions()) if is_sparse(value) else StoredArray(value)


def _with_sptensors(arrays: dict[str, StoredArray], reading: ReadOptions) -> dict[str, StoredArray]:
    """Replace the three fields of each sparse tensor of the Tensor Toolbox by one array."""
    for stem in [name.removesuffix("/subs") for name in arrays if name.endswith("/subs")]:
        if all(f"{stem}/{field}" in arrays for field in SPTENSOR_FIELDS):
            subs, vals, size = (arrays.pop(f"{stem}/{field}").read() for field in SPTENSOR_FIELDS)
            if subs.shape != (vals.size, size.size) or not ((subs >= 1) & (subs <= size.ravel())).all():
                raise ValueError(f"the subscripts of {stem} do not fit its size")
            check_exact(vals, vals != reading.missing_value)
            options = ReadOptions(aggregate=reading.aggregate)
            arrays[stem] = from_indices(subs.T.astype(int) - 1, vals.ravel(), size.ravel().tolist(), options)
    return arrays


def write_npy(array: Any, path: Path) -> None:
    """Write a NumPy array, or a Dask array block by block."""
    if isinstance(array, np.ndarray) or not array.size:
        with path.open("wb") as file:
            return np.save(file, np.asarray(array))
    # The room is reserved first, since a full disk under a memory map kills the process.
    npy.open_memmap(path, "w+", array.dtype, array.shape)
    with path.open("r+b") as file:
        if hasattr(os, "posix_fallocate"):
            os.posix_fallocate(file.fileno(), 0, path.stat().st_size)
    array.store(target := npy.open_memmap(path, "r+"), lock=False, scheduler="threads")
    target.flush()


def write_npz(variables: Mapping[Any, Any], path: Path) -> None:
    """Write xarray variables one at a time. Those that are neither numbers nor times become text."""
    member = path.with_suffix(".member")
    with zipfile.ZipFile(path, "w") as archive:
        for name, one in variables.items():
            write_npy(one.data if one.dtype.kind in "biufcMm" else one.to_numpy().astype(str), member)
            archive.write(member, f"{name}.npy")
            member.unlink()


def write_matlab(variables: Mapping[Any, Any], path: Path) -> None:
    """Write xarray variables, with `name/field` as a field of a structure. All but numbers become text."""
    from scipy.io import savemat

    root: dict[str, Any] = {}
    # Names that MATLAB allows come first, so that they are kept where another is changed to the same.
    for name in sorted(variables, key=lambda name: _matlab_name(str(name)) != name):
        *parents, last = map(_matlab_name, str(name).split("/"))
        level, values = root, variables[name].to_numpy()
        for parent in parents:
            level = level.setdefault(parent, {})
        while last in level:
            last += "_"
        level[last] = values if values.dtype.kind in "biufc" else values.astype(str)
    with path.open("wb") as file:
        savemat(file, root, long_field_names=True)


def _matlab_name(name: str) -> str:
    """Return a name that MATLAB allows: a letter, and then letters, digits and underscores."""
    name = re.sub(r"\W", "_", name, flags=re.ASCII)
    return name if name[:1].isalpha() else f"x{name}"
