"""Following a fit's progress, and sending it to a screen and to the dashboard from a thread of its own."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import copy_context
from dataclasses import dataclass
from math import prod
from typing import TYPE_CHECKING

from dtucker.display.wording import dim_names, name_of, times, with_units
from dtucker.errors import InputError
from dtucker.io.input.open import Input
from dtucker.report import Callback, Progress

if TYPE_CHECKING:
    from distributed import Client

    from dtucker.display.dashboard import DashboardFeed
    from dtucker.display.progress_table import ProgressState, Screen

TICK_SECONDS = 0.25


@dataclass
class ProgressWatcher:
    """A fit's callback. It only records the progress, so the fit never waits for it to be drawn."""

    callback: Callback | None
    board: "ProgressState | None" = None
    screen: "Screen | None" = None
    feed: "DashboardFeed | None" = None

    def __call__(self, progress: Progress) -> bool:
        if self.board:
            self.board.update(progress, time.monotonic())
        if self.feed:
            self.feed.update(progress)
        return self.callback is not None and self.callback(progress) is True

    def draw(self) -> None:
        if (board := self.board) is None:
            return
        if self.screen:
            self.screen.draw(board)
        if self.feed and board.lines:
            line, now = board.lines[-1], time.monotonic()
            words = ("ended",) if board.ended else (line.progress.phase, line.state(now))
            self.feed.send("; ".join(filter(None, (*words, line.detail))), now)

    def show_stopping(self) -> None:
        if self.board:
            self.board.note = "stopping"


@contextmanager
def watching(
    source: Input, client: "Client | None", shown: bool | None, callback: Callback | None = None
) -> Iterator[ProgressWatcher]:
    """Draw progress until the block ends. If `shown` is None, only a notebook shows the progress."""
    if not (shown is None or isinstance(shown, bool)):
        raise InputError(f"progress is {shown!r}. Give True or False, or leave it out.")
    if client is None and not (shown or (shown is None and "IPython" in sys.modules)):
        yield ProgressWatcher(callback)
        return
    from dtucker.display.progress_table import ProgressState, in_notebook, open_screen

    screen = open_screen() if shown or (shown is None and in_notebook()) else None
    feed = _feed(source, client) if client else None
    if screen and feed:
        screen.link("This fit", feed.address)
    board = ProgressState()
    watch = ProgressWatcher(callback, board, screen, feed)
    ended = threading.Event()

    def tick() -> None:
        while not ended.wait(TICK_SECONDS):
            watch.draw()

    watch.draw()
    # The context says to which cell a notebook's output belongs.
    ticker = threading.Thread(target=copy_context().run, args=(tick,), daemon=True)
    ticker.start()
    try:
        yield watch
    finally:
        ended.set()
        ticker.join()
        board.lines, board.ended = board.close(time.monotonic()), True
        watch.draw()


def _feed(source: Input, client: "Client") -> "DashboardFeed | None":
    from dtucker.display.dashboard import DashboardFeed

    form, shape = source.form, source.shape
    heading = {
        "title": f"{name_of(form)} {times(shape)}".strip(),
        "dims": dim_names(source.raw.dims, len(shape)),
        "error": with_units("RMSE", form.labels.attrs if form.labels else {}),
    }
    return DashboardFeed.open(client, heading, prod(shape) * form.dtype.itemsize, time.monotonic())
