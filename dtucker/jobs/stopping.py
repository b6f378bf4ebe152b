"""Turning signals and the time limit into an orderly stop."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from typing import Any

import click

from dtucker.errors import RunError
from dtucker.options.batch import Alarm, Batch

STOPPED_STATUS = 75
# A run gets this long to come to a report of progress, before it is interrupted wherever it is.
GRACE_SECONDS = 2.0


class Resumable(click.ClickException):
    exit_code = STOPPED_STATUS

    def show(self, file: Any = None) -> None:
        click.echo(self.message, err=True)


@contextmanager
def stoppable(batch: Batch) -> Iterator[Alarm]:
    """An alarm that SIGTERM, SIGUSR1 and Ctrl-C ring. Further signals are ignored: saving must not be cut."""
    alarm = Alarm(batch.working_seconds)

    def ring(number: int, frame: Any) -> None:
        if not alarm.ringing:
            alarm.reason = signal.Signals(number).name
            _wake_in(GRACE_SECONDS)

    def interrupt(number: int, frame: Any) -> None:
        if alarm.ringing and not alarm.heard:
            raise alarm.stop()

    handlers = {"SIGTERM": ring, "SIGUSR1": ring, "SIGINT": ring, "SIGALRM": interrupt}
    main = threading.current_thread() is threading.main_thread()
    known = [number for number in signal.Signals if main and number.name in handlers]
    before = {number: signal.signal(number, handlers[number.name]) for number in known}
    if main and alarm.allowed < inf:
        _wake_in(alarm.allowed + GRACE_SECONDS)
    try:
        yield alarm
    except Exception as error:
        # A signal that reaches the workers too can make the run fail before it is seen to stop.
        if not alarm.ringing or (alarm.heard and isinstance(error, RunError)):
            raise
        if batch.checkpoint is None:
            raise click.ClickException(
                f"{alarm.stop()} To keep the work another time, give --checkpoint."
            ) from error
        raise Resumable(f"{alarm.stop()} Run the same command again to go on.") from error
    finally:
        if main:
            _wake_in(0)
        for number, handler in before.items():
            signal.signal(number, handler)


def _wake_in(seconds: float) -> None:
    """Zero cancels. Windows has no such timer, and so stops only at a report of progress."""
    if hasattr(signal, "setitimer"):
        signal.setitimer(signal.ITIMER_REAL, seconds)
