"""Reading and writing Zarr. An input is opened for reading only, in a form that every worker can use."""

import posixpath
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.abc.store import Store
from zarr.core.sync import collect_aiterator, sync
from zarr.storage import FsspecStore, LocalStore, StorePath, WrapperStore, ZipStore

from dtucker.algebra.tucker import whole_box
from dtucker.errors import InputError
from dtucker.execution.protocols import Target
from dtucker.execution.shared_folders import require_visible
from dtucker.io.attributes import Attrs, json_attrs, only, typed_attrs
from dtucker.io.cf_decoding import UNDECODED
from dtucker.io.file_types import ZARR_METADATA, Format
from dtucker.io.formats.contents import DEFLATE, FileContents, Group, warn_left_out
from dtucker.io.read_options import ReadOptions
from dtucker.io.stored_array import StoredArray, chunk_keys
from dtucker.io.variable_choice import choose_array, choose_group, from_undecoded
from dtucker.paths import Location, Url, temporary_path

ROOT_DOCUMENTS = (*ZARR_METADATA, ".zmetadata")
ARRAY_DOCUMENTS = {2: (".zarray", ".zattrs"), 3: ("zarr.json",)}
KEYS_PER_TASK = 256


class StoreUrl(Url):
    """The URL of a Zarr store. A web server need not answer for a folder, but it does for the metadata."""

    __slots__ = ()

    def exists(self) -> bool:
        return any((self / name).exists() for name in ROOT_DOCUMENTS)


def read_zarr(path: Location, reading: ReadOptions) -> StoredArray:
    """Return the array in a folder, in a zip file or at a URL."""
    store, root = path, ""
    if isinstance(path, Path) and path.is_file():
        # The zip file may have been made from inside the store's folder or from above it.
        with zipfile.ZipFile(path) as archive:
            parts = [name.rpartition("/") for name in archive.namelist()]
        root = min((folder for folder, _, name in parts if name in ROOT_DOCUMENTS), key=len, default="")
        store = ZipStore(path, mode="r")  # type: ignore[assignment]
    elif str(path).startswith("zip:"):
        # Before 2026.9, fsspec raises KeyError for a file that the archive lacks.
        absent = (FileNotFoundError, KeyError)
        store = FsspecStore.from_url(str(path), read_only=True, allowed_exceptions=absent)  # type: ignore[assignment]
    raw = from_zarr_object(zarr.open(store, path=root, mode="r"), reading, str(path))
    return replace(raw, path=StoreUrl(path)) if isinstance(path, Url) else raw


def from_zarr_object(node: Any, reading: ReadOptions, where: str) -> StoredArray:
    """Return the array of a Zarr array, group, Store or StorePath, or of a mapping of fsspec's."""
    if not isinstance(node, zarr.Group | zarr.Array):
        store, path = (node.store, node.path) if isinstance(node, StorePath) else (node, None)
        store = store if isinstance(store, Store) else FsspecStore.from_mapper(store, read_only=True)
        try:
            node = zarr.open(_read_only(store), path=path, mode="r")
        except (FileNotFoundError, zipfile.BadZipFile) as error:
            raise InputError(f"{store} holds no Zarr group or array ({error}). Check its path.") from error
    if isinstance(node, zarr.Group):
        return _from_group(node, reading, where)
    if reading.name != node.name:
        reading.check_unnamed(where)
    return from_zarr_array(node)


