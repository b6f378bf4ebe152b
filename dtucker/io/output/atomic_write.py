"""Putting an output in place only once it is whole, so that no reader ever opens a part of it.

The work goes on in a hidden folder beside the output. It has the job's lease, the draft, and a ledger of
what the draft already holds.
"""

import re
import shutil
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from uuid import uuid4
from zlib import crc32

from dtucker.algebra.products import Array
from dtucker.errors import InputError, RunError, Stopped
from dtucker.io.archives import DAMAGE, archive_bytes, read_archive
from dtucker.io.file_types import ZARR_DOCUMENTS, is_metadata, is_single_file, is_store
from dtucker.io.output.destinations import check_free
from dtucker.io.output.lease import Lease, leased
from dtucker.paths import (
    FULL,
    Location,
    Url,
    each_file,
    filesystem,
    make_folder,
    names_in,
    remove,
    write_whole,
)

LEDGER, OLD = "ledger.npz", "old"
LEDGER_SECONDS = 2.0
# With less than this left, a failure is put down to the disk: HDF5 does not pass on the system's error.
FULL_BYTES = 2**16
# Zarr renames each chunk into place, and a writer that is killed leaves the first name behind.
_ABANDONED = re.compile(r".*\.[0-9a-f]{32}\.partial")
SIGNED_BYTES = 2**20


@dataclass
class Draft:
    """An output that is being written. The draft of a single file is always local, and is never resumed.

    `done` has a boolean array for each step that was begun, true for the parts of it that are stored. A
    later run with the same `stamp` goes on from there.
    """

    path: Location
    ledger: Location
    lease: Lease
    stamp: str | None
    done: dict[str, Array] = field(default_factory=dict)
    _saved: float = field(default_factory=time.monotonic)

    def advanced(self) -> None:
        """Note that `done` has changed. The ledger is written every `LEDGER_SECONDS` at most."""
        if self.stamp and time.monotonic() > self._saved + LEDGER_SECONDS:
            self.save()

    def save(self, whole: bool = False) -> None:
        """Write the ledger. `whole` says that the draft is finished, and is being copied to its place."""
        self.lease.check()
        head = {"stamp": self.stamp, "draft": self.path.name, "whole": whole, "steps": list(self.done)}
        arrays = {f"step_{k}": done for k, done in enumerate(self.done.values())}
        write_whole(self.ledger, archive_bytes(head, arrays))
        self._saved = time.monotonic()


@dataclass
class OutputLock:
    """The sole right to write the output `path`."""

    path: Location
    overwrite: bool
    folder: Location
    lease: Lease

    @contextmanager
    def draft(self, stamp: str | None = None) -> Iterator[Draft]:
        """Yield a draft, which takes the output's place if the block ends without an error."""
        check_free(self.path, self.overwrite)
        head, done = self._ledger()
        with ExitStack() as stack:
            if stamp and head.get("stamp") == stamp and (self.folder / head["draft"]).is_dir():
                place = self.folder / head["draft"]
            else:
                self.clear()
                # Tasks of a job that died may still be running, and must not find this draft.
                place, done = self.folder / f"{uuid4().hex[:12]}-{self.path.name}", {}
                if isinstance(place, Url) and is_single_file(place):
                    place = Path(stack.enter_context(TemporaryDirectory(prefix="dtucker-")), place.name)
            stamp = None if is_single_file(place) else stamp
            draft = Draft(place, self.folder / LEDGER, self.lease, stamp, done)
            with naming_full_disk(place.parent):
                try:
                    yield draft
                except BaseException:
                    if draft.stamp:
                        with suppress(OSError, RunError):
                            draft.save()
                    elif self.lease.held:
                        # It will not be resumed, and may be what has filled the disk.
                        self.clear()
                    raise
                self._publish(draft)

    def _publish(self, draft: Draft) -> None:
        self.lease.check()
        # Something else may have written there in the meantime.
        check_free(self.path, self.overwrite)
        if isinstance(self.path, Path):
            swap(Path(draft.path), self.path, Path(self.folder, OLD))
        elif isinstance(draft.path, Path):
            files, key = filesystem(self.path)
            files.put_file(str(draft.path), key)
        else:
            draft.save(whole=True)
            copy_store(draft.path, self.path)
        self.clear()

    def recover(self) -> None:
        """Finish or undo a move into place that was cut short."""
        if isinstance(self.path, Path):
            restore(self.path, Path(self.folder, OLD))
        elif (head := self._ledger()[0]).get("whole") and not is_store(self.path):
            copy_store(Url(self.folder / head["draft"]), self.path)
            self.clear()

    @property
    def moving(self) -> bool:
        """Whether the output's place is being filled from a draft, which must therefore stay."""
        return bool(self._ledger()[0].get("whole"))

    def clear(self) -> None:
        """Delete all but the lease."""
        # The ledger goes first, so that it never vouches for a draft that is partly deleted.
        remove(self.folder / LEDGER)
        for name in names_in(self.folder):
            if not name.startswith("lease-"):
                # What a stray task adds meanwhile, the next run removes.
                with suppress(OSError):
                    remove(self.folder / name)

    def _ledger(self) -> tuple[dict[str, Any], dict[str, Array]]:
        try:
            head, arrays = read_archive(self.folder / LEDGER)
            return head, {step: arrays[f"step_{k}"] for k, step in enumerate(head["steps"])}
        except DAMAGE:
            return {}, {}


