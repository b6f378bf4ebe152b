"""Files that hold arrays by name and without coordinates: NumPy's, MATLAB's and plain HDF5."""

import struct
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import IO, Any

import numpy as np

from dtucker.algebra.products import Array
from dtucker.algebra.tucker import Box
from dtucker.execution.blocks import BLOCK_BYTES, slab_shape
from dtucker.execution.shared_folders import require_visible
from dtucker.io.file_types import require
from dtucker.io.limits import check_memory
from dtucker.io.stored_array import Access, StoredArray

# What HDF5 and MATLAB keep in attributes for their own use.
INTERNAL = ("DIMENSION_", "REFERENCE_LIST", "CLASS", "NAME", "MATLAB_", "_Netcdf4")


@dataclass(frozen=True)
class InFile:
    """An array that is opened for each read, so that it can be sent to a worker and holds no memory."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype
    fortran: bool

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, box: Box) -> Array:
        require_visible(self.path)
        return np.ascontiguousarray(self._read(box[::-1]).T if self.fortran else self._read(box))

    def _read(self, box: Box) -> Array:
        """`box` has the modes in the order in which they are stored."""
        raise NotImplementedError

    def raw(self, chunks: tuple[int, ...] | None = None, **encoding: Any) -> StoredArray:
        step = -1 if self.fortran else 1
        if chunks is None and all(self.shape):
            chunks = slab_shape(self.shape[::step], self.dtype.itemsize, BLOCK_BYTES)
        return StoredArray(self, Access.STORE, encoding={"chunks": chunks and chunks[::step], **encoding})  # type: ignore[dict-item]


@dataclass(frozen=True)
class Mapped(InFile):
    offset: int

    def _read(self, box: Box) -> Array:
        shape = self.shape[::-1] if self.fortran else self.shape
        return np.array(np.memmap(self.path, self.dtype, "r", self.offset, shape)[box])


@dataclass(frozen=True)
class Zipped(InFile):
    """A compressed member of an .npz file, which can only be read whole."""

    member: str

    def _read(self, box: Box) -> Array:
        values = self.load()
        return (values.T if self.fortran else values)[box]

    def load(self) -> Array:
        size = prod(self.shape) * self.dtype.itemsize
        check_memory(size, f"{self.member} in {self.path}", "Save it without compression, or as Zarr.")
        with np.load(self.path) as archive:
            return np.asarray(archive[self.member])


@dataclass(frozen=True)
class InHdf5(InFile):
    name: str

    def _read(self, box: Box) -> Array:
        with require("h5py").File(self.path, "r") as file:
            return np.asarray(file[self.name][box])


def read_npy(path: Path) -> StoredArray:
    with path.open("rb") as file:
        shape, fortran, dtype = _header(file)
        if file.tell() + prod(shape) * dtype.itemsize > path.stat().st_size and not dtype.hasobject:
            raise ValueError("it is shorter than its header says")
        return Mapped(path, shape, dtype, fortran, file.tell()).raw()


def npz_members(path: Path) -> dict[str, StoredArray]:
    members = {}
    with zipfile.ZipFile(path) as archive, path.open("rb") as whole:
        for info in (info for info in archive.infolist() if info.filename.endswith(".npy")):
            with archive.open(info) as file:
                (shape, fortran, dtype), header = _header(file), file.tell()
            array: InFile = Zipped(path, shape, dtype, fortran, info.filename)
            if info.compress_type == zipfile.ZIP_STORED and shape and all(shape):
                # A member follows 30 bytes that end in the lengths of its name and of its extra field.
                whole.seek(info.header_offset + 26)
                start = info.header_offset + 30 + sum(struct.unpack("<HH", whole.read(4)))
                array = Mapped(path, shape, dtype, fortran, start + header)
            if not dtype.hasobject:
                whole_member = (shape[::-1] if fortran else shape) if isinstance(array, Zipped) else None
                members[info.filename.removesuffix(".npy")] = array.raw(whole_member)
    return members


def _header(file: IO[bytes]) -> tuple[tuple[int, ...], bool, np.dtype]:
    first = np.lib.format.read_magic(file) == (1, 0)
    return (np.lib.format.read_array_header_1_0 if first else np.lib.format.read_array_header_2_0)(file)


def hdf5_members(path: Path, wanted: Sequence[Any] = (), matlab: bool = False) -> dict[str, StoredArray]:
    """The datasets of a file, each once, and those that the names `wanted` reach through links.

    Every link is followed in a file that has no array of its own. MATLAB's arrays get their axes back in
    MATLAB's order.
    """
    h5py, members = require("h5py"), {}

    def visit(name: str, node: Any) -> None:
        if matlab and name.startswith("#"):
            return
        if matlab and "MATLAB_sparse" in node.attrs:
            members[name] = StoredArray(_matlab_sparse(node), Access.MEMORY)
        if not isinstance(node, h5py.Dataset) or node.shape is None or node.dtype.kind == "O":
            return
        if matlab and (node.attrs.get("MATLAB_class") == b"char" or "MATLAB_sparse" in node.parent.attrs):
            return
        array = InHdf5(path, node.shape[::-1] if matlab else node.shape, node.dtype, matlab, name)
        raw = array.raw(node.chunks, fill_value=node.fillvalue if node.dtype.kind in "iuf" else None)
        dims = tuple(dim.label or (Path(dim[0].name).name if len(dim) else "") for dim in node.dims)
        named = all(dims) and len(set(dims)) == len(dims) > 0
        members[name] = replace(
            raw,
            attrs=plain_attrs(node.attrs),
            dims=dims if named else None,
            more_paths=() if node.file == file else (Path(node.file.filename).resolve(),),
        )

    with h5py.File(path, "r") as file:
        file.visititems(visit)
        links = [name.strip("/") for name in wanted if isinstance(name, str) and name.strip("/")]
        if not links and not any(len(raw.shape) > 1 for raw in members.values()):
            file.visit_links(links.append)
        for link in links:
            within: list[str] = []
            # The library reaches each object by one name only, and follows neither soft nor external links.
            if isinstance(group := file.get(link), h5py.Group) and not any(
                name.startswith(f"{link}/") and len(raw.shape) > 1 for name, raw in members.items()
            ):
                group.visit_links(within.append)
            for name in (link, *(f"{link}/{inner}" for inner in within)):
                if name not in members and (node := file.get(name)) is not None:
                    visit(name, node)
    return members


def _matlab_sparse(group: Any) -> Any:
    """MATLAB stores the columns compressed, and leaves out the rows and values of a matrix of zeros."""
    from scipy.sparse import csc_array

    values, rows, starts = (np.ravel(group.get(key, [])) for key in ("data", "ir", "jc"))
    if values.dtype.names:
        values = values["real"] + 1j * values["imag"]
    shape = int(np.ravel(group.attrs["MATLAB_sparse"])[0]), len(starts) - 1
    matrix = csc_array((values, rows.astype(np.int64), starts.astype(np.int64)), shape)
    matrix.check_format(full_check=True)
    return matrix


def plain_attrs(attrs: Mapping[Any, Any]) -> dict[Any, Any]:
    """The attributes of an array, without those of HDF5's own."""
    return {key: _attribute(attrs[key]) for key in attrs if not str(key).startswith(INTERNAL)}


