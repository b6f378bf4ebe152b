"""Saving the state of a job, and resuming from it."""

import logging
import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import uuid4

from dtucker.algebra.products import Array
from dtucker.errors import InputError, RunError, Stopped
from dtucker.execution.workspace.tile_stores import CheckpointStore
from dtucker.io.archives import DAMAGE, archive_bytes, decode, encode, read_archive, write_archive
from dtucker.io.output.atomic_write import naming_full_disk
from dtucker.io.output.destinations import check_place
from dtucker.io.output.lease import Lease, leased
from dtucker.jobs.fingerprint import Fingerprint
from dtucker.methods.monitor import Monitor
from dtucker.options.job import BatchOptions, seconds
from dtucker.paths import Location, names_in, remove, write_whole
from dtucker.report import StopReason
from dtucker.version import __version__

# The names under which the fitted model, a token for it, and the last output are noted.
MODEL, RUN, OUTPUT = "the model", "the run", "the output"
TILES = "dtucker-tiles"

FORMAT = 2
# An array of this size has a file of its own, which is written once however many states have it.
LARGE_BYTES = 2**20
_STATE, _ARRAY = re.compile(r"state-(\d+)\.npz"), re.compile(r"array-[0-9a-f]{32}\.npz")
_TORN = re.compile(r"state-\d+\.npz\.[0-9a-f]{32}\.partial")
REMEDY = "To start afresh, delete it or give another folder."

log = logging.getLogger("dtucker")


@dataclass
class StateFiles:
    """`identity` says, in words that fit a message, what data and options the states belong to."""

    folder: Location
    identity: dict[str, str]
    lease: Lease
    # The files of the latest state, and its large arrays by their `id`, which holding them keeps unique.
    _files: set[str] = field(default_factory=set, init=False)
    _large: dict[int, tuple[Array, str]] = field(default_factory=dict, init=False)

    def read(self) -> Any:
        """The latest state that is whole, or None."""
        for _, name in self._stored()[::-1]:
            try:
                return self._read(name)
            except InputError:
                raise
            except DAMAGE as error:
                log.warning("%s is damaged (%s), so the work in it is repeated.", self.folder / name, error)
        return None

    def write(self, state: Any) -> None:
        self.lease.check()
        before = self._files
        try:
            self._write(state)
        finally:
            # After a failure too, or a full disk would stay full.
            for old in set(names_in(self.folder)) - before - self._files:
                if any(pattern.fullmatch(old) for pattern in (_STATE, _ARRAY, _TORN)):
                    remove(self.folder / old)

    def _write(self, state: Any) -> None:
        small: dict[str, Array] = {}
        large: dict[int, tuple[Array, str]] = {}

        def keep(array: Array) -> str:
            if array.nbytes < LARGE_BYTES:
                small[name := f"small_{len(small)}"] = array
                return name
            large[id(array)] = large.get(id(array)) or self._large.get(id(array)) or self._write_array(array)
            return large[id(array)][1]

        head = {"format": FORMAT, "version": __version__, "identity": self.identity}
        number = max((number for number, _ in self._stored()), default=0) + 1
        name = f"state-{number:08}.npz"
        write_whole(self.folder / name, archive_bytes(head | {"state": encode(state, keep)}, small))
        self._remember(name, large)

    def _stored(self) -> list[tuple[int, str]]:
        return sorted(
            (int(match[1]), name) for name in names_in(self.folder) if (match := _STATE.fullmatch(name))
        )

    def _remember(self, name: str, large: dict[int, tuple[Array, str]]) -> None:
        self._files, self._large = {name, *(file for _, file in large.values())}, large

    def _write_array(self, array: Array) -> tuple[Array, str]:
        name = f"array-{uuid4().hex}.npz"
        with (self.folder / name).open("wb") as file:
            write_archive(file, None, {"values": array})
        return array, name

    def _read(self, name: str) -> Any:
        head, arrays = read_archive(self.folder / name)
        self._check(head)

        def fetch(name: str) -> Array:
            if name not in arrays and _ARRAY.fullmatch(name):
                arrays[name] = read_archive(self.folder / name)[1]["values"]
            return arrays[name]

        state = decode(head["state"], fetch)
        self._remember(
            name, {id(array): (array, file) for file, array in arrays.items() if _ARRAY.fullmatch(file)}
        )
        return state

    def _check(self, head: dict[str, Any]) -> None:
        if (head["format"], head["version"]) != (FORMAT, __version__):
            raise InputError(
                f"The checkpoint {self.folder} was made by dtucker {head['version']} "
                f"(format {head['format']}), and this is {__version__} (format {FORMAT}). "
                f"Go on with that version. {REMEDY}"
            )
        self.require_same(head["identity"], self.identity)

    def require_same(self, theirs: dict[str, str], ours: dict[str, str]) -> None:
        if changed := [key for key in theirs | ours if theirs.get(key) != ours.get(key)]:
            key = changed[0]
            raise InputError(
                f"The checkpoint {self.folder} is from other data or options: {key} was {theirs.get(key)}, "
                f"and is now {ours.get(key)}. {REMEDY}"
            )