def from_zarr_array(array: "zarr.Array[Any]") -> StoredArray:
    """Return an array with the attributes and encoding that xarray would give it, undecoded."""
    path, private = local_path(array), is_unfinished_zip(array.store)
    if isinstance(array.store, LocalStore):
        array = zarr.open_array(path, mode="r")
    elif (store := _read_only(array.store)) is not array.store:
        array = zarr.open_array(store, path=array.path, mode="r", zarr_format=array.metadata.zarr_format)
    attrs: dict[Any, Any] = dict(array.attrs)
    dims = attrs.pop("_ARRAY_DIMENSIONS", None) or getattr(array.metadata, "dimension_names", None)
    encoding = {key: getattr(array, key) for key in ("chunks", "shards", "compressors", "fill_value")}
    if array.metadata.zarr_format == 3:
        encoding["serializer"] = array.serializer
        if isinstance(attrs.get("_FillValue"), str):
            from xarray.backends.zarr import FillValueCoder

            attrs["_FillValue"] = FillValueCoder.decode(attrs["_FillValue"], array.dtype)
    elif dims and array.fill_value is not None:
        attrs.setdefault("_FillValue", array.fill_value)
    named = tuple(dims) if dims and None not in dims else None
    return StoredArray(array, named, attrs, encoding, path=path, private=private)


def _from_group(group: zarr.Group, reading: ReadOptions, where: str) -> StoredArray:
    """Return a variable with its labels if its group is an xarray dataset, and otherwise a plain array."""
    source: dict[str, Any] = {"path": local_path(group), "private": is_unfinished_zip(group.store)}
    if (store := _read_only(group.store)) is not group.store:
        group = zarr.open_group(store, path=group.path, mode="r", zarr_format=group.metadata.zarr_format)
    source |= {"origin": Format.ZARR, "container": group}
    nodes, consolidated = _nodes(group)
    arrays = {name: from_zarr_array(node) for name, node in nodes.items() if isinstance(node, zarr.Array)}
    if reading.name is None and (finest := _finest_level(group.attrs)) in arrays:
        reading = replace(reading, var=finest)
    grids = [name for name, raw in arrays.items() if len(raw.shape) > 1]
    series = [name for name, raw in arrays.items() if raw.shape and raw.dims != (posixpath.basename(name),)]
    inner = choose_group(grids or series, list(arrays), reading, where)
    if not _is_dataset([raw for name, raw in arrays.items() if posixpath.dirname(name) == inner]):
        return replace(choose_array(arrays, reading, where), **source)
    import xarray as xr

    within = f"{group.path}/{inner}".strip("/") or None
    opened: Any = store
    dataset = xr.open_dataset(
        opened, engine=xr.backends.ZarrBackendEntrypoint, group=within, consolidated=consolidated, **UNDECODED
    )
    raw = from_undecoded(dataset, inner, reading, where)
    return replace(raw, array=arrays[posixpath.join(inner, str(raw.name))].array, **source)


def _nodes(group: zarr.Group) -> tuple[dict[str, Any], bool]:
    """Return everything below `group` by its path, and whether that came from consolidated metadata.

    Consolidated metadata goes stale, so each array's own is read where the store can list them. The listings
    of a web server are not relied on.
    """
    on_the_web = str(getattr(_innermost(group.store), "path", "")).startswith(("http://", "https://"))
    if not (on_the_web and group.metadata.consolidated_metadata):
        unconsolidated = zarr.open_group(group.store, path=group.path, mode="r", use_consolidated=False)
        if listed := dict(sorted(unconsolidated.members(None))):
            return listed, False
    if on_the_web and not group.metadata.consolidated_metadata:
        raise InputError(
            "The server does not list the arrays of this Zarr group, which has no consolidated metadata. "
            "Give the URL of the array itself, or run zarr.consolidate_metadata on the store."
        )
    return dict(sorted(group.members(None))), True


def _is_dataset(arrays: Sequence[StoredArray]) -> bool:
    """Return whether all dimensions are named and each name has one length, which a pyramid's have not."""
    if not arrays or any(raw.dims is None and raw.shape for raw in arrays):
        return False
    sizes = {size for raw in arrays for size in zip(raw.dims or (), raw.shape, strict=True)}
    return len(sizes) == len(dict(sizes))


def _finest_level(attrs: Any) -> str | None:
    """Return the finest level of an OME-Zarr image. Since version 0.5, the levels are under the key `ome`."""
    match attrs.get("ome", dict(attrs)):
        case {"multiscales": [{"datasets": [{"path": str(path)}, *_]}]}:
            return path
    return None


