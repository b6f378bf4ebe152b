"""The ways to stop a job before its end: the time limit, signals, a callback and Ctrl-C.

A *stop* saves the checkpoint and raises `Stopped`. It comes from the time limit or, on the command line, from
a signal. An *interrupt* has the fit wind up with the model so far. It comes from a callback or, in Python,
from Ctrl-C.

The command line imports this module before the engine, so that a signal is handled from the start.
"""

import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from math import inf
from typing import Any

from dtucker.errors import RunError, Stopped
from dtucker.report import Callback, Progress

# A job gets this long to come to a report of progress, before it is stopped wherever it is.
GRACE_SECONDS = 2.0


@dataclass
class StopRequest:
    """A request to stop, which is set once it has a `reason`, or `allowed_seconds` after it was made."""

    allowed_seconds: float = inf
    reason: str | None = None
    raised: bool = False
    started: float = field(default_factory=time.monotonic)

    @property
    def is_set(self) -> bool:
        if self.reason is None and time.monotonic() >= self.started + self.allowed_seconds:
            self.reason = "the time limit"
        return self.reason is not None

    def check(self) -> None:
        """Raise `Stopped` if the request is set, but only once, since saving reports progress too."""
        if self.is_set and not self.raised:
            self.raised = True
            raise self.error()

    def error(self) -> Stopped:
        return Stopped(f"Stopped by {self.reason}.")


@contextmanager
def stopping_on_signals(allowed_seconds: float = inf) -> Iterator[StopRequest]:
    """Yield a request that SIGTERM, SIGUSR1 and Ctrl-C set. Further signals do not cut the saving short."""
    stop = StopRequest(allowed_seconds)

    def request_stop(number: int, frame: Any) -> None:
        if not stop.is_set:
            stop.reason = signal.Signals(number).name
            _set_timer(GRACE_SECONDS)

    def force_stop(number: int, frame: Any) -> None:
        if stop.is_set and not stop.raised:
            raise stop.error()

    handlers = dict.fromkeys(("SIGTERM", "SIGUSR1", "SIGINT"), request_stop) | {"SIGALRM": force_stop}
    with ExitStack() as stack:
        if _on_main_thread():
            stack.enter_context(_handling(handlers))
            stack.callback(_set_timer, 0)
            _set_timer(allowed_seconds + GRACE_SECONDS if allowed_seconds < inf else 0)
        try:
            yield stop
        except Exception as error:
            # A signal that reaches the workers too can make the job fail before it is seen to stop.
            if not stop.is_set or (stop.raised and isinstance(error, RunError)):
                raise
            raise stop.error() from error


@dataclass
class Interrupt:
    """A fit's callback, which returns True once the user's `callback` does or Ctrl-C has been `pressed`."""

    callback: Callback | None
    pressed: bool = False
    # Only a fit that has made a pass, and is not over, has anything to wind up.
    has_made_a_pass: bool = False
    fit_is_over: bool = False

    def __call__(self, progress: Progress) -> bool:
        self.has_made_a_pass = progress.passes > 0
        asked = self.callback is not None and self.callback(progress) is True
        return (asked or self.pressed) and not self.fit_is_over

    @contextmanager
    def catching_ctrl_c(self, announce: Callable[[], None]) -> Iterator[None]:
        """Within the block, the first Ctrl-C has the fit wind up, and the second raises at once."""

        def press(number: int, frame: Any) -> None:
            if self.pressed or self.fit_is_over or not self.has_made_a_pass:
                raise KeyboardInterrupt
            self.pressed = True
            announce()

        with _handling({"SIGINT": press}):
            yield


def can_catch_ctrl_c() -> bool:
    """Return whether Ctrl-C comes to this thread, and nothing else has claimed it."""
    return _on_main_thread() and signal.getsignal(signal.SIGINT) is signal.default_int_handler


def _on_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


@contextmanager
def _handling(handlers: Mapping[str, Callable[[int, Any], None]]) -> Iterator[None]:
    """Handle those of the named signals that this system has, until the block ends."""
    with ExitStack() as stack:
        for number in signal.Signals:
            if number.name in handlers:
                stack.callback(signal.signal, number, signal.signal(number, handlers[number.name]))
        yield


def _set_timer(seconds: float) -> None:
    """Have SIGALRM sent after `seconds`; zero cancels it. Windows has no such timer."""
    if hasattr(signal, "setitimer"):
        signal.setitimer(signal.ITIMER_REAL, seconds)
