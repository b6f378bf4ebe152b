"""Noticing that the files of an input have changed, by their sizes and their time stamps or ETags."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Self

from dtucker.algebra.tucker import Box
from dtucker.errors import RunError
from dtucker.execution.protocols import Mappable
from dtucker.io.file_types import is_metadata
from dtucker.io.input.open import Input
from dtucker.io.input.python_objects import graph_sources, unwrapped
from dtucker.io.stored_array import Access, StoredArray, chunk_keys, is_a
from dtucker.kernels.protocols import BlockMap
from dtucker.paths import Location, Url, at_once, filesystem, locate

# The names under which fsspec's file systems give what changes when a file is written, the best first.
VERSION_KEYS = ("ETag", "etag", "mtime", "updated", "last_modified")
# Up to this many single files are looked at again after every block of a lazy result.
FEW_FILES = 16


class Stamp(NamedTuple):
    """The state of a file. `version` is the time at which it was written, or its ETag.

    `touched` is a local file's ctime. Unlike the time of writing it cannot be set back, but a new owner or
    link changes it too, so it is a reason to compare checksums and not to stop a job.
    """

    size: int
    version: int | str | None
    touched: int = 0


@dataclass(frozen=True)
class FileListing:
    """The stamps of the files in the folder `root`, by their paths within it. A single file's path is ""."""

    root: Location
    stamps: Mapping[str, Stamp]

    @classmethod
    def of(cls, root: Location) -> Self:
        found = _walk(str(root)) if isinstance(root, Path) else _find(root)
        return cls(root, {name: stamp for name, stamp in found if _is_content(name)})

    def place(self, name: str) -> Location:
        return self.root / name if name else self.root

    def check(self, metadata: bool = True) -> None:
        """Raise a RunError if a file was added, deleted or rewritten. Zarr's `metadata` may be left out."""
        now = self.of(self.root).stamps
        for name in now.keys() | self.stamps.keys():
            if metadata or not is_metadata(name):
                self._compare(name, now.get(name))

    def check_files(self, names: list[str]) -> None:
        places = list(map(self.place, names))
        stamps = at_once(_stamp, places) if isinstance(self.root, Url) else map(_stamp, places)
        for name, stamp in zip(names, stamps, strict=True):
            self._compare(name, stamp)

    def _compare(self, name: str, now: Stamp | None) -> None:
        before = self.stamps.get(name)
        if (before and before[:2]) != (now and now[:2]):
            what = "added" if before is None else "deleted" if now is None else "rewritten"
            raise RunError(
                f"The input has changed since it was opened: {self.place(name)} was {what}. "
                "Run again once nothing writes to it, and do not write a result over its own input."
            )


@dataclass(frozen=True)
class Snapshot:
    """The files that an input is read from, as they were at one moment."""

    listings: tuple[FileListing, ...]

    @classmethod
    def of(cls, *sources: Input, carried: bool = False) -> Self:
        """List the files of all that is read, and of other variables if these are `carried`."""
        wholes = {path for source in sources for path in source.raw.paths} if carried else set()
        own = {path for source in sources for raw in source.arrays for path in _places(raw)}
        roots = wholes | {path for path in own if wholes.isdisjoint(_parents(path))}
        listings = []
        for root in sorted(roots, key=str):
            # A web server does not list its folders, and a bucket may allow reading but not listing.
            if not str(root).startswith(("http://", "https://")):
                with suppress(PermissionError):
                    listings.append(FileListing.of(root))
        return cls(tuple(listings))

    def check(self) -> None:
        for listing in self.listings:
            listing.check()

    def covers(self, source: Input) -> bool:
        """Return whether the stamps would show any change to the stored arrays of `source`."""
        roots = {listing.root for listing in self.listings if listing.stamps}
        places = [_places(raw) for raw in source.arrays if raw.access is not Access.MEMORY]
        return (
            all(places)
            and all(not roots.isdisjoint([path, *_parents(path)]) for paths in places for path in paths)
            and all(stamp.version is not None for one in self.listings for stamp in one.stamps.values())
        )

    def files_beside(self, raw: StoredArray) -> list[tuple[str, Location]]:
        """Return the files of `raw` except its own Zarr chunks, with names that a copy has too."""
        listings, chunks = {one.root: one for one in self.listings}, _zarr_folder(raw)
        return [
            (f"{number}/{name}", listing.place(name))
            for number, path in enumerate(raw.paths)
            if (listing := listings.get(path))
            for inside in [f"{chunks}/".removeprefix(f"{path}/") if chunks else None]
            for name in sorted(listing.stamps)
            if inside is None or is_metadata(name) or not name.startswith(inside)
        ]