def _attribute(value: Any) -> Any:
    """HDF5 writers give text as bytes, and single numbers as arrays."""
    if isinstance(value, np.ndarray) and value.size == 1:
        value = value.flat[0]
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def matlab_members(path: Path) -> dict[str, StoredArray]:
    from scipy.io import loadmat, matlab, whosmat

    try:
        version = matlab.matfile_version(str(path), appendmat=False)[0]
    except (matlab.MatReadError, IndexError) as error:
        raise ValueError(str(error)) from error
    if version == 2:
        return hdf5_members(path, matlab=True)
    cells = sum(prod(shape) for _, shape, kind in whosmat(str(path), appendmat=False) if kind != "sparse")
    check_memory(cells, str(path), "Save it with -v7.3, which is read in parts.")
    variables = loadmat(str(path), appendmat=False).items()
    found = (pair for name, value in variables if not name.startswith("__") for pair in _fields(name, value))
    return {name: StoredArray(value, Access.MEMORY) for name, value in found}


def _fields(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """The arrays in a variable. Those in a structure, such as a Tensor Toolbox tensor, are `name/field`."""
    if value.dtype.names and value.size == 1:
        for field in value.dtype.names:
            yield from _fields(f"{name}/{field}", np.asarray(value).flat[0][field])
    elif value.dtype.kind in "biufc":
        yield name, value
