"""Paths on a file system and URLs that fsspec opens, and the few operations that work on both."""

import atexit
import errno
import os
import posixpath
import re
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from tempfile import mkdtemp
from typing import IO, Any, TypeVar
from uuid import uuid4

from dtucker.errors import InputError

T = TypeVar("T")

_SCHEME = re.compile(r"([a-z][a-z0-9+.-]*::)*[a-z][a-z0-9+.-]+://", re.IGNORECASE)
_PASSWORD = re.compile(r"(?<=://)[^\s/:@]*:(?!\d+/)\S*@")
_QUERY = re.compile(r"(://[^\s?]*\?)[^\s'\")]+")
_SECRET_NAMES = re.compile("SECRET|TOKEN|PASSWORD|CREDENTIAL|ACCESS_KEY|ACCOUNT_KEY|_KEY$|CONNECTION_STRING")
SHORTEST_SECRET = 8
# The errors of a write to a disk or a quota that is full.
FULL = (errno.ENOSPC, errno.EDQUOT)


class Url(str):
    """A URL with those methods of `Path` that make sense for it. Zarr and xarray take it as the text it is.

    It holds no credentials: every process finds its own, in its environment or in fsspec's configuration.
    """

    __slots__ = ()

    def __truediv__(self, name: str) -> "Url":
        inner, _, archive = self.partition("::")
        if inner.startswith("zip:") and archive:
            # In a chained URL such as zip://::s3://bucket/a.zip, the path within the archive comes first.
            return Url(f"zip://{posixpath.join(inner.partition('://')[2], name)}::{archive}")
        return Url(f"{self}/{name}")

    @property
    def name(self) -> str:
        return self.rpartition("/")[2]

    @property
    def suffix(self) -> str:
        return Path(self.name).suffix

    @property
    def parent(self) -> "Url":
        return Url(self.rpartition("/")[0])

    def is_relative_to(self, other: "Location") -> bool:
        return f"{self}/".startswith(f"{other}/")

    def exists(self) -> bool:
        files, key = filesystem(self)
        return bool(files.exists(key))

    def is_dir(self) -> bool:
        files, key = filesystem(self)
        return bool(files.isdir(key))

    def is_file(self) -> bool:
        files, key = filesystem(self)
        return bool(files.isfile(key))

    def open(self, mode: str = "rb") -> IO[bytes]:
        files, key = filesystem(self)
        file: IO[bytes] = files.open(key, mode)
        return file

    def read_bytes(self) -> bytes:
        files, key = filesystem(self)
        return bytes(files.cat_file(key))


Location = Path | Url


def locate(given: Any) -> Location:
    """Return a URL that can be opened, or a path that is absolute, since workers have their own folders."""
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"{given!r} is not a path. Give a path or a URL.")
    text = os.fspath(given)
    if not _SCHEME.match(text) or text.startswith("file://"):
        return Path(text.removeprefix("file://")).expanduser().resolve()
    if _PASSWORD.search(text) or _QUERY.search(text):
        raise InputError(
            f"{redact(text)} has a password or a query, which would reach logs and every worker. Give the "
            "bare URL, and put credentials in the environment or in fsspec's configuration."
        )
    url = Url(text.rstrip("/"))
    try:
        filesystem(url)
    except (ImportError, ValueError) as error:
        remedy = (
            "Install dtucker[s3]." if text.startswith("s3") else "Check it, or install its fsspec plugin."
        )
        raise InputError(f"{text} cannot be opened ({error}). {remedy}") from error
    return url


def filesystem(place: Location) -> tuple[Any, str]:
    """Return the fsspec file system of `place`, and its name there."""
    import fsspec

    if isinstance(place, Path):
        return fsspec.filesystem("file"), str(place)
    # Other processes write there too, so a listing must never come from a cache.
    files, key = fsspec.url_to_fs(str(place), use_listings_cache=False)
    return files, key


def names_in(folder: Location) -> list[str]:
    """Return the names directly inside `folder`, which need not exist."""
    files, key = filesystem(folder)
    try:
        paths = [path.rstrip("/") for path in files.ls(key, detail=False)]
    except FileNotFoundError:
        return []
    # An object store lists a folder's marker, the empty object that its console makes, as part of the folder.
    return sorted(path.rpartition("/")[2] for path in paths if path != key)


def make_folder(folder: Location) -> None:
    """Make a folder, except on an object store. A bucket is never made, since its name may be a mistake."""
    files, key = filesystem(folder)
    if isinstance(folder, Path) or not files.async_impl:
        files.makedirs(key, exist_ok=True)


def write_whole(place: Location, data: bytes) -> None:
    """Write a file so that readers see the old content or the new, and never a part."""
    if isinstance(place, Path):
        draft = place.with_name(f"{place.name}.{uuid4().hex}.partial")
        try:
            draft.write_bytes(data)
            draft.replace(place)
        finally:
            draft.unlink(missing_ok=True)
    else:
        files, key = filesystem(place)
        files.pipe_file(key, data)


def remove(place: Location) -> None:
    """Delete a file or a tree, if it is there. Its name is not a pattern, whatever characters it has."""
    files, key = filesystem(place)
    if isinstance(place, Url) and files.async_impl:
        each_file(files, "rm_file", [(name,) for name in files.find(key)])
    elif files.exists(key):
        files.rm(key, recursive=True)


def each_file(files: Any, method: str, calls: list[tuple[str, ...]]) -> None:
    """Call a method for single files many times, a number of them at once."""
    at_once(lambda arguments: getattr(files, method)(*arguments), calls)


def at_once(request: Callable[[Any], T], items: Sequence[Any]) -> list[T]:
    """Call `request` for each item on many threads, since requests to an object store mostly wait."""
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(32) as pool:
        return list(pool.map(request, items))


def redact(text: str) -> str:
    """Return `text` without the passwords and queries of URLs, or the secrets of the environment."""
    for name, value in os.environ.items():
        if len(value) >= SHORTEST_SECRET and _SECRET_NAMES.search(name) and not value.startswith("/"):
            text = text.replace(value, "***")
    return _QUERY.sub(r"\1***", _PASSWORD.sub("***@", text))


def temporary_path(name: str) -> Path:
    """Return a place on this machine for a file that is kept for as long as the process lives."""
    folder = mkdtemp(prefix="dtucker-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder, name)
