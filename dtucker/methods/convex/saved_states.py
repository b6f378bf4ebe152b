"""Saving the ADMM state in the checkpoint, as often as the journal is written, and restoring it.

The arrays are saved under two names in turn, and the journal holds the rest of the state with their checksum.
So whenever a job is killed, the copy that was not being written is whole, and a damaged copy is never taken
for a whole one.
"""

import logging
import time
from dataclasses import dataclass, field
from typing import Protocol, cast

from dtucker.kernels.protocols import Workspace
from dtucker.methods.convex.admm import AdmmState
from dtucker.methods.monitor import Journal, Monitor

NOTE = "snapshots"

logger = logging.getLogger(__name__)


class DurableJournal(Journal, Protocol):
    """The journal that goes with a durable workspace."""

    @property
    def every(self) -> float:
        """The seconds of work that may be lost."""

    def flush(self) -> None: ...


@dataclass(frozen=True)
class SavedState:
    """A state whose arrays are in the checkpoint under `name`."""

    state: AdmmState
    name: str
    checksum: int


@dataclass
class StateSaver:
    """What saves and restores states. `saved` and `offered` are the times of the last such calls."""

    space: Workspace
    monitor: Monitor
    latest: SavedState | None = None
    saved: float = field(default_factory=time.monotonic)
    offered: float = field(default_factory=time.monotonic)

    @property
    def journal(self) -> DurableJournal | None:
        return cast(DurableJournal | None, self.monitor.journal) if self.space.durable else None

    def restore(self) -> AdmmState | None:
        """Return the newest state that is whole, with its arrays back in the workspace."""
        for saved in (self.journal and self.journal.get(NOTE)) or ():
            state: AdmmState = saved.state
            if self.space.load(state.arrays, saved.name) == saved.checksum:
                self.latest = saved
                self.monitor.rewind(state.iteration)
                return state
            logger.warning("The saved state of iteration %d is damaged, and is passed over.", state.iteration)
        self.monitor.rewind(0)
        return None

    def offer(self, state: AdmmState) -> None:
        """Save `state` if waiting for one more iteration would put too much at risk."""
        now = time.monotonic()
        if self.journal and (now - self.saved) + (now - self.offered) >= self.journal.every:
            self.save(state)
        self.offered = time.monotonic()

    def save(self, state: AdmmState) -> None:
        journal, before = self.journal, self.latest
        if journal is None or state.iteration == (before.state.iteration if before else 0):
            return
        name = "odd" if before and before.name == "even" else "even"
        self.latest = SavedState(state, name, self.space.save(state.arrays, name))
        journal.put(NOTE, (self.latest, before) if before else (self.latest,))
        journal.flush()
        self.saved = time.monotonic()