def _read_only(store: Store) -> Store:
    """Return a store that cannot be written and has an absolute path, which may be `store` itself."""
    if isinstance(store, WrapperStore):
        inner = _read_only(store._store)
        return store if inner is store._store else store._with_store(inner)
    if isinstance(store, LocalStore):
        return LocalStore(store.root.resolve(), read_only=True)
    if isinstance(store, ZipStore):
        if is_unfinished_zip(store):
            with zipfile.ZipFile(path := temporary_path(store.path.name), "w") as copy:
                for key in set(collect_aiterator(store.list())):
                    stored: Any = sync(StorePath(store, key).get())
                    copy.writestr(key, stored.to_bytes())
            return ZipStore(path, mode="r")
        ready = not is_writable_zip(store) and store.path.is_absolute()
        return store if ready else ZipStore(store.path.resolve(), mode="r")
    try:
        return store if store.read_only else store.with_read_only(True)
    except NotImplementedError as error:
        raise InputError(
            f"The data is in a {type(store).__name__} that is open for writing. Open it with read_only=True."
        ) from error


def is_writable_zip(store: Store) -> bool:
    """Return whether unpickling `store` would open its zip file for writing, which can empty the file."""
    return isinstance(zipped := _innermost(store), ZipStore) and zipped._zmode != "r"


def is_unfinished_zip(store: Store) -> bool:
    """Return whether a zip file is still being written. Nobody else can read it until it is closed."""
    return is_writable_zip(store) and store._is_open


def _innermost(store: Store) -> Store:
    return _innermost(store._store) if isinstance(store, WrapperStore) else store


def local_path(node: Any) -> Path | None:
    """Return the folder of a group or array on this machine, or the zip file that holds it."""
    if isinstance(store := _innermost(node.store), LocalStore):
        return Path(store.root, node.path).resolve()
    return store.path.resolve() if isinstance(store, ZipStore) else None


def zarr_contents(root: zarr.Group) -> FileContents:
    """Return the contents of a group, to be written in another format."""
    nodes, groups, variables = {"": root} | _nodes(root)[0], {}, {}
    bounds = {str(node.attrs.get("bounds")) for node in nodes.values()}
    for name, node in nodes.items():
        if isinstance(node, zarr.Group):
            groups[name] = Group(dict(node.attrs))
            continue
        raw, last = from_zarr_array(node), posixpath.basename(name)
        dims = raw.dims or tuple(f"dim_{mode}_{n}" for mode, n in enumerate(raw.shape))
        encoding = only(raw.encoding, ("chunks", "compressors"))
        encoding |= {"filters": DEFLATE} if encoding["compressors"] and raw.shape else {}
        # JSON has only one type of number, so the types that CF ties to the variable's are restored.
        attrs = typed_attrs(raw.attrs, raw.dtype)
        if dims == (last,) or last in bounds:
            # Every Zarr array has a fill value, but CF allows coordinates none.
            attrs.pop("_FillValue", None)
        variables[name] = StoredArray(raw.array, dims, attrs, encoding)
    return FileContents(groups, variables)


@contextmanager
def quiet_zarr() -> Iterator[None]:
    """Silence Zarr's warnings about consolidated metadata and text coordinates, which xarray expects."""
    with warnings.catch_warnings(action="ignore", category=zarr.errors.ZarrUserWarning):
        warnings.simplefilter("ignore", zarr.errors.ZarrFutureWarning)
        yield


def copy_zarr(
    raw: StoredArray, path: Location, skipped: Collection[str], attrs: Attrs, scheduler: Any
) -> None:
    """Copy the store of `raw` key by key, except for the arrays `skipped`. No chunk is decoded."""
    from dask.base import compute
    from dask.delayed import delayed

    given, tasks = raw.container, []
    version = given.metadata.zarr_format
    root = zarr.create_group(path, zarr_format=version, attributes={**given.attrs, **attrs}, overwrite=True)
    for name, node in _nodes(given)[0].items():
        if isinstance(node, zarr.Group):
            root.create_group(name, attributes=dict(node.attrs))
        elif name not in skipped:
            places, keys = (node.store_path, root.store_path / name), chunk_keys(node, whole_box(node.shape))
            _copy_keys(*places, ARRAY_DOCUMENTS[version], ())
            while batch := list(islice(keys, KEYS_PER_TASK)):
                tasks.append(delayed(_copy_keys)(*places, batch, (raw.path, path)))
    compute(tasks, scheduler=scheduler)


