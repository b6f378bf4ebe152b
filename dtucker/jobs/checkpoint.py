"""A run that can be stopped and taken up again: what it notes, when that is written, and its output."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any
from uuid import uuid4

from dtucker.errors import RunError, Stopped
from dtucker.execution.workspace.tile_stores import CheckpointStore
from dtucker.io.output.atomic_write import naming_full_disk
from dtucker.io.output.destinations import check_place
from dtucker.io.output.lease import leased
from dtucker.jobs.checkpoint_files import States
from dtucker.jobs.fingerprint import Contents
from dtucker.methods.monitor import Monitor
from dtucker.options.batch import BatchOptions, seconds
from dtucker.paths import Location, remove
from dtucker.report import StopReason

# The names under which the fitted model, a token for it, and the last output are noted.
MODEL, RUN, OUTPUT = "the model", "the run", "the output"
TILES = "dtucker-tiles"

log = logging.getLogger("dtucker")


@dataclass
class Checkpoint:
    """The `Journal` of a fit. It is written once `every` seconds have passed, and when the run ends."""

    states: States
    contents: Contents
    monitor: Monitor
    every: float
    # The time that earlier runs spent on the work that is kept.
    earlier_seconds: float = 0.0
    # The notes and the monitor's record of one moment, in one value, since a stop may come at any point.
    _state: dict[str, Any] = field(default_factory=lambda: {"notes": {}})
    # What the contents are known by. The checksums are taken by the time of the first note.
    _stamp: str | None = None
    _checksums: dict[str, str] | None = None
    _written: dict[str, Any] | None = None
    _opened: float = field(default_factory=time.monotonic)
    _flushed: float = field(default_factory=time.monotonic)

    def restore(self) -> None:
        """Take up the latest stored state, if there is one, and put the monitor back as it was then."""
        self._stamp = self.contents.stamp()
        if (state := self.states.read()) is None:
            self.contents.expect_checksums()
            remove(self.states.folder / TILES)
            return
        if self._stamp is None or self._stamp != state["stamp"]:
            log.info("Comparing the input with that of the checkpoint.")
            self.states.require_same(state["checksums"], self.contents.checksums())
        self._state, self._written, self._checksums = state, state, state["checksums"]
        if self._stamp != state["stamp"]:
            # The next run need not compare them again.
            self._state = state | {"stamp": self._stamp}
        self.earlier_seconds = state["seconds"]
        monitor = self.monitor
        monitor.history[:] = state["history"]
        monitor.latest = replace(state["latest"], done=None)
        monitor.scale, monitor.halted = state["scale"], state["halted"]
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
            self.contents.check()
            with naming_full_disk(self.states.folder):
                self.states.write(state)
            self._written, self._flushed = state, time.monotonic()

    def conclude(self, model: Any) -> None:
        """Keep `model` in place of all that led to it, in both stored states."""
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
            self._checksums = self._checksums or self.contents.checksums()
            self._state = {
                "stamp": self._stamp,
                "checksums": self._checksums,
                "notes": {name: value for name, value in notes.items() if value is not None},
                "history": tuple(monitor.history),
                "latest": monitor.latest,
                "scale": monitor.scale,
                "halted": monitor.halted,
                "seconds": self.earlier_seconds + time.monotonic() - self._opened,
            }


@contextmanager
def checkpointed(
    batch: BatchOptions,
    monitor: Monitor,
    identity: Callable[[], dict[str, str]],
    contents: Contents,
    apart_from: Sequence[Location],
) -> Iterator[Checkpoint | None]:
    """Give `monitor` the journal that `batch` asks for, if any, and save it however the block ends."""
    if batch.checkpoint is None:
        yield None
        return
    folder = check_place(batch.checkpoint, apart_from, "checkpoint")
    with leased(folder, f"the checkpoint {folder}") as lease:
        every = seconds(batch.checkpoint_every, "checkpoint_every")
        monitor.journal = journal = Checkpoint(States(folder, identity(), lease), contents, monitor, every)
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