@contextmanager
def lock_output(path: Location, overwrite: bool, resumable: bool = False) -> Iterator[OutputLock]:
    """Take the sole right to write `path`. Unless the run is `resumable`, a draft does not outlive it."""
    folder = path.parent / f".{path.name}.partial"
    try:
        with ExitStack() as stack:
            with naming_full_disk(path.parent):
                lease = stack.enter_context(leased(folder, f"the output {path}"))
            lock = OutputLock(path, overwrite, folder, lease)
            lock.recover()
            try:
                yield lock
            except BaseException:
                if not resumable and lease.held and not lock.moving:
                    lock.clear()
                raise
            lock.clear()
    finally:
        if isinstance(folder, Path):
            with suppress(OSError):
                folder.rmdir()


@contextmanager
def naming_full_disk(folder: Location) -> Iterator[None]:
    """Turn a failure to write for lack of space into a RunError that says so."""
    try:
        yield
    except (InputError, RunError, Stopped):
        raise
    except Exception as error:
        local = isinstance(folder, Path) and folder.is_dir()
        said = getattr(error, "errno", None) in FULL
        if said or (local and shutil.disk_usage(folder).free < FULL_BYTES):
            raise RunError(
                f"The disk or quota of {folder} is full. Make room or choose another place, and run again."
            ) from error
        raise


def swap(draft: Path, path: Path, old: Path) -> None:
    """Move a local draft into place. A folder there cannot be replaced in one step, so it becomes `old`."""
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
    """Copy a draft within an object store, which cannot rename. Metadata goes first and comes last."""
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
    """Return the keys in groups: the chunks, and then the metadata from the leaves to the root."""
    waves: dict[tuple[int, ...], list[str]] = {}
    for key in (name.removeprefix(root) for name in names):
        order = (
            (1, -key.count("/"), ZARR_DOCUMENTS.index(key.rpartition("/")[2])) if is_metadata(key) else (0,)
        )
        waves.setdefault(order, []).append(key)
    return [keys for _, keys in sorted(waves.items())]


def signature(place: Location) -> str | None:
    """Return text by which to know an output again, from a store's attributes or the two ends of a file."""
    if place.is_file():
        with place.open("rb") as file:
            head, size = file.read(SIGNED_BYTES), file.seek(0, 2)
            file.seek(max(size - SIGNED_BYTES, 0))
            return f"{size} {crc32(head + file.read()):08x}"
    documents = [place / name for name in ZARR_DOCUMENTS[:-1] if (place / name).exists()]
    return f"{crc32(b''.join(each.read_bytes() for each in documents)):08x}" if is_store(place) else None
