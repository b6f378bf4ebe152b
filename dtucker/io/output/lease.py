"""Letting one job at a time use a folder, on any file system or object store.

File locks do not exist on object stores, and are often off on cluster file systems. So a job creates the
file `lease-N`, for an N above any that is there, and keeps changing it. The highest number holds the folder.
"""

import json
import logging
import random
import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from uuid import uuid4

from dtucker.errors import InputError, RunError
from dtucker.execution.processes import is_running, this_process
from dtucker.execution.shared_folders import FolderToken
from dtucker.paths import FULL, Location, Url, filesystem, make_folder, names_in, remove

# A lease that is seen not to change for `STALE_SECONDS` is free. No clocks need agree for that.
BEAT_SECONDS, STALE_SECONDS = 3.0, 30.0
# The longest waits before each further try at a lease that could not be created, but that nobody has.
PAUSE_SECONDS = (0.1, 0.4, 1.0, 4.0)

log = logging.getLogger("dtucker")


@dataclass
class Lease:
    """One job's hold on `folder`. Messages call what the folder holds its `subject`."""

    folder: Location
    subject: str
    number: int
    token: str
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def held(self) -> bool:
        with self._lock:
            return _highest(self.folder) == self.number and _owner(self.place).get("token") == self.token

    def check(self) -> None:
        """Raise a RunError if the lease is lost. A job that was frozen may have been taken for dead."""
        if not self.held:
            raise RunError(
                f"Another job has taken over {self.subject}, or it was deleted. Run one at a time."
            )

    @property
    def place(self) -> Location:
        return self.folder / f"lease-{self.number}"

    @property
    def proof(self) -> FolderToken:
        """What a worker must find to show that it sees this very folder."""
        return FolderToken(self.place, self.token, self.subject)

    def sign(self, first: bool = False) -> None:
        """Write the lease anew. If it is the `first` time, raise an OSError where it exists already."""
        pid, born = this_process()
        owner = {"host": socket.gethostname(), "pid": pid, "born": born, "token": self.token}
        data = json.dumps(owner | {"beat": uuid4().hex}).encode()
        with self._lock:
            if isinstance(self.place, Url):
                files, key = filesystem(self.place)
                files.pipe_file(key, data, mode="create" if first else "overwrite")
            else:
                # Without truncating, so that a kill never leaves the lease without an owner.
                with self.place.open("xb" if first else "r+b") as file:
                    try:
                        file.write(data)
                        file.flush()
                    except OSError:
                        if first:
                            # A full disk leaves an empty file, which the next job would have to wait for.
                            self.place.unlink()
                        raise


@contextmanager
def leased(folder: Location, subject: str) -> Iterator[Lease]:
    """Hold `folder`, or raise an InputError if a job that is alive does."""
    try:
        lease = _acquire(folder, subject)
    except (FileNotFoundError, PermissionError, NotImplementedError) as error:
        # A lease is the first write to a place, and so finds out what is wrong with it.
        raise InputError(
            f"Cannot write {subject} ({error or type(error).__name__}). "
            "Check that its bucket or folder exists, and that you may write to it."
        ) from error
    over = threading.Event()

    def beat() -> None:
        while not over.wait(BEAT_SECONDS):
            # A beat that is missed does no harm, and `check` reports an outage that lasts.
            with suppress(Exception):
                if lease.held:
                    lease.sign()

    heart = threading.Thread(target=beat, name="dtucker-lease", daemon=True)
    heart.start()
    try:
        yield lease
    finally:
        over.set()
        heart.join()
        with suppress(OSError):
            if lease.held:
                remove(lease.place)


def _acquire(folder: Location, subject: str) -> Lease:
    """Take the lease. The token in the highest lease decides who has it, and the reply to a write does not.

    S3 answers the loser of a race with 409 or 412, which s3fs raises as various errors. It gives the same 412
    to the winner if the first reply was lost and the request was sent again.
    """
    token, pauses = uuid4().hex, iter(PAUSE_SECONDS)
    while not (last := Lease(folder, subject, _highest(folder), token)).held:
        if last.number:
            _outwait(last.place, subject)
        lease = Lease(folder, subject, last.number + 1, token)
        make_folder(folder)
        try:
            lease.sign(first=True)
        except (FileNotFoundError, PermissionError):
            raise
        except OSError as error:
            if _highest(folder) < lease.number:
                # After a 409 the rival's write may be still on its way, or may have failed too.
                if error.errno in FULL or (pause := next(pauses, None)) is None:
                    raise
                time.sleep(random.SystemRandom().uniform(pause / 2, pause))
        if _highest(folder) > lease.number and _owner(lease.place).get("token") == token:
            # This job was overtaken. Left there, its lease would bar others for as long as it lives.
            remove(lease.place)
    for number in _numbers(folder):
        if number < last.number:
            remove(folder / f"lease-{number}")
    return last


def _outwait(place: Location, subject: str) -> None:
    """Return once the lease at `place` is known to be dead, or raise an InputError if its job is alive."""
    owner, deadline = _owner(place), time.monotonic() + STALE_SECONDS
    if owner.get("host") == socket.gethostname():
        if not is_running(owner["pid"], owner["born"]):
            return
    else:
        log.info("Waiting up to %g s to see whether another job still uses %s.", STALE_SECONDS, subject)
        while (latest := _owner(place)) == owner or not latest:
            if time.monotonic() > deadline or not place.exists():
                return
            time.sleep(BEAT_SECONDS / 10)
        owner = latest
    raise InputError(
        f"Another job (process {owner['pid']} on {owner['host']}) is using {subject}. "
        "Wait for it to end, or choose another path."
    )


def _owner(place: Location) -> dict[str, Any]:
    """Return the content of a lease. It is empty while the lease is being written, and once it is gone."""
    try:
        return dict(json.loads(place.read_bytes()))
    except (FileNotFoundError, ValueError):
        return {}


def _numbers(folder: Location) -> list[int]:
    return [int(match[1]) for name in names_in(folder) if (match := re.fullmatch(r"lease-(\d+)", name))]


def _highest(folder: Location) -> int:
    return max(_numbers(folder), default=0)
