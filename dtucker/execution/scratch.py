"""Folders of working files that every worker sees, and that do not outlive their job even if it is killed."""

import os
import shutil
import socket
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Any
from uuid import uuid4
from zlib import crc32

import dask.config
import locket
from dask.utils import format_bytes

from dtucker.errors import InputError
from dtucker.method_options import Folder

REMEDY = "Give another folder, which every worker sees, as scratch (--scratch)."


class Scratch:
    """A new folder inside `parent`, which goes on `remove`, or else with this object or this process."""

    def __init__(self, parent: Path) -> None:
        self.folder = parent / f"{_prefix()}{uuid4().hex}"
        self.folder.mkdir(mode=0o700)
        # The lock gets its name only once it is held, so that a folder is never taken for an abandoned one.
        lock = locket.lock_file(self.folder / "new-lock")
        lock.acquire()
        (self.folder / "new-lock").rename(self.folder / "lock")
        self.remove = weakref.finalize(self, _release, self.folder, lock, os.getpid())

    def __getstate__(self) -> dict[str, Path]:
        # A worker's copy does not own the folder.
        return {"folder": self.folder}

    def __deepcopy__(self, memo: Any) -> "Scratch":
        return self

    def require_visible(self) -> None:
        if not self.folder.exists():
            raise InputError(f"A worker cannot see the working files in {self.folder}. {REMEDY}")


def check_scratch(given: Folder | None, needed: int, abandoned: str | None = None) -> Path:
    """The folder for scratch files, if `needed` bytes can be written there.

    What killed jobs of this host left in it is removed first, and so is the folder named `abandoned`.
    """
    if "://" in str(given):
        raise InputError(f"scratch is a URL, but working files need a file system. {REMEDY}")
    parent = Path(given or dask.config.get("temporary-directory", None) or tempfile.gettempdir())
    parent = parent.expanduser().resolve()
    if not (parent.is_dir() and os.access(parent, os.W_OK | os.X_OK)):
        raise InputError(f"scratch is {parent}, which is not a folder that you may write to. {REMEDY}")
    for lock in parent.glob("dtucker-*/lock"):
        # Some shared file systems keep their locks to one host, so another host's lock proves nothing.
        if lock.parent.name.startswith(_prefix()) or lock.parent.name == abandoned:
            with suppress(locket.LockError, OSError), locket.lock_file(lock, timeout=0, retry_period=0):
                _remove(lock.parent)
    if (free := shutil.disk_usage(parent).free) < needed:
        raise InputError(
            f"This method needs up to {format_bytes(needed)} of scratch space, "
            f"but {parent} has {format_bytes(free)} free. {REMEDY}"
        )
    return parent


def _prefix() -> str:
    return f"dtucker-{crc32(socket.gethostname().encode()):08x}-"


def _release(folder: Path, lock: Any, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(FileNotFoundError):
            _remove(folder)
        lock.release()


def _remove(folder: Path) -> None:
    # Under its new name, a task that is still running can add nothing to it.
    old = folder.rename(folder.with_suffix(".old"))
    # The lock goes last, so that a removal that is cut short is taken up again.
    for inner in filter(Path.is_dir, list(old.iterdir())):
        shutil.rmtree(inner, ignore_errors=True)
    shutil.rmtree(old, ignore_errors=True)
