"""Zarr stores as inputs: opened for reading only, in a form that means the same on every worker."""

import atexit
import posixpath
import shutil
import zipfile
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

import zarr
from zarr.abc.store import Store
from zarr.core.sync import collect_aiterator, sync
from zarr.storage import LocalStore, StorePath, WrapperStore, ZipStore

from dtucker.errors import InputError
from dtucker.paths import Url

ROOT_DOCUMENTS = ("zarr.json", ".zgroup", ".zarray", ".zmetadata")


class StoreUrl(Url):
    """The URL of a Zarr store. A web server need not answer for a folder, but it does for the metadata."""

    __slots__ = ()

    def __truediv__(self, name: str) -> Url:
        """In a chained URL such as `zip://::s3://bucket/a.zip`, the path within the archive comes first."""
        inner, _, archive = self.partition("::")
        if not inner.startswith("zip"):
            return super().__truediv__(name)
        within = posixpath.join(inner.partition("://")[2], name)
        return Url(f"zip://{within}::{archive}")

    def exists(self) -> bool:
        return any((self / name).exists() for name in ROOT_DOCUMENTS)


def temporary_path(name: str) -> Path:
    """A place on this machine for a file that is kept for as long as the process lives."""
    folder = mkdtemp(prefix="dtucker-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder, name)


def read_only(store: Store) -> Store:
    """`store` itself if it needs no change. Paths are absolute, since workers have folders of their own."""
    if isinstance(store, WrapperStore):
        inner = read_only(store._store)
        return store if inner is store._store else store._with_store(inner)
    if isinstance(store, LocalStore):
        return LocalStore(store.root.resolve(), read_only=True)
    if isinstance(store, ZipStore):
        if is_unfinished_zip(store):
            return ZipStore(_finished_copy(store), mode="r")
        ready = not is_writable_zip(store) and store.path.is_absolute()
        return store if ready else ZipStore(store.path.resolve(), mode="r")
    try:
        return store if store.read_only else store.with_read_only(True)
    except NotImplementedError as error:
        raise InputError(
            f"The data is in a {type(store).__name__} that is open for writing. Open it with read_only=True."
        ) from error


def is_writable_zip(store: Store) -> bool:
    """Such a store opens its file in its own mode again when it is unpickled, which can empty the file."""
    return isinstance(zipped := innermost(store), ZipStore) and zipped._zmode != "r"


def is_unfinished_zip(store: Store) -> bool:
    """A zip file gets its directory when its writer closes it, and nobody else can read it before that."""
    return is_writable_zip(store) and store._is_open


def innermost(store: Store) -> Store:
    return innermost(store._store) if isinstance(store, WrapperStore) else store


def local_path(node: Any) -> Path | None:
    """The folder of a group or array on this machine, or the zip file that holds it."""
    if isinstance(store := innermost(node.store), LocalStore):
        return Path(store.root, node.path).resolve()
    return store.path.resolve() if isinstance(store, ZipStore) else None


def _finished_copy(store: ZipStore) -> Path:
    with zipfile.ZipFile(path := temporary_path(store.path.name), "w") as copy:
        for key in set(collect_aiterator(store.list())):
            stored: Any = sync(StorePath(store, key).get())
            copy.writestr(key, stored.to_bytes())
    return path


def open_zipped(path: Path) -> Any:
    """The group or array in a zip file, which may have been made from inside its folder or from above it."""
    with zipfile.ZipFile(path) as archive:
        parts = [name.rpartition("/") for name in archive.namelist()]
    root = min((folder for folder, _, name in parts if name in ROOT_DOCUMENTS), key=len, default="")
    return zarr.open(ZipStore(path, mode="r"), path=root, mode="r")


def nodes_of(group: zarr.Group) -> tuple[dict[str, Any], bool]:
    """Everything below `group` by its path, and whether that had to be taken from consolidated metadata.

    Consolidated metadata goes stale, so each array's own is read where the store can list them. What a web
    server gives for a folder is no listing to rely on.
    """
    on_the_web = str(getattr(innermost(group.store), "path", "")).startswith(("http://", "https://"))
    if not (on_the_web and group.metadata.consolidated_metadata):
        unconsolidated = zarr.open_group(group.store, path=group.path, mode="r", use_consolidated=False)
        if listed := dict(unconsolidated.members(None)):
            return listed, False
    if on_the_web and not group.metadata.consolidated_metadata:
        raise InputError(
            "The server does not list the arrays of this Zarr group, which has no consolidated metadata. "
            "Give the URL of the array itself, or run zarr.consolidate_metadata on the store."
        )
    return dict(group.members(None)), True