def _copy_keys(source: Any, target: Any, keys: Iterable[str], paths: Sequence[Location | None]) -> None:
    for path in paths:
        require_visible(path)
    for key in keys:
        if (value := sync((source / key).get())) is not None:
            sync((target / key).set(value))


def write_zarr(contents: FileContents, path: Location, version: Any, scheduler: Any) -> None:
    """Write the contents of another format as xarray would store them."""
    import dask.array as da
    from xarray.backends.zarr import FillValueCoder

    for name, group in contents.groups.items():
        zarr.create_group(
            path, path=name, zarr_format=version, attributes=json_attrs(group.attrs), overwrite=True
        )
    large, targets = [], []
    for name, variable in contents.variables.items():
        if variable.encoding.get("ragged"):
            warn_left_out(name, "its rows vary in length")
            continue
        attrs, text, shape = dict(variable.attrs), variable.dtype.kind in "OT", variable.shape
        dtype: Any = str if text else variable.dtype.newbyteorder("=")
        fill = attrs.pop("_FillValue", None)
        # No whole number can match a fill value of NaN, and xarray cannot read that of a string.
        fill = None if text or (dtype.kind in "iu" and not np.isfinite(fill or 0)) else fill
        if version == 3 and fill is not None and dtype.kind in "iuf":
            attrs["_FillValue"] = FillValueCoder.encode(fill, dtype)
        single = variable.block == shape
        layout = {
            "chunks": tuple(max(n, 1) for n in shape) if single else variable.chunks or variable.block,
            "compressors": variable.encoding.get("compressors", "auto") or None,
        }
        array = create_array(
            path,
            name,
            variable.dim_names,
            attrs,
            version,
            shape=shape,
            dtype=dtype,
            fill_value=fill,
            **layout,
        )
        if single or text:
            for box in variable.boxes():
                array[box] = variable.read(box)
        else:
            large.append(variable.lazy().rechunk(variable.block))
            targets.append(Target(array, array.chunks, path))
    if large:
        da.store(large, targets, lock=False, scheduler=scheduler)  # type: ignore[arg-type]


def create_array(
    root: Location, name: str | None, dims: Sequence[str] | None, attrs: Attrs, version: Any, **layout: Any
) -> "zarr.Array[Any]":
    """Create an array whose dimensions are named as xarray names them in this version of Zarr."""
    if version == 3:
        layout["dimension_names"] = dims
    elif dims is not None:
        attrs = {**attrs, "_ARRAY_DIMENSIONS": dims}
    # Zarr would otherwise compare every chunk with the fill value.
    layout |= {"attributes": json_attrs(attrs), "config": {"write_empty_chunks": True}}
    return zarr.create_array(root, name=name, zarr_format=version, overwrite=True, **layout)


def layout_like(raw: StoredArray) -> dict[str, Any]:
    """Return the chunks, shards, keys and compression of `raw`, if it has any, for `create_array`."""
    layout = {"compressors": raw.encoding["compressors"] or None} if raw.zarr_format else {}
    if isinstance(raw.array, zarr.Array):
        metadata: Any = raw.array.metadata
        keys = (
            metadata.chunk_key_encoding
            if raw.zarr_format == 3
            else {"name": "v2", "separator": metadata.dimension_separator}
        )
        layout |= {"chunks": raw.array.chunks, "chunk_key_encoding": keys}
    if len(raw.encoding.get("shards") or ()) == len(raw.shape):
        layout |= only(raw.encoding, ("chunks", "shards"))
    return layout