def checked_map(
    source: Input, tensor: Mappable, function: BlockMap, snapshot: Snapshot | None = None, dtype: Any = None
) -> Any:
    """Return `tensor.map(function)`. A lazy result fails if the input changes before it is computed.

    The input is compared with `snapshot`, or else with its state now.
    """
    result = tensor.map(function, dtype)
    if not is_a(result, "dask.array", "Array") or not (
        listings := (snapshot or Snapshot.of(source)).listings
    ):
        return result
    from dtucker.execution.tensors.dask_arrays import guarded

    raw, folder = source.raw, _zarr_folder(source.raw)
    stored = unwrapped(raw.array)
    chunks = next((one for one in listings if one.root == folder and stored.shape == raw.shape), None)
    singles = [one for one in listings if "" in one.stamps]
    singles = singles if len(singles) <= FEW_FILES else []
    # Where it is known which files a block comes from, a part of a large result costs only its own.
    settled = {one.root for one in singles} | ({folder} if chunks and stored is raw.array else set())
    others = [one for one in listings if one.root not in settled]
    check_block = partial(_check_block, singles, chunks, chunks and stored, function.with_halo)
    return guarded(result, partial(_check_all, others), check_block)


def _check_all(listings: Iterable[FileListing]) -> None:
    for listing in listings:
        # xarray writes the metadata of a store again when it adds to it.
        listing.check(metadata=False)


def _check_block(
    singles: Iterable[FileListing], chunks: FileListing | None, array: Any, with_halo: Any, box: Box
) -> None:
    """Check the files that a block was read from: whole files, and its `chunks` of the Zarr `array`."""
    for listing in singles:
        listing.check_files([""])
    if chunks:
        chunks.check_files(list(chunk_keys(array, with_halo(box))))


def _places(raw: StoredArray) -> list[Location]:
    """Return the files and folders that the values of `raw` have yet to be read from."""
    if raw.access is Access.GRAPH:
        return list(filter(None, (_place(unwrapped(one)) for one in graph_sources(raw.array).values())))
    if raw.access is not Access.STORE:
        return []
    place = _zarr_folder(raw) or (None if raw.path else _place(unwrapped(raw.array)))
    return [place] if place else raw.paths


def _parents(path: Location) -> Iterator[Location]:
    while (parent := path.parent) != path:
        yield (path := parent)


def _zarr_folder(raw: StoredArray) -> Location | None:
    """Return the folder of a Zarr array itself, since other variables may be added to its store."""
    stored = unwrapped(raw.array) if raw.access is Access.STORE else None
    if stored is None or not is_a(stored, "zarr", "Array"):
        return None
    if isinstance(raw.path, Url) and not raw.private:
        return raw.path / stored.path if stored.path else raw.path
    return _place(stored)


def _place(stored: Any) -> Location | None:
    """Return where an array that Zarr or xarray has opened lies, unless it has options of its own."""
    store: Any = getattr(stored, "store", None)
    if is_a(store, "zarr.storage", "LocalStore"):
        return Path(store.root, stored.path).resolve()
    if is_a(store, "zarr.storage", "FsspecStore"):
        # Zarr wraps a file system that is not asynchronous.
        files = getattr(store.fs, "sync_fs", store.fs)
        if files.storage_options.keys() <= {"asynchronous", "auto_mkdir"}:
            url = files.unstrip_protocol(f"{store.path}/{stored.path}".rstrip("/"))
            return locate(url) if url.startswith("file://") else Url(url)
    name = getattr(getattr(stored, "datastore", None), "_filename", None)
    return Path(name).resolve() if isinstance(name, str) and Path(name).is_file() else None


def _is_content(name: str) -> bool:
    """Return False for folder markers, and for the hidden files that file managers and NFS leave."""
    return is_metadata(name) or not (name.endswith("/") or "/." in f"/{name}")


def _walk(path: str, name: str = "") -> Iterator[tuple[str, Stamp]]:
    """Yield local stamps. fsspec's listing is slower, and has neither nanoseconds nor linked folders."""
    with suppress(FileNotFoundError):
        if not os.path.isdir(path):  # noqa: PTH112
            yield name, _local(os.stat(path))  # noqa: PTH116
            return
        with os.scandir(path) as entries:
            for entry in entries:
                inner = f"{name}/{entry.name}" if name else entry.name
                if entry.is_dir():
                    yield from _walk(entry.path, inner)
                elif entry.is_file():
                    with suppress(FileNotFoundError):
                        yield inner, _local(entry.stat())


def _find(root: Url) -> Iterator[tuple[str, Stamp]]:
    files, key = filesystem(root)
    for path, info in files.find(key, detail=True).items():
        if path != f"{key}/":
            yield path.removeprefix(key).removeprefix("/"), _remote(info)


def _stamp(place: Location) -> Stamp | None:
    try:
        if isinstance(place, Path):
            return _local(place.stat())
        files, key = filesystem(place)
        return _remote(files.info(key))
    except (FileNotFoundError, NotADirectoryError):
        return None


def _local(state: os.stat_result) -> Stamp:
    return Stamp(state.st_size, state.st_mtime_ns, state.st_ctime_ns)


def _remote(info: Mapping[str, Any]) -> Stamp:
    return Stamp(info["size"], next((str(info[key]) for key in VERSION_KEYS if info.get(key)), None))