@dataclass
class Checkpoint:
    """The `Journal` of a fit. It is written once `every` seconds have passed, and when the run ends."""

    states: StateFiles
    fingerprint: Fingerprint
    monitor: Monitor
    every: float
    # The time that earlier runs spent on the work that is kept.
    earlier_seconds: float = 0.0
    # The notes and the monitor's record of one moment, in one value, since a stop may come at any point.
    _state: dict[str, Any] = field(default_factory=lambda: {"notes": {}})
    # What the input is known by. The checksums are taken by the time of the first note.
    _stamp: str | None = None
    _checksums: dict[str, str] | None = None
    _written: dict[str, Any] | None = None
    _opened: float = field(default_factory=time.monotonic)
    _flushed: float = field(default_factory=time.monotonic)

    def restore(self) -> None:
        """Take up the latest stored state, if there is one, and put the monitor back as it was then."""
        self._stamp = self.fingerprint.stamp()
        if (state := self.states.read()) is None:
            self.fingerprint.expect_checksums()
            remove(self.states.folder / TILES)
            return
        if self._stamp is None or self._stamp != state["stamp"]:
            log.info("Comparing the input with that of the checkpoint.")
            self.states.require_same(state["checksums"], self.fingerprint.checksums())
        self._state, self._written, self._checksums = state, state, state["checksums"]
        if self._stamp != state["stamp"]:
            # The next run need not compare them again.
            self._state = state | {"stamp": self._stamp}
        self.earlier_seconds = state["seconds"]
        monitor = self.monitor
        monitor.history[:] = state["history"]
        monitor.latest = replace(state["latest"], done=None)
        monitor.scale, monitor.halted, monitor.warnings = state["scale"], state["halted"], state["warnings"]
        where = "with the fit done" if MODEL in state["notes"] else f"after {len(monitor.history)} passes"
        log.info("Resuming from %s, %s.", self.states.folder, where)

    def get(self, name: str) -> Any:
        return self._state["notes"].get(name)

    def put(self, name: str, value: Any) -> None:
        self._note(self._state["notes"] | {name: value})
        self.flush_if_due()

    def flush_if_due(self) -> None:
        if time.monotonic() >= self._flushed + self.every:
            self.flush()

    def flush(self) -> None:
        if (state := self._state) is not self._written and "history" in state:
            # What was worked out from an input that was changing belongs to neither version of it.
            self.fingerprint.check()
            with naming_full_disk(self.states.folder):
                self.states.write(state)
            self._written, self._flushed = state, time.monotonic()

    def conclude(self, model: Any) -> None:
        """Replace the saved search by the finished model, twice, since the last two states are kept."""
        if self.monitor.halted is not StopReason.CALLBACK:
            for _ in range(2):
                self._note({MODEL: model, RUN: self.get(RUN) or uuid4().hex})
                self.flush()
            remove(self.states.folder / TILES)

    @property
    def checkpoint_store(self) -> CheckpointStore:
        """Where workers keep the state of a method that is as large as the data."""
        from dtucker.execution.workspace.checkpoint_store import SharedCheckpointStore

        return SharedCheckpointStore(self.states.folder / TILES, self.states.lease.proof)

    def _note(self, notes: dict[str, Any]) -> None:
        monitor = self.monitor
        # What a fit does to wind up after a callback is not what it would have done next.
        if monitor.halted is not StopReason.CALLBACK:
            self._checksums = self._checksums or self.fingerprint.checksums()
            self._state = {
                "stamp": self._stamp,
                "checksums": self._checksums,
                "notes": {name: value for name, value in notes.items() if value is not None},
                "history": tuple(monitor.history),
                "latest": monitor.latest,
                "scale": monitor.scale,
                "halted": monitor.halted,
                "warnings": monitor.warnings,
                "seconds": self.earlier_seconds + time.monotonic() - self._opened,
            }


@contextmanager
def checkpointed(
    batch: BatchOptions,
    monitor: Monitor,
    identity: Callable[[], dict[str, str]],
    fingerprint: Fingerprint,
    apart_from: Sequence[Location],
) -> Iterator[Checkpoint | None]:
    """Give `monitor` the journal that `batch` asks for, if any, and save it however the block ends."""
    if batch.checkpoint is None:
        yield None
        return
    folder = check_place(batch.checkpoint, apart_from, "checkpoint")
    with leased(folder, f"the checkpoint {folder}") as lease:
        every = seconds(batch.checkpoint_every, "checkpoint_every")
        monitor.journal = journal = Checkpoint(
            StateFiles(folder, identity(), lease), fingerprint, monitor, every
        )
        journal.restore()
        try:
            yield journal
        except Stopped:
            journal.flush()
            raise
        except BaseException:
            # The first failure is the one to report.
            with suppress(OSError, RunError):
                journal.flush()
            raise
        finally:
            monitor.journal = None
        journal.flush()
