"""Folders of working files that every worker sees, and that are removed even after their job is killed.

Cluster file systems often lack file locks, so the name of a folder says which process owns it.
"""

import os
import re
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
import psutil
from dask.utils import format_bytes

from dtucker.errors import InputError
from dtucker.execution.processes import is_running, this_process
from dtucker.options.fit import Folder

REMEDY = "Give another folder, which every worker sees, as scratch (--scratch)."


class Scratch:
    """A new folder inside `parent`. It is deleted by `remove`, or when this object or process ends."""

    def __init__(self, parent: Path) -> None:
        pid, born = this_process()
        self.folder = parent / f"{_prefix()}{pid}-{born}-{uuid4().hex}"
        self.folder.mkdir(mode=0o700)
        self.remove = weakref.finalize(self, _release, self.folder, pid)

    def __getstate__(self) -> dict[str, Path]:
        # A worker's copy does not own the folder.
        return {"folder": self.folder}

    def __deepcopy__(self, memo: Any) -> "Scratch":
        return self

    def require_visible(self) -> None:
        if not self.folder.exists():
            raise InputError(f"A worker cannot see the working files in {self.folder}. {REMEDY}")


def check_scratch(given: Folder | None, needed: int, abandoned: str | None = None) -> Path:
    """Return the folder for scratch files, after checking that `needed` bytes can be written there.

    The folders that killed jobs of this host left in it are removed first, and so is the one named
    `abandoned`.
    """
    if "://" in str(given):
        raise InputError(f"scratch is a URL, but working files need a file system. {REMEDY}")
    parent = Path(given or dask.config.get("temporary-directory", None) or tempfile.gettempdir())
    parent = parent.expanduser().resolve()
    if not (parent.is_dir() and os.access(parent, os.W_OK | os.X_OK)):
        raise InputError(f"scratch is {parent}, which is not a folder that you may write to. {REMEDY}")
    owned = re.compile(rf"{_prefix()}(\d+)-(\d+)-\w+")
    for folder in list(parent.glob("dtucker-*")):
        owner = owned.fullmatch(folder.stem)
        alive = is_running(int(owner[1]), int(owner[2])) if owner else folder.stem != abandoned
        if not alive:
            # Another job may be removing it too.
            with suppress(OSError):
                _remove(folder)
    if (free := shutil.disk_usage(parent).free) < needed:
        raise InputError(
            f"This method needs up to {format_bytes(needed)} of scratch space, "
            f"but {parent} has {format_bytes(free)} free. {REMEDY}"
        )
    return parent


def _prefix() -> str:
    """Return a prefix that only jobs of one host, user and container share, so they see each other run."""
    namespace = Path("/proc/self/ns/pid").resolve().name
    where = f"{socket.gethostname()} {psutil.Process().username()} {namespace}"
    return f"dtucker-{crc32(where.encode()):08x}-"


def _release(folder: Path, owner: int) -> None:
    if os.getpid() == owner:
        with suppress(FileNotFoundError):
            _remove(folder)


def _remove(folder: Path) -> None:
    # Under its new name, a task that is still running can add nothing to it.
    shutil.rmtree(folder.rename(folder.with_suffix(".old")), ignore_errors=True)
