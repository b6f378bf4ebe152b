"""Moving a whole draft to its place, so that no reader ever opens a part of it."""

import re
from pathlib import Path
from zlib import crc32

from dtucker.paths import Location, Url, each_file, filesystem, make_folder, remove

# What makes a folder a Zarr array or group.
ZARR_METADATA = ("zarr.json", ".zarray", ".zgroup")
_DOCUMENTS = (".zattrs", *ZARR_METADATA, ".zmetadata")
# Zarr renames each chunk into place, and a writer that is killed leaves the first name behind.
_ABANDONED = re.compile(r".*\.[0-9a-f]{32}\.partial")
SIGNED_BYTES = 2**20


def is_store(place: Location) -> bool:
    return any((place / name).exists() for name in ZARR_METADATA)


def is_metadata(key: str) -> bool:
    return key.rpartition("/")[2] in _DOCUMENTS


def swap(draft: Path, path: Path, old: Path) -> None:
    """On a file system. A folder cannot replace another in one step, so that one first becomes `old`."""
    for leftover in draft.rglob("*.partial"):
        if _ABANDONED.fullmatch(leftover.name):
            leftover.unlink(missing_ok=True)
    try:
        if path.is_dir():
            path.rename(old)
        draft.replace(path)
    finally:
        restore(path, old)


def restore(path: Path, old: Path) -> None:
    """Undo a `swap` that was cut short."""
    if old.exists() and not path.exists():
        old.rename(path)


def copy_store(draft: Url, path: Url) -> None:
    """Within an object store, which cannot rename. Metadata is the first to go and the last to come."""
    files, source = filesystem(draft)
    _, target = filesystem(path)
    for keys in _in_waves(files.find(target), target)[::-1]:
        each_file(files, "rm_file", [(target + key,) for key in keys])
    remove(path)
    for keys in _in_waves(files.find(source), source):
        for folder in {(path + key).rpartition("/")[0] for key in keys} if not files.async_impl else ():
            make_folder(Url(folder))
        each_file(files, "cp_file", [(source + key, target + key) for key in keys])


def _in_waves(names: list[str], root: str) -> list[list[str]]:
    """Chunks, then metadata from the leaves to the root."""
    waves: dict[tuple[int, ...], list[str]] = {}
    for key in (name.removeprefix(root) for name in names):
        order = (1, -key.count("/"), _DOCUMENTS.index(key.rpartition("/")[2])) if is_metadata(key) else (0,)
        waves.setdefault(order, []).append(key)
    return [keys for _, keys in sorted(waves.items())]


def signature(place: Location) -> str | None:
    """Something to know an output again by: a store's attributes, or the two ends of a file."""
    if place.is_file():
        with place.open("rb") as file:
            head, size = file.read(SIGNED_BYTES), file.seek(0, 2)
            file.seek(max(size - SIGNED_BYTES, 0))
            return f"{size} {crc32(head + file.read()):08x}"
    documents = [place / name for name in _DOCUMENTS[:-1] if (place / name).exists()]
    return f"{crc32(b''.join(each.read_bytes() for each in documents)):08x}" if is_store(place) else None
