"""Points from which a solver can go on after a stop, each with the passes that led to it."""

from dataclasses import dataclass
from typing import Any

from dtucker.report import Progress, StopReason
from dtucker.solvers.monitor import Monitor


@dataclass(frozen=True)
class Mark:
    state: Any
    history: tuple[Progress, ...]

    def restore(self, monitor: Monitor) -> Any:
        """The state. The passes made since are forgotten, as they will be made again."""
        rewind(monitor, self.history)
        return self.state


def rewind(monitor: Monitor, history: tuple[Progress, ...]) -> None:
    monitor.history[:] = history
    monitor.latest = history[-1] if history else Progress(monitor.latest.phase)
    if monitor.halted is StopReason.MAX_PASSES:
        monitor.halted = None


def mark(monitor: Monitor, name: str, state: Any) -> None:
    """Note `state`, unless the fit is halted: a resumed one must come to that halt by itself."""
    if monitor.journal and not monitor.halted:
        monitor.note(name, Mark(state, tuple(monitor.history)))


def marked(monitor: Monitor, name: str) -> Any:
    """The state that an earlier run last marked under `name`, or None."""
    found = monitor.resume(name)
    return found and found.restore(monitor)
